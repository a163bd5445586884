"""Follows a live camera for ever, always on its newest frame."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from typing import Any

from edge.capture.checks.background import Background
from edge.capture.frame import Frame
from edge.capture.live.camera import LiveCamera
from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.pictures import size_of
from edge.daemon.cameras.checker import CheckQueue
from edge.daemon.cameras.setup import CameraSetup
from edge.daemon.cameras.stored_background import StoredBackground
from edge.daemon.cameras.worker import Worker
from edge.daemon.reporter import Reporter
from edge.herd.settings import GATE_FPS

TICK_S = 0.5
RETRY_S = 5
OVERDUE_S = 10


class LiveWorker(Worker):
    def __init__(
        self, setup: CameraSetup, reporter: Reporter, folder: Path | None, checks: CheckQueue | None = None
    ):
        self._stored_background = StoredBackground(folder, setup.name, setup.settings.source)
        self._background = self._stored_background.load()
        super().__init__(setup, reporter, folder, origin=0, checks=checks)
        self.pace = 1.0  # the share of its frame rate that the board's heat allows
        self.view_accepted = threading.Event()
        self._network_thread = ThreadPoolExecutor(1, f"{setup.name} network")
        self._lag_s: float | None = None
        self._work_s = 0.0
        self._source = LiveCamera(setup.name, setup.settings)

    def start(self) -> None:
        self._source.start()
        super().start()

    def speeds(self) -> dict[str, Any]:
        source, (lag_s, self._lag_s) = self._source, (self._lag_s, None)
        timing = {"dropped": source.dropped, "lag_s": lag_s and round(lag_s, 3), "decoder": source.decoder}
        return super().speeds() | timing | {"problem": source.problem or self.problem}

    def _open_pipeline(self) -> None:
        super()._open_pipeline()
        self._pipeline.checks.background = self._background

    def _run(self) -> None:
        with closing(self._source):
            reopen = False
            while not self._stopping.is_set():
                try:
                    with self.resources:
                        if reopen:
                            self._open_pipeline()
                        self._follow()
                except Exception as error:  # a fresh watch, made from the stored memory, may do better
                    self._note_failure(error)
                    self._pipeline.give_up(time.monotonic())
                    self._progressed_at, reopen = time.monotonic(), True
                    self._stopping.wait(RETRY_S)

    def _follow(self) -> None:
        camera = self._pipeline
        heard_at = due = time.monotonic()
        camera.miss(heard_at, "failed" if self.problem else "starting")
        while not self._stopping.wait(max(due - time.monotonic(), 0)):
            frame, now = self._source.take(TICK_S), time.monotonic()
            if frame:
                self._count(frame)
                heard_at, gap_s = time.monotonic(), self._gap_s()
                self._work_s += 0.1 * (min(heard_at - now, 1) - self._work_s)
                due = max(due, now - gap_s / 2) + gap_s
            else:
                self._progressed_at = now  # a restart would not bring the camera back
                if now - heard_at > self.setup.settings.stall_timeout_s:
                    camera.miss(now, "offline")
                elif camera.status == "starting":
                    camera.miss(now, "starting")
            self._store_background()
        self._store_background()
        camera.finish()

    def _count(self, frame: Frame) -> None:
        assert frame.time is not None
        size = size_of(frame.picture)
        detection = self._pipeline.detection(frame.time, frame.picture)
        try:
            found = self._await(detection, size)
        except UserError as error:
            self._note_failure(error)
            self._pipeline.miss(time.monotonic(), "model_failed")
            if not self.size:  # one that has worked before is cured by a restart, so the watchdog goes unfed
                self._progressed_at = time.monotonic()
            return
        if found is not None:
            self._pipeline.see(frame.time, size, found, frame.picture)
            self._lag_s = max(self._lag_s or 0, time.monotonic() - frame.time)
        self._frames += 1
        self._progressed_at, self.problem = time.monotonic(), None

    def _await(self, detection: Callable[[], Detections], size: tuple[int, int]) -> Detections | None:
        """Run the detection and wait. If it is overdue, report the count as unknown, and return None."""
        started, late = time.monotonic(), False
        may_need_engine = size != self.size or self._pipeline.watch.chooses_zoom
        self._building_since = started if may_need_engine else -math.inf
        pending = self._network_thread.submit(detection)
        while not wait([pending], TICK_S).done:
            if self._stopping.is_set():
                return None
            if late := time.monotonic() - started > max(OVERDUE_S, self.setup.settings.stall_timeout_s):
                self._pipeline.miss(time.monotonic(), "starting" if self.building() else "overloaded")
        self._building_since = -math.inf
        found, self.size = pending.result(), size
        return None if late else found

    def _gap_s(self) -> float:
        """Return the least time between frames. It is longer while the camera is blind or the board hot."""
        settings = self.setup.settings
        gap_s = 1 / settings.max_fps if settings.max_fps else 0
        blind = self._pipeline.status not in ("ok", "starting", "saturated", "resized")
        if blind and not settings.every_frame:
            return max(gap_s, TICK_S)
        if self.pace < 1:
            longest_s = 1 / GATE_FPS if settings.follows_walks else 1
            usual_s = max(gap_s, self._source.frame_gap_s, self._work_s)
            return max(gap_s, min(usual_s / self.pace, longest_s))
        return gap_s

    def _store_background(self) -> None:
        checks = self._pipeline.checks
        if self.view_accepted.is_set():
            self.view_accepted.clear()
            if checks.background.moved or self._pipeline.status == "fouled":
                checks.background = Background()
        self._background = checks.background
        self._stored_background.keep(self._background, time.monotonic())
