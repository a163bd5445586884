"""Reading users' text files and writing ours safely."""

import fcntl
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import UserError


def read_text(path: Path, max_megabytes: int) -> str:
    if not path.is_file():
        raise UserError(f"{path}: no such file; check the path")
    if path.stat().st_size > max_megabytes * 1e6:
        raise UserError(f"{path}: over the limit of {max_megabytes} MB; check that this is the right file")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Files with one of the suffixes, at any depth and in name order, without hidden ones."""
    found = []
    for parent, folders, names in os.walk(folder):
        # @eaDir holds a Synology NAS's thumbnails, which would be counted as photos.
        folders[:] = [name for name in folders if not name.startswith(".") and name != "@eaDir"]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def write_atomically(path: Path, content: bytes) -> None:
    """After a kill or a power cut, `path` holds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Makes the folder, and waits until no other process or thread is in such a block for it."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def staged_folder(target: Path, marker: str | None = None) -> Iterator[Path]:
    """A folder that takes the place of `target` once the block has succeeded.

    An existing target must be empty, or hold the file `marker` that shows it to be our own.
    """
    target = target.resolve()
    ours = marker is not None and (target / marker).is_file()
    if target.exists() and not ours and (target.is_file() or any(target.iterdir())):
        raise UserError(f"{target}: exists and is not empty; choose a new folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        stage = Path(scratch, "new")
        stage.mkdir()
        yield stage
        if target.exists():
            for path in sorted(stage.iterdir(), key=lambda path: path.name == marker):  # the marker last
                path.replace(target / path.name)
        else:
            stage.rename(target)
