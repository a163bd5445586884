"""The daemon's main thread: commands, the `system` topic, the watchdog and reloads."""

import logging
import math
import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edge.capture.frame import Source
from edge.core.disk.state import state_folder
from edge.core.errors import UserError
from edge.core.masking import masked
from edge.daemon.cameras.setup import CameraSetup, set_up_cameras
from edge.daemon.command_queue import Command, CommandQueue
from edge.daemon.config import Config
from edge.daemon.device_folder import take_device_folder
from edge.daemon.fleet import Fleet
from edge.daemon.reporter import Reporter
from edge.device.notify import sd_notify
from edge.device.telemetry import Board
from edge.page.server import Page
from edge.report.mqtt.broker import new_client

log = logging.getLogger(__name__)

TICK_S = 0.25
SYSTEM_EVERY_S = 10
ALIVE_EVERY_S = 1


def run_daemon(
    config: Config,
    dry_run: bool = False,
    sources: Mapping[str, Source] | None = None,
    reload: Callable[[], Config] | None = None,
) -> bool:
    """Run until every source has ended or a stop is asked for. Return True if all sources could be read.

    `sources` replaces the configured ones, by camera name. `reload` reads the configuration again.
    """
    commands = CommandQueue()
    with commands.on_signals("reload", signal.SIGHUP):
        setups = set_up_cameras(config, sources)
        keeps_state = _keeps_state(config, setups)
        folder = None if dry_run or not keeps_state else take_device_folder(config)
        if config.trial and not dry_run:
            sent = f"sent to {config.mqtt.url}" if config.mqtt else "printed"
            log.info("a trial: totals start from zero, nothing is stored, and messages are only %s", sent)
        elif folder and folder != state_folder(config.state_dir):
            log.info("another device has the state folder, so %s keeps its own in %s", config.device, folder)
        republish = partial(commands.submit, Command("republish"))
        with (
            commands.on_signals("stop", signal.SIGINT, signal.SIGTERM),
            Reporter(
                config.device, config.mqtt, folder, dry_run, config.trial, republish, config.history
            ) as reporter,
            commands.listening(folder),
            closing(Board(folder)) as board,
            closing(Page(reporter.display)) as page,
        ):
            fleet = Fleet(reporter, folder)
            service = _Service(config, reload, fleet, reporter, board, page, keeps_state, folder)
            service.serve_page(config)
            try:
                service.switch_to(setups, config.reset_hour)
                sd_notify("READY=1")
                del setups  # or a reload could never free their models
                while not service.obey(commands) and service.step():
                    pass
            finally:
                sd_notify("STOPPING=1")
                succeeded = service.stop()
            if not service.obey(commands):
                reporter.drain(lambda: service.obey(commands))
            return succeeded


def _keeps_state(config: Config, setups: Mapping[str, CameraSetup]) -> bool:
    return not config.trial and bool(config.mqtt or any(setup.recording is None for setup in setups.values()))


