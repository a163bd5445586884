"""`edge-herd install`: the service's user, configuration and unit."""

import argparse
import json
import logging
import os
import re
import secrets
import shutil
import socket
import stat
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from edge.capture.address import is_live
from edge.core.disk.files import read_text, write_atomically
from edge.core.errors import UserError
from edge.daemon.config import Config, read_config
from edge.daemon.installation import CONFIG, NAME, STATE, secret_files
from edge.detect.models.backbone import SYSTEM_FOLDER, BackboneMissing
from edge.detect.models.defaults import fetch_expert
from edge.page.server import url

log = logging.getLogger(__name__)

TEMPLATES = Path(__file__).parents[1] / "device/systemd"
UNIT = Path("/etc/systemd/system", f"{NAME}.service")
USERS = Path("/etc/sysusers.d", f"{NAME}.conf")
LIVE = Path("/")
_PAGE_PASSWORD = "page-password"
_PAGE_OFFER = "Open the set-up page to phones on the farm's network, with a new password? [y/N] "
_EXAMPLE_SOURCE = "rtsp://192.0.2.10/stream1"


def run(options: argparse.Namespace) -> None:
    print(install(options.source, options.broker, options.root, options.page))


def install(source: str | None, broker: str | None, root: Path, page: bool | None) -> str:
    """Install the service, and return what to do next. An existing configuration only gains the `page`."""
    if source and Path(source).exists():  # the configuration's relative paths start elsewhere
        source = str(Path(source).absolute())
    root, program = root.resolve(), Path(sysconfig.get_path("scripts"), "edge-herd")
    _check_machine(root, program)
    path = _under(root, CONFIG)
    chosen = {key: value for key, value in (("source", source), ("url", broker)) if value}
    text = read_text(path, max_megabytes=1) if path.exists() else first_config(chosen)
    if any(_toml(value) not in text for value in chosen.values()):
        raise UserError(f"{path}: is there already, and is never overwritten; edit it, then run this again")
    config = read_config(path) if path.exists() else _checked(text)
    places = (Path(source), root / source.lstrip("/")) if source else ()
    if source and not is_live(source.strip()) and not any(map(Path.exists, places)):
        raise UserError(
            f"--source: {source}: no such file or folder; check the path, or the camera's address"
        )
    unit = unit_text(program, config, root)
    if page is None and not path.exists() and sys.stdin.isatty():
        page = input(_PAGE_OFFER).strip().lower() in ("y", "yes")
    if page and "page" in config.model_fields_set and not config.page.password_file:
        raise UserError(f"{path}: has its own [page] settings; delete them, then run this again")

    _write(_under(root, USERS), (TEMPLATES / "sysusers.conf").read_text())
    _run("systemd-sysusers", f"--root={root}", str(_under(root, USERS)))
    user, group = _ids(root)
    path.parent.mkdir(0o750, exist_ok=True)
    os.chown(path.parent, 0, group)
    path.parent.chmod(0o2750)  # the configuration may hold passwords; files put beside it get the group
    if page and not config.page.password_file:
        _open_page(path, text)
        config = read_config(path)
        unit = unit_text(program, config, root)
    elif not path.exists():
        _write(path, text, 0o640)
    os.chown(path, -1, group)
    path.chmod(path.stat().st_mode | stat.S_IRGRP)
    if not (state := _under(root, config.state_dir or STATE)).exists():
        state.mkdir(parents=True)
        os.chown(state, user, group)
    _write(_under(root, UNIT), unit)
    try:
        fetch_expert(folder=_under(root, SYSTEM_FOLDER))
    except BackboneMissing as error:  # the service runs without it
        log.warning("`expert` is not installed, so nothing will check the counts: %s", error)

    if not config.cameras or any(camera.source == _EXAMPLE_SOURCE for camera in config.cameras.values()):
        return f"Installed, but not started. Put your camera and broker in {path}, then run this again."
    _run("systemctl", f"--root={root}", "enable", UNIT.name)
    if root != LIVE or not Path("/run/systemd/system").is_dir():
        return f"Installed as device {config.device}. It starts at the next boot.{_page_advice(config)}"
    _run("systemctl", "daemon-reload")
    _run("systemctl", "restart", UNIT.name)
    return f"Running as device {config.device}. Check it with `sudo {program} doctor`.{_page_advice(config)}"


