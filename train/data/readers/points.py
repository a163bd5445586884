"""Point labels: a table with a row for each animal, and optionally `scenes.csv` beside it."""

import csv
from collections.abc import Collection
from pathlib import Path

from edge.errors import UserError
from edge.files import read_text
from train.data.readers.labels import MAX_LABEL_MEGABYTES, Labels, Reading, split_named

DEFAULT_CLASS = "cattle"
SCENES = "scenes.csv"
_HEADER_WITHIN_LINES = 20
_SYNONYMS = {"file": "image", "filename": "image", "file_name": "image", "picture": "image", "label": "class"}

Rows = list[tuple[str, dict[str, str]]]  # each with its file and line


def read_points(reading: Reading, path: Path) -> None:
    points = _read_table(path, ("image", "x", "y"))
    scenes = _read_table(path.with_name(SCENES), ("image",)) if path.with_name(SCENES).is_file() else []
    pictures: dict[Path, Labels] = {}
    by_name: dict[str, Labels] = {}
    first_places = {row["image"]: place for place, row in reversed((*points, *scenes))}
    for name, place in sorted(first_places.items()):
        with reading.noting_problems():
            picture = reading.pictures.find(Path(place), name or '""')
            if picture not in pictures:
                pictures[picture] = reading.labels_in_pixels(path, picture)
            by_name[name] = pictures[picture]
    for place, row in points:
        if labels := by_name.get(row["image"]):
            labels.add(place, row.get("class", DEFAULT_CLASS), (row["x"], row["y"]))
    facts = {by_name.get(row["image"]): (place, row) for place, row in (*points, *scenes)}
    for picture, labels in pictures.items():
        place, row = facts[labels]
        if row.get("split") and not split_named(row["split"]):
            labels.reject(place, f"split {row['split']!r} is not train, val or test")
        else:
            labels.finish(
                split_named(row.get("split", "")) or reading.split_of(picture), row.get("scene") or None
            )


def _read_table(path: Path, required: Collection[str]) -> Rows:
    """The header is the first line that has the required columns, with whichever separator it takes."""
    lines = read_text(path, MAX_LABEL_MEGABYTES).splitlines(keepends=True)
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in ",;\t|":
                cells = (
                    cell.strip().casefold()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                )
                header = [_SYNONYMS.get(cell, cell) for cell in cells]
                if set(header) >= set(required):
                    return _rows(path, lines, start + 1, header, separator)
    except csv.Error as error:
        raise UserError(f"{path}: not a table ({error}); save it as CSV") from None
    raise UserError(
        f"{path}: no header with the columns {', '.join(required)}; add one, or move the file away"
    )


def _rows(path: Path, lines: list[str], start: int, header: list[str], separator: str) -> Rows:
    reader, rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), []
    for cells in reader:
        place, values = f"{path}:{start + reader.line_num}", [cell.strip() for cell in cells]
        if any(values[len(header) :]):  # as when a decimal comma splits a number in two
            raise UserError(
                f"{place}: has more values than the header; put those that hold a {separator!r} in quotes"
            )
        if any(values):
            rows.append((place, dict(zip(header, values + [""] * len(header), strict=False))))
    return rows
