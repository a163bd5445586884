"""`edge-herd doctor`: tries what the daemon needs, and gives the cure for what fails."""

import argparse
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

from edge.capture.replay import is_replay
from edge.capture.tags.links import PortInUse
from edge.core.disk.state import check_access
from edge.core.errors import UserError
from edge.core.masking import masked
from edge.daemon import installation
from edge.daemon.cameras.tag_reader import LISTEN_S, RecordedTagSource, tag_source
from edge.daemon.cameras.trial import frame_rate, try_checker, try_model, try_source
from edge.daemon.cameras.views import BarnConfig, CameraConfig
from edge.daemon.config import Config
from edge.daemon.device_folder import device_folder
from edge.detect.loading import gpu_trouble, has_gpu
from edge.device.clock import doubt_about, synchronised
from edge.device.telemetry import Board
from edge.herd.settings import GATE_FPS
from edge.page.server import url
from edge.report import messages
from edge.report.mqtt.broker import connect, loop_until, new_client
from edge.store import store_file
from edge.store.store_file import DAMAGED_FILE, STORE_FILE

ECHO_WAIT_S = 3
LOW_DISK_MB = 500


class Caution(Exception):
    """The daemon will run, but less well than it could."""


def run(options: argparse.Namespace) -> int:
    """Print a line for each check; return 1 if any failed."""
    try:
        config = installation.site_config(options.config)
    except UserError as error:
        _show("FAIL", "configuration", error)
        return 1
    installed = installation.is_installed(options.config)
    checks = list(_checks(config)) + [("service", _service)] * installed
    # Root may read anything, and would leave files that the service cannot change.
    as_service = installation.as_user(installation.NAME, installation.secret_files(config))
    with as_service if installed and os.geteuid() == 0 else nullcontext():
        failures = [name for name, check in checks if not _passes(name, check)]
    return 1 if failures else 0


def _checks(config: Config) -> Iterator[tuple[str, Callable[[], str]]]:
    folder = device_folder(config)
    yield "configuration", partial(_configuration, config)
    yield "permissions", partial(_permissions, folder)
    yield "disk", partial(_disk, folder)
    yield "clock", _clock
    yield "broker", partial(_broker, config)
    yield "page", partial(_page, config)
    yield "GPU", partial(_gpu, config)
    yield "temperature", _temperature
    for name, camera in config.cameras.items():
        yield f"camera {name}", partial(try_source, camera)
        if camera.follows_walks:
            yield f"rate {name}", partial(_rate, camera)
        yield f"model {name}", partial(try_model, config, name)
        if camera.chosen_checker() and not is_replay(camera.source):
            yield f"check {name}", partial(_checker, config, name)
        if isinstance(camera, BarnConfig) and camera.tag_reader:
            yield f"tags {name}", partial(_tag_reader, config, name)


def _passes(name: str, check: Callable[[], str]) -> bool:
    try:
        verdict, detail = "ok", check()
    except Caution as caution:
        verdict, detail = "note", str(caution)
    except UserError as error:
        verdict, detail = "FAIL", str(error)
    except OSError as error:
        verdict, detail = "FAIL", f"{error}; check the path, and that the daemon's user may use it"
    _show(verdict, name, detail)
    return verdict != "FAIL"


def _show(verdict: str, name: str, detail: object) -> None:
    print(f"{verdict:<5} {name:<14} {masked(str(detail))}", flush=True)


def _configuration(config: Config) -> str:
    if not config.cameras:
        raise UserError(
            "no camera; give a configuration with [cameras.NAME], or run `sudo edge-herd install`"
        )
    return f"device {config.device}, with {', '.join(config.cameras)}"


def _page(config: Config) -> str:
    page = config.page
    guard = ", with a password" if page.password() else ", for this device alone"
    return url(page.address, page.port) + guard if page.enabled else "turned off"


def _permissions(folder: Path) -> str:
    if not (existing := _nearest_existing(folder)).is_dir():
        raise UserError(f"{existing}: is not a folder; choose another `state_dir`")
    check_access(existing, folder / STORE_FILE)
    if not os.access(existing, os.W_OK):
        raise UserError(f"{existing}: is on a read-only disk; repair or replace it, or move `state_dir`")
    return f"{folder} can be written"


