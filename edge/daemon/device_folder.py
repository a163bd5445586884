"""Gives each device that uses one state folder its own totals and outbox.

The first device has the state folder itself, and later ones have `devices/2`, `devices/3` and so on in it.
"""

import json
import os
from contextlib import suppress
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from edge.core.disk.files import locked_folder, write_atomically
from edge.core.disk.state import in_use, state_folder
from edge.core.errors import UserError
from edge.daemon import installation
from edge.daemon.config import Config
from edge.store.store_file import STORE_FILE, peek

OWNER_FILE = "device.json"


class Owner(BaseModel):
    format: int = 1
    device: str
    config: Path | None  # None for a run from the command line alone


def device_folder(config: Config) -> Path:
    """Return the folder that holds this device's state, or that will. Changes nothing."""
    root = state_folder(config.state_dir)
    owners = {folder: owner for folder in _folders(root) if (owner := _owner_of(folder, config))}
    best = max(owners, key=lambda folder: _match_rank(owners[folder], config), default=None)
    if best and any(_match_rank(owners[best], config)):
        return best
    if root not in owners:
        return root
    return next(folder for number in count(2) if not (folder := root / "devices" / str(number)).exists())


def take_device_folder(config: Config) -> Path:
    """Return the device's folder, and record that it is this device's."""
    by_hand = not config.state_dir and state_folder() != installation.STATE
    service_has_totals = os.access(installation.STATE / STORE_FILE, os.F_OK)
    if by_hand and service_has_totals and config.path == installation.CONFIG.resolve():
        raise UserError(
            f"{installation.CONFIG}: is the service's, and a run by hand would publish other totals "
            f"as its own; use `sudo systemctl start {installation.NAME}`, or add --dry-run"
        )
    folder, owner = device_folder(config), Owner(device=config.device, config=config.path)
    before = _read_owner(folder)
    # A copy of the configuration must not become the original, or renaming it would take the totals along.
    is_copy = before and before.config and before.config != config.path and os.access(before.config, os.F_OK)
    if before != owner and not is_copy:
        # The store reports a disk that cannot be written. The lock is for two devices that start together.
        with suppress(OSError), locked_folder(state_folder(config.state_dir)):
            if not in_use(folder := device_folder(config)):
                write_atomically(folder / OWNER_FILE, owner.model_dump_json().encode())
    return folder


def addressed_folder(config: Config) -> Path:
    """Return the folder that a command is meant for. With no file, that is the only device's."""
    if config.path:
        return device_folder(config)
    root = state_folder()
    owners = {folder: owner for folder in _folders(root) if (owner := _read_owner(folder)) and owner.config}
    if len(owners) > 1:
        names = ", ".join(owner.device for owner in owners.values())
        raise UserError(f"{root}: holds the totals of {names}; give the configuration of the one you mean")
    return next(iter(owners), root)


def device_of(folder: Path) -> str | None:
    """Return the name of the device whose state the folder holds."""
    owner = _read_owner(folder)
    return owner.device if owner else None


def _folders(root: Path) -> list[Path]:
    return [root, *(path.parent for path in sorted(root.glob(f"devices/*/{OWNER_FILE}")))]


def _match_rank(owner: Owner, config: Config) -> tuple[bool, bool, bool]:
    """Rank how well a folder's owner matches. Either the name or the file may change, but not both."""
    same_name, same_file = owner.device == config.device, owner.config == config.path
    if config.path is None:  # a quick run must not send or spoil what an installation has stored
        return same_file, False, False
    return same_name and owner.config is not None, same_file, same_name


def _owner_of(folder: Path, config: Config) -> Owner | None:
    """Return the folder's owner, or None if it is free for this device. Release 0.1 left no record."""
    if owner := _read_owner(folder):
        return owner
    kept = peek(folder)
    cameras = {name.split("/")[1] for name in kept if name.startswith(("totals/", "memory/"))}
    if device := json.loads(kept.get("announced", "{}")).get("device"):
        ours = device == config.device and (config.path is not None or cameras <= config.cameras.keys())
    else:
        ours = not cameras or not cameras.isdisjoint(config.cameras)
    return None if ours else Owner(device="", config=folder)


def _read_owner(folder: Path) -> Owner | None:
    try:
        return Owner.model_validate_json((folder / OWNER_FILE).read_bytes())
    except (OSError, ValidationError):
        return None
