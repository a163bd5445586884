"""Reads CSV files as tools and spreadsheets save them."""

import csv
import math
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from edge.core.disk.files import read_text
from edge.core.errors import UserError

_HEADER_WITHIN_LINES = 20

Rows = list[tuple[str, dict[str, str]]]  # each with its file and line


def read_csv(
    path: Path, layouts: Sequence[Collection[str]], synonyms: Mapping[str, str], max_megabytes: int
) -> tuple[Collection[str], Rows] | None:
    """Return the first layout whose columns some line has, and the rows below it; None if no line has."""
    lines = read_text(path, max_megabytes).splitlines(keepends=True)
    try:
        for start, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
            for separator in ",;\t|":
                cells = (
                    cell.strip().casefold()
                    for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                )
                header = [synonyms.get(cell, cell) for cell in cells]
                for layout in layouts:
                    if set(header) >= set(layout):
                        return layout, _rows(path, lines, start + 1, header, separator)
    except csv.Error as error:
        raise UserError(f"{path}: not a table ({error}); save it as CSV") from None
    return None


def parse_number(value: object) -> float:
    """Parse a finite number, also with a decimal comma or with a Chinese keyboard's wide digits."""
    try:
        result = float(unicodedata.normalize("NFKC", str(value)).replace(",", "."))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{str(value)[:40]!r} is not a number")
    return result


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
