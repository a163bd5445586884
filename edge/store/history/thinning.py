"""Deletes from history what is too old, or does not fit.

Age is measured in hours that were recorded, and not by the clock, so one wrong date cannot erase the year.
"""

import sqlite3
from collections.abc import Callable

from edge.store.history.records import DAY_S
from edge.store.store_file import PAGE_BYTES, number

KEPT_DAYS = 400  # a year, and the weeks that its first days are compared with
DETAIL_DAYS = 35  # for single crossings and walks
PICTURES_AT_ONCE, EVENTS_AT_ONCE = 8, 500  # so that each step needs only a small journal
# The store's journal may offer these again, and they are recognised only while they are here.
NEWEST_EVENTS_KEPT = 1000
_DETAIL_TYPES = ("crossing", "walk")
_RARE_EVENTS = "events WHERE type IN ('flag', 'survey') AND"


def drop_old(database: sqlite3.Connection) -> None:
    query = "SELECT time FROM hours ORDER BY time DESC LIMIT 1 OFFSET ?"
    if limit := database.execute(query, (24 * DETAIL_DAYS,)).fetchone():
        for kind in _DETAIL_TYPES:
            _drop_detail(database, kind, *limit)
    if limit := database.execute(query, (24 * KEPT_DAYS,)).fetchone():
        _drop_before(database, *limit)
        database.execute("DELETE FROM pictures WHERE time < ?", limit)


def shrink(database: sqlite3.Connection, limit_bytes: float, detail_limit_bytes: float) -> None:
    """Drop pictures and then single events while over either limit, and whole days while over the first."""
    steps: list[tuple[Callable[[sqlite3.Connection], bool], float]] = [
        (_drop_oldest_pictures, min(limit_bytes, detail_limit_bytes)),
        (_drop_oldest_detail, min(limit_bytes, detail_limit_bytes)),
        (_drop_oldest_day, limit_bytes),
    ]
    for drop_some, most_bytes in steps:
        while size_bytes(database) > most_bytes and drop_some(database):
            pass


def size_bytes(database: sqlite3.Connection) -> int:
    return number(database, "PRAGMA page_count") * PAGE_BYTES


def _drop_oldest_pictures(database: sqlite3.Connection) -> bool:
    oldest = "SELECT number FROM pictures ORDER BY number LIMIT ?"
    query = f"DELETE FROM pictures WHERE number IN ({oldest})"
    return database.execute(query, (PICTURES_AT_ONCE,)).rowcount > 0


def _drop_oldest_detail(database: sqlite3.Connection) -> bool:
    query = "SELECT max(time) + 1 FROM (SELECT time FROM events WHERE type = ? ORDER BY time LIMIT ?)"
    ends = {kind: database.execute(query, (kind, EVENTS_AT_ONCE)).fetchone()[0] for kind in _DETAIL_TYPES}
    oldest_first = sorted((end, kind) for kind, end in ends.items() if end)
    return any(_drop_detail(database, kind, end) for end, kind in oldest_first)


def _drop_detail(database: sqlite3.Connection, kind: str, before: int) -> bool:
    kept_from = "SELECT time FROM events WHERE type = :kind ORDER BY time DESC LIMIT 1 OFFSET :kept"
    query = f"DELETE FROM events WHERE type = :kind AND time < min(:before, ({kept_from}))"
    return database.execute(query, {"kind": kind, "before": before, "kept": NEWEST_EVENTS_KEPT}).rowcount > 0


def _drop_oldest_day(database: sqlite3.Connection) -> bool:
    tables = ("hours WHERE", "outages WHERE", _RARE_EVENTS)
    times = [number(database, f"SELECT min(time) FROM {table} time > 0") for table in tables]
    return any(times) and _drop_before(database, min(filter(None, times)) + DAY_S)


def _drop_before(database: sqlite3.Connection, time: int) -> bool:
    before = database.total_changes
    with database:
        database.execute("BEGIN IMMEDIATE")
        for table in ("hours WHERE", "outages WHERE", _RARE_EVENTS):
            database.execute(f"DELETE FROM {table} time < ?", (time,))
        database.execute("DELETE FROM cow_days WHERE day < ?", (time // DAY_S,))
    return database.total_changes > before
