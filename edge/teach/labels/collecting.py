"""Collects and checks labels, whichever reader found them."""

import json
import math
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from edge.capture.photos import photo_shape
from edge.core.disk.files import read_text
from edge.core.disk.tables import parse_number
from edge.core.errors import UserError
from edge.teach.labels.dataset import Dataset, Sample
from edge.teach.labels.pictures import PictureIndex

MAX_LABEL_MEGABYTES = 500
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}

Box = tuple[float, float, float, float]


@dataclass
class LabelSource:
    """One source's folder, its pictures, and the dataset that is being read from it."""

    root: Path
    pictures: PictureIndex = field(default_factory=lambda: PictureIndex([]))
    dataset: Dataset = field(default_factory=lambda: Dataset([], []))

    @contextmanager
    def noting_problems(self) -> Iterator[None]:
        """Record a UserError as a problem of the dataset, so that one bad file does not stop the rest."""
        try:
            yield
        except UserError as error:
            self.dataset.problems.append(str(error))

    def split_of(self, path: Path) -> str | None:
        """Return the split that a folder above `path` is named for, such as `valid` or `train2017`."""
        folders = path.parent.relative_to(self.root).parts if path.is_relative_to(self.root) else ()
        return next(filter(None, map(split_named, (*reversed(folders), self.root.name))), None)

    def labels_in_pixels(
        self, label_file: Path, picture: Path, width: object = None, height: object = None
    ) -> "PictureLabels":
        """Start a picture's labels. The label file's `width` and `height` may predate a resize or turn."""
        size, orientation = photo_shape(picture)
        try:
            stated = parse_number(width), parse_number(height)
        except ValueError:
            stated = (0, 0)
        if min(stated) <= 0:
            return PictureLabels(self.dataset, picture, size)
        if math.isclose(stated[0] / stated[1], size[0] / size[1], rel_tol=0.02):
            return PictureLabels(self.dataset, picture, stated)
        if orientation in _TURNS and math.isclose(stated[1] / stated[0], size[0] / size[1], rel_tol=0.02):
            return PictureLabels(self.dataset, picture, stated, orientation)
        raise UserError(
            f"{label_file}: "
            f"drawn on a {stated[0]:g}x{stated[1]:g} picture, but {picture.name} is {size[0]}x{size[1]}; "
            "restore the picture that was labelled"
        )


# For each sideways EXIF orientation: whether x and y are mirrored once they have been swapped.
_TURNS = {5: (False, False), 6: (True, False), 7: (True, True), 8: (False, True)}


class PictureLabels:
    """Collects one picture's labels. A bad one goes to the dataset's problems and is left out.

    So is a picture that has only bad ones, since it would teach that its animals are background.
    """

    def __init__(
        self, dataset: Dataset, image: Path, size: tuple[float, float] = (1, 1), orientation: int = 1
    ):
        """`orientation` is for labels from a tool that did not turn the picture upright."""
        self._dataset, self.picture, self.size, self._orientation = dataset, image, size, orientation
        self._rows: dict[tuple[int, object], Box] = {}  # by class and box, so repeats drop out
        self._ignored: list[Box] = []

    def add(self, place: str, name: str, corners: Sequence[object], group: object = None) -> None:
        """Add a point, two corners or a polygon, as x, y, x, y, ... Shapes of one `group` share a box."""
        if not (name := class_name(name)):
            self.reject(place, "has no class name")
        elif box := self._box(place, corners):
            if name not in self._dataset.classes:
                self._dataset.classes.append(name)
            key = self._dataset.classes.index(name), box if group is None else str(group)
            x1, y1, x2, y2 = zip(box, self._rows.get(key, box), strict=True)
            self._rows[key] = min(x1), min(y1), max(x2), max(y2)

    def ignore(self, place: str, corners: Sequence[object]) -> None:
        """Add a region whose animals are not labelled one by one."""
        if box := self._box(place, corners):
            self._ignored.append(box)

    def corners_of(self, place: str, rectangle: object) -> Box | None:
        """Convert left, top, width and height to corners. Reject a bad rectangle and return None."""
        try:
            left, top, width, height = map(parse_number, rectangle)  # type: ignore[call-overload]
        except (TypeError, ValueError):
            self.reject(place, "needs four numbers: left, top, width and height")
            return None
        if min(width, height) < 0:
            self.reject(place, "has a negative width or height")
            return None
        return left, top, left + width, top + height

    def reject(self, place: str, reason: str) -> None:
        self._dataset.problems.append(f"{place}: {reason}")
        self._dataset.with_bad_labels.add(self.picture)

    def finish(self, split: str | None, scene: str | None = None) -> None:
        if not self._rows and self.picture in self._dataset.with_bad_labels:
            self._dataset.not_labelled += 1
            return
        boxes, ignored = self._upright(list(self._rows.values())), self._upright(self._ignored)
        classes = np.array([kind for kind, _ in self._rows], int)
        self._dataset.samples.append(
            Sample(self.picture, boxes, classes, split, scene=scene, ignored=ignored)
        )

    def _box(self, place: str, corners: Sequence[object]) -> Box | None:
        """Return the box around the points, as fractions of the picture. Reject a bad one and return None."""
        try:
            values = [parse_number(value) for value in corners]
            if not values or len(values) % 2:
                raise ValueError(f"needs pairs of x and y, but has {len(values)} numbers")
            xs, ys = [x / self.size[0] for x in values[::2]], [y / self.size[1] for y in values[1::2]]
            box = (min(xs), min(ys), max(xs), max(ys))
            if not (0 <= (box[0] + box[2]) / 2 <= 1 and 0 <= (box[1] + box[3]) / 2 <= 1):
                raise ValueError("lies outside the picture; check its units and the picture's size")
            if len(values) > 2 and (box[0] == box[2] or box[1] == box[3]):
                raise ValueError("has no width or no height")
        except ValueError as error:
            self.reject(place, str(error))
            return None
        return box

    def _upright(self, rows: list[Box]) -> np.ndarray:
        corners = np.array(rows, np.float32).reshape(-1, 2, 2).clip(0, 1)
        if self._orientation in _TURNS:
            corners = np.sort(
                np.where(_TURNS[self._orientation], 1 - corners[..., ::-1], corners[..., ::-1]), 1
            )
        return corners.reshape(-1, 4)


def class_name(text: str) -> str:
    """Return the name without the invisible characters that copying and exporting leave around it."""
    return unicodedata.normalize("NFKC", text).strip().strip("\0\u200b\ufeff ")


def split_named(name: str) -> str | None:
    """Return the split in a name like `Train`, `val2017`, `obj_train_data` or `VisDrone-test-dev`."""
    name = name.lower().removesuffix("-dev").removeprefix("obj_").removesuffix("_data")
    return SPLIT_NAMES.get(name.rstrip("0123456789").rpartition("-")[2])


def one_sample_per_picture(dataset: Dataset) -> list[Sample]:
    """Return one sample for each picture: the first of its sets of labels that is not empty."""
    samples: dict[Path, Sample] = {}
    for sample in dataset.samples:
        if (first := samples.setdefault(sample.image, sample)) is sample:
            continue
        if not len(first.boxes) and (len(sample.boxes) or len(sample.ignored)):
            samples[sample.image] = sample
        elif len(sample.boxes):
            dataset.problems.append(
                f"{sample.image}: a second set of labels for this picture; keep one label file"
            )
    bad = dataset.with_bad_labels
    return [sample for sample in samples.values() if len(sample.boxes) or sample.image not in bad]


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path, MAX_LABEL_MEGABYTES))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON ({error}); save it again from the labelling tool") from None
