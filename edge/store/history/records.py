"""What history is given to store."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edge.device.clock import local

HOUR_S, DAY_S = 3600, 86400


class Series(NamedTuple):
    """One quantity of one camera. `name` is that of a gate, a zone, a class or a status."""

    camera: str
    kind: str
    name: str = ""


class PastEvent(NamedTuple):
    type: str
    time: int  # seconds since 1970; if not `dated`, the earliest that it can have been
    id: str
    camera: str
    dated: bool  # False while the clock was in doubt
    fields: dict[str, Any]  # the rest of its payload
    undated_time: int | None = None  # its former `time`, if it has been dated afterwards


class Outage(NamedTuple):
    """A stretch of time in which a camera had no count."""

    start: float
    camera: str
    status: str
    end: float


@dataclass(slots=True)
class HourSum:
    """What a series adds up to in one hour. A reading's `amount` is its value times its seconds."""

    amount: float = 0
    seconds: float = 0
    low: float = math.inf
    high: float = -math.inf

    def add(self, amount: float, seconds: float, low: float, high: float) -> None:
        self.amount += amount
        self.seconds += seconds
        self.low, self.high = min(self.low, low), max(self.high, high)


@dataclass
class HistoryBatch:
    """Records that are written in one transaction."""

    events: list[PastEvent] = field(default_factory=list)
    pictures: dict[str, tuple[int, bytes]] = field(default_factory=dict)  # by key: the time and the JPEG
    hours: dict[tuple[int, Series], HourSum] = field(default_factory=dict)
    outages: dict[tuple[float, str], Outage] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.events or self.pictures or self.hours or self.outages)

    def add_readings(self, values: dict[Series, float], start: float, end: float) -> None:
        """Add values that held from `start` to `end`, sharing the time among the hours that it spans."""
        while start < end:
            hour = hour_of(start)
            seconds = min(hour + HOUR_S, end) - start
            for series, value in values.items():
                self._sum(hour, series).add(value * seconds, seconds, value, value)
            start = hour + HOUR_S

    def add_one(self, series: Series, utc: float) -> None:
        """Count one occurrence."""
        self._sum(hour_of(utc), series).amount += 1

    def _sum(self, hour: int, series: Series) -> HourSum:
        return self.hours.get((hour, series)) or self.hours.setdefault((hour, series), HourSum())


def hour_of(utc: float) -> int:
    """Return when the hour began on the farm's clock, which may be half an hour off UTC."""
    return int(utc) - int(local(int(utc))) % HOUR_S


def cow_picture_key(camera: str, tag: str) -> str:
    """Return the key of a cow's newest picture. That of an alert's picture is the event's id."""
    return f"{camera}/{tag}"