@dataclass
class _Service:
    _config: Config
    _load: Callable[[], Config] | None
    _fleet: Fleet
    _reporter: Reporter
    _board: Board
    _page: Page
    _keeps_state: bool
    _folder: Path | None

    def __post_init__(self) -> None:
        self._reload: Future[tuple[Config, dict[str, CameraSetup]]] | None = None
        self._reload_thread = ThreadPoolExecutor(1, "reload")
        self._reloads: list[Command] = []  # the first is the one in progress
        self._reload_error: str | None = None
        self._told_to_stop = False
        self._backends_published: object = None
        self._system_at = self._alive_at = -math.inf

    def obey(self, commands: CommandQueue) -> bool:
        """Carry out the waiting commands, but leave reloads to `step`. Return True once told to stop."""
        for command in commands.take():
            refusal = None
            if command.name == "stop":
                self._told_to_stop = True
            elif command.name == "reset":
                self._reporter.reset(command.argument or None)
            elif command.name == "republish" and self._reporter.link:
                self._reporter.link.republish()
            elif command.name != "reload" or not self._load:
                refusal = "the daemon is stopping, or does not have this command"
            elif command.argument not in ("", str(self._config.path)):
                refusal = f"the daemon's configuration is {self._config.path}; restart it to use another"
            else:
                self._reloads.append(command)
                continue
            command.answer(refusal)
        return self._told_to_stop

    def serve_page(self, config: Config) -> None:
        folder = self._folder if config.history.enabled else None
        self._reporter.display.site = config.reported_site(folder) if folder else None
        self._page.serve(config.page)

    def switch_to(self, setups: Mapping[str, CameraSetup], reset_hour: int | None) -> None:
        new = self._fleet.change_to(setups, reset_hour)
        self._publish_system()
        for worker in new:
            worker.start()

    def step(self) -> bool:
        """Wait a tick, and do what is due. Return False once every camera has ended."""
        running = next((worker for worker in self._fleet.workers.values() if not worker.ended()), None)
        if not running:
            return False
        if self._reloads and self._load and not self._reload:
            sd_notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            sd_notify("READY=1")  # now, since a new model's engine may take longer than systemd waits
            self._reload = self._reload_thread.submit(self._prepare, self._load)
        running.ended(TICK_S)
        if self._reload and self._reload.done():
            self._end_reload(self._reload)
        now = time.monotonic()
        if now - self._system_at >= SYSTEM_EVERY_S or self._fleet.backends() != self._backends_published:
            self._publish_system()
        if self._reporter.check() and self._fleet.progressing() and now - self._alive_at >= ALIVE_EVERY_S:
            self._alive_at = now
            sd_notify("WATCHDOG=1")
        return True

    def stop(self) -> bool:
        """Stop the cameras. Return True unless a recording could not be read."""
        self._load = None
        for command in self._reloads:
            command.answer("the daemon is stopping")
        self._fleet.stop(self._fleet.workers.values())
        self._publish_system()
        return not any(worker.problem for worker in self._fleet.workers.values() if worker.setup.recording)

    def _prepare(self, load: Callable[[], Config]) -> tuple[Config, dict[str, CameraSetup]]:
        """Load and check all that a reload needs, without changing anything that runs."""
        old, new = self._config, load()
        if (old.device, old.state_dir, not old.mqtt) != (new.device, new.state_dir, not new.mqtt):
            raise UserError("a new `device` or `state_dir`, or adding or removing [mqtt], needs a restart")
        new.page.password()  # if a secret cannot be read, nothing has changed yet
        if new.mqtt:
            new_client(new.mqtt)
        setups = self._fleet.prepare(new)
        if new.trial != old.trial or (_keeps_state(new, setups) and not self._keeps_state):
            raise UserError("this change decides whether totals are stored, so it needs a restart")
        return new, setups

    def _end_reload(self, prepared: Future[tuple[Config, dict[str, CameraSetup]]]) -> None:
        self._reload, before = None, self._fleet.setups()
        try:
            config, setups = prepared.result()
            self.switch_to(setups, config.reset_hour)
            if config.mqtt and config.mqtt != self._config.mqtt:
                self._reporter.reconnect(config.mqtt)
            self._reporter.keep_history(config.history)
            self.serve_page(config)
        except Exception as error:  # whatever is wrong with the new, the old still works
            self._reload_error = masked(str(error) or repr(error))
            expected = isinstance(error, UserError | OSError)
            log.error("not reloaded, and going on as before: %s", error, exc_info=not expected)
            running = self._fleet.setups()  # a recording that was stopped is not begun again
            kept = {key: old for key, old in before.items() if not old.recording or running.get(key) is old}
            self.switch_to(kept, self._config.reset_hour)
        else:
            self._config, self._reload_error = config, None
            for worker in self._fleet.live():
                worker.view_accepted.set()
            log.info("reloaded")
        status = f"Not reloaded: {self._reload_error}" if self._reload_error else "Reloaded"
        sd_notify(f"STATUS={' '.join(status.split())}")
        self._publish_system()
        self._reloads.pop(0).answer(self._reload_error)

    def _publish_system(self) -> None:
        self._system_at, self._backends_published = time.monotonic(), self._fleet.backends()
        readings = self._board.read() | {"reload_error": self._reload_error}
        for worker in self._fleet.live():
            worker.pace = self._board.pace
        self._reporter.system(self._fleet.health() | readings)
