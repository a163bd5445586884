"""Writes model folders."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from edge.detect.card import ModelCard
from edge.detect.graphs import copied
from edge.detect.model import MANIFEST, STARTERS, WEIGHTS, Graph, Manifest, Model, Precision
from edge.detect.reference import Outputs, Reference, exact_backend, reference_picture, write_reference
from edge.errors import UserError
from edge.files import staged_folder
from export.carafe import with_standard_operators
from export.half import in_half_precision

_MIN_SHARED_BYTES = 1024
_INT8_FILES = ("int8.onnx", "int8-cpu.onnx")


class FolderWriter:
    def __init__(self, path: Path, card: ModelCard):
        self.path = path
        self.model = Model(path, Manifest(card=card, graphs={}))

    def add_float_graphs(self, graph: onnx.ModelProto) -> None:
        """`graph` is simplified FP32, with one node for each CARAFE."""
        self._add("fp32", graph)
        self._add("fp16", in_half_precision(graph))
        picture = reference_picture(self.model.card)
        wanted = Outputs.of(exact_backend(self.model, "fp32").run, picture)
        try:
            fault = Reference(picture, wanted, "fp16").fault_of(exact_backend(self.model, "fp16").run)
        except UserError as error:  # such as an overflow
            fault = str(error).removeprefix(f"{self.path}: ").rpartition(";")[0]
        if fault:
            entry = self.model.manifest.graphs["fp16"]
            entry.usable, entry.check = False, {"fault": fault}

    def add_int8_graphs(self, for_tensorrt: onnx.ModelProto, for_cpu: onnx.ModelProto) -> Graph:
        entry = self._add("int8", for_tensorrt)
        entry.cpu_file = _INT8_FILES[1]
        self._save(for_cpu, entry.cpu_file)
        return entry

    def _add(self, precision: Precision, graph: onnx.ModelProto) -> Graph:
        file = f"{precision}.onnx"
        self.model.manifest.graphs[precision] = entry = Graph(file=file, digest=self._save(graph, file))
        return entry

    def _save(self, graph: onnx.ModelProto, file: str) -> str:
        graph = with_standard_operators(graph)
        digest = hashlib.sha256(graph.SerializeToString()).hexdigest()
        if (self.path / WEIGHTS).exists():
            graph = _sharing_weights(graph, self.path / WEIGHTS)
        (self.path / file).write_bytes(graph.SerializeToString())
        return digest


@contextmanager
def model_folder(out: Path, card: ModelCard) -> Iterator[FolderWriter]:
    """`out` changes only if the block succeeds."""
    if out.resolve().is_relative_to(STARTERS.resolve()):
        raise UserError(f"{out}: a starter is part of the installation; give --out a folder of your own")
    with staged_folder(out, MANIFEST) as stage:
        writer = FolderWriter(stage, card)
        yield writer
        write_reference(writer.model)
        writer.model.save_manifest()
        stale = [name for name in (*_INT8_FILES, WEIGHTS) if not (stage / name).exists()]
    for name in stale:  # they belong to the model that was here before
        (out / name).unlink(missing_ok=True)


def _sharing_weights(graph: onnx.ModelProto, weights: Path) -> onnx.ModelProto:
    """Tensors that the safetensors file holds become ONNX external data at their place in it."""
    content = weights.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    spans = [
        entry["data_offsets"]
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    ]
    offsets = {content[start + first : start + stop]: start + first for first, stop in spans}
    graph = copied(graph)
    for tensor in graph.graph.initializer:
        if len(tensor.raw_data) >= _MIN_SHARED_BYTES and tensor.raw_data in offsets:
            onnx.external_data_helper.set_external_data(
                tensor, weights.name, offsets[tensor.raw_data], len(tensor.raw_data)
            )
            tensor.ClearField("raw_data")
    return graph
