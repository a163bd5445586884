"""Counts and other tables as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from edge.capture.frame import Frame
from edge.core.disk.files import staged_file
from edge.core.disk.outputs import check_replaceable
from edge.herd.tally import Tally

_FIRST_COLUMNS, _LAST_COLUMNS = ["source", "time", "total"], ["status", "counted_by"]
_MAX_HEADER_CHARACTERS = 100_000


class CountSheet:
    def __init__(self, file: TextIO, classes: Sequence[str]):
        self._writer, self._classes = csv.writer(file), classes
        self._writer.writerow([*_FIRST_COLUMNS, *map(as_text, classes), *_LAST_COLUMNS])

    def add(self, frame: Frame, tally: Tally, counted_by: str | None) -> None:
        time = "" if frame.time is None else f"{frame.time:.3f}"
        counts = [tally.counts.get(name, 0) for name in self._classes]
        status = "saturated" if tally.saturated else "ok"
        source, model = as_text(frame.source), as_text(counted_by or "")
        self._writer.writerow([source, time, tally.total, *counts, status, model])


@contextmanager
def open_count_sheet(
    path: Path, classes: Sequence[str], force: bool, inputs: Sequence[Path]
) -> Iterator[CountSheet]:
    """Yield a table that replaces `path` only if the block succeeds."""
    check_replaceable(path, _unless_count_sheet, force, inputs)
    with staged_file(path) as new, new.open("w", encoding="utf-8", errors="replace", newline="") as file:
        yield CountSheet(file, classes)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV, in which text stays text."""
    writer = csv.writer(text := io.StringIO())
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def header_of(path: Path) -> list[str]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.readline(_MAX_HEADER_CHARACTERS).rstrip("\n").split(",")


def _unless_count_sheet(path: Path) -> str | None:
    header = header_of(path)
    ends_like_ours = header[-2:] == _LAST_COLUMNS or header[-1] == "status"  # as version 0.1.0 wrote it
    is_ours = header[: len(_FIRST_COLUMNS)] == _FIRST_COLUMNS and ends_like_ours
    return None if is_ours else "exists, and is not a table as `count --csv` writes it"


def as_text(cell: str) -> str:
    """Quote a cell that starts like a formula, which a spreadsheet would run."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
