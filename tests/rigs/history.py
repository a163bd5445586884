"""A reporter that is fed frames, and the report that the command then makes."""

import csv
import io
import time
from contextlib import contextmanager, redirect_stdout
from datetime import datetime

from edge.daemon.config import read_config
from edge.daemon.device_folder import take_device_folder
from edge.daemon.reporter import Reporter
from edge.report.messages import CameraInfo
from tests.rigs.delivery import SEEING

BLIND = {"status": "dark", "total": None, "counts": {}}
BARN = CameraInfo(gates=["door"], shapes={"zones": {"trough": {"role": "feed"}}})


def utc(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


class Homestead:
    """Times are in seconds after `start`, which is when each run of the reporter begins."""

    def __init__(self, folder, cli, set_clock, monkeypatch):
        self.state, self.config, self.out = folder / "state", folder / "site.toml", folder / "out"
        self._cli, self._set_clock, self._monkeypatch = cli, set_clock, monkeypatch
        self.config.write_text('device = "north"\nstate_dir = "state"\n')
        take_device_folder(read_config(self.config))
        self.zone = "UTC"

    @contextmanager
    def running(self, start, camera="barn", info=BARN, mqtt=None, **options):
        self._set_clock(utc(start) + 0.001, self.zone)
        origin = time.monotonic()
        with redirect_stdout(io.StringIO()), Reporter("north", mqtt, self.state, **options) as self.reporter:
            self.reporter.announce({camera: info})
            yield self.reporter.camera(camera, origin)

    def watch(self, start, events, state=SEEING, **options):
        """A short run in which these events happen."""
        with self.running(start, **options) as camera:
            camera.update(0, state)
            camera.update(10, state, events)

    def command(self, now, *arguments, code=0):
        clock = type("Time", (), {"time": lambda: utc(now), "localtime": time.localtime})
        self._monkeypatch.setattr("edge.report.history.summary.time", clock)
        return self._cli("edge-herd", "report", self.config, *arguments, code=code)

    def report(self, now, *arguments):
        return self.command(now, "--json", "--out", self.out, "--force", *arguments).lines[0]

    def door(self, now, *arguments):
        return self.report(now, *arguments)["cameras"]["barn"]["gates"]["door"]

    def table(self, name):
        with (self.out / f"{name}.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    def page(self):
        return (self.out / "report.html").read_text(encoding="utf-8")
