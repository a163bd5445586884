"""Takes one camera's detections through its checks and its watch to its report."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from edge.capture.checks import CameraChecks
from edge.core.detections import Detections
from edge.core.pictures import Picture
from edge.daemon.cameras.sampler import Sampler
from edge.daemon.cameras.setup import CameraSetup
from edge.herd.tracker import PATIENCE_S
from edge.herd.watch import DetectedFrame, Size, Watch, WatchEvent
from edge.page.display import Display
from edge.report.camera import CameraReport

log = logging.getLogger(__name__)

FLICKER_S = 1.0  # a shorter fault, such as lightning, only costs its frames
_NOT_LOOKED_FOR = Detections.certain(np.zeros((0, 4), np.float32), np.zeros(0, np.intp))
_CURES = {
    "frozen": "it repeats one picture; restart the camera",
    "dark": "check the lights, or the camera's infrared",
    "blinded": "shade it from the sun or the lamp",
    "fouled": "clean its lens; if the view has really changed, a reload accepts it",
    "moved": "turn it back, or check its gates and zones and reload, which accepts the new view",
    "resized": "its picture has changed size; gates go on, and the total follows shortly",
    "overloaded": "its frames wait too long for the network; use a smaller picture or fewer cameras",
}


class CameraPipeline:
    def __init__(self, setup: CameraSetup, watch: Watch, report: CameraReport, display: Display):
        self._setup, self.watch, self._report = setup, watch, report
        self._display = display
        self.sampler: Sampler | None = None
        self.take_reads: Callable[[float], list[tuple[float, str]]] | None = None  # of tags, up to a time
        skipped = setup.settings.skip_checks | setup.settings.unchecked_faults
        self.checks = CameraChecks(skipped, setup.settings.stall_timeout_s)
        self.status: str | None = None
        self.time = self._seen_at = -math.inf
        self._accounted_until: float | None = None
        self._last_state_due = False

    def detection(self, time: float, picture: Picture, still: str | None = None) -> Callable[[], Detections]:
        """Return a function that detects the animals in the next frame. Any thread may call it."""
        assert self._setup.detector
        if (zoom := self.watch.zoom_for(time, picture, still)) is None:
            return lambda: _NOT_LOOKED_FOR
        # To keep up, a live camera searches empty frames closely only now and then.
        live_name = self._setup.name if self._setup.recording is None else None
        return partial(self._setup.detector.detect, picture, zoom, live_name)

    def see(
        self, time: float, size: Size, found: Detections, picture: Picture | None, still: str | None = None
    ) -> None:
        time = max(time, self.time)
        self._display.note_frame(self._setup.name, size, found, picture)
        frame = DetectedFrame(time, self._report.local_time(time), *size, found, picture, still)
        if still is not None:
            self._see_still(frame)
            return
        fault = self.checks.fault(time, size, picture, found.boxes)
        if fault == "resized" and self.checks.view_is_sound and not found.saturated:
            self._note_gap(time, seeing=True)
            events = self.watch.see(self._with_reads(frame))  # gates go on
            self._update(time, fault, events + self.watch.miss(time, fault), picture)
        elif not fault:
            self._note_gap(time, seeing=not found.saturated)
            events = self.watch.see(self._with_reads(frame))
            self._update(time, "saturated" if found.saturated else "ok", events, picture)
            if self.sampler and picture is not None and not found.saturated:
                self.sampler.see(time, picture)
        elif self.status != "ok" or time - self._seen_at > FLICKER_S:
            self.miss(time, fault)

    def miss(self, time: float, status: str) -> None:
        time = max(time, self.time)
        self._note_gap(time, seeing=False)
        self._update(time, status, self.watch.miss(time, status))

    def give_up(self, time: float) -> None:
        """Report `failed` without asking the watch, which may be what has failed."""
        self._note_gap(time, seeing=False)
        self._report.update(time, {"status": "failed", "total": None, "counts": {}})

    def finish(self, complete: bool = True) -> None:
        if (events := self.watch.finish(complete)) or self._last_state_due:
            self._report.update(self.time, self.watch.state(), events, self.watch.memory, final=True)

    def _with_reads(self, frame: DetectedFrame) -> DetectedFrame:
        return replace(frame, reads=self.take_reads(frame.time)) if self.take_reads else frame

    def _see_still(self, frame: DetectedFrame) -> None:
        """Publish a state for every still. The checks of the camera need a video, so none is made."""
        events = self.watch.see(frame)
        if self.sampler and frame.picture is not None:
            self.sampler.see(None, frame.picture)
        self.time, self.status, self._last_state_due = frame.time, "ok", False
        memory = self.watch.memory if events else None
        self._report.update(frame.time, self.watch.state(), events, memory, frame.picture, final=True)

    def _note_gap(self, time: float, seeing: bool) -> None:
        """Report time in which a crossing would have been missed. The tracker bridges a short break."""
        if self._accounted_until is None:
            self._accounted_until = time
        if time - self._seen_at > PATIENCE_S:
            self._report.gap_s += max(time - self._accounted_until, 0)
            self._accounted_until = time
        if seeing:
            self._seen_at = self._accounted_until = time

    def _update(
        self, time: float, status: str, events: list[WatchEvent], picture: Picture | None = None
    ) -> None:
        if status != self.status and status in _CURES:
            log.warning("%s: %s: %s", self._setup.name, status, _CURES[status])
        elif status == "ok" and self.status in _CURES:
            log.info("%s: counting again", self._setup.name)
        self.time, self.status, self._last_state_due = time, status, True
        self._report.update(time, self.watch.state(), events, self.watch.memory, picture)
