"""Readers on a pseudo-terminal, a loopback socket and a broker; `doctor`; and reads through the daemon."""

import json
import os
import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from paho.mqtt.publish import single

from edge.commands.install import TEMPLATES
from edge.core.errors import UserError
from edge.daemon.cameras.live import LiveWorker
from edge.daemon.cameras.setup import set_up_cameras
from edge.daemon.cameras.tag_reader import tag_source
from edge.daemon.config import Config
from edge.daemon.reporter import Reporter
from edge.sim.broker import LOOPBACK, free_port
from tests.helpers import boxes_at, paint, recorded_line
from tests.rigs.delivery import check_schema
from tests.rigs.site import GRASS, HttpCamera, eventually
from tests.simulation.tagged_file import GATE, HEIGHT, WIDTH, Race, TaggedFile

TAG, OTHER = "982000001088420", "826012345600001"
UNOPENED_CAMERA = f"http://{LOOPBACK}:1/mjpeg"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr("edge.capture.tags.live.RETRY_S", 0.05)
    monkeypatch.setattr("edge.daemon.cameras.tag_reader.LISTEN_S", 0.3)


def config_with(reader, source=UNOPENED_CAMERA, port=None, **more):
    camera = {"source": source, "tag_reader": reader, "gates": {"race": GATE}} | more
    mqtt = {"url": f"mqtt://{LOOPBACK}:{port}"} if port else None
    return Config.model_validate({"mqtt": mqtt, "cameras": {"race": camera}})


def started(address, port=None):
    (reader := tag_source(config_with(address, port=port), "race").open("race")).start()
    return closing(reader)


def tags_of(reader):
    return [tag for _, tag in eventually(lambda: reader.take(time.monotonic()))]


def plugged_in(link):
    """The reader's end of a new serial port, which `link` names as udev would."""
    ours, theirs = os.openpty()
    link.unlink(missing_ok=True)
    link.symlink_to(os.ttyname(theirs))
    os.close(theirs)
    return os.fdopen(ours, "wb", buffering=0)


def test_a_serial_reader_is_heard_once_plugged_in_and_again_after_it_was_pulled_out(tmp_path):
    link = tmp_path / "reader"
    with started(f"{link}:9600") as reader:
        eventually(lambda: "plug the reader in" in (reader.problem or ""))
        for tag in (TAG, OTHER):
            with plugged_in(link) as port:
                eventually(lambda: reader.problem is None)
                port.write(f"LA {tag[:3]} {tag[3:]}\r\n".encode())
                assert tags_of(reader) == [tag]
                with pytest.raises(UserError, match="another camera or program"):
                    tag_source(config_with(f"{link}:9600"), "race").listen()
                link.unlink()  # the number of a closed terminal may go to someone else
            eventually(lambda: reader.problem)


def test_a_tcp_reader_comes_back_and_a_wrong_format_is_reported():
    port = free_port()
    with started(f"tcp://{LOOPBACK}:{port}") as reader:
        eventually(lambda: "refused" in (reader.problem or ""))
        with socket.create_server((LOOPBACK, port)) as server:
            with server.accept()[0] as connection:
                connection.sendall(f"{TAG}\r\n{OTHER[:7]}".encode())
                assert tags_of(reader) == [TAG]
            with server.accept()[0] as connection:
                connection.sendall(f"{TAG[7:]}\r\n".encode() + b"\xf8\x80x\r" * 10)
                eventually(lambda: "baud rate" in (reader.problem or ""))
                connection.sendall(f"{OTHER}\r".encode())
                assert tags_of(reader) == [OTHER]
                eventually(lambda: reader.problem is None)


def test_a_topic_is_heard_after_the_broker_restarts_and_a_retained_read_is_not(broker):
    single("race/tag", OTHER, qos=1, retain=True, hostname=LOOPBACK, port=broker.port)
    broker.stop()
    with started("race/tag", broker.port) as reader:
        for payload in (f"LA 982 {TAG[3:]}", json.dumps({"tag": TAG})):
            eventually(lambda: reader.problem)
            broker.start()
            eventually(lambda: reader.problem is None)
            single("race/tag", payload, qos=1, hostname=LOOPBACK, port=broker.port)
            assert tags_of(reader) == [TAG]
            broker.stop()


def test_reads_that_cannot_go_with_the_frames_are_refused_or_left_out(caplog):
    with pytest.raises(UserError, match="goes with a recording"):
        tag_source(config_with("reads.csv"), "race")
    with pytest.raises(UserError, match="no broker"):
        tag_source(config_with("race/tag"), "race")
    with pytest.raises(ValueError, match="names no gate"):
        config_with("race/tag", tag_gate="door")
    assert tag_source(config_with("race/tag", "day.mp4"), "race") is None
    assert "is not used" in caplog.text


