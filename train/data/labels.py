"""The checks that every label passes, whichever reader found it."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from train.data.dataset import Dataset, Sample

MAX_LABEL_MEGABYTES = 500
SPLIT_NAMES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
}


class Labels:
    """Collects one picture's labels. A bad one goes to the dataset's problems and is left out."""

    def __init__(self, dataset: Dataset, image: Path, size: tuple[float, float] = (1, 1)):
        self._dataset, self._image, self._size = dataset, image, size
        self._rows: dict[tuple[float, ...], None] = {}  # a set that keeps order, so repeats drop out

    def add(self, place: str, name: str, corners: Sequence[object]) -> None:
        """`corners` is x, y, x, y, ...: one point, two corners, or a polygon."""
        try:
            values = [number(value) for value in corners]
        except ValueError as error:
            return self.reject(place, str(error))
        if not values or len(values) % 2:
            return self.reject(place, f"needs pairs of x and y, but has {len(values)} numbers")
        if not name.strip():
            return self.reject(place, "has no class name")
        xs, ys = [x / self._size[0] for x in values[::2]], [y / self._size[1] for y in values[1::2]]
        box = (min(xs), min(ys), max(xs), max(ys))
        if not (0 <= (box[0] + box[2]) / 2 <= 1 and 0 <= (box[1] + box[3]) / 2 <= 1):
            return self.reject(place, "lies outside the picture; check its units and the picture's size")
        if len(values) > 2 and (box[0] == box[2] or box[1] == box[3]):
            return self.reject(place, "has no width or no height")
        if name.strip() not in self._dataset.classes:
            self._dataset.classes.append(name.strip())
        self._rows[(self._dataset.classes.index(name.strip()), *box)] = None
        return None

    def reject(self, place: str, reason: str) -> None:
        self._dataset.problems.append(f"{place}: {reason}")

    def finish(self, split: str | None) -> None:
        rows = np.array(list(self._rows), np.float32).reshape(-1, 5)
        self._dataset.samples.append(
            Sample(self._image, rows[:, 1:].clip(0, 1), rows[:, 0].astype(int), split)
        )


def number(value: object) -> float:
    """Labelling tools on a European desktop write decimal commas."""
    try:
        result = float(str(value).replace(",", "."))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return result


def split_of(path: Path, root: Path) -> str | None:
    """The split that a folder between `root` and `path` is named for, as `valid` or `train2017` are."""
    folders = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
    names = (folder.lower().rstrip("0123456789").rpartition("-")[2] for folder in reversed(folders))
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), None)