def _open_page(path: Path, text: str) -> None:
    if not (password := path.with_name(_PAGE_PASSWORD)).exists():
        # Without capitals or look-alikes, since it is typed on a phone.
        letters = "".join(secrets.choice("abcdefghjkmnpqrstuvwxyz") for _ in range(14))
        _write(password, f"{letters}\n", 0o600)
    table = f'[page]\naddress = "0.0.0.0"\npassword_file = "{_PAGE_PASSWORD}"\n'
    _write(path, f"{text.rstrip()}\n\n{table}", 0o640)


def _page_advice(config: Config) -> str:
    page = config.page
    if not page.enabled:
        return ""
    where = f"\nIts page is at {url(page.address, page.port)}"
    if page.local:
        return f"{where} on the device itself; `install --page` opens it to the farm's network."
    return f"{where}, or its IP address. Give any user name, and the password in {page.password_file}"


def first_config(chosen: dict[str, str]) -> str:
    """Return the example configuration, with the `chosen` values and a unique device name."""
    host = re.sub("[^a-z0-9]+", "-", socket.gethostname().partition(".")[0].lower()).strip("-")
    values = {"device": f"{host or 'herd'}-{secrets.token_hex(3)}"} | chosen
    lines = (TEMPLATES / "config.toml").read_text().splitlines()
    replaced = {key: f"{key} = {_toml(value)}" for key, value in values.items()}
    return "".join(f"{replaced.get(line.partition(' = ')[0], line)}\n" for line in lines)


def unit_text(program: Path, config: Config, root: Path = LIVE) -> str:
    lines = [f'ExecStart="{_in_unit(program)}" run {CONFIG}']
    if config.state_dir:
        lines.append(f'ReadWritePaths="{_in_unit(config.state_dir, root)}"')
    names = [path.name for path in secret_files(config)]
    for path in secret_files(config):
        if not _under(root, path).is_file():
            raise UserError(f"{path}: no such file; create it, or take it out of the configuration")
        if names.count(path.name) > 1 or not re.fullmatch(r"[\w.-]+", path.name, re.ASCII):
            raise UserError(f"{path}: give each secret a file name of its own, in letters, digits and . _ -")
        lines.append(f"LoadCredential={path.name}:{_in_unit(path, root)}")
    template = (TEMPLATES / UNIT.name).read_text()
    return re.sub("^ExecStart=.*", lambda _: "\n".join(lines), template, flags=re.MULTILINE)


def _in_unit(path: Path, root: Path = LIVE) -> str:
    """Return a path as the booted system sees it, escaped for a unit file."""
    text = os.path.normpath(LIVE / path.relative_to(root) if path.is_relative_to(root) else path)
    if re.search(r"""["'\\$]""", text) or not text.isprintable():
        raise UserError(f"{text!r}: systemd cannot take a path with quotes, $, \\ or line breaks; move it")
    return text.replace("%", "%%")


def _check_machine(root: Path, program: Path) -> None:
    if not root.is_dir():
        raise UserError(f"--root: {root}: no such folder; give the place where the image is mounted")
    if os.geteuid() != 0:
        raise UserError(f"installing a service needs root; run `sudo {program} install`")
    if not (shutil.which("systemctl") and shutil.which("systemd-sysusers")):
        raise UserError("this machine has no systemd; start `edge-herd run CONFIG` from its own supervisor")
    if not program.is_file():
        raise UserError(f"{program}: no such file; install into a virtual environment at /opt/{NAME}")
    for needed in (program, Path(sys.executable).resolve(), Path(__file__)) if root == LIVE else ():
        if closed := [path for path in needed.parents if not path.stat().st_mode & stat.S_IXOTH]:
            raise UserError(
                f"{closed[-1]}: is closed to the service's user, who must run {needed}; "
                f"install into a virtual environment at /opt/{NAME}"
            )


def _checked(text: str) -> Config:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, CONFIG.name)).write_text(text)
        try:
            return read_config(path)
        except UserError as error:
            raise UserError(str(error).removeprefix(f"{path}: ")) from None


def _ids(root: Path) -> tuple[int, int]:
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    return next((int(fields[2]), int(fields[3])) for fields in accounts if fields[0] == NAME)


def _toml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _under(root: Path, path: Path) -> Path:
    return path if path.is_relative_to(root) else root / path.relative_to(LIVE)


def _write(path: Path, text: str, mode: int = 0o644) -> None:
    write_atomically(path, text.encode())
    path.chmod(mode)


def _run(*command: str) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise UserError(
            f"`{' '.join(command)}` failed ({' '.join(done.stderr.split())}); "
            f"see `sudo edge-herd doctor` and `journalctl -u {NAME}`"
        )
