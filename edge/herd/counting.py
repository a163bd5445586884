"""What every fixed camera reports, in a barn or along a passage: a steady total, zones and crossings."""

from typing import Any

import numpy as np

from edge.boxes import centres
from edge.detections import Detections
from edge.herd.gates import Crossing, Gate
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock, SteadyTally, Tally
from edge.herd.tracker import PATIENCE_S, Tracker
from edge.herd.tracks import Tracks
from edge.herd.watch import Event, Sight
from edge.herd.zones import Zones


class Counting:
    def __init__(self, settings: WatchSettings, livestock: Livestock):
        self.zones = Zones(settings.zones)
        self._livestock = livestock
        self._tracker = Tracker(len(livestock.classes))
        self._gates = {name: Gate(gate) for name, gate in settings.gates.items()}
        self._time, self._size = -np.inf, (0, 0)
        self.miss(0, "starting")

    def see(self, sight: Sight) -> tuple[Tracks, list[Event]]:
        size = sight.width, sight.height
        events = self.finish() if size != self._size else []
        self._size = size
        animals = self._animals(sight)
        tracks = self._tracker.update(animals, sight.time)
        self._time = sight.time
        points = centres(tracks.boxes)
        present = (tracks.presence >= 0.5) & (tracks.seen | ((points >= 0) & (points <= size)).all(1))
        points, classes = points[present], tracks.classes[present]
        # Tracks bridge misses and leave out false boxes, but must never hide animals that they cannot follow.
        if self._tracker.time_lapse or not len(points) or len(animals) > 1.25 * len(points) + 2:
            points, classes = centres(animals.boxes), animals.classes
        tallies = self._tally(points, classes, sight)
        self._status = "ok"
        self._tallies = [
            each.update(new, sight.time) for each, new in zip(self._steady, tallies, strict=True)
        ]
        crossings = {name: gate.update(tracks, sight.time, *size) for name, gate in self._gates.items()}
        return tracks, events + self._events(crossings)

    def see_still(self, sight: Sight) -> None:
        animals = self._animals(sight)
        self._status, self._tallies = "ok", self._tally(centres(animals.boxes), animals.classes, sight)

    def miss(self, time: float, status: str) -> list[Event]:
        self._status, self._tallies = status, []
        self._steady = [SteadyTally() for _ in range(1 + len(self.zones.names))]
        return self.finish() if time - self._time > PATIENCE_S else []

    def finish(self) -> list[Event]:
        """Ends every track: who is who cannot be told across a break."""
        self._tracker.forget()
        return self._events({name: gate.finish() for name, gate in self._gates.items()})

    @property
    def total(self) -> int | None:
        return self._tallies[0].total if self._tallies else None

    def state(self) -> dict[str, Any]:
        occupancy = [tally.total for tally in self._tallies[1:]] or [None] * len(self.zones.names)
        return {
            "status": self._status,
            "total": self.total,
            "counts": self._tallies[0].counts if self._tallies else {},
            "zones": dict(zip(self.zones.names, occupancy, strict=True)),
        }

    def _animals(self, sight: Sight) -> Detections:
        masked = self.zones.ignores(centres(sight.found.boxes), sight.width, sight.height)
        return sight.found[self._livestock.counted[sight.found.classes] & ~masked]

    def _tally(self, points: np.ndarray, classes: np.ndarray, sight: Sight) -> list[Tally]:
        """The whole view's, then each zone's."""
        held = self.zones.holding(points, sight.width, sight.height)
        return [self._livestock.count(each) for each in (classes, *(classes[rows] for rows in held.T))]

    def _events(self, crossings: dict[str, list[Crossing]]) -> list[Event]:
        events = [
            Event("crossing", time, {"gate": gate, "direction": way, "class": self._livestock.classes[kind]})
            for gate, each in crossings.items()
            for time, way, kind in each
        ]
        return sorted(events, key=lambda event: event.time)
