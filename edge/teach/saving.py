"""Writes a taught model as a whole model folder."""

import json
from collections.abc import Sequence
from pathlib import Path

from edge.capture.photos import read_photo
from edge.core.disk.origins import digest_of, origin_of, stamp
from edge.core.disk.outputs import check_replaceable
from edge.core.errors import UserError
from edge.detect.models.card import ModelCard
from edge.detect.models.integrity import graph_digest
from edge.detect.models.model import FORMAT, WEIGHTS, GraphEntry, Manifest, Model
from edge.detect.models.reference import PICTURE, ReferenceWriter
from edge.detect.models.writing import (
    METADATA,
    TEACHING_RECORD,
    refuse_starter,
    safetensors_header,
    staged_model,
    write_graph,
)
from edge.detect.onnx.graphs import load_graph
from edge.teach.fitting.graphs import PREFIX, Weights, with_weights
from edge.teach.learning import Lesson
from edge.teach.marks import MarkedFrame

_CHECKPOINT_KEY = "livestock-edge"


def origin_of_lesson(model: Model, frames: Sequence[MarkedFrame]) -> str:
    """Return a fingerprint of what a lesson is made from, whatever the pictures' names."""
    parts = (
        frame.picture.tobytes() + frame.boxes.tobytes() + repr(list(frame.labels)).encode()
        for frame in frames
    )
    return digest_of("".join([model.fingerprint(), *sorted(map(digest_of, parts))]).encode())


def check_output(out: Path, origin: str, force: bool, inputs: Sequence[Path]) -> None:
    """Raise a UserError unless `out` is free, or holds the result of the same lesson."""

    def objection(folder: Path) -> str | None:
        return (
            None if origin_of(folder / TEACHING_RECORD) == origin else "holds another model, or other files"
        )

    refuse_starter(out)
    if out.is_file():
        raise UserError(f"{out}: is a file; give the name of a folder")
    check_replaceable(out, objection, force, inputs)


def save_model(lesson: Lesson, out: Path, origin: str = "") -> Model:
    """Write the taught model, or raise a UserError if it counts worse than the model that it came from.

    It replaces any model in `out`, so call `check_output` first, with the same `origin`.
    INT8 graphs are left out, because their calibration held for the old weights.
    """
    if objection := lesson.objection:
        raise UserError(f"{out}: not written, because {objection}")
    base, card = lesson.base, lesson.card
    assert card.backbone
    with staged_model(out) as stage:
        model = Model(stage, Manifest(format=FORMAT, card=card, graphs={}))
        (stage / WEIGHTS).write_bytes(
            _checkpoint_with((base.path / WEIGHTS).read_bytes(), lesson.weights, card)
        )
        for precision, old in base.manifest.graphs.items():
            if precision == "int8":
                continue
            for file in filter(None, (old.file, old.cpu_file)):
                graph = load_graph(base.path / file, card.backbone.read())
                write_graph(model, with_weights(graph, lesson.weights, len(card.classes)), file)
            entry = GraphEntry(file=old.file, cpu_file=old.cpu_file, digest=old.digest)
            model.manifest.graphs[precision] = entry
            entry.digest = graph_digest(model, precision)
        reference = ReferenceWriter(model, read_photo(base.path / PICTURE))
        reference.check_half_precision()
        reference.write()
        record = {"origin": stamp(origin), **lesson.summary()}
        (stage / TEACHING_RECORD).write_text(json.dumps(record, indent=1) + "\n")
        model.save_manifest()
    return Model(out, model.manifest)


def _checkpoint_with(content: bytes, weights: Weights, card: ModelCard) -> bytes:
    """Return the weights file with the new tensors and card, so that `edge-train` can go on from it.

    The safetensors library is not in the base install.
    """
    header, start = safetensors_header(content)
    metadata, data = header.pop(METADATA), bytearray()
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        first, stop = entry["data_offsets"]
        tensor = content[start + first : start + stop]
        if (new := weights.get(PREFIX + name)) is not None:
            tensor, entry["shape"] = new.astype("<f4").tobytes(), new.shape
        entry["data_offsets"] = len(data), len(data) + len(tensor)
        data += tensor
    metadata[_CHECKPOINT_KEY] = json.dumps(
        json.loads(metadata[_CHECKPOINT_KEY]) | {"card": card.model_dump()}
    )
    text = json.dumps({METADATA: metadata, **header}).encode()
    text += b" " * (-len(text) % 8)  # keeps the tensors aligned
    return len(text).to_bytes(8, "little") + text + data
