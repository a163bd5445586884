"""Reads a recording whole, as fast as possible, on its own clock."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edge.capture.frame import Frame, Source
from edge.capture.replay import Recorded, Replay
from edge.capture.sources import Recording
from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.pictures import Picture, size_of
from edge.daemon.cameras.checker import CheckQueue
from edge.daemon.cameras.setup import CameraSetup
from edge.daemon.cameras.worker import Worker
from edge.daemon.reporter import Reporter
from edge.detect.backend import PENDING

GAP_STEPS = 5  # a gap is this many usual steps long, so that a time-lapse has none


class RecordedWorker(Worker):
    def __init__(
        self, setup: CameraSetup, reporter: Reporter, folder: Path | None, checks: CheckQueue | None = None
    ):
        super().__init__(setup, reporter, folder, origin=time.monotonic(), checks=checks)
        self._offset: float | None = None  # from the recording's times to the camera's
        self._time, self._step_s = 0.0, math.inf

    def _run(self) -> None:
        try:
            with self.resources:
                if fault := self._play_to_end():
                    self._pipeline.miss(self._time, fault)
                self._pipeline.finish(complete=not self.problem)
        except Exception as error:
            self._note_failure(error)
            self._pipeline.give_up(self._time)

    def _play_to_end(self) -> str | None:
        """Play the recording. Return a status to end on, or None to keep that of the last frame."""
        recording = self.setup.recording
        try:
            self._play()
        except (UserError, OSError) as error:
            self._note_failure(error)
            return "unreadable" if isinstance(recording, Replay) else "model_failed"
        if isinstance(recording, Recording) and recording.failures:
            self.problem = f"{recording.failures} of its files could not be read whole; see the log"
            return None if self._frames else "unreadable"
        return None

    def _play(self) -> None:
        for frame, picture, path in self._frames_found():
            size = frame.width, frame.height
            if frame.time is None:
                self._time = max(self._time, time.monotonic() - self._origin)
                self._pipeline.see(self._time, size, frame.found, picture, path)
            elif self._advance_to(frame.time):
                self._pipeline.see(self._time, size, frame.found, picture)
            self._frames += 1
            self._progressed_at, self._building_since = time.monotonic(), -math.inf
            if self._stopping.is_set():
                return

    def _frames_found(self) -> Iterator[tuple[Recorded, Picture | None, str]]:
        recording = self.setup.recording
        assert recording is not None
        if isinstance(recording, Replay):
            threshold = self.setup.settings.threshold or -math.inf
            for line in recording:
                yield replace(line, found=line.found[line.found.scores >= threshold]), None, ""
            return
        detector = self.setup.detector
        assert detector
        if detector.backend.precision == PENDING:  # a build takes minutes, and the retained count is old
            self._building_since = time.monotonic()
            self._pipeline.miss(0, "starting")
        detect = self._detect_in_turn if self._pipeline.watch.chooses_zoom else detector.detect_frames
        for frame, found in detect(recording):
            yield Recorded(frame.time, *size_of(frame.picture), found), frame.picture, frame.source

    def _detect_in_turn(self, frames: Source) -> Iterator[tuple[Frame, Detections]]:
        for frame in frames:
            self._building_since, still = time.monotonic(), frame.source if frame.time is None else None
            yield frame, self._pipeline.detection(frame.time or 0, frame.picture, still)()

    def _advance_to(self, stamp: float) -> bool:
        """Move the camera's clock to a frame, and report a gap as an outage. Return False to skip it."""
        stall_s = self.setup.settings.stall_timeout_s
        if self._offset is None:
            is_offset = 0 <= stamp < 1e8  # as against seconds since 1970
            self._offset = self._time if is_offset else self._time - stamp
            self._time = stamp + self._offset
            return True
        step_s = stamp + self._offset - self._time
        if -0.5 < step_s < 0:
            return False
        if step_s < 0:  # another video begins
            self._offset += stall_s - step_s
            self._pipeline.miss(self._time + stall_s, "starting")
        elif step_s > max(stall_s, GAP_STEPS * self._step_s):
            self._pipeline.miss(self._time + stall_s, "offline")
        self._time, self._step_s = stamp + self._offset, step_s if step_s > 0 else self._step_s
        return True
