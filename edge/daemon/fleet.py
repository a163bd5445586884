"""The cameras that are running, and the change from one set of them to another."""

import logging
import time
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from edge.core.errors import UserError
from edge.daemon.cameras.checker import CheckQueue
from edge.daemon.cameras.live import LiveWorker
from edge.daemon.cameras.recorded import RecordedWorker
from edge.daemon.cameras.setup import CameraSetup, set_up_cameras
from edge.daemon.cameras.worker import Worker
from edge.daemon.config import Config
from edge.daemon.reporter import Reporter

log = logging.getLogger(__name__)


class Fleet:
    def __init__(self, reporter: Reporter, folder: Path | None):
        self._reporter, self._folder = reporter, folder
        self.workers: dict[str, Worker] = {}
        self._checks = CheckQueue()

    def setups(self) -> dict[str, CameraSetup]:
        return {name: worker.setup for name, worker in self.workers.items()}

    def live(self) -> list[LiveWorker]:
        return [worker for worker in self.workers.values() if isinstance(worker, LiveWorker)]

    def backends(self) -> dict[str, dict[str, Any]]:
        """Return what runs each camera's model. On a GPU that is known once a frame has needed an engine."""
        backends = {name: setup.detector.backend for name, setup in self.setups().items() if setup.detector}
        return {
            name: {"backend": each.name, "precision": each.precision, "fallbacks": list(each.fallbacks)}
            for name, each in backends.items()
        }

    def health(self) -> dict[str, Any]:
        """Return the cameras' fields of the `system` message: each camera's own, and a summary."""
        backends = self.backends()
        cameras = {name: worker.speeds() | backends.get(name, {}) for name, worker in self.workers.items()}

        def each_known(key: str) -> list[Any]:
            return [camera[key] for camera in cameras.values() if camera.get(key) is not None]

        return {
            **{key: "+".join(sorted(set(each_known(key)))) or "none" for key in ("backend", "precision")},
            "degraded": any(each_known("fallbacks")),
            "fps": round(sum(each_known("fps")), 1),
            "lag_s": max(each_known("lag_s"), default=None),
            "cameras": cameras,
        }

    def progressing(self) -> bool:
        workers = self.workers.values()
        return all(each.progressing() for each in workers) or any(each.building() for each in workers)

    def prepare(self, config: Config) -> dict[str, CameraSetup]:
        """Load and try new models, and build their engines, while the old ones go on counting."""
        running = self.setups()
        setups = set_up_cameras(config, running=running.values())
        for name, setup in setups.items():
            old = running.get(name)
            if old and old.recording is not None and old.settings.source == setup.settings.source:
                if setup != old:  # reading it again would count its animals twice
                    raise UserError(
                        f"cameras.{name}: reads a recording, which a reload never begins again; "
                        "restart to change its settings, model or classes"
                    )
                setups[name] = old
            elif setup.detector and all(setup.network != each.network for each in running.values()):
                width, height = (old and self.workers[name].size) or (1280, 720)
                setup.detector.detect(np.zeros((height, width, 3), np.uint8))
        return setups

    def change_to(self, setups: Mapping[str, CameraSetup], reset_hour: int | None) -> list[Worker]:
        """Stop the cameras whose setups have changed, and return the new workers, not yet started."""
        cameras = {name: setup.info() for name, setup in setups.items()}
        changed = [name for name, setup in self.setups().items() if setups.get(name) != setup]
        self.stop([self.workers.pop(name) for name in changed])
        self._reporter.announce(cameras, reset_hour)
        new: dict[str, Worker] = {}
        with ExitStack() as unless_all_open:
            for name, setup in setups.items():
                if name not in self.workers:
                    kind = LiveWorker if setup.recording is None else RecordedWorker
                    new[name] = kind(setup, self._reporter, self._folder, self._checks)
                    unless_all_open.push(new[name].resources)
            unless_all_open.pop_all()
        self.workers |= new
        return list(new.values())

    def stop(self, leaving: Collection[Worker]) -> None:
        for worker in leaving:
            worker.ask_to_stop()
        asked_at = time.monotonic()
        for worker in leaving:
            deadline = asked_at + worker.setup.settings.stop_wait_s
            if not worker.ended(max(deadline - time.monotonic(), 0)):
                log.warning("%s: did not stop in time", worker.setup.name)
