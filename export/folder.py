"""Writes model folders."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from edge.core.disk.outputs import check_replaceable
from edge.core.errors import UserError
from edge.detect.models.card import ModelCard
from edge.detect.models.model import (
    FORMAT,
    MANIFEST,
    GraphEntry,
    Manifest,
    Model,
    Precision,
    open_model,
)
from edge.detect.models.reference import ReferenceWriter
from edge.detect.models.writing import FP32_CPU_FILE, INT8_FILES, refuse_starter, staged_model, write_graph
from edge.detect.onnx.graphs import load_graph
from edge.sim.farm import Farm
from export.graphs.carafe import with_standard_operators
from export.graphs.half import in_half_precision
from export.int8.transformer import with_fused_attention


class FolderWriter:
    def __init__(self, path: Path, card: ModelCard, earlier: Model | None = None):
        """`earlier` is the model in the output folder, which only the same network may replace."""
        self.path, self.earlier = path, earlier
        self.model = Model(path, Manifest(format=FORMAT if card.backbone else 1, card=card, graphs={}))
        self.reference = ReferenceWriter(self.model, _reference_picture(card))

    def add_float_graphs(self, graph: onnx.ModelProto) -> None:
        """Write the FP32 and FP16 graphs. `graph` is simplified FP32, with one node for each CARAFE."""
        entry = self._add("fp32", graph)
        if self.model.card.backbone:
            entry.cpu_file = FP32_CPU_FILE
            self._save(with_fused_attention(graph), entry.cpu_file)
        if earlier := self.earlier:
            check_replaceable(earlier.path, lambda _: self._difference(earlier), force=False)
        self._add("fp16", in_half_precision(graph))
        self.reference.check_half_precision()

    def add_int8_graphs(self, for_tensorrt: onnx.ModelProto, for_cpu: onnx.ModelProto) -> GraphEntry:
        entry = self._add("int8", for_tensorrt)
        entry.cpu_file = INT8_FILES[1]
        self._save(for_cpu, entry.cpu_file)
        return entry

    def keep_int8_graphs(self) -> None:
        """Carry over the earlier model's calibration, which holds as long as the network is the same."""
        if self.earlier and (entry := self.earlier.manifest.graphs.get("int8")):
            for for_cpu, file in enumerate(filter(None, (entry.file, entry.cpu_file))):
                write_graph(self.model, load_graph(self.earlier.graph("int8", bool(for_cpu))), file)
            self.model.manifest.graphs["int8"] = entry

    def _difference(self, earlier: Model) -> str | None:
        before, now = earlier.manifest.graphs.get("fp32"), self.model.manifest.graphs["fp32"]
        if not before or before.digest != now.digest:
            return "holds another model"
        for key, value in earlier.card:
            if value != (new := getattr(self.model.card, key)):
                return f"holds this model with {key} {value}, not {new}"
        return None

    def _add(self, precision: Precision, graph: onnx.ModelProto) -> GraphEntry:
        file = f"{precision}.onnx"
        self.model.manifest.graphs[precision] = entry = GraphEntry(file=file, digest=self._save(graph, file))
        return entry

    def _save(self, graph: onnx.ModelProto, file: str) -> str:
        graph = with_standard_operators(graph)
        write_graph(self.model, graph, file)
        return hashlib.sha256(graph.SerializeToString()).hexdigest()


@contextmanager
def model_folder(out: Path, card: ModelCard, force: bool = False) -> Iterator[FolderWriter]:
    """Yield a writer for a model folder. `out` changes only if the block succeeds."""
    refuse_starter(out)
    earlier = None if force else _model_in(out)
    check_replaceable(out, lambda _: None if earlier else "is not empty, and holds no model", force)
    with staged_model(out) as stage:
        writer = FolderWriter(stage, card, earlier)
        yield writer
        writer.reference.write()
        writer.model.save_manifest()


def _model_in(folder: Path) -> Model | None:
    try:
        return open_model(str(folder.absolute())) if (folder / MANIFEST).is_file() else None
    except UserError:  # other programs write a model.json too
        return None


def _reference_picture(card: ModelCard) -> np.ndarray:
    """Simulated, so that a model folder gives away none of its owner's pictures."""
    size = card.input_width, card.input_height
    return Farm(cattle=12, sheep=12, seed=1, size=size, pixels_per_metre=card.input_width / 28).observe()[0]
