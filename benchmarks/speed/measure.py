"""Runs one side of a job as a process, and says what it cost."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.sim.broker import LOOPBACK

EDGE_HERD = Path(sys.executable).with_name("edge-herd")
_CAMERA = """
[cameras.camera{number}]
source = "{video}"
model = "{model}"
gates.door = {{ line = [[0.5, 0.0], [0.5, 1.0]], inside = [0.9, 0.5] }}
"""


@dataclass
class Cost:
    started: float = field(default_factory=time.monotonic)
    first_result_s: float = 0
    wall_s: float = 0
    cpu_s: float = 0
    peak_mb: float = 0
    results: list[dict[str, Any]] = field(default_factory=list)

    def note(self, result: dict[str, Any]) -> None:
        self.first_result_s = self.first_result_s or time.monotonic() - self.started
        self.results.append(result)


def measure(command: Sequence[object], cost: Cost | None = None) -> Cost:
    """The command's results are its JSON lines."""
    cost = cost or Cost()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=log, text=True)
        threading.Thread(target=_watch_memory, args=(process.pid, cost), daemon=True).start()
        for line in process.stdout:
            if line.startswith("{"):
                cost.note(json.loads(line))
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read()}")
    cost.wall_s, cost.cpu_s = time.monotonic() - cost.started, usage.ru_utime + usage.ru_stime
    return cost


def measure_daemon(port: int, model: object, video: Path, cameras: int = 1) -> Cost:
    """Its results are the states that a subscriber receives."""
    device, subscriber = uuid.uuid4().hex, Client(CallbackAPIVersion.VERSION2)

    def hear(_client: Client, _data: Any, message: Any) -> None:
        if (state := json.loads(message.payload))["total"] is not None:
            cost.note(
                {"total": state["total"], "crossings": sum(map(state["gates"]["door"].get, ("in", "out")))}
            )

    subscriber.on_message = hear
    subscriber.connect(LOOPBACK, port)
    subscriber.subscribe(f"livestock/{device}/camera0/state")
    subscriber.loop_start()
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "site.toml")).write_text(
            f'device = "{device}"\nstate_dir = "state"\nmqtt.url = "mqtt://{LOOPBACK}:{port}"\n'
            + "".join(_CAMERA.format(number=n, video=video, model=model) for n in range(cameras))
        )
        measure([EDGE_HERD, "run", config], cost := Cost())
    subscriber.disconnect()
    subscriber.loop_stop()
    return cost


def _watch_memory(pid: int, cost: Cost) -> None:
    """Not from `wait4`, whose figure starts at the parent's size."""
    status = Path(f"/proc/{pid}/status")
    try:
        while peak := re.search(r"VmHWM:\s*(\d+)", status.read_text()):
            cost.peak_mb = int(peak[1]) / 1024
            time.sleep(0.05)
    except OSError:
        return
