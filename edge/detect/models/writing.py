"""The steps of writing a model folder that exporting and teaching share."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx

from edge.core.disk.files import staged_folder
from edge.core.errors import UserError
from edge.detect.models.model import MANIFEST, STARTERS, WEIGHTS, Model
from edge.detect.onnx.graphs import BACKBONE, PUBLISHED

FP32_CPU_FILE = "fp32-cpu.onnx"
INT8_FILES = ("int8.onnx", "int8-cpu.onnx")
TEACHING_RECORD = "teaching.json"
METADATA = "__metadata__"  # the entry of a safetensors header that is not a tensor
_MIN_SHARED_BYTES = 1024


def refuse_starter(out: Path) -> None:
    if out.resolve().is_relative_to(STARTERS.resolve()):
        raise UserError(f"{out}: a starter is part of the installation; give --out a folder of your own")


@contextmanager
def staged_model(out: Path) -> Iterator[Path]:
    """Yield a folder whose files replace the model in `out` once the block has succeeded."""
    with staged_folder(out, merge=True, last=MANIFEST) as stage:
        yield stage
        optional = (*INT8_FILES, FP32_CPU_FILE, WEIGHTS, TEACHING_RECORD)
        stale = [name for name in optional if not (stage / name).exists()]
    for name in stale:  # they belong to the model that was here before
        (out / name).unlink(missing_ok=True)


def write_graph(model: Model, graph: onnx.ModelProto, file: str) -> None:
    """Write a graph whose large tensors refer to the backbone's file or the folder's weights."""
    graph = deepcopy(graph)
    if backbone := model.card.backbone:
        published = (tensor for tensor in graph.graph.initializer if tensor.name.startswith(PUBLISHED))
        _use_external_data(backbone.read(), BACKBONE, published)
    if (model.path / WEIGHTS).exists():
        large = (tensor for tensor in graph.graph.initializer if len(tensor.raw_data) >= _MIN_SHARED_BYTES)
        _use_external_data((model.path / WEIGHTS).read_bytes(), WEIGHTS, large)
    (model.path / file).write_bytes(graph.SerializeToString())


def safetensors_header(content: bytes) -> tuple[dict[str, Any], int]:
    """Return a safetensors file's header, and the position from which its offsets count."""
    start = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:start]), start


def _use_external_data(content: bytes, file: str, tensors: Iterable[onnx.TensorProto]) -> None:
    """Replace each tensor that a safetensors file holds with a reference to its place in that file."""
    header, start = safetensors_header(content)
    spans = [entry["data_offsets"] for name, entry in header.items() if name != METADATA]
    offsets = {content[start + first : start + stop]: start + first for first, stop in spans}
    for tensor in tensors:
        if (data := tensor.raw_data) in offsets:
            onnx.external_data_helper.set_external_data(tensor, file, offsets[data], len(data))
            tensor.ClearField("raw_data")
