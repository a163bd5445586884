"""Reads history's hourly sums into arrays, with a row for each day and a column for each hour of the day."""

import sqlite3
from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from edge.device.clock import local
from edge.report.history.period import Period, midnight
from edge.store.history.history_file import HOUR_SUMS
from edge.store.history.records import DAY_S, HOUR_S, Series

# A day is compared with the four weeks that ended a week before it, so that a slow decline shows.
USUAL_DAYS, USUAL_LAG_DAYS = 28, 7
EARLIER_DAYS = USUAL_DAYS + USUAL_LAG_DAYS - 1
LEAST_SEEN_S = 0.5  # in an hour; less is only the edge of the hour beside it
LEAST_USUAL_S = 2 * HOUR_S  # for which an hour of the day must have been seen in those weeks
LEAST_COMPARED = 0.8  # of a day's watched time


@dataclass
class DailySums:
    """One series, with an entry for each day of the period."""

    amount: np.ndarray
    seconds: np.ndarray
    low: np.ndarray
    high: np.ndarray
    # For a comparison with earlier weeks, these cover only the hours of the day that both have seen.
    compared_amount: np.ndarray
    compared_seconds: np.ndarray
    usual_amount: np.ndarray

    @classmethod
    def empty(cls, days: int) -> "DailySums":
        return cls(*np.zeros((7, days)))


def read_daily_sums(database: sqlite3.Connection, period: Period) -> dict[Series, DailySums]:
    """Return each series that has anything in the period."""
    days = period.days
    earliest = midnight(days[0] - timedelta(EARLIER_DAYS))
    query = "SELECT * FROM hours WHERE time >= ? AND time < ?"
    hours = database.execute(query, (earliest, period.end)).fetchall()
    rows = np.frombuffer(b"".join(sums for _, sums in hours), HOUR_SUMS)
    sizes = [len(sums) // HOUR_SUMS.itemsize for _, sums in hours]
    first_midnight = int(local(earliest)) // DAY_S * DAY_S
    cells = np.array([(local(time) - first_midnight) // HOUR_S for time, _ in hours], int).repeat(sizes)
    in_period = np.array([time >= period.start for time, _ in hours], bool).repeat(sizes)
    order = np.flatnonzero((rows["seconds"] == 0) | (rows["seconds"] >= LEAST_SEEN_S))  # events have 0
    order = order[np.argsort(rows["series"][order])]
    keys, found = rows["series"][order], {}
    for key, *series in database.execute("SELECT * FROM series ORDER BY camera, name"):
        own = order[slice(*np.searchsorted(keys, (key, key + 1)))]
        if in_period[own].any():
            found[Series(*series)] = _daily_sums(rows[own], cells[own], in_period[own], len(days))
    return found


def recorded_until(database: sqlite3.Connection, now: float) -> float:
    """Return where history ends. A recording that is read faster than it plays runs ahead of the clock."""
    end = now
    query = "SELECT * FROM hours WHERE time > ? AND time < ? ORDER BY time"
    for hour, sums in database.execute(query, (now - HOUR_S, now + 366 * DAY_S)):
        if hour > end + 2 * DAY_S:  # from a clock that was wrong
            break
        seconds = float(np.frombuffer(sums, HOUR_SUMS)["seconds"].max())
        end = max(end, hour + max(min(seconds, HOUR_S), 1))
    for kind in ("crossing", "walk", "flag", "survey"):
        query = "SELECT max(time) FROM events WHERE type = ? AND time < ?"
        end = max(end, database.execute(query, (kind, end + HOUR_S)).fetchone()[0] or 0)
    return end


def _daily_sums(rows: np.ndarray, cells: np.ndarray, in_period: np.ndarray, days: int) -> DailySums:
    """`cells` counts each row's hours on the farm's clock, from the first of the earlier days."""

    def by_hour(values: np.ndarray) -> np.ndarray:
        return np.bincount(cells, values, 24 * (EARLIER_DAYS + days)).reshape(-1, 24)

    def in_usual_weeks(values: np.ndarray) -> np.ndarray:
        running = np.vstack((np.zeros((1, 24)), by_hour(values).cumsum(0)))
        return running[USUAL_DAYS : USUAL_DAYS + days] - running[:days]

    amount = by_hour(rows["amount"] * in_period)[EARLIER_DAYS:]
    seconds = by_hour(rows["seconds"] * in_period)[EARLIER_DAYS:]
    low, high, day = np.full(days, np.inf), np.full(days, -np.inf), cells[in_period] // 24 - EARLIER_DAYS
    np.minimum.at(low, day, rows["low"][in_period].astype(float))
    np.maximum.at(high, day, rows["high"][in_period].astype(float))

    usual_seconds = in_usual_weeks(rows["seconds"])
    usual = in_usual_weeks(rows["amount"]) / usual_seconds.clip(1)
    compared = usual_seconds >= LEAST_USUAL_S
    compared &= ((seconds * compared).sum(1) >= LEAST_COMPARED * seconds.sum(1))[:, None]
    shared = [(values * compared).sum(1) for values in (amount, seconds, usual * seconds)]
    return DailySums(amount.sum(1), seconds.sum(1), low, high, *shared)
