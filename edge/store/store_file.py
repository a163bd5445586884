"""The store's SQLite file: its tables, and how it is opened, salvaged and written anew."""

import logging
import os
import shutil
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from edge.core.errors import UserError
from edge.core.versions import check_format

log = logging.getLogger(__name__)
Result = TypeVar("Result")

FORMAT = 1
LOCK_WAIT_S, START_WAIT_S = 0.25, 20
STORE_FILE, DAMAGED_FILE = "store.sqlite", "store.damaged"
OVERFLOW_FILE = "store-overflow.sqlite"  # takes the writes while another program has locked the store
PAGE_BYTES = 4096
RESERVE_BYTES = 512_000  # set aside in the file and in its journal, for when the disk has filled
FAILURES = (sqlite3.DatabaseError, UnicodeDecodeError)  # the latter when SQLite quotes damaged text
_TABLES = f"""
PRAGMA page_size = {PAGE_BYTES};
CREATE TABLE kept (name TEXT PRIMARY KEY, json TEXT, checksum INTEGER) WITHOUT ROWID;
CREATE TABLE outbox (
    number INTEGER PRIMARY KEY, worth INTEGER, subtopic TEXT, payload BLOB, seen REAL, checksum INTEGER
);
CREATE INDEX cheapest ON outbox (worth);
PRAGMA user_version = {FORMAT};
"""
Row = tuple[Any, ...]


def empty_database() -> sqlite3.Connection:
    """Return a new database in memory."""
    (database := connect(":memory:")).executescript(_TABLES)
    return database


def connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=LOCK_WAIT_S, isolation_level=None, check_same_thread=False)


def connect_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout=LOCK_WAIT_S, uri=True)


def is_locked(error: Exception) -> bool:
    """Return whether another program holds the file, which says nothing about its health."""
    return isinstance(error, sqlite3.OperationalError) and "is locked" in str(error)


def when_unlocked(path: Path, action: Callable[[], Result]) -> Result:
    """Run `action`, and wait a while if another program has locked the file."""
    deadline, warned = time.monotonic() + START_WAIT_S, False
    while True:
        try:
            return action()
        except sqlite3.OperationalError as error:
            if not is_locked(error):
                raise
        if time.monotonic() >= deadline:
            raise UserError(f"{path}: is locked, and was left as it is; close the program that has it open")
        if not warned:
            log.warning("%s: is locked by another program; waiting for it", path)
        warned = True
        time.sleep(0.05)


def peek(folder: Path) -> dict[str, str]:
    """Return the named values of the folder's store, if they can be read, without changing it."""
    with suppress(*FAILURES), closing(connect_read_only(path := folder / STORE_FILE)) as database:
        return dict(when_unlocked(path, lambda: rows(database, "SELECT * FROM kept")))
    return {}


def refuse_if_newer(database: sqlite3.Connection, path: Path) -> None:
    cure = "upgrade livestock-edge, or choose another `state_dir`"
    check_format(path, number(database, "PRAGMA user_version"), FORMAT, cure)


def prepare(database: sqlite3.Connection) -> None:
    """Make a file ready for writing. Raise one of `FAILURES` if it is damaged."""
    database.execute("PRAGMA journal_mode = PERSIST")  # not WAL, which needs free space even to delete
    database.execute("PRAGMA synchronous = FULL")
    if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict.splitlines()[-1])


def number(database: sqlite3.Connection, query: str, *parameters: int) -> int:
    return database.execute(query, parameters).fetchone()[0] or 0


def put(database: sqlite3.Connection, table: str, row: Row) -> None:
    database.execute(f"REPLACE INTO {table} VALUES ({'?, ' * len(row)}?)", (*row, _checksum(row)))


def rows(database: sqlite3.Connection, query: str, *parameters: int) -> list[Row]:
    """Return whole rows, after verifying their checksums. SQLite would not notice a changed digit."""
    found = database.execute(query, parameters).fetchall()
    if any(_checksum(row[:-1]) != row[-1] for row in found):
        raise sqlite3.DatabaseError("a row does not match its checksum")
    return [row[:-1] for row in found]


def merge(newer: sqlite3.Connection, database: sqlite3.Connection) -> None:
    """Copy every row of `newer` into `database`, all or nothing."""
    with database:
        database.execute("BEGIN EXCLUSIVE")
        for table in ("kept", "outbox"):
            for row in rows(newer, f"SELECT * FROM {table}"):
                put(database, table, row)


def salvage(failed: sqlite3.Connection) -> tuple[sqlite3.Connection, bool]:
    """Return a copy in memory of every row that can be read, and whether that was all of them."""
    copy, intact = empty_database(), True

    def keep(table: str, row: Any) -> None:
        nonlocal intact
        if _checksum(row[:-1]) == row[-1]:
            put(copy, table, row[:-1])
        else:
            intact = False

    failed.text_factory = lambda text: text.decode(errors="replace")
    all_read = read_around_damage(failed, ("kept", "outbox"), keep)
    return copy, all_read and intact


def read_around_damage(
    damaged: sqlite3.Connection, tables: Iterable[str], keep: Callable[[str, Any], object]
) -> bool:
    """Give `keep` each row that can be read, some perhaps twice. Return True if nothing failed."""
    with suppress(*FAILURES):
        damaged.execute("PRAGMA writable_schema = ON")  # lets a truncated file be read
    all_read = True
    for table in tables:
        for order in ("ASC", "DESC"):  # up to the damage, from both ends
            try:
                for row in damaged.execute(f"SELECT * FROM {table} ORDER BY 1 {order}"):
                    keep(table, row)
                break
            except FAILURES:
                all_read = False
    return all_read


def write_anew(database: sqlite3.Connection, path: Path, damaged: bool) -> sqlite3.Connection:
    """Replace the file with a copy of `database`, and open it. A `damaged` file is set aside."""
    # A copy that cannot fit would only wear the card.
    if shutil.disk_usage(path.parent).free < number(database, "PRAGMA page_count") * PAGE_BYTES:
        raise OSError("the disk is full")
    partial, journal = path.with_suffix(".partial"), path.with_name(f"{path.name}-journal")
    try:
        partial.unlink(missing_ok=True)
        partial.touch(0o640)
        with closing(connect(partial)) as copy:
            copy.execute("PRAGMA journal_mode = MEMORY")
            database.backup(copy)
            with suppress(sqlite3.OperationalError):
                copy.execute("INSERT INTO kept VALUES ('reserve', zeroblob(?), 0)", (RESERVE_BYTES,))
            copy.execute("DELETE FROM kept WHERE name = 'reserve'")
        if damaged and path.exists():
            path.replace(path.with_name(DAMAGED_FILE))
        journal.unlink(missing_ok=True)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):
        journal.touch(0o640)
        journal.write_bytes(bytes(RESERVE_BYTES))
    os.fsync(folder := os.open(path.parent, os.O_RDONLY))
    os.close(folder)
    prepare(opened := connect(path))
    return opened


def delete(path: Path) -> None:
    for each in (path, path.with_name(f"{path.name}-journal")):
        with suppress(OSError):  # on a disk that takes no writes, nothing newer can be stored either
            each.unlink()


def _checksum(row: Row) -> int:
    return zlib.crc32(ascii(row).encode())