def _disk(folder: Path) -> str:
    if (path := folder.absolute() / STORE_FILE).is_file():
        try:
            with closing(store_file.connect_read_only(path)) as database:
                store_file.refuse_if_newer(database, path)
        except store_file.FAILURES as error:
            if store_file.is_locked(error):
                raise Caution(f"{path}: is locked; close any other program that has it open") from None
            raise Caution(f"{path}: {error}; the daemon keeps what it can read at its next start") from None
    if (damaged := folder / DAMAGED_FILE).exists():
        raise Caution(f"{damaged}: was set aside; check the storage, then delete that file")
    free_mb = shutil.disk_usage(_nearest_existing(folder)).free // 1_000_000
    if free_mb < LOW_DISK_MB:
        kind = Caution if free_mb else UserError
        raise kind(f"only {free_mb} MB free at {folder}; make room, or events may be dropped in an outage")
    return f"{free_mb / 1000:.1f} GB free"


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.absolute().parents) if path.exists())


def _clock() -> str:
    now = time.strftime("%Y-%m-%d %H:%M %Z")
    cure = "run `sudo timedatectl set-ntp true` and give it a network"
    if doubt := doubt_about(time.time()):
        raise UserError(f"it reads {now}, and {doubt}; {cure}, or fit a clock battery")
    if not synchronised():
        raise Caution(f"{now}, not from a time server; {cure}")
    return f"{now}; if that is not the farm's time zone, use `timedatectl set-timezone`"


def _broker(config: Config) -> str:
    if not config.mqtt:
        raise Caution("none, so messages are only printed; set `url` under [mqtt]")
    client, broker, echoes = new_client(config.mqtt), config.mqtt.url, []
    connect(client, broker)
    # A broker acknowledges a message that its access rules forbid, and throws it away.
    client.on_message = lambda *_: echoes.append(True)
    client.subscribe(topic := messages.topic(config.device, "doctor"))
    client.publish(topic, messages.as_json(messages.envelope(time.time())))
    loop_until(client, lambda: echoes, ECHO_WAIT_S)
    client.disconnect()
    if not echoes:
        raise UserError(
            f"{broker} takes the login, but a test message did not come back; "
            f"let this user read and write {messages.topic(config.device, '#')}"
        )
    if not broker.tls and (config.mqtt.password_file or broker.password):
        raise Caution(f"{broker} passes messages, but the password travels in the clear; use mqtts://")
    return f"{broker} passes messages"


def _gpu(config: Config) -> str:
    if not has_gpu():
        raise Caution("none, so models run on the CPU")
    if config.cameras and all(camera.cpu for camera in config.cameras.values()):
        return "left alone, as configured"
    if trouble := gpu_trouble():
        raise UserError(trouble)
    return "CUDA and TensorRT load"


def _temperature() -> str:
    with closing(Board(None)) as board:
        readings = board.read()
    reading = f"{readings['temperature_c']} C"
    if readings["throttled"] or board.pace < 1:
        raise Caution(f"{reading}, so the frame rate is lowered; check the fan and the shade")
    return reading if readings["temperatures_c"] else "no sensors"


def _rate(camera: CameraConfig) -> str:
    if complaint := camera.too_slow():
        raise UserError(complaint)
    rate = frame_rate(camera)
    if rate is None or rate < 0.8 * GATE_FPS:  # a few frames give only a rough rate
        found = "gives only stills" if rate is None else f"gives {rate:.1f} frames a second"
        raise UserError(f"it {found}, but gates and passages need {GATE_FPS}; raise the camera's frame rate")
    return f"{min(rate, camera.max_fps or rate):.0f} frames a second"


def _checker(config: Config, name: str) -> str:
    loaded, detail = try_checker(config, name)
    if not loaded:
        raise Caution(detail)
    return detail


def _tag_reader(config: Config, name: str) -> str:
    if not (source := tag_source(config, name)):
        raise Caution("not used, since a recording's reads must come from a .csv file")
    if isinstance(source, RecordedTagSource):
        if not source.reads:
            raise Caution("its file has no reads, so nobody is named; give each read a row")
        return f"{len(source.reads)} reads of {len({tag for _, tag in source.reads})} tags"
    try:
        tag = source.listen()
    except PortInUse as error:
        raise Caution(f"{error}; if that is the service, `tag_reads` in `system` shows its reads") from None
    if not tag:
        raise Caution(
            f"{source.address}: is open, but read nothing in {LISTEN_S} s; try with a tag held to it"
        )
    return f"{source.address}: read {tag}"


def _service() -> str:
    name = installation.NAME
    if subprocess.run(["systemctl", "is-active", "--quiet", name], capture_output=True).returncode:
        cure = f"`sudo edge-herd install` starts it, and `journalctl -u {name}` has its log"
        raise Caution(f"not running; {cure}")
    return "running"
