"""Labelled pictures in memory, whatever format they came from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edge.capture.photos import read_photo
from edge.core.boxes import sizes
from edge.core.detections import Detections
from edge.core.species import meaning_of
from edge.detect.tiles import PADDING_GREY


@dataclass(frozen=True)
class Sample:
    image: Path
    boxes: np.ndarray  # corners as fractions of the upright picture; a point label is a box of no size
    classes: np.ndarray
    split: str | None = None  # train, val or test, where the source says
    origin: int = 0  # which of several merged sets it came from
    scene: str | None = None  # scores are also given for each
    ignored: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # crowds with no labels
    parts_labelled: bool = True  # False: its set boxes whole animals only, where another also boxes parts

    def read(self) -> np.ndarray:
        """Return the picture with its ignored regions painted out, so they neither teach nor score."""
        image = read_photo(self.image)
        if not len(self.ignored):
            return image
        hidden = np.zeros(image.shape[:2], bool)
        for boxes, value in ((self.ignored, True), (self.boxes, False)):
            for x1, y1, x2, y2 in (boxes * np.tile(image.shape[1::-1], 2)).round().astype(int):
                hidden[y1:y2, x1:x2] = value
        return np.where(hidden[..., None], np.uint8(PADDING_GREY), image)

    @property
    def points(self) -> np.ndarray:
        """A mask of the rows that are point labels."""
        return (sizes(self.boxes) == 0).all(1)

    def truth(self, width: int, height: int) -> Detections:
        return Detections.certain(self.boxes * np.array([width, height] * 2, np.float32), self.classes)


@dataclass
class Dataset:
    classes: list[str]
    samples: list[Sample]
    problems: list[str] = field(default_factory=list)  # each names a file and a place in it
    without_label_file: int = 0  # pictures taken as backgrounds, as YOLO sets intend
    not_labelled: int = 0  # pictures left out, since other formats keep a file for every finished one
    with_bad_labels: set[Path] = field(default_factory=set)  # pictures that must not become backgrounds

    def split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the index of this class, or of the only one that means the same, as `cow` and `cattle` do."""
    folded = [known.casefold() for known in classes]
    if name.casefold() in folded:
        return folded.index(name.casefold())
    meaning = meaning_of(name)
    alike = [index for index, known in enumerate(classes) if meaning_of(known) == meaning]
    return alike[0] if len(alike) == 1 and (meaning.species or meaning.part) else None


def nearest_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the same class, or else its species, so that `calf` and `yak` fall back to `cattle`."""
    if (kind := find_class(name, classes)) is not None:
        return kind
    species = meaning_of(name).species
    return find_class("cattle" if species == "yak" else species, classes) if species else None
