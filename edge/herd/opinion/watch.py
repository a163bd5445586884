"""A fixed camera's `Watch` with a second opinion: when to ask for one, and whose count to publish."""

import math
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any, Protocol

from edge.core.detections import Detections
from edge.core.pictures import Picture
from edge.herd.barn import still_state
from edge.herd.counting import counted_animals, without_count
from edge.herd.opinion.agreement import NEEDS_TEACHING, Agreement, Comparison, tolerated_gap
from edge.herd.opinion.scene import Scene
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame, Memory, Watch, WatchEvent
from edge.herd.zones import Zones

MEMORY_KEY = "second_opinion"
SETTLE_S = 5  # after a sudden change, the steady total may lag by this long
# The interval is too wide if half of it is more than this share of the total, and more than a few animals.
WIDE_ALONE, WIDE_IN_AGREEMENT, FEW_ANIMALS = 0.5, 1.0, 3


@dataclass(frozen=True)
class _Ages:
    """An age of the latest check in seconds, for a picture that has changed since and one that has not."""

    changed_s: float
    unchanged_s: float


_DUE_IF_DISPUTED, _DUE_IF_UNPROVEN, _DUE_IF_TRUSTED = _Ages(5, 60), _Ages(5, 300), _Ages(120, 600)
_STALE, _STALE_IF_TRUSTED = _Ages(60, 1800), _Ages(3600, 3600)


class Checker(Protocol):
    livestock: Livestock
    models: str  # changes when either model does

    def start(self, frame: DetectedFrame) -> Future[Detections | None] | None:
        """Start to check the frame, or return None if there is no time for it. A failure results in None."""

    def note_disagreement(self, checked: DetectedFrame, gap: int) -> None:
        """Take a frame with the checker's detections, in which the counts were `gap` animals apart."""


@dataclass(frozen=True)
class _Check:
    time: float
    state: dict[str, Any]  # as the checker counted it
    agrees: bool


