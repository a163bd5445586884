"""Teaches `expert` a site from a few marked pictures, with NumPy and ONNX Runtime alone."""
