"""What every fixed camera reports, in a barn or along a passage: a steady total, zones and crossings."""

import logging
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from edge.core.boxes import centres
from edge.core.detections import Detections, Interval
from edge.herd.gates import Crossing, GateCounter
from edge.herd.settings import WatchSettings
from edge.herd.tagging.waiting import TagQueue
from edge.herd.tally import Livestock, SteadyInterval, SteadyTally, Tally
from edge.herd.tracker import PATIENCE_S, Tracker
from edge.herd.tracks import Tracks
from edge.herd.watch import DetectedFrame, Memory, WatchEvent
from edge.herd.zones import Zones

log = logging.getLogger(__name__)

SLOWEST_GATE_STEP_S = 0.4


def counted_animals(frame: DetectedFrame, livestock: Livestock, zones: Zones) -> Detections:
    """Return the frame's livestock outside the ignore zones."""
    masked = zones.ignores(centres(frame.found.boxes), frame.width, frame.height)
    return frame.found[livestock.counted[frame.found.classes] & ~masked]


def without_count(state: dict[str, Any], status: str) -> dict[str, Any]:
    """Return the state with its total, classes and zones unknown, for the reason in `status`."""
    unknown = {"total": None, "interval": None, "counts": {}, "zones": dict.fromkeys(state["zones"])}
    return state | unknown | {"status": status}


def as_lower_bound(state: dict[str, Any]) -> dict[str, Any]:
    return without_count(state, "saturated") | {"at_least": state["total"]}


class HerdCounter:
    def __init__(self, settings: WatchSettings, livestock: Livestock, memory: Memory | None = None):
        self.zones = Zones(settings.zones)
        self._livestock = livestock
        self._tracker = Tracker(len(livestock.classes))
        self._gates = {
            name: GateCounter(gate, settings.zones.values()) for name, gate in settings.gates.items()
        }
        # Gates need a tracker of their own to follow animals into an ignore zone or across a resize.
        masks = any(zone.role == "ignore" for zone in settings.zones.values())
        self._gate_tracker = Tracker(len(livestock.classes)) if masks and self._gates else None
        line = settings.reader_line()
        self._tags = TagQueue[WatchEvent](line, memory, "gate_antenna") if line else None
        self._time, self._size = -np.inf, (0, 0)
        self._warned = False
        self._steady: list[SteadyTally] = []
        self._interval: Interval | None = None
        self.miss(0, "starting")

    def see(self, frame: DetectedFrame) -> tuple[Detections, Tracks, list[WatchEvent]]:
        """Count one frame. Return the livestock outside ignore zones, their tracks, and the crossings."""
        size = frame.width, frame.height
        if size != self._size:
            self._resize(*size)
        animals = counted_animals(frame, self._livestock, self.zones)
        tracks = self._tracker.update(animals, frame.time)
        self._time = frame.time
        tallies = zip(self._steady, self._tally(*self._animals_present(tracks, animals), frame), strict=True)
        self._status, self._tallies = "ok", [steady.update(tally, frame.time) for steady, tally in tallies]
        self._interval = self._steady_interval.update(frame.found.doubt, self._tallies[0].total, frame.time)
        at_gates = tracks
        if self._gate_tracker:
            livestock = frame.found[self._livestock.counted[frame.found.classes]]
            at_gates = self._gate_tracker.update(livestock, frame.time)
        if self._tags:
            self._tags.see(frame, at_gates)
            # A gate returns the class that it was given, so that number also carries the track's id.
            at_gates = replace(
                at_gates, classes=at_gates.ids * len(self._livestock.classes) + at_gates.classes
            )
        crossings = {name: gate.update(at_gates, frame.time, *size) for name, gate in self._gates.items()}
        if self._gates and len(animals):
            self._warn_if_slow()
        return animals, tracks, self._events(crossings)

    def see_still(self, frame: DetectedFrame) -> None:
        animals = counted_animals(frame, self._livestock, self.zones)
        self._status, self._tallies = "ok", self._tally(centres(animals.boxes), animals.classes, frame)
        self._interval = frame.found.interval(len(animals))

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        """Note that the camera cannot see. After PATIENCE_S, end all tracks and return their crossings."""
        self._status, self._tallies = status, []
        self._interval, self._steady_interval = None, SteadyInterval()
        self._steady = [SteadyTally() for _ in range(1 + len(self.zones.names))]
        return self.finish() if time - self._time > PATIENCE_S else []

    def finish(self) -> list[WatchEvent]:
        """End every track, and return the crossings that were still pending."""
        self._tracker.forget()
        if self._gate_tracker:
            self._gate_tracker.forget()
        return self._events({name: gate.finish() for name, gate in self._gates.items()}, last=True)

    @property
    def tag_problem(self) -> str | None:
        return self._tags.problem if self._tags else None

    def memory(self) -> Memory:
        return self._tags.memory() if self._tags else {}

    @property
    def total(self) -> int | None:
        return self._tallies[0].total if self._tallies else None

    def state(self) -> dict[str, Any]:
        occupancy = [tally.total for tally in self._tallies[1:]]
        return {
            "status": self._status,
            "total": self.total,
            "counts": self._tallies[0].counts if self._tallies else {},
            "zones": dict(zip_longest(self.zones.names, occupancy)),
        } | ({"interval": self._interval} if self._interval else {})

    def _warn_if_slow(self) -> None:
        if (step_s := self._tracker.usual_step) > SLOWEST_GATE_STEP_S and not self._warned:
            self._warned = True
            text = "gate %s: frames are %.1f s apart, so its count may be wrong; it needs 5 frames a second"
            log.warning(text, ", ".join(self._gates), step_s)

    def _resize(self, width: int, height: int) -> None:
        if self._gates and all(self._size):
            tracker = self._gate_tracker or self._tracker
            self._gate_tracker = tracker.rescaled(width / self._size[0], height / self._size[1])
        self._tracker.forget()  # flags and gaits store pixel positions for each track
        self._size = width, height

    def _animals_present(self, tracks: Tracks, animals: Detections) -> tuple[np.ndarray, np.ndarray]:
        """Return the centres and classes to count: the tracks, or the raw boxes if tracks miss many."""
        points = centres(tracks.boxes)
        in_view = tracks.seen | ((points >= 0) & (points <= self._size)).all(1)
        present = np.flatnonzero((tracks.presence >= 0.5) & in_view)
        if self._tracker.time_lapse or not len(present) or len(animals) > 1.25 * len(present) + 2:
            return centres(animals.boxes), animals.classes
        return points[present], tracks.classes[present]

    def _tally(self, points: np.ndarray, classes: np.ndarray, frame: DetectedFrame) -> list[Tally]:
        """Return the tally of the whole picture, then that of each zone."""
        held = self.zones.holding(points, frame.width, frame.height)
        return [self._livestock.count(each) for each in (classes, *(classes[rows] for rows in held.T))]

    def _events(self, crossings: dict[str, list[Crossing]], last: bool = False) -> list[WatchEvent]:
        """Return the crossings whose tags are settled, or all if no more frames follow."""
        if not self._tags:
            return []
        new = [(*crossing, gate) for gate, each in crossings.items() for crossing in each]
        for time, way, number, gate in sorted(new, key=lambda crossing: crossing[0]):
            track, kind = divmod(number, len(self._livestock.classes))
            fields = {"gate": gate, "direction": way, "class": self._livestock.classes[kind]}
            self._tags.add(track, time, WatchEvent("crossing", time, fields))
        return [replace(event, fields=event.fields | {"tag": tag}) for event, tag in self._tags.release(last)]
