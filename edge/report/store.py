"""What must outlast a restart: named values, and the outbox. They commit together, in SQLite."""

import fcntl
import json
import logging
import os
import shutil
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from edge.errors import UserError

log = logging.getLogger(__name__)
Result = TypeVar("Result")

FORMAT = 1
STORE_FILE = "store.sqlite"
RESERVE_BYTES = 512_000  # set aside in the file and in its journal, for when the disk has filled
DISK_RETRY_S = 60
LOCK_WAIT_S = 3
_PAGE_BYTES = 4096
_TABLES = f"""
PRAGMA page_size = {_PAGE_BYTES};
CREATE TABLE kept (name TEXT PRIMARY KEY, json TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY, worth INTEGER NOT NULL, subtopic TEXT NOT NULL, payload BLOB NOT NULL,
    seen REAL
);
CREATE INDEX cheapest ON outbox (worth);
PRAGMA user_version = {FORMAT};
"""


class Worth(IntEnum):
    """When there is no room, the lowest goes first."""

    COUNTS = 0
    SNAPSHOTS = 1
    CROSSINGS_AND_WALKS = 2
    ALERTS = 3


class Letter(NamedTuple):
    worth: Worth
    subtopic: str
    payload: bytes
    seen: float | None = None  # monotonic time, if the payload's own is in doubt and this run can mend it


def state_folder(configured: Path | None = None) -> Path:
    """The configured one, else systemd's, else the user's."""
    users = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "livestock-edge"
    return Path(configured or os.environ.get("STATE_DIRECTORY", "").partition(":")[0] or users)


def in_use(folder: Path) -> bool:
    if folder.is_dir():
        if (descriptor := _claim(folder, 0)) is None:
            return True
        os.close(descriptor)
    return False


def _claim(folder: Path, wait_s: float) -> int | None:
    """A descriptor that holds the folder until it is closed, or None if a daemon has it."""
    descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + wait_s
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.05)


def check_access(folder: Path) -> None:
    """A disk that has turned read-only is a failure to ride out; a wrong owner is a mistake to report."""
    for path in (folder, folder / STORE_FILE):
        if path.exists() and not os.access(path, os.W_OK) and not os.statvfs(path).f_flag & os.ST_RDONLY:
            raise UserError(f"{path}: this user may not write to it; change its owner, or `state_dir`")


def check_format(database: sqlite3.Connection, path: Path) -> None:
    if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
        raise UserError(
            f"{path}: has format {found}, and this release reads up to {FORMAT}; "
            "upgrade livestock-edge, or choose another `state_dir`"
        )


