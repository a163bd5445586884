"""Reads the rows of YOLO label files.

After its class, a row has a point, a box, a box with keypoints, or a polygon, which may be a turned box.
Predictions add a confidence, and tracks a number. A row's length does not tell these apart, so the rows of a
whole source are judged together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.core.disk.files import read_text
from edge.core.disk.tables import parse_number
from edge.teach.labels.collecting import MAX_LABEL_MEGABYTES, LabelSource, PictureLabels

_ROWS_JUDGED = 500
_MOST = 0.8  # of the rows or keypoints; the rest may be slips


@dataclass(frozen=True)
class LabelFile:
    picture: Path
    path: Path
    split: str | None


@dataclass(frozen=True)
class _ExtraColumns:
    keypoints: bool  # follow the box
    track_numbers: bool  # end the rows
    angles: bool  # follow the box, where a confidence would be


def read_label_files(
    source: LabelSource, names: Sequence[str], files: Sequence[LabelFile], keypoints: bool = False
) -> None:
    """Add the files' labels to the dataset. `keypoints` is True if the source says that it has them."""
    parsed = []
    for file in files:
        with source.noting_problems():
            labels = PictureLabels(source.dataset, file.picture)
            parsed.append((labels, _read_rows(labels, file.path), file.split))
    columns = _detect_columns([values for _, rows, _ in parsed for _, _, values in rows], keypoints)
    for labels, rows, split in parsed:
        for place, kind, values in rows:
            try:
                if kind not in range(len(names)):
                    raise ValueError(
                        f"class {kind:g} is not one of the {len(names)} named classes, which count from 0"
                    )
                labels.add(place, names[int(kind)], _shape_points(values, columns))
            except ValueError as error:
                labels.reject(place, str(error))
        labels.finish(split)


def _read_rows(labels: PictureLabels, path: Path) -> list[tuple[str, float, list[float]]]:
    """Return each row's place, class and other values."""
    rows = []
    for line_number, line in enumerate(read_text(path, MAX_LABEL_MEGABYTES).splitlines(), 1):
        if not line.strip(" \t,;") or line.lstrip().startswith("#"):
            continue
        spaced = " " in line.strip() or "\t" in line or ";" in line
        fields = line.replace(";", " ").split() if spaced else line.split(",")
        try:
            kind, *values = (parse_number(field.rstrip(",")) for field in fields)
        except ValueError as error:
            labels.reject(f"{path}:{line_number}", f"{error}; a row is `class cx cy w h`")
        else:
            rows.append((f"{path}:{line_number}", kind, values))
    return rows


def _shape_points(values: list[float], columns: _ExtraColumns) -> list[float]:
    """Return a row's shape as x, y, x, y, ..., without any keypoints, confidence or track number."""
    if columns.keypoints and len(values) > 4:
        values = values[:4]
    if columns.track_numbers and len(values) > 4 and _is_track_number(values[-1]):
        values = values[:-1]
    if len(values) == 5 and columns.angles:
        raise ValueError(
            "seems to end in an angle, whose unit is unknown; export turned boxes as four corners"
        )
    if len(values) > 4 and len(values) % 2 and (0 <= values[-1] <= 1 or _is_track_number(values[-1])):
        values = values[:-1]
    if len(values) != 4:
        return values
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("has a negative width or height")
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _detect_columns(rows: Sequence[list[float]], keypoints: bool) -> _ExtraColumns:
    """Work out from all the rows which extra columns they have."""
    long = [row for row in rows if len(row) > 4]
    numbers = [row[-1] for row in long if _is_track_number(row[-1])]
    # A polygon that touches the picture's lower edge may also end in 1.
    not_by_chance = max(numbers, default=0) > 1 or len(numbers) > 5 or all(len(row) <= 6 for row in long)
    return _ExtraColumns(
        keypoints or _have_keypoints([row for row in long if len(row) > 6][:_ROWS_JUDGED]),
        max(numbers, default=0) > 1 or (not_by_chance and len(numbers) > _MOST * len(long)),
        any(len(row) == 5 and (row[4] < 0 or (row[4] > 1 and row[4] % 1 > 0)) for row in long),
    )


def _is_track_number(value: float) -> bool:
    return value >= 1 and value % 1 == 0


def _have_keypoints(rows: Sequence[list[float]]) -> bool:
    """Return True if the rows look like boxes with keypoints, for exports that have no `kpt_shape`."""
    lengths = [len(row) for row in rows]
    if not rows or max(lengths) - min(lengths) > 1:
        return False
    table = np.array([row[: min(lengths)] for row in rows])
    centres, sizes, rest = table[:, None, :2], table[:, None, 2:4], table[:, 4:]

    def in_box(points: np.ndarray) -> np.ndarray:
        return (np.abs(points - centres) <= 0.6 * sizes).all(2)

    for step in (3, 2):
        groups = rest[:, : rest.shape[1] // step * step].reshape(len(rows), -1, step)
        if step == 3 and np.isin(groups[..., 2], (0, 1, 2)).all() and (groups[..., 2] == 2).any():
            return True  # visibilities
        # Read as a box, a polygon may hold its later corners too, but then also its second, the "size".
        inside = in_box(groups[..., :2])[groups[..., :2].any(2)]
        if inside.size > 1 and inside.mean() >= _MOST and in_box(sizes).mean() < 1 / 2:
            return True
    return False
