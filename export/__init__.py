"""Checkpoint to ONNX, FP16 and INT8, and proof that it still counts."""
