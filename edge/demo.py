"""`edge-herd demo`: the real daemon and model on the simulated farm, seen by a subscriber."""

import json
import threading
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from edge.config import Config
from edge.daemon import run_daemon
from edge.herd.tally import Livestock
from edge.report.messages import describe
from edge.sim.broker import LOOPBACK, embedded_broker
from edge.sim.camera import FarmCamera
from edge.sim.farm import CLASSES, Farm


def demo_farm() -> Farm:
    return Farm(cattle=16, sheep=22, seed=11, beyond_m=5)


def run_demo(seconds: float, model: str) -> bool:
    camera, livestock = FarmCamera(demo_farm(), seconds), Livestock("simulator", CLASSES)
    subscribed, ended = threading.Event(), threading.Event()

    def show(_client: Client, _data: Any, message: MQTTMessage) -> None:
        text = message.payload.decode()
        if message.topic.endswith("/state"):
            state = json.loads(text)
            text = json.dumps({key: state[key] for key in ("time", "total", "counts")})
            text = f"{text:<84} true count: {describe(livestock.tally(camera.truth))}"
        elif message.topic.endswith("/system"):
            text = json.dumps(
                {key: value for key, value in json.loads(text).items() if key in ("backend", "precision")}
            )
        print(f"{message.topic:<29} {text}", flush=True)
        if text == "offline":
            ended.set()

    with embedded_broker() as port:
        print(f"A simulated pasture for {seconds:g} s; animals wander in and out of view. Ctrl-C stops it.")
        print(f"Subscribed to livestock/# at mqtt://{LOOPBACK}:{port}\n", flush=True)
        subscriber = Client(CallbackAPIVersion.VERSION2)
        subscriber.on_message, subscriber.on_subscribe = show, lambda *_: subscribed.set()
        subscriber.connect(LOOPBACK, port)
        subscriber.subscribe("livestock/#")
        subscriber.loop_start()
        subscribed.wait(5)
        settings = {
            "device": "demo",
            "mqtt": {"url": f"mqtt://{LOOPBACK}:{port}"},
            "cameras": {"pasture": {"source": "simulated", "model": model}},
        }
        try:
            return run_daemon(Config.model_validate(settings), sources={"pasture": camera}) and ended.wait(5)
        finally:
            subscriber.disconnect()
            subscriber.loop_stop()
