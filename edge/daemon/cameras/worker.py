"""A camera's own thread, so that one that fails holds up no other."""

import logging
import math
import threading
import time
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from edge.capture.tags.live import LiveReader
from edge.core.errors import UserError
from edge.core.masking import masked
from edge.daemon.cameras.checker import CameraChecker, CheckQueue
from edge.daemon.cameras.pipeline import CameraPipeline
from edge.daemon.cameras.sampler import Sampler
from edge.daemon.cameras.setup import CameraSetup
from edge.daemon.reporter import Reporter

log = logging.getLogger(__name__)

STUCK_S = 30
SLOWEST_FRAME_S, ENGINE_BUILD_S = 5, 3600


class Worker(ABC):
    def __init__(
        self,
        setup: CameraSetup,
        reporter: Reporter,
        folder: Path | None,
        origin: float,
        checks: CheckQueue | None,
    ):
        """Raise UserError if the watch cannot be made. `origin` is when the camera's clock reads zero."""
        self.setup, self._reporter, self._folder, self._origin = setup, reporter, folder, origin
        self.problem: str | None = None
        self.size: tuple[int, int] | None = None  # of the last frame that the network has run
        self._stopping, self.resources = threading.Event(), ExitStack()
        self._progressed_at = self._measured_at = time.monotonic()
        self._building_since = -math.inf
        self._frames = self._frames_measured = 0
        self._checker = setup.checker and CameraChecker(setup, checks or CheckQueue())
        self._open_pipeline()
        self._thread = threading.Thread(target=self._run, name=setup.name, daemon=True)

    def start(self) -> None:
        if detector := self.setup.detector:
            name, model, backend = self.setup.name, self.setup.settings.model, detector.backend
            log.info("%s: model %s on %s (%s)", name, model, backend.name, backend.precision)
        if checker := self.setup.checker:
            log.info("%s: checked by %s", self.setup.name, checker.livestock.counted_by)
        elif self.setup.no_checker_because:
            log.warning("%s: %s", self.setup.name, self.setup.no_checker_because)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping.set()

    def ended(self, wait_s: float = 0) -> bool:
        if self._thread.ident:
            self._thread.join(wait_s)
        return not self._thread.is_alive()

    def progressing(self) -> bool:
        return self.ended() or time.monotonic() - self._progressed_at < STUCK_S

    def building(self) -> bool:
        """Return True if a frame is so slow that TensorRT is probably building an engine for its size."""
        since = max(self._building_since, self._checker.awaited_since if self._checker else -math.inf)
        return SLOWEST_FRAME_S < time.monotonic() - since < ENGINE_BUILD_S

    def speeds(self) -> dict[str, Any]:
        """Return the camera's fields of the `system` message, measured since the last call."""
        now, frames = time.monotonic(), self._frames
        fps = (frames - self._frames_measured) / max(now - self._measured_at, 1e-3)
        self._measured_at, self._frames_measured = now, frames
        extras: dict[str, Any] = {"checks": 0, "check_problem": self.setup.no_checker_because}
        if self._checker:
            extras = {"checks": self._checker.checks, "check_problem": self._checker.problem}
        if reader := self._tag_reader:
            problem = reader.problem or getattr(self._plain_watch, "tag_problem", None)
            extras |= {"tag_reads": reader.count, "tag_problem": problem}
        return {"fps": round(fps, 1), "frames": frames, "dropped": 0, "problem": self.problem} | extras

    def _open_pipeline(self) -> None:
        report = self._reporter.camera(self.setup.name, self._origin)
        setup, folder = self.setup, self._folder
        flights = folder and folder / "flights" / setup.name
        opening = setup.settings.open_watch(setup.livestock, report.memory, flights)
        watch = self._plain_watch = self.resources.enter_context(opening)
        if self._checker:
            watch = setup.settings.checked(watch, setup.livestock, self._checker, report.memory)
        self._pipeline = CameraPipeline(setup, watch, report, self._reporter.display)
        self._open_tag_reader()
        if setup.settings.review_mb and folder and setup.detector:
            self._pipeline.sampler = self.resources.enter_context(closing(Sampler(setup, folder)))
            if self._checker:
                self._checker.sampler = self._pipeline.sampler
        elif setup.settings.review_mb:
            unstored = "a dry run, or a recording with no broker, stores nothing"
            reason = unstored if setup.detector else "it has no pictures"
            log.warning("%s: no frames are kept for review, since %s", setup.name, reason)

    def _open_tag_reader(self) -> None:
        self._tag_reader = reader = self.setup.tags.open(self.setup.name) if self.setup.tags else None
        self._pipeline.take_reads = reader.take if reader else None
        if isinstance(reader, LiveReader):
            self.resources.enter_context(closing(reader)).start()
            if self.setup.recording is not None:  # a pipe, whose frames have a clock of their own
                self._pipeline.take_reads = lambda now: [(now, tag) for _, tag in reader.take(math.inf)]

    def _note_failure(self, error: Exception) -> None:
        expected = isinstance(error, UserError | OSError)
        bug = f"a fault in this program ({type(error).__name__}); see the log"
        failure = masked(str(error)) if expected else bug
        if failure != self.problem:
            log.error("%s: %s", self.setup.name, failure, exc_info=not expected)
        self.problem = failure

    @abstractmethod
    def _run(self) -> None: ...
