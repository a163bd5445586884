"""The `Watch` of a barn or a passage: a video is tracked, and each still is counted by itself."""

import math
from typing import Any

from edge.core.pictures import Picture
from edge.herd.barn import BarnWatch, still_state
from edge.herd.counting import as_lower_bound
from edge.herd.passage.watch import PassageWatch
from edge.herd.settings import WatchSettings
from edge.herd.tally import STEADY_WINDOW_S, Livestock
from edge.herd.watch import DetectedFrame, WatchEvent


class FixedCameraWatch:
    chooses_zoom = False

    def __init__(self, video: BarnWatch | PassageWatch, settings: WatchSettings, livestock: Livestock):
        self._video, self._settings, self._livestock = video, settings, livestock
        self._untracked: dict[str, Any] | None = None  # the state of a still, or of a saturated frame
        self._dense_at = -math.inf

    def zoom_for(self, time: float, picture: Picture, still: str | None = None) -> float:
        return 0

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        events, self._untracked = [], None
        if frame.still is not None:
            state = still_state(self._settings, self._livestock, frame)
            self._untracked = state | ({"picture": frame.still.rpartition("/")[2]} if frame.still else {})
        elif frame.found.truncated:
            events = self._video.miss(frame.time, "saturated")
            self._untracked = self._video.state() | {"at_least": self._livestock.tally(frame.found).total}
        else:
            events = self._video.see(frame)
            self._withhold_total_if_dense(frame)
        return events

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        self._untracked = None
        return self._video.miss(time, status)

    def finish(self, complete: bool = True) -> list[WatchEvent]:
        return self._video.finish()

    def state(self) -> dict[str, Any]:
        return self._untracked or self._video.state()

    @property
    def tag_problem(self) -> str | None:
        return self._video.tag_problem

    def memory(self) -> dict[str, Any]:
        return self._video.memory()

    def _withhold_total_if_dense(self, frame: DetectedFrame) -> None:
        """A dense flock has no total, but gates go on, since it passes them a few at a time."""
        if frame.found.saturated:
            self._dense_at = frame.time
        if frame.time - self._dense_at <= STEADY_WINDOW_S:  # so that the status does not flicker
            self._untracked = as_lower_bound(self._video.state())
