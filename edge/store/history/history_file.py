"""History's SQLite file: its tables, and how it is opened, written and salvaged."""

import hashlib
import io
import json
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import numpy as np
from PIL import Image

from edge.core.versions import check_format
from edge.device.clock import local
from edge.store.history.records import DAY_S, HistoryBatch, HourSum, PastEvent, Series
from edge.store.store_file import PAGE_BYTES, delete, number, read_around_damage

FORMAT = 1
HISTORY_FILE, DAMAGED_FILE = "history.sqlite", "history.damaged"
LOCK_WAIT_S = 5
PICTURE_SIDE, PICTURE_QUALITY = 640, 65
JOURNAL_BYTES = 1_000_000  # stays on the disk, so that there is room to delete when the disk has filled

# An hour is one row, which packs these for every series. A year is then read ten times faster.
HOUR_SUMS = np.dtype([("series", "<i8"), *((name, "<f4") for name in ("amount", "seconds", "low", "high"))])
# Keys begin with the time, or with a type and the time, so a write touches only a few pages.
_COLUMNS = {
    "series": "(id INTEGER PRIMARY KEY, camera TEXT, kind TEXT, name TEXT)",
    "hours": "(time INTEGER PRIMARY KEY, sums BLOB)",
    "events": """(type TEXT, time INTEGER, id TEXT, camera TEXT, dated INTEGER, fields TEXT,
        PRIMARY KEY (type, time, id)) WITHOUT ROWID""",
    "outages": """(time INTEGER, camera TEXT, status TEXT, until INTEGER,
        PRIMARY KEY (time, camera)) WITHOUT ROWID""",
    "cow_days": """(day INTEGER, camera TEXT, tag TEXT, time INTEGER, score REAL, scored_walks INTEGER,
        PRIMARY KEY (day, camera, tag)) WITHOUT ROWID""",
    "pictures": "(number INTEGER PRIMARY KEY, key TEXT UNIQUE, time INTEGER, jpeg BLOB)",
}


def open_to_write(path: Path) -> sqlite3.Connection:
    """Open or create the file. Raise one of `FAILURES` if it is damaged, and UserError if it is too new."""
    if not path.exists():
        path.touch(0o640)
    database = sqlite3.connect(path, timeout=LOCK_WAIT_S, isolation_level=None)
    try:
        is_new = not _checked_format(database, path)
        database.execute("PRAGMA journal_mode = PERSIST")
        database.execute(f"PRAGMA journal_size_limit = {JOURNAL_BYTES}")
        database.execute("PRAGMA synchronous = FULL")
        database.execute("PRAGMA secure_delete = OFF")  # or deleting a picture would write it twice more
        if is_new:
            _create_tables(database)
        elif (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict.splitlines()[-1])
    except BaseException:
        database.close()
        raise
    return database


def open_to_read(path: Path, wait_s: float) -> sqlite3.Connection:
    """Open the file as it is at this moment. One that does not exist yet reads as empty."""
    if path.exists():
        path.open("rb").close()  # SQLite would not say that a permission is missing
        # Not read-only, so that SQLite may undo the last write of a daemon that was killed.
        address = f"{path.absolute().as_uri()}?mode=rw"
        database = sqlite3.connect(address, timeout=wait_s, isolation_level=None, uri=True)
        with ExitStack() as unless_kept:
            unless_kept.callback(database.close)
            database.execute("BEGIN")
            if _checked_format(database, path):
                unless_kept.pop_all()
                return database
    _create_tables(empty := sqlite3.connect(":memory:", isolation_level=None))
    return empty


def write(database: sqlite3.Connection, batch: HistoryBatch) -> None:
    """Store a batch, all or nothing. An event that is there already is not counted again."""
    pictures = [(key, time, _thumbnail(jpeg)) for key, (time, jpeg) in batch.pictures.items()]
    outages = [(int(start), camera, why, round(end)) for start, camera, why, end in batch.outages.values()]
    counted = HistoryBatch()
    with database:
        database.execute("BEGIN IMMEDIATE")
        for event in batch.events:
            if _insert(database, event) and event.dated:
                _count(database, event, counted)
        by_hour = defaultdict(list)
        for (hour, series), added in (*batch.hours.items(), *counted.hours.items()):
            by_hour[hour].append((series, added))
        for hour, sums in by_hour.items():
            _add_to_hour(database, hour, sums)
        database.executemany("REPLACE INTO outages VALUES (?, ?, ?, ?)", outages)
        database.executemany("REPLACE INTO pictures VALUES (NULL, ?, ?, ?)", pictures)


