"""A model's stored outputs for a known picture. An engine is used only if it gives the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel, TypeAdapter, ValidationError

from edge.capture.photos import read_photo, write_photo
from edge.core.boxes import iou
from edge.core.detections import Detections
from edge.core.disk.files import read_text
from edge.core.errors import UserError
from edge.core.pictures import resized
from edge.detect.crowd import log_odds
from edge.detect.models.model import STARTERS, Model, Precision
from edge.detect.onnx_runtime import CORES, OnnxRuntimeBackend, session_options
from edge.detect.shapes import EngineShape, engine_shapes

PICTURE, OUTPUTS = "reference.png", "reference.json"
SUREST_ROWS = 100  # whatever their scores, so that a model that sees nothing in the picture is checked too
# The mean difference in log odds, and the mean IoU. INT8 rounds differently on every machine.
TOLERANCES = {"fp32": (0.05, 0.97), "fp16": (0.1, 0.95), "int8": (0.4, 0.85)}

RunFunction = Callable[[Sequence[np.ndarray], float], list[Detections]]


class ReferenceOutputs(BaseModel):
    """The highest-scoring rows for the reference picture, before suppression, best first."""

    total_rows: int
    rows: list[int]
    scores: list[float]
    classes: list[int]
    boxes: list[tuple[float, float, float, float]]

    @classmethod
    def of(cls, run: RunFunction, picture: np.ndarray) -> "ReferenceOutputs":
        everything = run([picture], 0)[0]
        rows = np.argsort(-everything.scores, kind="stable")[:SUREST_ROWS]
        surest = everything[rows]
        return cls(
            total_rows=len(everything),
            rows=rows.tolist(),
            scores=surest.scores.astype(float).round(7).tolist(),
            classes=surest.classes.tolist(),
            boxes=surest.boxes.astype(float).round(2).tolist(),
        )


_Stored = TypeAdapter(dict[Precision, dict[int, ReferenceOutputs]])  # by precision and height


@dataclass(frozen=True)
class Reference:
    picture: np.ndarray
    outputs: ReferenceOutputs
    precision: Precision

    def mismatch(self, run: RunFunction, batch: int = 1, slack: float = 1) -> str | None:
        """Return how `run`'s outputs differ from the reference, or None if they match.

        The first and last slots of a batch are checked. `slack` multiplies the tolerances.
        """
        pictures = [self.picture if slot in (0, batch - 1) else self.picture[::-1] for slot in range(batch)]
        found = run(pictures, 0)
        return self._compare(found[0], slack) or self._compare(found[-1], slack)

    def _compare(self, found: Detections, slack: float) -> str | None:
        wanted = self.outputs
        max_difference, min_iou = TOLERANCES[self.precision]
        max_difference, min_iou = round(slack * max_difference, 3), round(1 - slack * (1 - min_iou), 3)
        if len(found) != wanted.total_rows:
            return f"it gives {len(found)} rows, not {wanted.total_rows}"
        odds, wanted_odds = log_odds(found.scores), log_odds(np.array(wanted.scores))
        if not (difference := np.abs(odds[wanted.rows] - wanted_odds).mean()) <= max_difference:
            return f"its scores are off by {difference:.2f} in log odds (limit {max_difference})"
        invented = (np.delete(odds, wanted.rows) > wanted_odds[-1] + 5 * max_difference).sum()
        if invented > SUREST_ROWS / 10:
            return f"it finds {invented} things that are not there"
        # A graph that sorts its rows may give near ties in another order, so any of these rows will do.
        same = found[np.array(wanted.rows)]
        sure = np.array(wanted.scores) >= 0.5
        boxes = np.array(wanted.boxes)
        overlaps = iou(boxes[:, None], same.boxes) * (
            (same.classes == np.array(wanted.classes)[:, None]) | ~sure[:, None]
        )
        real = iou(boxes, boxes) > 0  # such a graph also pads its rows with empty boxes
        if real.any() and not (overlap := overlaps.max(1)[real].mean()) >= min_iou:
            return f"its boxes or classes differ (mean IoU {overlap:.2f}, limit {min_iou})"
        return None


def reference_of(model: Model, precision: Precision, shape: EngineShape) -> Reference:
    if model.foreign:  # a lone file has no picture stored, so it borrows a starter's
        borrowed = read_photo(STARTERS / "herd" / PICTURE)
        picture = resized(borrowed, model.card.input_width, model.card.input_height)[: shape.height]
        return Reference(
            picture, ReferenceOutputs.of(exact_backend(model, precision).run, picture), precision
        )
    stored = _read_outputs(model.path / OUTPUTS).get(precision, {})
    if shape.height not in stored:
        raise UserError(
            f"{model.path / OUTPUTS}: has nothing for {precision}; copy or export the model again"
        )
    return Reference(read_photo(model.path / PICTURE)[: shape.height], stored[shape.height], precision)


class ReferenceWriter:
    """Runs a new folder's graphs on the reference picture, once for each precision and height."""

    def __init__(self, model: Model, picture: np.ndarray):
        self._model, self._picture = model, picture
        self._heights = sorted({shape.height for shape in engine_shapes(model.card).values()})
        self._rows: dict[Precision, dict[int, list[Detections]]] = {}

    def check_half_precision(self) -> None:
        """Mark the FP16 graph as unusable unless it gives the outputs of the FP32 graph."""
        wanted = ReferenceOutputs.of(self._run_of("fp32"), self._picture)
        try:
            fault = Reference(self._picture, wanted, "fp16").mismatch(self._run_of("fp16"))
        except UserError as error:  # such as an overflow
            fault = str(error).removeprefix(f"{self._model.path}: ").rpartition(";")[0]
        if fault:
            entry = self._model.manifest.graphs["fp16"]
            entry.usable, entry.check = False, {"fault": fault}

    def write(self) -> None:
        model, picture = self._model, self._picture
        write_photo(model.path / PICTURE, picture)
        stored = {
            precision: {
                height: ReferenceOutputs.of(self._run_of(precision), picture[:height])
                for height in self._heights
            }
            for precision, graph in model.manifest.graphs.items()
            if graph.usable
        }
        (model.path / OUTPUTS).write_bytes(_Stored.dump_json(stored))

    def _run_of(self, precision: Precision) -> RunFunction:
        if precision not in self._rows:
            run = exact_backend(self._model, precision).run  # not kept, since it can take over a gigabyte
            self._rows[precision] = {height: run([self._picture[:height]], 0) for height in self._heights}
        return lambda pictures, _: self._rows[precision][len(pictures[0])]


def exact_backend(model: Model, precision: Precision) -> OnnxRuntimeBackend:
    """Return a CPU back end that runs TensorRT's graph node by node, with no optimisation."""
    graph = model.graph(precision)
    if precision == "int8":
        from edge.detect.onnx.graphs import load_graph
        from edge.detect.onnx.rounding import with_fp32_quantisers

        graph = with_fp32_quantisers(load_graph(graph)).SerializeToString()
    options = session_options(CORES if model.card.backbone else None, as_written=True)
    return OnnxRuntimeBackend(graph, precision, model.path, options)


def _read_outputs(path: Path) -> dict[Precision, dict[int, ReferenceOutputs]]:
    try:
        return _Stored.validate_json(read_text(path, max_megabytes=1))
    except ValidationError:
        raise UserError(f"{path}: damaged; copy or export the model again") from None
