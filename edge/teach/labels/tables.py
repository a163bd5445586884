"""Reads CSV files as tools and spreadsheets save them."""

import csv
from collections.abc import Collection
from pathlib import Path

from edge.core.disk.files import read_text
from edge.core.errors import UserError
from edge.teach.labels.collecting import MAX_LABEL_MEGABYTES

_HEADER_WITHIN_LINES = 20
_SYNONYMS = {"file": "image", "filename": "image", "file_name": "image", "picture": "image", "label": "class"}

Rows = list[tuple[str, dict[str, str]]]  # each with its file and line

csv.field_size_limit(MAX_LABEL_MEGABYTES * 10**6)  # Label Studio puts a whole flock in one cell


def read_table(path: Path, *layouts: Collection[str]) -> tuple[Collection[str], Rows]:
    """Return the first layout whose columns some line has, with any separator, and the rows below it."""
    lines = read_text(path, MAX_LABEL_MEGABYTES).splitlines(keepends=True)
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in ",;\t|":
                cells = (
                    cell.strip().casefold()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                )
                header = [_SYNONYMS.get(cell, cell) for cell in cells]
                for layout in layouts:
                    if set(header) >= set(layout):
                        return layout, _rows(path, lines, start + 1, header, separator)
    except csv.Error as error:
        raise UserError(f"{path}: not a table ({error}); save it as CSV") from None
    raise UserError(
        f"{path}: no header with the columns {', '.join(layouts[-1])}; add one, or move the file away"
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
