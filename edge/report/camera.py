"""Decides, on a camera's own thread, which of its frames need a message."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from edge.core.pictures import Picture
from edge.device.clock import Clock, local
from edge.herd.watch import Memory, WatchEvent
from edge.report import messages
from edge.report.snapshot import snapshot

STATE_EVERY_S = 10
COUNT_EVERY_S = 60
MEMORY_EVERY_COUNTS = 5  # memory is large, and an SD card wears
_IN_COUNT = ("status", "total", "interval", "counts", "at_least", "estimate", "check", "counted_by")
_UNLESS_GIVEN = {"interval": None, "check": "unchecked"}
_NO_NEWS = {"interval": None, "estimate": None}  # a change in these alone waits for the next message


@dataclass(frozen=True)
class CameraUpdate:
    """The state and events of one frame, which are stored in one transaction."""

    camera: str
    origin: float  # the monotonic time at which the camera's clock was zero
    time: float
    state: dict[str, Any]
    events: list[tuple[WatchEvent, bytes | None]]  # each with its snapshot
    memory: dict[str, str] | None  # JSON for each key, so that only those that changed are written
    gap_s: float = 0  # for how long since the last update the gates were not watched
    live_since: float | None = None  # when a live camera's watch began, on the monotonic clock


class CameraReport:
    def __init__(self, name: str, origin: float, memory: Memory, clock: Clock, submit: Callable[..., None]):
        self._name, self._origin, self._clock, self._submit = name, origin, clock, submit
        self.memory = memory  # what this camera's last watch stored
        self._state: dict[str, Any] | None = None
        self._state_due = -math.inf
        self._count_due: float | None = None
        self._counts, self.gap_s = 0, 0.0  # the caller adds to `gap_s` while the gates are not watched
        self._live_since: float | None = None

    def local_time(self, time: float) -> float | None:
        utc, trusted = self._clock.stamp(self._origin + time)
        return local(utc) if trusted else None

    def update(
        self,
        time: float,
        state: dict[str, Any],
        events: Sequence[WatchEvent] = (),
        memory: Callable[[], Memory] | None = None,
        picture: Picture | None = None,
        final: bool = False,
    ) -> None:
        """Take every frame's result, and pass it on if it has changed, is due, or is `final`."""
        state = state | {key: value for key, value in _UNLESS_GIVEN.items() if key not in state}
        remember = final or any(event.type != "crossing" for event in events)
        if self._count_due is None:
            self._live_since = None if self._origin else time
            self._count_due = time + COUNT_EVERY_S
        elif time >= self._count_due:
            self._count_due += COUNT_EVERY_S * (1 + (time - self._count_due) // COUNT_EVERY_S)
            fields = {key: value for key, value in state.items() if key in _IN_COUNT}
            events = [*events, WatchEvent("count", time, fields)]
            self._counts += 1
            remember |= self._counts % MEMORY_EVERY_COUNTS == 0
        if not (events or final or time >= self._state_due or state | _NO_NEWS != self._state):
            return
        self._state, self._state_due = state | _NO_NEWS, time + STATE_EVERY_S
        pictured = [(event, _snapshot_of(event, picture)) for event in events]
        kept = None
        if memory and remember:
            kept = {key: messages.as_json(part, strict=False) for key, part in memory().items()}
        gap_s, self.gap_s = self.gap_s, 0
        update = CameraUpdate(self._name, self._origin, time, state, pictured, kept, gap_s, self._live_since)
        self._submit(update)


def _snapshot_of(event: WatchEvent, picture: Picture | None) -> bytes | None:
    shown = picture if event.picture is None else event.picture
    return None if shown is None or event.marked is None else snapshot(shown, event.marked)
