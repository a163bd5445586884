"""Checks that a model folder's files belong together.

Graphs refer to their weights by position, so another run's weights load without complaint and count wrongly.
"""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np

from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.detect.backend import Backend, candidates
from edge.detect.models.model import WEIGHTS, Model, Precision
from edge.detect.models.reference import exact_backend, reference_of
from edge.detect.onnx.graphs import load_graph
from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.detect.shapes import engine_shapes

# The CPU's INT8 graph keeps other layers in float than the graph whose outputs are stored.
CPU_GRAPH_SLACK = 2.5


def check_model(model: Model, backend: Backend, precisions: Iterable[Precision]) -> None:
    """Raise a UserError unless the graphs that `backend` may use, and their weights, are as exported."""
    if model.foreign:
        return
    for precision in precisions:
        entry = model.manifest.graphs[precision]
        # Another release of onnx may serialise the same graph differently, so then compare its outputs.
        if (model.path / entry.file).is_file() and graph_digest(model, precision) != entry.digest:
            _check_outputs(model, precision, exact_backend(model, precision), entry.file)
        if entry.cpu_file and isinstance(backend, OnnxRuntimeBackend):
            _check_outputs(model, precision, backend, entry.cpu_file, CPU_GRAPH_SLACK)


def graph_digest(model: Model, precision: Precision) -> str:
    return hashlib.sha256(load_graph(model.graph(precision)).SerializeToString()).hexdigest()


def _check_outputs(
    model: Model, precision: Precision, backend: OnnxRuntimeBackend, file: str, slack: float = 1
) -> None:
    """Raise a UserError unless `backend` gives the stored outputs for the reference picture."""

    def run(pictures: Sequence[np.ndarray], min_score: float) -> list[Detections]:
        return [candidates(boxes, scores, min_score) for boxes, scores, *_ in map(backend.outputs, pictures)]

    if fault := reference_of(model, precision, engine_shapes(model.card)["wide"]).mismatch(run, slack=slack):
        raise UserError(
            f"{model.path}: {file} or {WEIGHTS} is damaged, or from another run: on the reference picture "
            f"{fault}; copy the whole folder again, or export the model again"
        )
