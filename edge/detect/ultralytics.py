"""Adapts an ONNX file that Ultralytics exported to our graphs' inputs and outputs."""

import ast
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper
from pydantic import ValidationError

from edge.detect.backend import BOXES, INPUT, SCORES
from edge.detect.card import ModelCard
from edge.detect.graph_builder import GraphBuilder
from edge.detect.views import PADDING_GREY
from edge.errors import UserError
from edge.validation import first_problem

_MAX_BYTES = 2**31  # the most that one ONNX file can hold
_CURE = "export a YOLOv5, YOLOv8 or YOLO11 detector with Ultralytics' format=onnx"
_CORNERS_FROM_CENTRE = np.array(
    [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]], np.float32
)


def adapt_ultralytics(path: Path) -> tuple[ModelCard, bytes]:
    model = _load(path)
    graph = model.graph
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in weights]
    if [value.name for value in graph.output] == [BOXES, SCORES]:
        raise UserError(f"{path}: one graph of a model folder; give the folder instead")
    if metadata.get("task", "detect") != "detect":
        raise UserError(f"{path}: a model for {metadata['task']!r}, not for detection; {_CURE}")
    if (
        len(inputs) != 1
        or len(shape := _shape(inputs[0])) != 4
        or shape[1] not in (3, None)
        or not graph.output
    ):
        raise UserError(f"{path}: does not take one batch of RGB pictures; {_CURE}")
    card = _card(path, metadata, shape)

    _rename(graph, {name: f"foreign_{name}" for name in (INPUT, BOXES, SCORES)})
    build = GraphBuilder(model, "adapter")
    _feed_from_bytes(build, inputs[0], shape[0])
    head = [*build.take_nodes(), *graph.node]
    rows = build.add("Cast", graph.output[0].name, to=TensorProto.FLOAT)
    if (shape[0] or 1) > 1:
        rows = build.slice(rows, 0, 1, axis=0)
    del graph.node[:], graph.input[:]
    graph.node.extend(head)
    graph.input.append(
        helper.make_tensor_value_info(
            INPUT, TensorProto.UINT8, [1, shape[2] or "height", shape[3] or "width", 3]
        )
    )

    output_shape = _shape(graph.output[0])
    if len(output_shape) == 3 and None in output_shape[1:]:
        output_shape = _probed_shape(path, model, card)
    row_limit = _split_output(path, build, rows, output_shape, len(card.classes), metadata)
    graph.node.extend(build.take_nodes())
    del graph.output[:]
    for name, values in ((BOXES, 4), (SCORES, len(card.classes))):
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, "rows", values]))
    return card.model_copy(update={"row_limit": row_limit}), model.SerializeToString()


def _load(path: Path) -> onnx.ModelProto:
    if not 0 < path.stat().st_size < _MAX_BYTES:
        raise UserError(f"{path}: empty, or over ONNX's limit of 2 GB; {_CURE}")
    try:
        return onnx.load(path, format="protobuf")
    except (DecodeError, onnx.checker.ValidationError, ValueError):
        raise UserError(f"{path}: damaged, or not an ONNX file; copy it again, or {_CURE}") from None


def _shape(value: onnx.ValueInfoProto) -> list[int | None]:
    return [dimension.dim_value or None for dimension in value.type.tensor_type.shape.dim]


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


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = names.get(value.name, value.name)


def _feed_from_bytes(build: GraphBuilder, target: onnx.ValueInfoProto, batch: int | None) -> None:
    pixels = build.add("Transpose", build.add("Cast", INPUT, to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    pixels = build.add("Div", pixels, np.float32(255))
    if batch and batch > 1:  # exported for a fixed batch
        pixels = build.add("Tile", pixels, np.array([batch, 1, 1, 1], np.int64))
    build.add("Cast", pixels, to=target.type.tensor_type.elem_type, output=target.name)


def _probed_shape(path: Path, model: onnx.ModelProto, card: ModelCard) -> list[int | None]:
    """A graph of dynamic size may not state its output's shape."""
    from edge.detect.onnx_runtime import OnnxRuntimeBackend

    session = OnnxRuntimeBackend(model.SerializeToString(), "fp32", path).session
    blank = np.full((1, card.input_height, card.input_width, 3), PADDING_GREY, np.uint8)
    return list(session.run(None, {INPUT: blank})[0].shape)


def _split_output(
    path: Path,
    build: GraphBuilder,
    rows: str,
    shape: list[int | None],
    classes: int,
    metadata: dict[str, str],
) -> int | None:
    """Adds our two outputs, and gives the graph's own cap on rows, if it has one."""
    arguments = _literal(metadata, "args")
    finished = _literal(metadata, "end2end") is True or (isinstance(arguments, dict) and arguments.get("nms"))
    # YOLOv5 with one class also has six columns, but thousands of rows.
    if len(shape) == 3 and shape[2] == 6 and (finished or classes != 1 or shape[1] == 300):
        build.add("Identity", build.slice(rows, 0, 4), output=BOXES)
        kinds = build.add("Cast", build.slice(rows, 5, 6), to=TensorProto.INT32)
        chosen = build.add(
            "Cast", build.add("Equal", kinds, np.arange(classes, dtype=np.int32)), to=TensorProto.FLOAT
        )
        build.add("Mul", chosen, build.slice(rows, 4, 5), output=SCORES)
        return shape[1]
    if len(shape) == 3 and shape[1] == 4 + classes:
        rows = build.add("Transpose", rows, perm=[0, 2, 1])
        build.add("Identity", build.slice(rows, 4, 4 + classes), output=SCORES)
    elif len(shape) == 3 and shape[2] == 5 + classes:
        build.add("Mul", build.slice(rows, 4, 5), build.slice(rows, 5, 5 + classes), output=SCORES)
    else:
        raise UserError(
            f"{path}: an output of shape {shape} fits no known layout for {classes} classes; {_CURE}"
        )
    build.add("MatMul", build.slice(rows, 0, 4), _CORNERS_FROM_CENTRE, output=BOXES)
    return None
