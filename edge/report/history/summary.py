"""Reads a period of history as the values that `report --json` prints, and that the page and tables show."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from edge.core.errors import UserError
from edge.report.history.cameras import CameraPeriod
from edge.report.history.cows import read_cows
from edge.report.history.hours import read_daily_sums, recorded_until
from edge.report.history.period import Period, local_time, parse_period
from edge.report.history.site import ReportedSite
from edge.store.history.history_file import open_to_read
from edge.store.store_file import FAILURES, is_locked

LOCK_WAIT_S = 20
LEAST_OUTAGE_S = 60  # shorter ones only add to their camera's `fault_seconds`
_ALERT_FIELDS = ("flag", "message", "value", "threshold", "unit", "animals", "tag")
_FLIGHT_FIELDS = ("status", "total", "interval", "area_ha")


@contextmanager
def open_history(site: ReportedSite, since: str, until: str | None = None) -> Iterator["PeriodReader"]:
    """Yield a reader, whose history does not change while the block runs."""
    path, now = site.history_file, time.time()
    try:
        with closing(open_to_read(path, LOCK_WAIT_S)) as database:
            yield PeriodReader(database, site, parse_period(since, until, now, recorded_until(database, now)))
    except FAILURES as error:
        if is_locked(error):
            raise UserError(f"{path}: is locked; close the program that has it open") from None
        cure = "restart the daemon, which keeps what can be read"
        raise UserError(f"{path}: cannot be read ({error}); {cure}") from None


class PeriodReader:
    def __init__(self, database: sqlite3.Connection, site: ReportedSite, period: Period):
        self._database, self._site, self.period = database, site, period
        self._span = period.start, period.end

    def summary(self) -> dict[str, Any]:
        sums = read_daily_sums(self._database, self.period)
        undated = self._undated_crossings()
        names = [*self._site.cameras, *(series.camera for series in sums), *undated]
        cameras = {}
        for name in dict.fromkeys(names):
            camera, configured = CameraPeriod(name, sums, self.period), self._site.cameras.get(name)
            cameras[name] = {
                "count": camera.count(),
                "gates": camera.gates(configured.gates if configured else (), undated.get(name, {})),
                "measures": camera.measures(),
                "walks": camera.walks(),
                "fault_seconds": camera.fault_seconds(),
            }
        lost = sum(int(each.amount.sum()) for series, each in sums.items() if series.kind == "lost")
        return {
            "device": self._site.device,
            "since": local_time(self.period.start),
            "until": local_time(self.period.end - 1),
            "time_zone": "/".join(dict.fromkeys(time.localtime(each).tm_zone for each in self._span)),
            "notes": self._notes(bool(sums), lost),
            "cameras": cameras,
            "cows": read_cows(self._database, self.period, self._site),
            "alerts": list(self._events("flag", _ALERT_FIELDS)),
            "flights": list(self._events("survey", _FLIGHT_FIELDS)),
            "outages": self._outages(),
        }

    def picture(self, key: str) -> tuple[int, bytes] | None:
        """Return a picture's time and its JPEG, if it is still kept."""
        return self._database.execute("SELECT time, jpeg FROM pictures WHERE key = ?", (key,)).fetchone()

    def event_rows(self, kind: str) -> Iterator[tuple[int, bool, str, str, str]]:
        """Yield each kept event's time, whether that is known, its camera, its id and its fields as JSON."""
        query = "SELECT time, dated, camera, id, fields FROM events WHERE type = ? AND time >= ? AND time < ?"
        return self._database.execute(f"{query} ORDER BY time", (kind, *self._span))

    def _events(self, kind: str, keys: tuple[str, ...]) -> Iterator[dict[str, Any]]:
        """Yield the period's events but for cleared flags, newest first. An unknown time is None."""
        for utc, dated, camera, event_id, text in reversed(list(self.event_rows(kind))):
            if (fields := json.loads(text)).get("state") != "cleared":
                when = local_time(utc) if dated else None
                yield {
                    "time": when,
                    "camera": camera,
                    **{key: fields.get(key) for key in keys},
                    "id": event_id,
                }

    def _undated_crossings(self) -> dict[str, Counter[tuple[str, str]]]:
        query = """SELECT camera, json_extract(fields, '$.gate'), json_extract(fields, '$.direction')
            FROM events WHERE type = 'crossing' AND time >= ? AND time < ? AND NOT dated"""
        counts: dict[str, Counter[tuple[str, str]]] = {}
        for camera, gate, direction in self._database.execute(query, self._span):
            counts.setdefault(camera, Counter())[gate, direction] += 1
        return counts

    def _outages(self) -> list[dict[str, Any]]:
        query = "SELECT * FROM outages WHERE until > ? AND time < ? AND until - time >= ? ORDER BY time DESC"
        return [
            {"time": local_time(start), "camera": camera, "status": status, "duration_s": end - start}
            for start, camera, status, end in self._database.execute(query, (*self._span, LEAST_OUTAGE_S))
        ]

    def _notes(self, has_hours: bool, lost: int) -> list[str]:
        query = "SELECT count(*) FROM events WHERE NOT dated AND (time >= ? OR NOT ?) AND time < ?"
        (undated,) = self._database.execute(query, (self.period.start, has_hours, self.period.end)).fetchone()
        notes = []
        if undated:
            notes.append(f"Events that belong to no day, as the device's clock was not set: {undated}.")
        if lost:
            notes.append(f"Events that are missing, as history could not be written: {lost}.")
        return notes