class Store:
    """Any thread may call it. When the disk fails it carries on in memory, and returns when it can."""

    def __init__(self, folder: Path | None, limit_bytes: float = 0):
        """With no folder, nothing is written."""
        self.limit_bytes = limit_bytes
        self._lock = threading.RLock()
        self._kept: dict[str, str] = {}
        self._path = folder and folder / STORE_FILE
        self._claim: int | None = None
        self._database = _empty_database()
        self.on_disk, self._tried_disk = False, time.monotonic()
        if folder:
            self._open(folder)
        self._last = self._number("SELECT max(number) FROM outbox")
        self._inherited = self._last
        self._delivered = self._cleared = 0
        self._cleared_since_loss = True  # one warning for each outage

    def close(self) -> None:
        with self._lock:
            self._tried_disk = -DISK_RETRY_S
            self.commit({})
            self._database.close()
        if self._claim is not None:
            os.close(self._claim)

    def recall(self, name: str) -> Any:
        """An empty dict if there is none."""
        with suppress(KeyError, ValueError):
            return json.loads(self._kept[name])
        return {}

    def recall_under(self, prefix: str) -> dict[str, Any]:
        return {
            name.removeprefix(prefix): self.recall(name) for name in self._kept if name.startswith(prefix)
        }

    def commit(self, values: Mapping[str, str], letters: Sequence[Letter] = ()) -> None:
        """Stores JSON `values` by name and queues `letters`, all or nothing. Clears what was delivered."""
        with self._lock:
            changed = {name: text for name, text in values.items() if self._kept.get(name) != text}
            if changed or letters or self._cleared < self._delivered:
                self._guarded(lambda: self._write_even_if_full(changed, letters))
            if self._path and not self.on_disk and time.monotonic() - self._tried_disk >= DISK_RETRY_S:
                self._move_to_disk(self._path)

    def letters_after(self, number: int, most: int) -> list[tuple[int, Letter]]:
        if max(number, self._delivered) >= self._last:
            return []
        query = "SELECT * FROM outbox WHERE number > ? ORDER BY number LIMIT ?"
        bounds = max(number, self._delivered), most
        rows = self._guarded(lambda: self._database.execute(query, bounds).fetchall())
        return [
            (number, Letter(worth, subtopic, payload, seen if number > self._inherited else None))
            for number, worth, subtopic, payload, seen in rows
        ]

    def acknowledge(self, number: int) -> None:
        """The broker has every letter up to this one. They go with the next commit, which saves a write."""
        self._delivered = max(self._delivered, number)

    def discard(self, number: int, worth: Worth) -> None:
        """Gives up on one letter, and counts it as lost."""
        with self._lock:
            self._guarded(lambda: self._database.execute("DELETE FROM outbox WHERE number = ?", (number,)))
            self.commit(self._losses(Counter([worth])))

    def depth(self) -> int:
        query = "SELECT count(*) FROM outbox WHERE number > ?"
        return self._guarded(lambda: self._number(query, self._delivered))

    def _number(self, query: str, *parameters: int) -> int:
        return self._database.execute(query, parameters).fetchone()[0] or 0

    def _write_even_if_full(self, values: dict[str, str], letters: Sequence[Letter]) -> None:
        try:
            self._write(values, letters, self.limit_bytes)
        except sqlite3.OperationalError as error:
            if "disk" not in str(error):  # "database or disk is full", "disk I/O error"
                raise
            owned = self._number("PRAGMA page_count") * _PAGE_BYTES
            self._write(values, letters, min(owned - 3 * _PAGE_BYTES, self.limit_bytes))

    def _write(self, values: dict[str, str], letters: Sequence[Letter], limit_bytes: float) -> None:
        database, number, delivered = self._database, self._last, self._delivered
        lost: Counter[Worth] = Counter()
        with database:
            database.execute("BEGIN IMMEDIATE")
            database.execute("DELETE FROM outbox WHERE number <= ?", (delivered,))
            database.executemany("REPLACE INTO kept VALUES (?, ?)", values.items())
            for letter in letters:
                if self._make_room(letter.worth, limit_bytes - len(letter.payload), lost):
                    number += 1
                    database.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?)", (number, *letter))
                else:
                    lost[letter.worth] += 1
            losses = self._losses(lost)
            database.executemany("REPLACE INTO kept VALUES (?, ?)", losses.items())
        if lost and self._cleared_since_loss:
            log.warning("the outbox is full, or the disk is; the oldest routine counts are dropped first")
        self._cleared_since_loss = not lost and (self._cleared_since_loss or self._cleared < delivered)
        self._kept |= values | losses
        self._last, self._cleared = number, delivered

    def _make_room(self, worth: Worth, limit_bytes: float, lost: Counter[Worth]) -> bool:
        """Drops nothing that is worth more."""
        cheapest = "SELECT number, worth FROM outbox ORDER BY worth, number LIMIT 1"
        while (
            self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        ) * _PAGE_BYTES > limit_bytes and (row := self._database.execute(cheapest).fetchone()):
            if row[1] > worth:
                return False
            self._database.execute("DELETE FROM outbox WHERE number = ?", row[:1])
            lost[Worth(row[1])] += 1
        return True

    def _losses(self, lost: Counter[Worth]) -> dict[str, str]:
        named = Counter({worth.name.lower(): count for worth, count in lost.items()})
        return {"dropped": json.dumps(named + Counter(self.recall("dropped")))} if lost else {}

    def _guarded(self, action: Callable[[], Result]) -> Result:
        with self._lock:
            try:
                return action()
            except sqlite3.DatabaseError as error:
                if not (self._path and self.on_disk):
                    raise
                self._move_to_memory(self._path, error)
                return action()

    def _open(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._claim = _claim(folder, LOCK_WAIT_S)  # a daemon that was just killed may need a moment
        if self._claim is None:
            raise UserError(
                f"{folder}: another edge-herd is using it; stop that one, give each its own `state_dir`, "
                "or try things out with --dry-run"
            )
        path = folder / STORE_FILE
        try:
            check_access(folder)
            self._load(path) if path.exists() else self._move_to_disk(path)
        except UserError:
            os.close(self._claim)
            raise

    def _load(self, path: Path) -> None:
        self._database = _database_at(path)
        try:
            check_format(self._database, path)
            self._database.execute("PRAGMA journal_mode = PERSIST")
            if (verdict := self._database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            self._kept = dict(self._database.execute("SELECT * FROM kept"))
            self.on_disk = True
        except sqlite3.DatabaseError as error:
            self._move_to_memory(path, error)
            self._move_to_disk(path)

    def _move_to_memory(self, path: Path, error: sqlite3.DatabaseError) -> None:
        """Takes along all that can still be read."""
        failed, self._database, self.on_disk = self._database, _empty_database(), False
        whole = True
        with suppress(sqlite3.DatabaseError):
            failed.execute("PRAGMA writable_schema = ON")  # lets a truncated file be read
        for table, key, marks in (("kept", "name", "?, ?"), ("outbox", "number", "?, ?, ?, ?, ?")):
            for order in ("ASC", "DESC"):  # up to the damage, from both ends
                try:
                    rows = failed.execute(f"SELECT * FROM {table} ORDER BY {key} {order}")
                    self._database.executemany(f"REPLACE INTO {table} VALUES ({marks})", rows)
                    break
                except sqlite3.DatabaseError:
                    whole = False
        failed.close()
        self._kept = dict(self._database.execute("SELECT * FROM kept")) | self._kept
        if whole and isinstance(error, sqlite3.OperationalError):
            log.error("%s: %s; totals and events are held in memory until it can be written", path, error)
        else:
            log.error(
                "%s: is damaged (%s); what could be read is kept, and the file is set aside. "
                "Totals that were lost start from zero. Check the storage",
                path,
                error,
            )
            self._kept["damage"] = json.dumps({"times": self.recall("damage").get("times", 0) + 1})
            self._tried_disk = -DISK_RETRY_S
            with suppress(OSError):
                path.replace(path.with_suffix(".damaged"))
        self._database.executemany("REPLACE INTO kept VALUES (?, ?)", self._kept.items())

    def _move_to_disk(self, path: Path) -> None:
        self._tried_disk, partial = time.monotonic(), path.with_suffix(".partial")
        try:
            # A copy that cannot fit would only wear the card.
            if shutil.disk_usage(path.parent).free < self._number("PRAGMA page_count") * _PAGE_BYTES:
                raise OSError("the disk is full")
            partial.unlink(missing_ok=True)
            partial.touch(0o640)
            with closing(_database_at(partial)) as copy:
                copy.execute("PRAGMA journal_mode = MEMORY")
                self._database.backup(copy)
                with suppress(sqlite3.OperationalError):
                    copy.execute("INSERT INTO kept VALUES ('reserve', zeroblob(?))", (RESERVE_BYTES,))
                    copy.execute("DELETE FROM kept WHERE name = 'reserve'")
            journal = path.with_name(f"{path.name}-journal")
            journal.unlink(missing_ok=True)
            partial.replace(path)
            with suppress(OSError):
                journal.touch(0o640)
                journal.write_bytes(bytes(RESERVE_BYTES))
            os.fsync(self._claim or 0)
            # Not WAL, which needs free space even to delete.
            (database := _database_at(path)).execute("PRAGMA journal_mode = PERSIST")
        except (OSError, sqlite3.DatabaseError) as error:
            with suppress(OSError):
                partial.unlink()
            log.error("%s: %s; totals and events are held in memory until it can be written", path, error)
        else:
            self._database.close()
            self._database, self.on_disk = database, True


def _database_at(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def _empty_database() -> sqlite3.Connection:
    (database := _database_at(":memory:")).executescript(_TABLES)
    return database