def write_race(folder, file):
    lines = (recorded_line(time, boxes.tolist(), size=(WIDTH, HEIGHT)) for time, boxes in file.frames)
    (folder / "race.jsonl").write_text("".join(f"{line.strip()}\n" for line in lines))
    (folder / "reads.csv").write_text("time,tag\n" + "".join(f"{time},{tag}\n" for time, tag in file.reads))
    gate = f"gates.race = {{ line = {GATE['line']}, inside = {GATE['inside']} }}"
    camera = f'source = "race.jsonl"\nview = "passage"\ntag_reader = "reads.csv"\n{gate}'
    (folder / "farm.toml").write_text(f"[cameras.race]\n{camera}\n")
    return folder / "farm.toml"


def test_a_recording_with_its_reads_names_walks_and_crossings(cli, tmp_path):
    file = TaggedFile(Race(animals=4, missed=0, early=0), seed=0)
    file.reads = [read for read in file.reads if read[1] != file.tags[2]]
    lines = cli("edge-herd", "run", write_race(tmp_path, file)).lines
    events = [line["payload"] for line in lines if line["topic"].endswith("/event")]
    check_schema("event", events)
    for kind in ("walk", "crossing"):
        assert [each["tag"] for each in events if each["type"] == kind] == [
            *file.tags[:2],
            None,
            file.tags[3],
        ]


@pytest.mark.parametrize(
    ("sent", "verdict"),
    [(f"{TAG}\r\n", f"ok .* read {TAG}"), ("", "note .* read nothing"), ("?!\r\n", "FAIL .* baud rate")],
)
def test_doctor_listens_to_the_reader(cli, tmp_path, monkeypatch, sent, verdict):
    for check in ("try_source", "try_model", "_rate", "_clock"):  # the camera is not what is tried here
        monkeypatch.setattr(f"edge.commands.doctor.{check}", lambda *_: "")
    with socket.create_server((LOOPBACK, 0)) as server, ThreadPoolExecutor() as pool:

        def answer():
            with server.accept()[0] as connection:
                connection.sendall(sent.encode())
                connection.recv(1)

        server.settimeout(30)
        pool.submit(answer)
        reader = f"tcp://{LOOPBACK}:{server.getsockname()[1]}"
        camera = f'source = "{UNOPENED_CAMERA}"\nview = "passage"\ntag_reader = "{reader}"'
        (path := tmp_path / "farm.toml").write_text(f"[cameras.race]\n{camera}")
        out = cli("edge-herd", "doctor", path, code=int("FAIL" in verdict)).out
    assert re.match(verdict, out.splitlines()[-1])


def test_doctor_notes_a_file_without_reads(cli, tmp_path):
    config = write_race(tmp_path, TaggedFile(Race(animals=1, missed=1), seed=0))
    assert re.match("note .* no reads", cli("edge-herd", "doctor", config).out.splitlines()[-1])


def test_the_service_may_open_a_serial_port():
    unit = (TEMPLATES / "livestock-edge.service").read_text()
    settings = dict(line.split("=", 1) for line in unit.splitlines() if "=" in line and line[0] != "#")
    assert "dialout" in settings["SupplementaryGroups"].split()
    assert not settings.keys() & {"PrivateDevices", "DevicePolicy", "DeviceAllow", "ProtectClock"}
    assert "m livestock-edge dialout" in (TEMPLATES / "sysusers.conf").read_text()


@pytest.mark.slow
def test_a_live_camera_names_a_crossing_from_a_live_reader(blobs, capsys):
    with HttpCamera(paint((640, 360), [], GRASS)) as camera, socket.create_server((LOOPBACK, 0)) as server:
        address, checks = f"tcp://{LOOPBACK}:{server.getsockname()[1]}", ["frozen", "fouled", "moved"]
        (setup,) = set_up_cameras(
            config_with(address, camera.url, check_with=False, skip_checks=checks)
        ).values()
        with Reporter("farm", None, None) as reporter:
            reporter.announce({"race": setup.info()})
            (worker := LiveWorker(setup, reporter, None)).start()
            with server.accept()[0] as connection:
                eventually(lambda: worker.size)
                for x in range(170, 480, 10):
                    counted = worker.speeds()["frames"]
                    camera.show(paint((640, 360), boxes_at([(x, 180)], (120, 70)), GRASS))
                    eventually(lambda: worker.speeds()["frames"] > counted)  # noqa: B023
                    if x == 290:
                        connection.sendall(f"{TAG}\r\n".encode())
                assert (worker.speeds()["tag_reads"], worker.speeds()["tag_problem"]) == (1, None)
                worker.ask_to_stop()
                assert worker.ended(30)
    payloads = [json.loads(line)["payload"] for line in capsys.readouterr().out.splitlines()]
    assert [each["tag"] for each in payloads if "direction" in each] == [TAG]
