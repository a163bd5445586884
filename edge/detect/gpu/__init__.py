"""The TensorRT back end. Importing this package needs neither TensorRT nor CUDA; its modules do."""


class GpuError(Exception):
    """CUDA or TensorRT failed. The caller tries its next choice, and reports this as the reason."""
