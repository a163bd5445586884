"""Follows animals that all look alike, by their motion and size alone.

Each track is a constant-velocity Kalman filter. Points are complex pixels, variances are in body lengths, and
a pairing's gain is the log of how much likelier it is than a missed animal plus a new one.
"""

from typing import NamedTuple

import numpy as np

from edge.boxes import boxes_around, centres, sizes
from edge.detections import Detections
from edge.herd.pairing import as_points, as_xy, best_pairs, near_pairs
from edge.herd.tracks import Tracks

CONFIRM_SIGHTINGS, CONFIRM_S = 3, 0.19
PATIENCE_S = 2.0, 30.0  # a lost animal is awaited for as long as it had stood still, within these limits
PRESENCE_S = 2.0
SHORTEST_STEP_S = 0.004  # so that tracks expire under a stuck clock too

# Standard deviations and distances in body lengths, and speeds in body lengths a second.
JITTER = 0.05
SIZE_JITTER = 0.2
WALKING_DRIFT, RESTING_DRIFT = 0.7, 0.1  # of the velocity, over a second
SURPRISE_JUMP, SURPRISE_SPEED = 0.15, 1.2  # a box half hidden; a sudden start, stop or turn
NEWCOMER_SPEED = 1.5
NEIGHBOURHOOD = 2.5
STILL_RADIUS = 0.3
MAX_REACH = 4.0

MATCH_GAIN = 5.0
SURPRISE_COST = 3.0
MISS_COST = 1.0
SHIFT_COST = 8.0

SHIFT_ACCELERATION = 60.0  # the most that a swinging camera adds, in body lengths a second squared
SHIFT_MAX_STEP_S = 0.3  # over a longer step, one group is too easily taken for another


class _Match(NamedTuple):
    rows: np.ndarray
    columns: np.ndarray
    surprised: np.ndarray
    gain: float


