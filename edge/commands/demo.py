"""`edge-herd demo`: the real daemon and model on the simulated farm, seen by a subscriber."""

import argparse
import json
import math
import tempfile
import threading
import time
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from edge.daemon.config import Config
from edge.daemon.service import run_daemon
from edge.herd.tally import Livestock
from edge.page.server import url
from edge.report.counts import describe
from edge.sim.broker import LOOPBACK, embedded_broker, free_port
from edge.sim.camera import FarmCamera
from edge.sim.farm import CLASSES, Farm

FRIGHT_S = 12
STATE_EVERY_S = 3
GATE = {"line": [[0.75, 0.0], [0.75, 1.0]], "inside": [0.9, 0.5]}
SHOWN = {
    "state": ("total", "interval", "counts"),
    "system": ("backend", "precision"),
    "event": ("type", "gate", "direction", "class", "total", "flag", "state", "message"),
}


class _Screen:
    """Prints the main fields of each message, and a state only every few seconds."""

    def __init__(self, camera: FarmCamera):
        self.ended = threading.Event()
        self._camera, self._livestock, self._state_at = camera, Livestock("simulator", CLASSES), -math.inf

    def show(self, _client: Client, _data: Any, message: MQTTMessage) -> None:
        kind = message.topic.rpartition("/")[2]
        if kind == "snapshot":
            text = f"(a JPEG of {len(message.payload) // 1000} kB, with the animals marked)"
        elif kind in SHOWN:
            payload = json.loads(message.payload)
            text = json.dumps({key: payload[key] for key in SHOWN[kind] if key in payload})
            if kind == "state" and payload["total"] is not None:
                if time.monotonic() - self._state_at < STATE_EVERY_S:
                    return
                self._state_at = time.monotonic()
                text = f"{text:<78} true count: {describe(self._livestock.tally(self._camera.truth))}"
        else:
            text = message.payload.decode()
        print(f"{message.topic:<32} {text}", flush=True)
        if text == "offline":
            self.ended.set()


def run(options: argparse.Namespace) -> int:
    seconds, model = options.seconds, options.model
    camera = FarmCamera(Farm(cattle=16, sheep=22, seed=11, beyond_m=5), seconds, FRIGHT_S)
    screen, subscribed = _Screen(camera), threading.Event()
    with embedded_broker() as port, tempfile.TemporaryDirectory() as state_dir:
        print(f"A simulated pasture for {seconds:g} s, with a gate across it. Ctrl-C stops it.")
        print(f"After {FRIGHT_S} s something frightens the herd. The flags have their default settings.")
        print(f"Watch it, and draw a gate, at {url(LOOPBACK, page_port := free_port())}")
        print(f"Subscribed to livestock/# at mqtt://{LOOPBACK}:{port}\n", flush=True)
        subscriber = Client(CallbackAPIVersion.VERSION2)
        subscriber.on_message, subscriber.on_subscribe = screen.show, lambda *_: subscribed.set()
        subscriber.connect(LOOPBACK, port)
        subscriber.subscribe("livestock/#")
        subscriber.loop_start()
        subscribed.wait(5)
        # The simulator knows the true count, and would have to wait for a checker.
        pasture = {"source": "simulated", "model": model, "check_with": False, "gates": {"east": GATE}}
        settings = {
            "device": "demo",
            "state_dir": state_dir,
            "mqtt": {"url": f"mqtt://{LOOPBACK}:{port}"},
            "page": {"port": page_port},
            "cameras": {"pasture": pasture},
        }
        try:
            succeeded = run_daemon(Config.model_validate(settings), sources={"pasture": camera})
            return 0 if succeeded and screen.ended.wait(5) else 1
        finally:
            subscriber.disconnect()
            subscriber.loop_stop()
