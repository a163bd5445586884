"""Sums up one camera's period. Whatever it did not see is None, and never zero."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from edge.report.history.hours import DailySums
from edge.report.history.period import Period, midnight
from edge.store.history.records import Series

MEASURES = ("feed", "water", "zone", "activity", "lameness")
RECENT_DAYS = 7
LEAST_RECENT_S = 6 * 3600  # less than this says nothing about a change
QUIET_DAY_SHARE = 0.5  # a day without passages counts as zero only if this much of it was watched


class CameraPeriod:
    def __init__(self, camera: str, sums: Mapping[Series, DailySums], period: Period):
        self._sums = {series[1:]: each for series, each in sums.items() if series.camera == camera}
        days = period.days
        self._dates, self._nothing = [day.isoformat() for day in days], DailySums.empty(len(days))
        midnights = np.array([*map(midnight, days), midnight(days[-1] + timedelta(1))])
        self._day_s = np.diff(midnights.clip(period.start, period.end))

    def count(self) -> dict[str, Any]:
        count = self._of("count")
        seen = count.seconds > 0
        classes = {
            name: _ratios(self._of("class", name).amount, count.seconds) for name in self._names("class")
        }
        days = self._days(
            count,
            mean=_ratios(count.amount, count.seconds),
            low=_whole(count.low, seen),
            high=_whole(count.high, seen),
            classes=[{name: means[day] for name, means in classes.items()} for day in range(len(seen))],
        )
        return {
            "mean": _ratio(count.amount.sum(), count.seconds.sum()),
            "low": int(count.low.min()) if seen.any() else None,
            "high": int(count.high.max()) if seen.any() else None,
            "watched_percent": self._watched_percent(count),
            "unchecked_percent": _ratio(100 * self._of("unchecked").seconds.sum(), count.seconds.sum()),
            "days": days,
        }

    def gates(self, configured: Sequence[str], undated: Mapping[tuple[str, str], int]) -> dict[str, Any]:
        """`undated` counts the crossings that belong to the period but to no day, by gate and direction."""
        names = [*configured, *self._names("gate", "in", "out"), *(gate for gate, _ in undated)]
        return {name: self._gate(name, undated) for name in dict.fromkeys(names)}

    def measures(self) -> list[dict[str, Any]]:
        """Return feeding, drinking, activity and the like, each beside what was usual in earlier weeks."""
        return [self._measure(kind, name) for kind in MEASURES for name in self._names(kind)]

    def walks(self) -> dict[str, Any] | None:
        if not self._names("walks"):
            return None
        walks, watched = self._of("walks").amount, self._of("count")
        days = self._days(watched, walks=_whole(walks, self._can_tell(walks, watched)))
        return {"total": int(walks.sum()), "days": days}

    def fault_seconds(self) -> dict[str, int]:
        """Return for how long there was no count, by cause, with the longest first."""
        faults = {status: self._of("fault", status).seconds.sum() for status in self._names("fault")}
        faults["not_recorded"] = self._day_s.sum() - sum(faults.values()) - self._of("count").seconds.sum()
        ranked = sorted(faults.items(), key=lambda fault: -fault[1])
        return {status: round(seconds) for status, seconds in ranked if seconds >= 1}

    def _gate(self, name: str, undated: Mapping[tuple[str, str], int]) -> dict[str, Any]:
        watched, doubted = self._of("gate", name), self._of("in_doubt", name).amount
        ways = {way: self._of(way, name).amount for way in ("in", "out")}
        known = self._can_tell(ways["in"] + ways["out"] - doubted, watched)
        without_day = {way: undated.get((name, way), 0) for way in ways}
        totals = {way: int(counts.sum()) + without_day[way] for way, counts in ways.items()}
        by_day = {way: _whole(counts, known) for way, counts in ways.items()}
        return (totals if watched.seconds.any() or any(totals.values()) else dict.fromkeys(ways)) | {
            "in_doubt": int(doubted.sum()),
            "undated": sum(without_day.values()),
            "watched_percent": self._watched_percent(watched),
            "days": self._days(watched, **by_day, in_doubt=doubted.astype(int).tolist()),
        }

    def _measure(self, kind: str, name: str) -> dict[str, Any]:
        sums = self._of(kind, name)
        compared = sums.compared_amount, sums.usual_amount, sums.compared_seconds
        recent, usual, seconds = (float(values[-RECENT_DAYS:].sum()) for values in compared)
        seconds *= seconds >= LEAST_RECENT_S
        days = self._days(
            sums,
            mean=_ratios(sums.amount, sums.seconds, 2),
            usual=_ratios(sums.usual_amount, sums.compared_seconds, 2),
        )
        return {
            "kind": kind,
            "zone": name or None,
            "unit": "animals" if name else "percent",
            "mean": _ratio(sums.amount.sum(), sums.seconds.sum(), 2),
            "recent": _ratio(recent, seconds, 2),
            "usual": _ratio(usual, seconds, 2),
            "change_percent": round(100 * (recent / usual - 1)) if seconds and usual > 1 else None,
            "days": days,
        }

    def _can_tell(self, passages: np.ndarray, watched: DailySums) -> np.ndarray:
        return (passages > 0) | (watched.seconds >= QUIET_DAY_SHARE * self._day_s)

    def _days(self, watched: DailySums, **columns: Sequence[Any]) -> list[dict[str, Any]]:
        percent = _ratios(100 * np.minimum(watched.seconds, self._day_s), self._day_s)
        table = {"date": self._dates, **columns, "watched_percent": percent}
        return [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]

    def _watched_percent(self, watched: DailySums) -> float | None:
        return _ratio(100 * np.minimum(watched.seconds, self._day_s).sum(), float(self._day_s.sum()))

    def _of(self, kind: str, name: str = "") -> DailySums:
        return self._sums.get((kind, name), self._nothing)

    def _names(self, *kinds: str) -> list[str]:
        return [name for kind, name in self._sums if kind in kinds]


def _ratio(amount: float, seconds: float, digits: int = 1) -> float | None:
    return round(float(amount / seconds), digits) if seconds > 0 else None


def _ratios(amounts: np.ndarray, seconds: np.ndarray, digits: int = 1) -> list[float | None]:
    return [_ratio(*day, digits) for day in zip(amounts.tolist(), seconds.tolist(), strict=True)]


def _whole(values: np.ndarray, known: np.ndarray) -> list[int | None]:
    return [int(value) if is_known else None for value, is_known in zip(values.tolist(), known, strict=True)]
