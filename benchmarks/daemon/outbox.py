"""A month offline: the outbox's size, the bytes written, and the time to deliver it to Mosquitto."""

import os
import tempfile
import time
from pathlib import Path

from edge.daemon.reporter import Reporter
from edge.herd.watch import WatchEvent
from edge.report.messages import CameraInfo
from edge.sim.farm import Farm
from edge.store.store_file import STORE_FILE
from tests.rigs.delivery import SEEING, PersistentMosquitto, crossing, settings, written

CAMERAS = ("barn", "yard", "race", "field")
DAY_MINUTES = 1440


def live(reporter: Reporter, minutes: int, each_alone: bool) -> None:
    """Each camera has 480 crossings and 4 alerts a day, and 30 kB of memory that always changes."""
    image, truth = Farm(16, 22, seed=11).observe()
    reporter.announce(dict.fromkeys(CAMERAS, CameraInfo(gates=["door"])))
    reports = [reporter.camera(name, time.monotonic()) for name in CAMERAS]
    for half in range(2 * minutes):
        now = 30 * half
        events = [crossing(now)] * (half % 6 == 1)
        events += [WatchEvent("flag", now, {"state": "raised", "message": "x" * 300}, truth.boxes[:1])] * (
            half % 720 == 3
        )
        for report in reports:
            report.update(now, SEEING, events, lambda: {"watch": os.urandom(15_000).hex()}, image)
            if each_alone:  # as in real time, where no two frames share a commit
                reporter.settle()


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    broker = PersistentMosquitto(folder)
    with Reporter("farm", settings(broker.port), folder / "day") as reporter:
        before = written()
        live(reporter, DAY_MINUTES // 4, each_alone=True)
        print(f"written: {4 * (written() - before) / len(CAMERAS) / 1e6:.0f} MB a camera a day")
    with Reporter("farm", settings(broker.port), folder / "month") as reporter:
        live(reporter, 31 * DAY_MINUTES, each_alone=False)
    print(f"{len(CAMERAS)} cameras, 31 days: {(folder / 'month' / STORE_FILE).stat().st_size / 1e6:.0f} MB")
    broker.start()
    started = time.monotonic()
    with Reporter("farm", settings(broker.port), folder / "month") as reporter:
        print(f"opened in {time.monotonic() - started:.1f} s")
        reporter.drain()
    print(f"delivered in {time.monotonic() - started:.0f} s")
    broker.stop()
