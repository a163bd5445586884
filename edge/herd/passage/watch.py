"""The logic behind a camera that sees a walkway from the side."""

import logging
from typing import Any

import numpy as np

from edge.herd.counting import HerdCounter
from edge.herd.flags.measures.lameness import LamenessScorer
from edge.herd.passage.animals import AnimalGaits
from edge.herd.passage.gait import Gait, direction_of, is_walk, measure_gait
from edge.herd.passage.walks import Walk, WalkCollector
from edge.herd.settings import WatchSettings
from edge.herd.tagging.waiting import TagQueue
from edge.herd.tally import Livestock
from edge.herd.tracker import PATIENCE_S
from edge.herd.watch import DetectedFrame, WatchEvent

log = logging.getLogger(__name__)

LONGEST_STEP_S = 5.0  # a longer one is time in which the camera saw nothing
REVIEW_CASES_S = 600


class PassageWatch:
    def __init__(self, settings: WatchSettings, livestock: Livestock, memory: dict[str, Any] | None = None):
        self._classes = livestock.classes
        self._counting = HerdCounter(settings, livestock, memory)
        self._walks = WalkCollector(livestock)
        self._lameness = LamenessScorer(settings.flags.lameness, (memory or {}).get("lameness", {}))
        self._animals = AnimalGaits(memory or {})
        middle = float(np.mean(line, 0)[0]) if (line := settings.reader_line()) else 0.5
        self._tags = TagQueue[Walk](((middle, 0), (middle, 1)), memory, "walk_antenna")
        self._time, self._size, self._review_due = -np.inf, (1, 1), -np.inf
        self._disputed = False  # then wrong boxes must not count against an animal

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        if self._time == -np.inf and not self._walks.knows_heads:
            log.warning('no walk can be judged without a head class; a passage camera needs model = "parts"')
        _, tracks, events = self._counting.see(frame)
        step, self._time, self._size = frame.time - self._time, frame.time, (frame.width, frame.height)
        seen_s = step if 0 < step < LONGEST_STEP_S else 0
        self._animals.advance(frame.local_time, seen_s)
        self._disputed = frame.disputed
        self._tags.see(frame, tracks)
        events += self._report(self._walks.see(frame, tracks))
        if frame.time >= self._review_due:
            self._review_due = frame.time + REVIEW_CASES_S
            events += self._lameness.forget_absent(frame.time, self._animals)
        return events + self._lameness.advance(frame.time, seen_s)

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        events = self._counting.miss(time, status)
        if time - self._time > PATIENCE_S:
            events += self._report(self._walks.finish(), last=True)
        self._lameness.miss(status)
        return events

    def finish(self) -> list[WatchEvent]:
        return self._counting.finish() + self._report(self._walks.finish(), last=True)

    def state(self) -> dict[str, Any]:
        return self._counting.state() | self._lameness.state()

    @property
    def tag_problem(self) -> str | None:
        return self._tags.problem or self._counting.tag_problem

    def memory(self) -> dict[str, Any]:
        parts = self._animals.memory() | self._tags.memory() | self._counting.memory()
        return {"lameness": self._lameness.memory()} | parts

    def _report(self, ended: list[Walk], last: bool = False) -> list[WatchEvent]:
        """Return the events of the walks whose tags are settled, or of all if no more frames follow."""
        for walk in ended:
            if is_walk(walk.rows, self._size[0]):
                self._tags.add(walk.track, walk.ended_at, walk)
        return [event for walk, tag in self._tags.release(last) for event in self._judge(walk, tag)]

    def _judge(self, walk: Walk, tag: str | None) -> list[WatchEvent]:
        """Return the `walk` event for one walk, and any lameness alert."""
        gait, result = measure_gait(walk.rows), None
        if isinstance(gait, str):
            self._lameness.note_unjudged()
            measures: dict[str, Any] = {"reason": gait} | dict.fromkeys(Gait._fields)
        else:
            result = self._lameness.score(gait)
            measures = {"reason": None if result else "learning"} | gait.as_json()
            if tag and not self._disputed:
                self._animals.add(tag, gait)
        hers = self._lameness.score_animal(self._animals.of(tag)) if tag else None
        fields = {
            "class": self._classes[walk.kind],
            "direction": direction_of(walk.rows),
            "duration_s": round(walk.duration_s, 1),
            "lameness": result and result.score,
            "tag": tag,
            "animal_lameness": hers and hers.score,
            "animal_walks": hers.walks if hers else 0,
        }
        pictured = (walk.box[None], walk.picture) if tag and walk.picture is not None else (None, None)
        flags = (
            self._lameness.judge(walk, self._size, result, tag, hers) if result and not self._disputed else []
        )
        return [WatchEvent("walk", walk.ended_at, fields | measures, *pictured), *flags]
