"""Runs the model that gives a second opinion, within a tenth of the time over all cameras."""

import logging
import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.masking import masked
from edge.core.pictures import Picture
from edge.daemon.cameras.sampler import Sampler
from edge.daemon.cameras.setup import CameraSetup
from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.herd.watch import DetectedFrame

log = logging.getLogger(__name__)

TIME_SHARE = 0.1
RECORDED_GAP_S = 15  # on a recording's clock; about what TIME_SHARE allows `expert` on two cores
LONGEST_GPU_CHECK_S = 5  # a longer one was building an engine, which is done once
TURN_KEPT_S = 5  # for a camera that has stopped asking
RETRY_S = 60

Result = Future[Detections | None]


class CheckQueue:
    """The one thread on which all live cameras take turns. It rests nine times as long as it works."""

    def __init__(self) -> None:
        self._thread, self._lock = ThreadPoolExecutor(1, "second opinion"), threading.Lock()
        self._asked_at: dict[Hashable, float] = {}  # in the order in which the cameras began to ask
        self._running, self._rests_until = False, -math.inf

    def start(
        self, camera: Hashable, check: Callable[[], Detections | None], first: bool, longest_s: float
    ) -> Result | None:
        """Start the check if it is this camera's turn. The rest before a `first` one is taken later."""
        with self._lock:
            now = self._asked_at[camera] = time.monotonic()
            self._asked_at = {each: at for each, at in self._asked_at.items() if now - at < TURN_KEPT_S}
            has_turn = now >= self._rests_until and next(iter(self._asked_at)) == camera
            if self._running or not (first or has_turn):
                return None
            del self._asked_at[camera]
            self._running = True
        return self._thread.submit(self._timed, check, longest_s)

    def _timed(self, check: Callable[[], Detections | None], longest_s: float) -> Detections | None:
        started = time.monotonic()
        try:
            return check()
        finally:
            with self._lock:
                cost_s = min(time.monotonic() - started, longest_s)
                self._rests_until = max(self._rests_until, started) + cost_s / TIME_SHARE
                self._running = False


class CameraChecker:
    """One camera's `Checker`. A recording waits for each check, so that it always gives the same result."""

    def __init__(self, setup: CameraSetup, queue: CheckQueue):
        assert setup.checker
        self._setup, self._queue, self._detector = setup, queue, setup.checker.detector
        self.livestock, self.models = setup.checker.livestock, setup.models_digest()
        self.sampler: Sampler | None = None
        self.checks, self._rests_until = 0, -math.inf  # on the camera's clock
        self.problem: str | None = None
        self.awaited_since = -math.inf  # by a recording, whose check may first have to build an engine

    def start(self, frame: DetectedFrame) -> Result | None:
        assert frame.picture is not None
        if frame.still is None and frame.time < self._rests_until:
            return None
        check = partial(self._check, frame.time, frame.picture)
        if self._setup.recording is None:
            on_cpu = self._detector.backend.name == OnnxRuntimeBackend.name
            first = not (self.checks or self.problem)
            return self._queue.start(self, check, first, math.inf if on_cpu else LONGEST_GPU_CHECK_S)
        self._rests_until = frame.time + RECORDED_GAP_S
        self.awaited_since, done = time.monotonic(), Result()
        done.set_result(check())
        self.awaited_since = -math.inf
        return done

    def note_disagreement(self, checked: DetectedFrame, gap: int) -> None:
        if self.sampler and checked.picture is not None:
            self.sampler.keep_disputed(checked.picture, checked.found, self.livestock, gap)

    def _check(self, moment: float, picture: Picture) -> Detections | None:
        try:
            found = self._detector.detect(picture)
        except UserError as error:
            if (problem := masked(str(error))) != self.problem:
                log.error("%s: its count cannot be checked: %s", self._setup.name, problem)
            self.problem, self._rests_until = problem, moment + RETRY_S
            return None
        self.checks, self.problem = self.checks + 1, None
        return found
