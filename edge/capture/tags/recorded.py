"""The reads that go with a recording: a CSV file with `time` and `tag`."""

import re
from bisect import bisect_right
from pathlib import Path

from edge.capture.tags.numbers import TAG_COLUMNS, tag_number
from edge.core.disk.tables import parse_number, read_csv
from edge.core.errors import UserError

MAX_MEGABYTES = 10
LATEST_S = 1e8  # a larger time is a date, in seconds since 1970
_SYNONYMS = dict.fromkeys(TAG_COLUMNS, "tag") | dict.fromkeys(("seconds", "time_s", "time (s)"), "time")
_AS_A_NUMBER = re.compile(r"\d[.,]\d*E\+?\d+|\d{13,14}|\d{15}[.,]0+", re.IGNORECASE)


def read_tag_file(path: Path) -> list[tuple[float, str]]:
    """Return the time and tag of each read, in order of time. A row without a tag is no read."""
    if not (table := read_csv(path, [("time", "tag")], _SYNONYMS, MAX_MEGABYTES)):
        raise UserError(f"{path}: no header with the columns time and tag; add one")
    return sorted((_seconds(place, row), _tag(place, row)) for place, row in table[1] if row["tag"])


class RecordedReads:
    """Hands out a file's reads as the recording reaches them."""

    problem = None

    def __init__(self, reads: list[tuple[float, str]]):
        self._reads, self.count = reads, 0

    def take(self, until: float) -> list[tuple[float, str]]:
        """Return the time and tag of each new read up to `until` seconds into the recording."""
        start, self.count = self.count, bisect_right(self._reads, until, self.count, key=lambda read: read[0])
        return self._reads[start : self.count]


def _seconds(place: str, row: dict[str, str]) -> float:
    cure = "give the seconds since the start of the recording, such as 12.5"
    try:
        seconds = parse_number(row["time"])
    except ValueError as error:
        raise UserError(f"{place}: time {error}; {cure}") from None
    if abs(seconds) >= LATEST_S:
        raise UserError(f"{place}: time {row['time'][:40]} looks like a date; {cure}")
    return seconds


def _tag(place: str, row: dict[str, str]) -> str:
    # Spreadsheets are told to keep a number as text with '123 or ="123".
    text = row["tag"][:200].strip("'=\"")
    if tag := tag_number(text):
        return tag
    cure = "give its 15 digits, such as 982000001088420"
    if _AS_A_NUMBER.fullmatch(text):
        cure += "; a spreadsheet changes them unless the column is formatted as text"
    raise UserError(f"{place}: {text[:40]!r} is not an ear tag's number; {cure}")