def salvage(path: Path) -> None:
    """Set a damaged file aside, and make a new one from the rows that can still be read."""
    delete(partial := path.with_suffix(".partial"))
    with closing(open_to_write(partial)) as new, closing(sqlite3.connect(path)) as old, new:

        def keep(table: str, row: Sequence[object]) -> None:
            new.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

        new.execute("BEGIN")
        read_around_damage(old, _COLUMNS, keep)
    path.replace(path.with_name(DAMAGED_FILE))
    delete(path)
    partial.replace(path)
    delete(partial)


def _checked_format(database: sqlite3.Connection, path: Path) -> int:
    """Return the file's format, which is 0 while it has no tables."""
    check_format(path, found := number(database, "PRAGMA user_version"), FORMAT)
    return found


def _create_tables(database: sqlite3.Connection) -> None:
    tables = "".join(f"CREATE TABLE {table} {columns};" for table, columns in _COLUMNS.items())
    database.executescript(
        f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA auto_vacuum = FULL;"
        f"BEGIN; {tables} PRAGMA user_version = {FORMAT}; COMMIT;"
    )


def _insert(database: sqlite3.Connection, event: PastEvent) -> bool:
    """Insert an event in place of its undated self. Return True if it is new."""
    if event.undated_time is not None:
        undated = "DELETE FROM events WHERE type = ? AND time = ? AND id = ? AND NOT dated"
        database.execute(undated, (event.type, event.undated_time, event.id))
    row = (*event[:5], json.dumps(event.fields, separators=(",", ":")))
    return database.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", row).rowcount > 0


def _count(database: sqlite3.Connection, event: PastEvent, counted: HistoryBatch) -> None:
    """Add a crossing or a walk to the totals that remain once it has been thinned out."""
    fields = event.fields
    if event.type == "crossing":
        counted.add_one(Series(event.camera, fields["direction"], fields["gate"]), event.time)
        if fields.get("in_doubt"):
            counted.add_one(Series(event.camera, "in_doubt", fields["gate"]), event.time)
    elif event.type == "walk":
        counted.add_one(Series(event.camera, "walks"), event.time)
        if fields.get("tag") and fields.get("animal_lameness") is not None:
            cow_day = int(local(event.time) // DAY_S), event.camera, fields["tag"]
            score = fields["animal_lameness"], fields.get("animal_walks")
            database.execute(
                "REPLACE INTO cow_days VALUES (?, ?, ?, ?, ?, ?)", (*cow_day, event.time, *score)
            )


def _add_to_hour(database: sqlite3.Connection, hour: int, added: list[tuple[Series, HourSum]]) -> None:
    (packed,) = database.execute("SELECT sums FROM hours WHERE time = ?", (hour,)).fetchone() or (b"",)
    sums = {key: HourSum(*values) for key, *values in np.frombuffer(packed, HOUR_SUMS).tolist()}
    for series, each in added:
        # A hash, so that no number can pass to another series when part of a damaged file is lost.
        key = int.from_bytes(hashlib.sha256(json.dumps(series).encode()).digest()[:7], "big")
        database.execute("INSERT OR IGNORE INTO series VALUES (?, ?, ?, ?)", (key, *series))
        sums.setdefault(key, HourSum()).add(each.amount, each.seconds, each.low, each.high)
    rows = [(key, each.amount, each.seconds, each.low, each.high) for key, each in sums.items()]
    database.execute("REPLACE INTO hours VALUES (?, ?)", (hour, np.array(rows, HOUR_SUMS).tobytes()))


def _thumbnail(jpeg: bytes) -> bytes:
    """Return a smaller copy of a picture, or the picture itself if it cannot be read."""
    with suppress(OSError), Image.open(io.BytesIO(jpeg)) as picture:
        picture.thumbnail((PICTURE_SIDE, PICTURE_SIDE), reducing_gap=1)
        picture.save(small := io.BytesIO(), "JPEG", quality=PICTURE_QUALITY)
        return small.getvalue()
    return jpeg
