"""A report's period, in days on the farm's clock. A day has 23 or 25 hours when the clocks change."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from edge.core.errors import UserError
from edge.store.history.records import HOUR_S, hour_of

MOST_DAYS = 732
_UNIT_DAYS = {"d": 1, "day": 1, "w": 7, "week": 7, "month": 31, "y": 365, "year": 365}
_SPAN = re.compile(r"(\d{1,6}) ?(h|hour|d|day|w|week|month|y|year)s?")
_DATE = re.compile(r"(20\d\d)[-/.](\d\d?)[-/.](\d\d?)")


@dataclass(frozen=True)
class Period:
    start: int  # seconds since 1970
    end: int

    @property
    def days(self) -> list[date]:
        first, last = date.fromtimestamp(self.start), date.fromtimestamp(self.end - 1)
        return [first + timedelta(days) for days in range((last - first).days + 1)]


def midnight(day: date) -> int:
    return int(datetime.combine(day, time()).timestamp())


def local_time(utc: float) -> str:
    """Return a time on the farm's clock in ISO 8601, with its offset."""
    return datetime.fromtimestamp(int(utc)).astimezone().isoformat()


def parse_period(since: str, until: str | None, now: float, recorded_until: float) -> Period:
    """Return the period that `--since` and `--until` name. A span in days reaches back to a midnight."""
    end = int(max(now, recorded_until)) + 1
    if until:
        if not (last := _date(until)):
            raise UserError(f"--until: `{until}` is not a date; give its year first, as in 2027-03-31")
        end = min(end, midnight(last + timedelta(1)))
    counted_from = min(end, now)
    if span := _SPAN.fullmatch(since.strip().lower()):
        count, is_hours = int(span[1]), span[2].startswith("h")
        days = count / 24 if is_hours else count * _UNIT_DAYS[span[2]]
        first = date.fromtimestamp(counted_from) - timedelta(min(days, MOST_DAYS + 1))
        start = hour_of(counted_from - count * HOUR_S) if is_hours and days <= MOST_DAYS else midnight(first)
    elif day := _date(since):
        start = midnight(day)
    else:
        raise UserError(
            f"--since: cannot read `{since}`; give a span such as 24h, 7d, 4w or 1y, or 2027-03-01"
        )
    if start >= end:
        raise UserError(f"--since: {since} is after {until or 'today'}; give an earlier date")
    if (date.fromtimestamp(counted_from) - date.fromtimestamp(start)).days > MOST_DAYS:
        raise UserError(f"--since: {since} reaches back over two years, and about one is kept; try 1y")
    return Period(start, end)


def _date(text: str) -> date | None:
    with suppress(ValueError):
        if parts := _DATE.fullmatch(text.strip()):
            return date(*map(int, parts.groups()))
    return None
