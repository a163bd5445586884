"""Runs an ONNX file that Ultralytics exported, as it is. Changing its graph would need the onnx package,
whose import takes longer than all the rest of a start."""

import ast
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import ValidationError

from edge.boxes import boxes_around
from edge.detect.backend import BOXES, SCORES
from edge.detect.card import ModelCard
from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.detect.views import PADDING_GREY
from edge.errors import UserError
from edge.validation import first_problem

_MAX_BYTES = 2**31  # the most that one ONNX file can hold
_CURE = "export a YOLOv5, YOLOv8 or YOLO11 detector with Ultralytics' format=onnx"

# After the box, v8 has each class's score; v5 has objectness first; finished rows have a score and a class.
Layout = Literal["v8", "v5", "finished"]


class UltralyticsBackend(OnnxRuntimeBackend):
    _cure = f"it is damaged, or not an ONNX file; copy it again, or {_CURE}"

    def __init__(self, path: Path):
        if not 0 < path.stat().st_size < _MAX_BYTES:
            raise UserError(f"{path}: empty, or over ONNX's limit of 2 GB; {_CURE}")
        super().__init__(path, "fp32", path)
        metadata = self.session.get_modelmeta().custom_metadata_map
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        if [value.name for value in outputs] == [BOXES, SCORES]:
            raise UserError(f"{path}: one graph of a model folder; give the folder instead")
        if metadata.get("task", "detect") != "detect":
            raise UserError(f"{path}: a model for {metadata['task']!r}, not for detection; {_CURE}")
        if (
            len(inputs) != 1
            or len(shape := _shape(inputs[0])) != 4
            or shape[1] not in (3, None)
            or not outputs
        ):
            raise UserError(f"{path}: does not take one batch of RGB pictures; {_CURE}")
        self.input_name, self._output_name, self.batch = inputs[0].name, outputs[0].name, shape[0] or 1
        self._dtype = np.float16 if "float16" in inputs[0].type else np.float32
        card, output_shape = _card(path, metadata, shape), _shape(outputs[0])
        if len(output_shape) == 3 and None in output_shape[1:]:  # a graph of dynamic size may not state it
            with self._trying_to("run"):
                blank = np.full((card.input_height, card.input_width, 3), PADDING_GREY, np.uint8)
                output_shape = [1, *self._rows(blank).shape]
        self.layout = _layout(path, output_shape, len(card.classes), metadata)
        self.card = card.model_copy(
            update={"row_limit": output_shape[1] if self.layout == "finished" else None}
        )

    def _infer(self, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows(picture)
        if self.layout == "finished":
            return rows[:, :4], rows[:, 4:5] * (rows[:, 5:] == np.arange(len(self.card.classes)))
        rows = rows.T if self.layout == "v8" else rows
        scores = rows[:, 4:] if self.layout == "v8" else rows[:, 4:5] * rows[:, 5:]
        return boxes_around(rows[:, :2], rows[:, 2:4]), scores

    def _rows(self, picture: np.ndarray) -> np.ndarray:
        planes = np.empty((self.batch, 3, *picture.shape[:2]), np.float32)
        for plane, channel in zip(planes[0], cv2.split(picture), strict=True):
            cv2.addWeighted(
                channel, 1 / 255, channel, 0, 0, plane, cv2.CV_32F
            )  # converts and scales in one pass
        planes[1:] = planes[0]
        (rows,) = self.session.run(
            [self._output_name], {self.input_name: planes.astype(self._dtype, copy=False)}
        )
        return rows[0].astype(np.float32, copy=False)


def _shape(value: Any) -> list[int | None]:
    return [side if isinstance(side, int) and side > 0 else None for side in value.shape]


def _literal(metadata: dict[str, str], key: str) -> Any:
    try:
        return ast.literal_eval(metadata[key])
    except (KeyError, ValueError, SyntaxError, RecursionError):
        return None


def _card(path: Path, metadata: dict[str, str], shape: list[int | None]) -> ModelCard:
    names, size = _literal(metadata, "names"), _literal(metadata, "imgsz")
    if not isinstance(names, dict | list):
        raise UserError(f"{path}: has no class `names` in its metadata; {_CURE}")
    height, width = size if isinstance(size, list | tuple) and len(size) == 2 else (size or 640,) * 2
    try:
        return ModelCard(
            network=path.stem,
            classes=tuple(names.values() if isinstance(names, dict) else names),
            input_width=shape[3] or width,
            input_height=shape[2] or height,
            input_multiple=None if shape[2] or shape[3] else _literal(metadata, "stride") or 32,
            takes_batches=False,
            nms_iou=0.7,  # as its makers run it
        )
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}; {_CURE}") from None


def _layout(path: Path, shape: list[int | None], classes: int, metadata: dict[str, str]) -> Layout:
    arguments = _literal(metadata, "args")
    finished = _literal(metadata, "end2end") is True or (isinstance(arguments, dict) and arguments.get("nms"))
    # YOLOv5 with one class also has six columns, but thousands of rows.
    if len(shape) == 3 and shape[2] == 6 and (finished or classes != 1 or shape[1] == 300):
        return "finished"
    if len(shape) == 3 and shape[1] == 4 + classes:
        return "v8"
    if len(shape) == 3 and shape[2] == 5 + classes:
        return "v5"
    raise UserError(f"{path}: an output of shape {shape} fits no known layout for {classes} classes; {_CURE}")
