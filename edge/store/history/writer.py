"""Writes history on a thread of its own, so that a slow, full or damaged file holds up nothing else."""

import json
import logging
import math
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edge.core.errors import UserError
from edge.store.history import history_file, thinning
from edge.store.history.history_file import DAMAGED_FILE, HISTORY_FILE
from edge.store.history.records import HOUR_S, HistoryBatch, Outage, PastEvent, Series
from edge.store.history.settings import HistorySettings
from edge.store.store import Store
from edge.store.store_file import FAILURES, STORE_FILE

log = logging.getLogger(__name__)

JOURNAL = "history"  # the store's name for the events that history may not have yet
TICK_S, READINGS_EVERY_S, RETRY_S, CLOSE_WAIT_S = 0.5, 60, 10, 15
MOST_EVENTS, MOST_HOURS, MOST_PICTURES = 100_000, 50_000, 100  # that wait in memory
MOST_JOURNALLED_WHILE_FAILING = 100  # the journal is in the outbox's file, and must not take its room
LEAST_FREE_BYTES = 32e6


class HistoryWriter:
    """Takes records from one thread without waiting.

    An event is first put in a journal that commits with the outbox, and is added here afterwards. The next
    start replays the journal, so after a kill history has exactly the events that the outbox had.
    """

    def __init__(self, folder: Path, store: Store, settings: HistorySettings):
        self.path, self._store, self.settings = folder / HISTORY_FILE, store, settings
        self.problem: str | None = None  # why nothing can be written at present
        self._waiting = HistoryBatch([PastEvent(*row) for row in store.recall(JOURNAL)])
        self._writing = HistoryBatch()
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._database: sqlite3.Connection | None = None
        self._aged_at = -math.inf
        self._damaged = self._short_of_room = False
        self._thread = threading.Thread(target=self._run, name="history", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_WAIT_S)

    def journal(self, new: Sequence[PastEvent]) -> dict[str, str]:
        """Return the value for the store to commit before the `new` events are added."""
        most = MOST_JOURNALLED_WHILE_FAILING if self.problem else thinning.NEWEST_EVENTS_KEPT
        with self._lock:
            events = [*self._writing.events[-most:], *self._waiting.events[-most:], *new]
        return {JOURNAL: json.dumps(events[-most:])}

    def add_events(self, events: Sequence[PastEvent]) -> None:
        with self._lock:
            room = max(MOST_EVENTS - len(self._waiting.events), 0)
            self._waiting.events += events[:room]
            for event in events[room:]:
                self._waiting.add_one(Series(event.camera, "lost"), event.time)

    def add_picture(self, key: str, utc: int, jpeg: bytes) -> None:
        with self._lock:
            (pictures := self._waiting.pictures)[key] = utc, jpeg
            if len(pictures) > MOST_PICTURES:
                del pictures[next(iter(pictures))]

    def add_readings(self, values: dict[Series, float], start: float, end: float) -> None:
        with self._lock:
            if len(self._waiting.hours) < MOST_HOURS:  # the rest shows as a gap
                self._waiting.add_readings(values, start, end)

    def add_outage(self, outage: Outage) -> None:
        """Add an outage, or extend the one that began at the same time."""
        with self._lock:
            if len(self._waiting.outages) < MOST_HOURS:
                self._waiting.outages[outage.start, outage.camera] = outage

    def _run(self) -> None:
        written_at = time.monotonic()
        self._try_to_write()  # which also checks the file, and repairs it
        while not self._closing.wait(RETRY_S if self.problem else TICK_S):
            is_due = time.monotonic() - written_at >= READINGS_EVERY_S or self.problem
            if is_due or self._waiting.events or len(self._waiting.hours) > MOST_HOURS / 10:
                written_at = time.monotonic()
                self._try_to_write()
        self._try_to_write()
        self._close_file()

    def _try_to_write(self) -> None:
        try:
            if self._writing:  # from an attempt that failed
                self._write()
            with self._lock:
                self._writing, self._waiting = self._waiting, HistoryBatch()
            if self._writing or not self._database:
                self._write()
        except Exception as error:  # whatever is wrong with history, counting goes on
            is_first = not self.problem
            self._note_failure(error)
            if is_first and self._damaged:
                self._try_to_write()
        else:
            if self.problem:
                log.info("%s: can be written again", self.path)
            self.problem = None

    def _write(self) -> None:
        if self._damaged:
            self._require_free(self.path.stat().st_size)
            history_file.salvage(self.path)
            self._damaged = False
        if not self.path.exists():  # it is new, or has been deleted to start afresh
            self._close_file()
            self._require_free()
        database = self._database = self._database or history_file.open_to_write(self.path)
        self._make_room(database)
        self._require_free()
        history_file.write(database, self._writing)
        with self._lock:
            self._writing = HistoryBatch()
        if time.monotonic() - self._aged_at >= HOUR_S:
            self._aged_at = time.monotonic()
            thinning.drop_old(database)
        self._make_room(database)

    def _make_room(self, database: sqlite3.Connection) -> None:
        """Keep within the configured size, and give back the room that a full outbox would need."""
        spare_bytes = self._free_bytes() - self._outbox_room_bytes() - LEAST_FREE_BYTES
        if spare_bytes < 0:
            self.path.with_name(DAMAGED_FILE).unlink(missing_ok=True)
            if not self._short_of_room:
                effect = "history gives up its pictures and single events to leave room for the outbox"
                log.warning("%s: the disk is nearly full, so %s", self.path.parent, effect)
            self._short_of_room = True
        limit_bytes = self.settings.size_mb * 1e6
        thinning.shrink(database, limit_bytes, thinning.size_bytes(database) + spare_bytes)

    def _outbox_room_bytes(self) -> float:
        """Return by how much the outbox may still grow."""
        if math.isinf(self._store.limit_bytes):  # there is no broker
            return 0
        with suppress(OSError):
            return max(self._store.limit_bytes - self.path.with_name(STORE_FILE).stat().st_size, 0)
        return self._store.limit_bytes

    def _free_bytes(self) -> int:
        return shutil.disk_usage(self.path.parent).free

    def _require_free(self, needed_bytes: int = 0) -> None:
        if self._free_bytes() < LEAST_FREE_BYTES + needed_bytes:
            raise OSError("the disk is full")

    def _note_failure(self, error: Exception) -> None:
        self._close_file()
        is_damage = type(error) in FAILURES  # a lock or a full disk raises a subclass
        self._damaged = (self._damaged or is_damage) and os.access(self.path, os.F_OK)
        if is_damage:
            problem = f"{self.path}: is damaged ({error}); what can be read is kept. Check the storage"
        elif isinstance(error, UserError):
            problem = f"{error}. Until then no history is kept"
        else:
            problem = f"{self.path}: {error}; new history waits in memory until it can be written"
        if problem != self.problem:
            log.error("%s", problem, exc_info=not isinstance(error, (UserError, OSError, *FAILURES)))
        self.problem = problem

    def _close_file(self) -> None:
        if self._database:
            self._database.close()
        self._database = None
