import json
import queue
import re
from contextlib import contextmanager

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.capture.photos import write_photo
from edge.herd.tally import SteadyTally, Tally
from edge.report.mqtt import Broker, MqttPublisher
from edge.sim.broker import LOOPBACK, free_port
from tests.helpers import boxes_at, paint, write_oracle


@contextmanager
def subscription(port):
    """Gives a function that waits for the next message."""
    received = queue.Queue()
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _client, _data, message: received.put(
        (message.topic, message.payload.decode())
    )
    client.on_subscribe = lambda *_: received.put("subscribed")
    client.connect(LOOPBACK, port)
    client.subscribe("livestock/#")
    client.loop_start()
    assert received.get(timeout=10) == "subscribed"
    yield lambda: received.get(timeout=20)
    client.disconnect()
    client.loop_stop()


@pytest.fixture
def site(tmp_path):
    for animals in (2, 3):
        write_photo(
            tmp_path / f"photos/{animals}.png",
            paint((640, 360), boxes_at([(100 * (n + 1), 99) for n in range(animals)])),
        )
    write_oracle(tmp_path / "model.onnx")
    path = tmp_path / "site.toml"
    path.write_text('device = "north"\n[cameras.barn]\nsource = "photos"\nmodel = "model.onnx"\n')
    return path


def test_states_reach_a_subscriber_and_the_last_is_retained(cli, site, broker_port):
    with subscription(broker_port) as receive:
        cli("edge-herd", "run", site, "--broker", f"mqtt://{LOOPBACK}:{broker_port}")
        topics, payloads = zip(*(receive() for _ in range(5)), strict=True)
    assert [topic.removeprefix("livestock/north/") for topic in topics] == [
        "availability",
        "system",
        "barn/state",
        "barn/state",
        "availability",
    ]
    assert (payloads[0], payloads[-1]) == ("online", "offline")
    assert [json.loads(state)["counts"] for state in payloads[2:4]] == [{"cattle": 2}, {"cattle": 3}]
    with subscription(broker_port) as receive:
        retained = dict(receive() for _ in range(3))
    assert retained["livestock/north/availability"] == "offline"
    assert json.loads(retained["livestock/north/barn/state"])["total"] == 3


def test_the_latest_state_is_sent_when_the_broker_returns(mosquitto):
    publisher = MqttPublisher("north", Broker(LOOPBACK, mosquitto.port))
    publisher.open()
    publisher.retain("barn/state", {"total": 1})
    mosquitto.stop()
    publisher.retain("barn/state", {"total": 2})
    mosquitto.start()
    with subscription(mosquitto.port) as receive:
        assert dict(receive() for _ in range(2)) == {
            "livestock/north/availability": "online",
            "livestock/north/barn/state": '{"total": 2}',
        }
    publisher.close()


def test_an_absent_broker_is_a_failure_that_keeps_the_password(cli, site, monkeypatch):
    for name in ("FIRST_CONNECTION_WAIT_S", "LAST_DELIVERY_WAIT_S"):
        monkeypatch.setattr(f"edge.report.mqtt.{name}", 0.2)
    outcome = cli(
        "edge-herd", "run", site, "--broker", f"mqtt://farm:hunter2@{LOOPBACK}:{free_port()}", code=1
    )
    assert "not delivered" in outcome.err
    assert "hunter2" not in outcome.err + outcome.out


def test_unreadable_photos_give_unknown_not_zero(cli, site):
    for photo in site.parent.glob("photos/*"):
        photo.write_bytes(b"")
    (state,) = (
        line["payload"]
        for line in cli("edge-herd", "run", site, code=1).lines
        if line["topic"].endswith("/state")
    )
    assert (state["status"], state["total"]) == ("unreadable", None)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[cameras.barn]\nsorce = "a"', "cameras.barn: unknown key `sorce`; did you mean `source`?"),
        ('device = "a/#"', "device: a name becomes part of a topic"),
        ("device = north", "not valid TOML"),
        ('[mqtt]\nurl = "http://farm:hunter2@broker"', "mqtt.url: write the broker as"),
        ('[cameras.barn]\nsource = "rtsp://farm:hunter2@camera"', "cameras.barn.source"),
        ('[classes]\ngoat = "gote"', "classes.goat"),
        ("", "no camera"),
    ],
)
def test_a_mistake_in_the_configuration_gets_one_line(cli, tmp_path, text, words):
    (path := tmp_path / "site.toml").write_text(text)
    err = cli("edge-herd", "run", path, code=1).err
    assert err.startswith(f"edge-herd: {path}: ")
    assert words in err
    assert err.count("\n") == 1
    assert "hunter2" not in err


@pytest.mark.parametrize("rate", [5, 60])
def test_a_total_ignores_flicker_and_follows_a_change(rate):
    steady = SteadyTally()
    totals = [
        steady.update(
            Tally((("cattle", (12 if frame < 5 * rate else 15) - (frame % 4 == 3)),)), frame / rate
        ).total
        for frame in range(10 * rate)
    ]
    assert set(totals[: 5 * rate]) == {12}
    assert set(totals[7 * rate :]) == {15}


def test_the_demo_shows_counts_near_the_truth(cli):
    out = cli("edge-herd", "demo", "--seconds", 2).out
    pairs = re.findall(r'"total": (\d+).*true count: (\d+)', out)
    assert pairs
    assert all(abs(int(total) - int(truth)) <= 3 for total, truth in pairs)
    assert '"precision": "int8"' in out
