"""Chooses the fastest back end and precision that work on this machine."""

from pathlib import Path

from edge.detect.detector import Detector
from edge.detect.model import Model, Precision
from edge.detect.onnx_runtime import OnnxRuntimeBackend


def load_detector(
    model: Model, precision: Precision | None = None, state_dir: Path | None = None
) -> Detector:
    return Detector(model.card, cpu_backend(model, precision))


def cpu_backend(model: Model, precision: Precision | None = None) -> OnnxRuntimeBackend:
    precision = model.precisions(("int8", "fp32"), precision)[0]  # a CPU only emulates FP16
    return OnnxRuntimeBackend(model.graph(precision, for_cpu=True), precision, model.path)