class CheckedWatch:
    chooses_zoom = False

    def __init__(
        self, watch: Watch, settings: WatchSettings, livestock: Livestock, checker: Checker, memory: Memory
    ):
        self._watch, self._settings, self._livestock, self._checker = watch, settings, livestock, checker
        self._zones, self._scene = Zones(settings.zones), Scene()
        self._agreement = Agreement(checker.models, memory.get(MEMORY_KEY, {}))
        self._pending: tuple[DetectedFrame, Future[Detections | None]] | None = None
        self._check: _Check | None = None
        self._time = self._settling_until = -math.inf
        self._sees = self._is_still = False

    def zoom_for(self, time: float, picture: Picture, still: str | None = None) -> float | None:
        return self._watch.zoom_for(time, picture, still)

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        assert frame.picture is not None
        self._time, self._sees, self._is_still = frame.time, True, frame.still is not None
        if self._is_still:
            self._check = None  # it was of another picture
        else:
            self._scene.see(frame.time, frame.picture)
        self._ask_if_due(frame)
        alerts = self._take_result()
        events = self._watch.see(replace(frame, disputed=self._disputed))
        self._note_settling(frame)
        return self._marked(events) + alerts

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        self._sees = False
        return self._marked(self._watch.miss(time, status))

    def finish(self, complete: bool = True) -> list[WatchEvent]:
        return self._marked(self._watch.finish(complete))

    def state(self) -> dict[str, Any]:
        own, checker = self._watch.state(), self._checker.livestock.counted_by
        state = own | {"counted_by": self._livestock.counted_by, "check": "unchecked", "checked_by": checker}
        flags, teaching = own.get("flags", {}), {"state": "unknown", "reason": own["status"]}
        if self._sees:
            state, teaching = self._with_checked_count(state), self._agreement.flag.state()
            if self._disputed:
                flags = {name: {"state": "unknown", "reason": NEEDS_TEACHING} for name in flags}
        if self._disputed:
            state |= {"check": "disagrees"} | ({"gates_in_doubt": True} if self._settings.gates else {})
        return state | {"flags": flags | {NEEDS_TEACHING: teaching}}

    def memory(self) -> Memory:
        return self._watch.memory() | {MEMORY_KEY: self._agreement.memory()}

    @property
    def _disputed(self) -> bool:
        if self._is_still:  # stills are unrelated, so each is judged by itself
            return bool(self._check and not self._check.agrees)
        return self._agreement.disputed

    def _ask_if_due(self, frame: DetectedFrame) -> None:
        assert frame.picture is not None
        agreement = self._agreement
        due = _DUE_IF_DISPUTED if agreement.disputed else _DUE_IF_UNPROVEN
        is_due = (
            self._check is None
            or self._scene.sudden_change_at > self._check.time
            or self._is_older(self._check, _DUE_IF_TRUSTED if agreement.trusted else due)
        )
        if is_due and not self._pending and (result := self._checker.start(frame)):
            self._pending = frame, result
            self._scene.mark(frame.time, frame.picture)

    def _take_result(self) -> list[WatchEvent]:
        """Take the checker's result if it is ready, and return the alert or all-clear that it causes."""
        if not (self._pending and self._pending[1].done()):
            return []
        (frame, result), self._pending = self._pending, None
        if (found := result.result()) is None:
            self._check = self._check and replace(self._check, time=-math.inf)
            return []
        checked, livestock = replace(frame, found=found), self._checker.livestock
        boxes = counted_animals(checked, livestock, self._zones).boxes
        comparison = Comparison(frame.time, (frame.width, frame.height), self._own_count(frame), boxes)
        self._check = _Check(frame.time, still_state(self._settings, livestock, checked), comparison.agrees)
        if not comparison.agrees:
            self._checker.note_disagreement(checked, comparison.gap)
        return [replace(event, picture=frame.picture) for event in self._agreement.add(comparison)]

    def _note_settling(self, frame: DetectedFrame) -> None:
        """After a sudden change, note for how long the steady total is still that of the old picture."""
        if self._scene.sudden_change_at == frame.time and not self._is_still:
            self._settling_until = frame.time + SETTLE_S
        if frame.time < self._settling_until:
            total, count = self._watch.state()["total"], self._own_count(frame)
            if total is None or abs(total - count) <= tolerated_gap(count):
                self._settling_until = -math.inf

    def _with_checked_count(self, own: dict[str, Any]) -> dict[str, Any]:
        """Return the state with the count that the latest check supports, or with none."""
        if not (check := self._check):
            return _withheld(own, "checking")
        state = own | {"check": "agrees"}
        if self._disputed or check.state["status"] == "saturated":
            state = {key: value for key, value in state.items() if key not in ("at_least", "interval")}
            state |= check.state | {"counted_by": self._checker.livestock.counted_by}
        if self._is_stale(check) or (self._time < self._settling_until and not self._disputed):
            return _withheld(state | {"check": "unchecked"}, "checking")
        too_wide = _is_too_wide(check.state, WIDE_ALONE if self._disputed else WIDE_IN_AGREEMENT)
        return _withheld(state, "unsure") if too_wide else state

    def _is_stale(self, check: _Check) -> bool:
        if self._is_still:
            return False
        if self._agreement.trusted:
            return self._is_older(check, _STALE_IF_TRUSTED)
        return self._scene.sudden_change_at > check.time or self._is_older(check, _STALE)

    def _is_older(self, check: _Check, ages: _Ages) -> bool:
        changed = self._scene.changed_at > check.time
        return self._time - check.time >= (ages.changed_s if changed else ages.unchanged_s)

    def _own_count(self, frame: DetectedFrame) -> int:
        return len(counted_animals(frame, self._livestock, self._zones))

    def _marked(self, events: list[WatchEvent]) -> list[WatchEvent]:
        """While the models disagree, mark the crossings as in doubt, and hold back health alerts."""
        if not self._disputed:
            return events
        return [
            replace(event, fields=event.fields | {"in_doubt": True}) if event.type == "crossing" else event
            for event in events
            if event.type != "flag" or event.fields["state"] != "raised"
        ]


def _is_too_wide(state: dict[str, Any], share: float) -> bool:
    if not state.get("interval"):
        return False
    low, high = state["interval"]
    return (high - low) / 2 > max(share * state["total"], FEW_ANIMALS)


def _withheld(state: dict[str, Any], status: str) -> dict[str, Any]:
    """Return the state with its total as a mere `estimate`. A saturated one has no total to withhold."""
    if state["total"] is None:
        return state
    return without_count(state, status) | {"estimate": state["total"], "interval": state.get("interval")}
