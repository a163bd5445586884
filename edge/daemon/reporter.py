"""The one way out: a thread that has each camera update stored, and hands its messages to the outputs."""

import logging
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from edge.device.clock import Clock
from edge.page.display import Display
from edge.report.camera import CameraReport, CameraUpdate
from edge.report.console import Console
from edge.report.history.chronicle import Chronicle
from edge.report.messages import CameraInfo, System, TopicMessage, topic
from edge.report.mqtt.broker import MqttSettings
from edge.report.mqtt.home_assistant import Discovery
from edge.report.mqtt.link import Link
from edge.report.recorder import Recorder
from edge.store.history.settings import HistorySettings
from edge.store.history.writer import HistoryWriter
from edge.store.store import Store
from edge.store.totals import reset_request, reset_requested

log = logging.getLogger(__name__)

TICK_S, STUCK_S = 0.25, 60
JOBS_WAITING = 256  # then a recording waits for the disk


class Reporter:
    """Works through its jobs in order, so neither the disk nor the network holds up a camera."""

    def __init__(
        self,
        device: str,
        mqtt: MqttSettings | None,
        folder: Path | None,
        dry_run: bool = False,
        trial: bool = False,
        on_home_assistant_start: Callable[[], None] = lambda: None,
        history: HistorySettings | None = None,
    ):
        """With no `folder`, or in a dry run, nothing is stored. A `trial` avoids the device's real broker."""
        self._device, self._mqtt, self._trial = device, mqtt, trial
        self._folder, self._sends = None if dry_run else folder, bool(mqtt) and not dry_run
        self.display, self._console = Display(device), Console(device)
        self.link: Link | None = None
        self._on_home_assistant_start = on_home_assistant_start
        self._history_settings = history or HistorySettings()
        self._history: HistoryWriter | None = None
        self._system: dict[str, Any] = {}
        self._jobs: queue.Queue[CameraUpdate | Callable[[], None] | None] = queue.Queue(JOBS_WAITING)
        self._failure: Exception | None = None
        self._ticked = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="reporter", daemon=True)

    def __enter__(self) -> "Reporter":
        with ExitStack() as on_failure:
            self._store = on_failure.enter_context(closing(Store(self._folder)))
            self._clock = Clock(self._store.recall("clock").get("latest", 0))
            self._recorder = Recorder(self._store, self._clock, self._sends)
            self._discovery = Discovery(self._device, self._store)
            self._keep_history(self._history_settings)  # before the link empties the outbox
            on_failure.callback(self._close_history)
            if not (self._mqtt and self._sends):
                self._console.retain(topic(self._device, "availability"), '"online"')
            elif (link := self._connect(self._mqtt)).refusal:
                link.close()
                raise link.refusal
            on_failure.pop_all()
        self._thread.start()
        return self

    def __exit__(self, failed: object, *_: object) -> None:
        self._jobs.put(None)
        self._thread.join()
        self._close_history()
        with closing(self._store):
            if self.link:
                self._publish_system()  # the outbox is emptier by now
                self.link.close()
        if not failed:
            self.check()
            if not self.link:
                self._console.retain(topic(self._device, "availability"), '"offline"')

    def announce(self, cameras: Mapping[str, CameraInfo], reset_hour: int | None = None) -> None:
        """Tell the outputs which cameras there are. Call it before their first updates."""
        self._call(self._announce, dict(cameras), reset_hour)

    def camera(self, name: str, origin: float = 0) -> CameraReport:
        """Return a camera's end of the queue. `origin` is the monotonic time at which its clock is zero."""
        self.settle()  # the camera's previous watch may still be storing its memory
        keys = self._store.recall(f"memory/{name}")
        memory = {key: self._store.recall(f"memory/{name}/{key}") for key in keys}
        return CameraReport(name, origin, memory, self._clock, self._jobs.put)

    def system(self, fields: dict[str, Any]) -> None:
        self._jobs.put(lambda: self._publish_system(fields))

    def reset(self, camera: str | None) -> None:
        """Zero the gate totals of one camera, or of all, and wait until that is stored."""
        self._call(self._reset, camera)

    def reconnect(self, mqtt: MqttSettings) -> None:
        """Change the broker or the login. If the new settings cannot be read, the old link stays."""
        if self.link:
            self._call(self._connect, mqtt)
            self.announce(self._recorder.cameras, self._recorder.reset_hour)  # discovery may have changed

    def keep_history(self, settings: HistorySettings) -> None:
        """Start, stop or resize history. What it holds stays when it is stopped."""
        self._call(self._keep_history, settings)

    def settle(self) -> None:
        """Wait until all that was reported so far is stored."""
        self._call(lambda: None)

    def drain(self, stopping: Callable[[], bool] = lambda: False) -> None:
        """Wait until the broker has everything. Raise UserError once it is plain that it will not."""
        self.settle()
        if self.link:
            self.link.drain(stopping)

    def check(self) -> bool:
        """Return True unless the thread is stuck. If an error has stopped it, raise that."""
        if self._failure:
            raise self._failure
        return time.monotonic() - self._ticked < STUCK_S

    def _call(self, action: Callable[..., object], *arguments: object) -> None:
        """Run `action` on the reporter's thread, wait for it, and raise what it raises."""
        outcome: Future[object] = Future()

        def job() -> None:
            try:
                outcome.set_result(action(*arguments))
            except Exception as error:
                outcome.set_exception(error)

        self._jobs.put(job)
        while not wait([outcome], TICK_S).done:
            self.check()
        outcome.result()

    def _run(self) -> None:
        jobs: list[Any] = []
        while not any(job is None for job in jobs):
            jobs = []
            with suppress(queue.Empty):
                jobs.append(self._jobs.get(timeout=TICK_S))
                while len(jobs) < JOBS_WAITING:
                    jobs.append(self._jobs.get_nowait())
            try:
                if not self._failure:  # after one, the queue is still emptied, so that no camera blocks on it
                    self._work(jobs)
            except Exception as error:
                self._failure = error

    def _work(self, jobs: list[Any]) -> None:
        self._clock.check()
        for are_updates, group in groupby(filter(None, jobs), lambda job: isinstance(job, CameraUpdate)):
            if are_updates:
                self._publish(*self._recorder.record(list(group)))
            else:
                for job in group:
                    job()
        self._ticked = time.monotonic()
        self._store.try_lock_again()
        self.display.history_problem = self._history.problem if self._history else None
        if self.link and self.link.online != self.display.broker_online:
            self._publish_system()
        if self.link and self.link.online:
            self._discovery.store_announcement()

    def _keep_history(self, settings: HistorySettings) -> None:
        if not (self._folder and settings.enabled):
            self._close_history()
        elif self._history:
            self._history.settings = settings
        else:
            self._history = HistoryWriter(self._folder, self._store, settings)
            self._recorder.chronicle = Chronicle(self._history, self._clock)
            if not os.access(self._history.path, os.F_OK):
                self._recorder.chronicle.note_outbox(self._store)
            self._history.start()

    def _close_history(self) -> None:
        if self._history:
            self._history.close()
        self._history = self._recorder.chronicle = None

    def _publish(self, *messages: TopicMessage) -> None:
        for message in messages:
            for output in (self.link or self._console, self.display):
                output.publish(message)

    def _announce(self, cameras: Mapping[str, CameraInfo], reset_hour: int | None) -> None:
        self._recorder.announce(cameras, reset_hour)
        self.display.announce(cameras)
        for camera in (None, *cameras):
            if self._folder and reset_requested(self._folder, camera):  # while no daemon was running
                self._reset(camera)
        if self._mqtt:
            self._discovery.announce(cameras, self._mqtt, (self.link or self._console).retain)

    def _reset(self, camera: str | None) -> None:
        self._publish(*self._recorder.reset(camera))
        if self._folder and reset_requested(self._folder, camera):
            reset_request(self._folder, camera).unlink()
        log.info("gate totals were reset for %s", camera or "all cameras")

    def _publish_system(self, fields: dict[str, Any] | None = None) -> None:
        """Publish `fields` with the store's health. With none, publish only if that health has changed."""
        system = (fields or self._system) | self._store.health() | ({"trial": True} if self._trial else {})
        self.display.broker_online = self.link.online if self.link else None
        if fields or (self._system and system != self._system):
            self._system, stamp = system, self._clock.stamp(time.monotonic())
            self._publish(TopicMessage("system", System.stamped(stamp, system), stamp))

    def _connect(self, mqtt: MqttSettings) -> Link:
        link = Link(self._device, mqtt, self._store, self._clock, self._trial)
        link.open(self._on_home_assistant_start, replacing=self.link)
        self.link, self._mqtt = link, mqtt
        return link
