"""The logic behind a fixed camera: counts, gates, zones and health flags."""

from typing import Any

from edge.herd.counting import HerdCounter, as_lower_bound
from edge.herd.flags.fixed import FixedFlags
from edge.herd.opinion.agreement import NEEDS_TEACHING
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame, WatchEvent


class BarnWatch:
    def __init__(self, settings: WatchSettings, livestock: Livestock, memory: dict[str, Any] | None = None):
        self._counting = HerdCounter(settings, livestock, memory)
        self._flags = FixedFlags(settings.flags, livestock, self._counting.zones, settings.expected, memory)

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        animals, tracks, crossings = self._counting.see(frame)
        # Wrong boxes must not raise a flag, or teach it what is usual.
        if frame.disputed or frame.found.saturated:
            self._flags.miss(NEEDS_TEACHING if frame.disputed else "saturated")
            return crossings
        return crossings + self._flags.see(frame, animals, tracks)

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        self._flags.miss(status)
        return self._counting.miss(time, status)

    def finish(self) -> list[WatchEvent]:
        return self._counting.finish()

    def state(self) -> dict[str, Any]:
        return self._counting.state() | {"flags": self._flags.state()}

    @property
    def tag_problem(self) -> str | None:
        return self._counting.tag_problem

    def memory(self) -> dict[str, Any]:
        return self._flags.memory() | self._counting.memory()


def still_state(settings: WatchSettings, livestock: Livestock, frame: DetectedFrame) -> dict[str, Any]:
    """Return the counts of a single photo, with no tracking or smoothing."""
    counting = HerdCounter(settings, livestock)
    counting.see_still(frame)
    state = counting.state()
    return as_lower_bound(state) if frame.found.saturated else state