class Tracker:
    def __init__(self, classes: int):
        kinds = {
            int: "id sightings misses",
            complex: "position velocity size origin resting_place",
            float: "position_var covariance velocity_var age_s unseen_s still_s presence",
        }
        columns = [(name, kind) for kind, names in kinds.items() for name in names.split()]
        self._table = np.zeros(0, [*columns, ("votes", float, (classes,))])
        self._time: float | None = None
        self._next_id = 1

    def update(self, found: Detections, time: float) -> Tracks:
        step = max(0 if self._time is None else time - self._time, SHORTEST_STEP_S)
        self._time = time
        boxes = found.boxes.astype(float)
        points, extents = as_points(centres(boxes)), as_points(np.maximum(sizes(boxes), 1))
        self._predict(step)
        match = self._follow_shift(self._match(points, extents), points, extents, step)
        self._correct(match, points[match.columns], extents[match.columns])
        self._table["votes"][match.rows, found.classes[match.columns]] += found.scores[match.columns] + 1e-6
        self._age(step)
        if len(match.columns) < len(found):
            new = np.delete(np.arange(len(found)), match.columns)
            self._add(points[new], extents[new], found[new])
        return self._confirmed()

    def forget(self) -> None:
        self._table = self._table[:0]

    def _predict(self, step: float) -> None:
        table = self._table
        patience = table["still_s"].clip(*PATIENCE_S)
        confirmed = _is_confirmed(table)
        expired = (table["unseen_s"] + step > np.maximum(patience, min(3.5 * step, 2 * PATIENCE_S[0]))) | (
            ~confirmed & (table["misses"] > table["sightings"])
        )
        if expired.any():
            table = self._table = table[~expired]
        resting = table["still_s"] > PATIENCE_S[0]
        drift = np.where(resting, RESTING_DRIFT**2 * step, WALKING_DRIFT**2 * step)
        if (hidden := resting & (table["unseen_s"] > 0.5)).any():  # it is where it was, or gone
            table["position"][hidden] = table["resting_place"][hidden]
            table["position_var"][hidden] = STILL_RADIUS**2 / 4
            for column in ("velocity", "covariance", "velocity_var"):
                table[column][hidden] = 0
        table["position"] += table["velocity"] * step
        table["position_var"] += step * (2 * table["covariance"] + step * (table["velocity_var"] + drift / 3))
        table["covariance"] += step * (table["velocity_var"] + drift / 2)
        table["velocity_var"] += drift
        table["age_s"] += step
        table["unseen_s"] += step
        table["misses"] += 1

    def _match(self, points: np.ndarray, extents: np.ndarray, shift: complex = 0) -> _Match:
        table = self._table
        length, position = _lengths(table["size"]), table["position"] + shift
        usual = table["position_var"] + JITTER**2
        wide = usual + _surprise(table)[0]
        prior = MATCH_GAIN - MISS_COST * (np.log(table["misses"]) + 2 / table["sightings"])
        usual_peak, wide_peak = prior - np.log(usual), prior - np.log(wide) - SURPRISE_COST
        reach = np.sqrt(2 * np.maximum(usual * usual_peak, wide * wide_peak).clip(0, MAX_REACH**2 / 2))
        rows, columns = near_pairs(position, reach * length, points)
        misfit = (abs(points[columns] - position[rows]) / length[rows]) ** 2 / 2
        as_usual, as_surprise = usual_peak[rows] - misfit / usual[rows], wide_peak[rows] - misfit / wide[rows]
        size, extent = table["size"][rows], extents[columns]
        resized = abs(extent - size) / np.maximum(abs(size), abs(extent))
        gains = np.maximum(as_usual, as_surprise) - 2 * np.log1p((resized / SIZE_JITTER) ** 2)
        best = best_pairs(rows, columns, gains)
        return _Match(rows[best], columns[best], (as_surprise > as_usual)[best], gains[best].sum())

    def _follow_shift(self, match: _Match, points: np.ndarray, extents: np.ndarray, step: float) -> _Match:
        """When most animals are off their paths by one amount, the camera swung or the flock wheeled."""
        table = self._table
        recent = np.flatnonzero(table["misses"] == 1)
        pairs = min(len(recent), len(points))
        if pairs < 2 or step > SHIFT_MAX_STEP_S or (~match.surprised).sum() > 0.75 * pairs:
            return match
        recent = recent[:: len(recent) // 16 + 1]
        length = float(np.median(_lengths(table["size"][recent])))
        reach = (0.5 + SHIFT_ACCELERATION * step**2) * length
        shift = _commonest_offset(table["position"][recent], points, reach, length)
        shifted = self._match(points, extents, shift)
        if shifted.gain < match.gain + SHIFT_COST * min(1, abs(shift) / length) + 0.5 * pairs:
            return match
        table["position"] += shift
        table["velocity"] += shift / max(step, 0.1)
        return shifted

    def _correct(self, match: _Match, points: np.ndarray, extents: np.ndarray) -> None:
        seen = self._table[match.rows]
        if match.surprised.any():
            for column, extra in zip(_COVARIANCE, _surprise(seen), strict=True):
                seen[column] += extra * match.surprised
        spread = seen["position_var"] + JITTER**2
        position_gain, velocity_gain = seen["position_var"] / spread, seen["covariance"] / spread
        error = points - seen["position"]
        seen["position"] += position_gain * error
        seen["velocity"] += velocity_gain * error
        seen["velocity_var"] -= velocity_gain * seen["covariance"]
        seen["covariance"] *= 1 - position_gain
        seen["position_var"] *= 1 - position_gain
        seen["size"] += (extents - seen["size"]) * (0.7 * position_gain)
        moved = abs(seen["position"] - seen["resting_place"]) > STILL_RADIUS * _lengths(seen["size"])
        seen["resting_place"][moved] = seen["position"][moved]
        seen["still_s"] = (seen["still_s"] + seen["unseen_s"]) * ~moved
        seen["sightings"] += 1
        seen["unseen_s"] = seen["misses"] = 0
        self._table[match.rows] = seen

    def _age(self, step: float) -> None:
        table = self._table
        weight = np.maximum(step / (table["age_s"] + step), min(step / PRESENCE_S, 0.2))
        table["presence"] += weight * ((table["misses"] == 0) - table["presence"])

    def _add(self, points: np.ndarray, extents: np.ndarray, found: Detections) -> None:
        new = np.zeros(len(points), self._table.dtype)
        new["id"] = self._next_id + np.arange(len(new))
        self._next_id += len(new)
        new["position"] = new["origin"] = new["resting_place"] = points
        new["size"] = extents
        new["velocity"] = self._flow_at(points, _lengths(extents))
        new["position_var"], new["velocity_var"] = JITTER**2, NEWCOMER_SPEED**2
        new["sightings"] = new["presence"] = 1
        new["votes"][np.arange(len(new)), found.classes] = found.scores + 1e-6
        self._table = np.concatenate((self._table, new), dtype=new.dtype)

    def _flow_at(self, points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """A newcomer probably moves as its neighbours do, or else as the herd does."""
        known = (self._table["misses"] == 0) & (self._table["sightings"] > 1)
        if not known.any():
            return np.zeros_like(points)
        velocities = self._table["velocity"][known]
        rows, columns = near_pairs(points, NEIGHBOURHOOD * lengths, self._table["position"][known])
        total = np.full(len(points), 0.1 * velocities.mean())
        np.add.at(total, rows, velocities[columns])
        return total / (0.1 + np.bincount(rows, minlength=len(points)))

    def _confirmed(self) -> Tracks:
        table = self._table[_is_confirmed(self._table)]
        votes = table["votes"]
        return Tracks(
            ids=table["id"],
            boxes=boxes_around(as_xy(table["position"]), as_xy(table["size"])),
            velocities=as_xy(table["velocity"]),
            classes=votes.argmax(1),
            agreement=votes.max(1) / votes.sum(1),
            age_s=table["age_s"],
            unseen_s=table["unseen_s"],
            presence=table["presence"],
            origins=as_xy(table["origin"]),
        )


_COVARIANCE = "position_var", "covariance", "velocity_var"


def _is_confirmed(table: np.ndarray) -> np.ndarray:
    return (table["sightings"] >= CONFIRM_SIGHTINGS) & (table["age_s"] - table["unseen_s"] >= CONFIRM_S)


def _lengths(extents: np.ndarray) -> np.ndarray:
    return np.maximum(extents.real, extents.imag)


def _surprise(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What a sudden change of pace since the last sighting adds to the `_COVARIANCE` columns."""
    speed_var = SURPRISE_SPEED**2 + (0.4 * abs(table["velocity"]) / _lengths(table["size"])) ** 2
    since = np.minimum(table["unseen_s"], 1)
    return SURPRISE_JUMP**2 + speed_var * since**2, speed_var * since, speed_var


def _commonest_offset(tracks: np.ndarray, points: np.ndarray, reach: float, length: float) -> complex:
    rows, columns = near_pairs(tracks, np.full(len(tracks), reach), points)
    offsets = points[columns] - tracks[rows]
    if not len(offsets):
        return 0
    offsets = offsets[abs(offsets).argsort()[:200]]
    support = np.exp(-((abs(offsets[:, None] - offsets) / (0.3 * length)) ** 2))
    weights = support[(support.sum(1) - 0.1 * abs(offsets) / length).argmax()]
    return weights @ offsets / weights.sum()
