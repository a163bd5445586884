"""The `Watch` of a barn or a passage: a video is tracked, and each still is counted by itself."""

from typing import Any

from edge.core.pictures import Picture
from edge.herd.barn import BarnWatch, still_state
from edge.herd.passage.watch import PassageWatch
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame, WatchEvent


class FixedCameraWatch:
    chooses_zoom = False

    def __init__(self, video: BarnWatch | PassageWatch, settings: WatchSettings, livestock: Livestock):
        self._video, self._settings, self._livestock = video, settings, livestock
        self._untracked: dict[str, Any] | None = None  # the state of a still, or of a saturated frame

    def zoom_for(self, time: float, picture: Picture, still: str | None = None) -> float:
        return 0

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        events, self._untracked = [], None
        if frame.still is not None:
            state = still_state(self._settings, self._livestock, frame)
            self._untracked = state | ({"picture": frame.still.rpartition("/")[2]} if frame.still else {})
        elif frame.found.saturated:
            events = self._video.miss(frame.time, "saturated")
            self._untracked = self._video.state() | {"at_least": self._livestock.tally(frame.found).total}
        else:
            events = self._video.see(frame)
        return events

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        self._untracked = None
        return self._video.miss(time, status)

    def finish(self, complete: bool = True) -> list[WatchEvent]:
        return self._video.finish()

    def state(self) -> dict[str, Any]:
        return self._untracked or self._video.state()

    def memory(self) -> dict[str, Any]:
        return self._video.memory()
