"""Counts as CSV."""

import csv
from collections.abc import Sequence
from typing import TextIO

from edge.capture.frame import Frame
from edge.herd.tally import Tally


class CountSheet:
    def __init__(self, file: TextIO, classes: Sequence[str]):
        self._writer, self._classes = csv.writer(file), classes
        self._writer.writerow(["source", "time", "total", *map(as_text, classes), "status"])

    def add(self, frame: Frame, tally: Tally) -> None:
        time = "" if frame.time is None else f"{frame.time:.3f}"
        counts = [tally.counts.get(name, 0) for name in self._classes]
        self._writer.writerow(
            [as_text(frame.source), time, tally.total, *counts, "saturated" if tally.saturated else "ok"]
        )


def as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
