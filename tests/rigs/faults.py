"""Kills the daemon, restarts the broker and cuts the wire at random, while animals stream through a gate."""

import csv
import json
import random
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from edge.sim.broker import LOOPBACK
from tests.rigs.barn import Barn, frames_of
from tests.rigs.delivery import PersistentMosquitto, Wire
from tests.rigs.listener import Listener
from tests.rigs.site import eventually

FAULTS = ("kill", "kill", "restart broker", "stop broker", "cut", "go deaf")


def run_faults(folder, faults, seed):
    """Raises if an event is lost, repeated under a new id or out of order, if a total ever falls, or if
    history has other crossings than were delivered."""
    chance = random.Random(seed)
    # Each life of the daemon sees this herd from its start, which the one sheep marks.
    herd = [("cattle" if n else "sheep", chance.choice(("in", "out"))) for n in range(3000)]
    paths = {"in": range(480, 801, 16), "out": range(800, 479, -16)}
    frames = frames_of([(kind, 130 + n * 3 % 8 * 65, paths[way]) for n, (kind, way) in enumerate(herd)], 7)
    plan = chance.sample(FAULTS * (faults // len(FAULTS) + 1), faults)
    (broker := PersistentMosquitto(folder)).start()
    try:
        with (
            closing(Listener(broker.port)) as listener,
            closing(Wire(broker.port)) as wire,
            closing(Barn(folder, f"mqtt://{LOOPBACK}:{wire.port}")) as barn,
        ):
            _torment(barn, broker, wire, frames, plan, chance)
            assert barn.end() == 0, barn.log.read_text()
            eventually(lambda: listener.raw("/availability")[-1:] == [b"offline"])
            # Over a connection of its own, so that the last total is known even if no live state was heard.
            with closing(Listener(broker.port, "late")) as late:
                (final,) = eventually(late.doors)
            listener.await_events("crossing", final["in"] + final["out"])
    finally:
        broker.stop()
    return dict(Counter(plan)) | _audit(listener, final, herd) | _audit_history(barn, listener, final)


def _torment(barn, broker, wire, frames, plan, chance):
    barn.start()
    feed, broker_is_down = iter(frames), False
    for fault in [*plan, None]:
        eventually(barn.ready)
        ends = time.monotonic() + chance.uniform(0.1, 1)
        while time.monotonic() < ends:
            barn.show([next(feed) for _ in range(7)])
            time.sleep(0.01)
        if fault == "kill":
            barn.close()
        if broker_is_down:
            broker.start()
        if fault == "cut" or wire.deaf:
            wire.cut()
        if fault in ("restart broker", "stop broker"):
            broker.stop()
        if fault == "restart broker":
            broker.start()
        broker_is_down, wire.deaf = fault == "stop broker", fault == "go deaf"
        if fault == "kill":
            barn.start()
            feed = iter(frames)


def _audit(listener, final, herd):
    crossings = listener.events("crossing")
    assert Counter(event["direction"] for event in crossings) == {way: final[way] for way in ("in", "out")}
    position = 0
    for index, event in enumerate(crossings):
        position = 0 if event["class"] == "sheep" else position + 1
        assert (event["class"], event["direction"]) == herd[position], crossings[
            max(index - 3, 0) : index + 4
        ]
    for way in ("in", "out"):
        published = [door[way] for door in listener.doors()]
        assert published == sorted(published)
    arrivals = listener.raw("/event")
    events = len({payload["id"] for payload in listener.payloads("/event")})
    assert len(set(arrivals)) == events  # a repeat is the same to the byte
    return {"crossings": len(crossings), "events": events, "repeats": len(arrivals) - events}


def _audit_history(barn, listener, final):
    out = barn.config.with_name("report")
    command = [Path(sys.executable).with_name("edge-herd"), "report", barn.config, "--json", "--out", out]
    door = json.loads(subprocess.check_output(command))["cameras"]["barn"]["gates"]["door"]
    assert (door["in"], door["out"]) == (final["in"], final["out"])
    with (out / "crossings.csv").open() as file:
        kept = sorted((row["id"], row["direction"], row["class"]) for row in csv.DictReader(file))
    assert kept == sorted(
        (each["id"], each["direction"], each["class"]) for each in listener.events("crossing")
    )
    return {"in_history": len(kept)}
