"""The contract between the daemon and the logic behind a camera, whatever its view."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from edge.core.detections import Detections
from edge.core.pictures import Picture

Size = tuple[int, int]  # a frame's width and height
Memory = dict[str, Any]  # what a watch has learnt, as small JSON


@dataclass(frozen=True)
class DetectedFrame:
    """One usable frame, with its detections."""

    time: float  # seconds of capture time; only differences count, and it starts afresh with the daemon
    local_time: float | None  # seconds since 1970 on the farm's wall clock; None while that is in doubt
    width: int
    height: int
    found: Detections
    picture: Picture | None = None  # recorded detections have none
    still: str | None = None  # a still's file, or "" if that is unknown; None for a frame of a video
    disputed: bool = False  # a checker disagrees with the model that made `found`
    reads: Sequence[tuple[float, str]] | None = None  # the time and tag of each new read; None with no reader


@dataclass(frozen=True)
class WatchEvent:
    type: str
    time: float  # on the clock of `DetectedFrame.time`
    fields: dict[str, Any] = field(default_factory=dict)  # the rest of its payload
    marked: np.ndarray | None = None  # boxes to mark on a snapshot that goes with it
    picture: Picture | None = None  # for the snapshot, if not the present frame


class Watch(Protocol):
    chooses_zoom: bool  # if so, frames cannot be detected ahead, and any of them may need a new engine

    def zoom_for(self, time: float, picture: Picture, still: str | None = None) -> float | None:
        """Return the zoom to detect the next frame at: 0 lets the detector choose, and None skips it."""

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        """Take a frame or a still, and return the events that it causes."""

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        """Note that the camera cannot see, for the reason in `status`. Repeats while that lasts."""

    def finish(self, complete: bool = True) -> list[WatchEvent]:
        """Return the last events. The source is not `complete` if part of it could not be read."""

    def state(self) -> dict[str, Any]:
        """Return its fields of the state message. After `miss`, counts are null and flags unknown."""

    def memory(self) -> Memory:
        """Return what must outlast a restart. The next watch is made with it."""
