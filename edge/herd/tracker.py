"""Follows animals that all look alike, by their motion and size alone.

Each track is a constant-velocity Kalman filter. Points are complex pixels, variances are in body lengths, and
a pairing's gain is the log of how much likelier it is than a missed animal plus a new one.
"""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from edge.core.boxes import areas, boxes_around, centres, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pairing import as_points, as_xy, best_pairs, near_pairs
from edge.herd.tracks import Tracks

CONFIRM_SIGHTINGS, CONFIRM_S = 3, 0.19
PATIENCE_S, LONGEST_PATIENCE_S = 2.0, 30.0  # a lost animal is awaited as long as it had stood still
PRESENCE_S = 2.0
SHORTEST_STEP_S = 0.004  # so that tracks expire under a stuck clock too
TIME_LAPSE_S, LONGEST_STEP_S = 1.5, 120.0

# Standard deviations and distances are in body lengths, and speeds in body lengths a second.
JITTER, SIZE_JITTER = 0.045, 0.18
WALKING_DRIFT, RESTING_DRIFT = 0.6, 0.1  # of the velocity, over a second
SURPRISE_JUMP = 0.15  # a box that is suddenly half hidden
SURPRISE_SPEED, SURPRISE_S = 1.1, 0.4  # a sudden start, stop or turn
NEWCOMER_SPEED, NEWCOMER_S = 1.8, 0.25
NEIGHBOURHOOD = 2.5
STILL_RADIUS = 0.3
MAX_REACH = 1.6  # further off than this, it is another animal
# A bar, an arm or the edge of the view can hide or reveal much of an animal at once.
PART_INSIDE, PART_S = 0.7, 0.7  # how much of the smaller box lies in the larger, and how soon after it
PART_AREA = 0.7  # the most that a part has of the whole box's area
RACE_TRACKS = 4  # among more than a race shows, a box inside another is as likely a neighbour

MATCH_GAIN = 6.0
SURPRISE_COST = 2.5
MISS_COST, YOUTH_COST = 0.4, 1.2
SWING_COST, SWING_COST_EACH = 6.0, 2.0  # high, since a queue that advances looks like a camera swing

SWING_ACCELERATION = 60.0  # the most that a moving camera adds
SLOW_STEP_S = 0.28  # over a longer step, one group is too easily taken for another

_COVARIANCE = "position_var", "covariance", "velocity_var"
_COLUMNS = [
    ("id", int),
    ("sightings", int),
    ("misses", int),  # frames since the last sighting
    ("jolt", float),  # how far off its path that sighting was, if it was a surprise
    ("resting_place", complex),
    ("still_s", float),  # how long it has been seen near there
    *((name, complex) for name in ("position", "velocity", "size", "origin", "last_seen")),
    *((name, complex) for name in ("box_centre", "box_size")),  # of the last sighting, not smoothed
    *((name, float) for name in (*_COVARIANCE, "age_s", "unseen_s", "presence")),
]


class _FrameBoxes(NamedTuple):
    points: np.ndarray
    sizes: np.ndarray
    step: float  # seconds since the frame before


class _Match(NamedTuple):
    rows: np.ndarray  # of the tracks
    columns: np.ndarray  # of the detections
    surprised: np.ndarray
    gain: float


class Tracker:
    def __init__(self, classes: int):
        self._table = np.zeros(0, [*_COLUMNS, ("votes", float, (classes,))])
        self._time: float | None = None
        self._step, self.usual_step = LONGEST_STEP_S, 0.0
        self._next_id = 1
        self.detection_ids = np.zeros(
            0, int
        )  # the track of each detection in the last frame, confirmed or not

    def update(self, found: Detections, time: float) -> Tracks:
        """Match one frame's detections to the tracks, and return the confirmed tracks."""
        step = max(0 if self._time is None else time - self._time, SHORTEST_STEP_S)
        if self._time is not None:  # one long step is a gap; two are a slow camera
            self._step, self.usual_step = step, min(step, self._step, LONGEST_STEP_S)
        self._time = time
        boxes = found.boxes.astype(float)
        seen = _FrameBoxes(as_points(centres(boxes)), as_points(np.maximum(sizes(boxes), 1)), step)
        self._expire(step)
        self._predict(step)
        if step <= SLOW_STEP_S:
            match = self._correct_camera_sway(self._correct_camera_swing(self._match(seen), seen), seen)
        else:
            self._stop_unmoved_tracks(seen)
            match = self._match(seen)
        self._correct(match, seen)
        rows = np.full(len(found), -1)
        rows[match.columns] = match.rows
        if len(match.rows) < len(found) and len(self._table) <= RACE_TRACKS:
            self._match_parts(rows, seen)
        if (new := rows < 0).any():
            rows[new] = self._add(_FrameBoxes(seen.points[new], seen.sizes[new], step))
        self._table["box_centre"][rows], self._table["box_size"][rows] = seen.points, seen.sizes
        self._table["votes"][rows, found.classes] += np.maximum(found.scores, 1e-6)
        self.detection_ids = self._table["id"][rows]
        return self._confirmed()

    @property
    def time_lapse(self) -> bool:
        """True if frames are so far apart that only animals which stay in place can be followed."""
        return self.usual_step > TIME_LAPSE_S

    def rescaled(self, across: float, down: float) -> "Tracker":
        """Return a copy that follows the same animals in a picture of another size."""
        other = deepcopy(self)
        for name in (name for name, kind in _COLUMNS if kind is complex):
            column = other._table[name]
            column[:] = across * column.real + 1j * down * column.imag
        return other

    def forget(self) -> None:
        self._table = self._table[:0]

    def _expire(self, step: float) -> None:
        table = self._table
        shortest = max(PATIENCE_S, 4.5 * self.usual_step)
        earned = np.minimum(table["still_s"], LONGEST_PATIENCE_S)
        patience = np.maximum(earned, shortest)
        stray = ~_is_confirmed(table) & (table["misses"] > table["sightings"])
        if (expired := stray | (table["unseen_s"] + step > patience)).any():
            self._table = _rows(table, ~expired)

    def _predict(self, step: float) -> None:
        """Run the Kalman prediction for `step` seconds."""
        table = self._table
        resting = table["still_s"] > PATIENCE_S
        drift = np.where(resting, RESTING_DRIFT**2 * step, WALKING_DRIFT**2 * step)
        hidden = resting & (table["unseen_s"] > SURPRISE_S) | self.time_lapse
        if hidden.any():  # it is where it was, or gone
            drift[hidden] = 0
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

    def _stop_unmoved_tracks(self, seen: _FrameBoxes) -> None:
        """Stop each track that has a detection where it was last seen. Slow cameras predict badly."""
        table = self._table
        rows, _ = near_pairs(table["last_seen"], 2.5 * JITTER * _lengths(table["size"]), seen.points)
        table["position"][rows], table["position_var"][rows] = table["last_seen"][rows], JITTER**2
        table["velocity"][rows] = table["covariance"][rows] = 0
        table["velocity_var"][rows] = RESTING_DRIFT**2

    def _match(self, seen: _FrameBoxes, shift: complex = 0) -> _Match:
        """Pair tracks with detections. A pair that needs a sudden move is allowed, at a cost."""
        table = self._table
        length, position = _lengths(table["size"]), table["position"] + shift
        usual = table["position_var"] + JITTER**2
        wide = usual + _surprise_variances(table)[0]
        prior = MATCH_GAIN - MISS_COST * np.log(table["misses"]) - YOUTH_COST / table["sightings"]
        usual_peak, wide_peak = prior - np.log(usual), prior - np.log(wide) - SURPRISE_COST
        reach = np.sqrt(2 * abs(np.maximum(usual * usual_peak, wide * wide_peak)))
        reach = np.minimum(reach, MAX_REACH * (1 + 1 / table["sightings"] ** 2))
        rows, columns = near_pairs(position, reach * length, seen.points)
        misfit = (abs(seen.points[columns] - position[rows]) / length[rows]) ** 2 / 2
        as_usual, as_surprise = usual_peak[rows] - misfit / usual[rows], wide_peak[rows] - misfit / wide[rows]
        size, new_size = table["size"][rows], seen.sizes[columns]
        resized = abs(new_size - size) / np.maximum(abs(size), abs(new_size))
        gains = np.maximum(as_usual, as_surprise) - 2 * np.log1p((resized / SIZE_JITTER) ** 2)
        best = best_pairs(rows, columns, gains)
        return _Match(rows[best], columns[best], (as_surprise > as_usual)[best], gains[best].sum())

    def _match_parts(self, rows: np.ndarray, seen: _FrameBoxes) -> None:
        """Give a track that was just lost a spare box that is a part of its last one, or holds it.

        `rows` has each detection's track, or -1, and is filled in.
        """
        table, spare = self._table, np.flatnonzero(rows < 0)
        lost = np.flatnonzero((table["misses"] > 0) & (table["unseen_s"] <= PART_S) & _is_confirmed(table))
        if not len(lost):
            return
        near = near_pairs(table["box_centre"][lost], _lengths(table["box_size"][lost]), seen.points[spare])
        tracks, columns = lost[near[0]], spare[near[1]]
        old = boxes_around(as_xy(table["box_centre"][tracks]), as_xy(table["box_size"][tracks]))
        new = boxes_around(as_xy(seen.points[columns]), as_xy(seen.sizes[columns]))
        inside = np.maximum(share_inside(old, new), share_inside(new, old))
        inside[np.minimum(areas(old), areas(new)) > PART_AREA * np.maximum(areas(old), areas(new))] = 0
        best = best_pairs(tracks, columns, inside - PART_INSIDE)
        tracks, columns = tracks[best], columns[best]
        rows[columns] = tracks
        table["position"][tracks] = table["last_seen"][tracks] = seen.points[columns]
        table["size"][tracks] = seen.sizes[columns]
        table["unseen_s"][tracks] = table["misses"][tracks] = 0

    def _correct_camera_swing(self, match: _Match, seen: _FrameBoxes) -> _Match:
        """If all animals are far off their paths by one shift, the camera has swung: apply the shift."""
        table = self._table
        recent = np.flatnonzero(table["misses"] == 1)
        pairs = min(len(recent), len(seen.points))
        if pairs < 2 or np.count_nonzero(~match.surprised) > 0.9 * pairs:
            return match
        recent = recent[:: len(recent) // 16 + 1]
        length = _lengths(table["size"][recent]).mean()
        reach = (0.5 + SWING_ACCELERATION * seen.step**2) * length
        shift = _commonest_offset(table["position"][recent], seen.points, reach, length)
        if abs(shift) < 2 * JITTER * length:
            return match
        shifted = self._match(seen, shift)
        if shifted.gain <= match.gain + (SWING_COST + SWING_COST_EACH * pairs) * min(1, abs(shift) / length):
            return match
        self._shift_tracks(shift, seen.step)
        return shifted

    def _correct_camera_sway(self, match: _Match, seen: _FrameBoxes) -> _Match:
        """Remove a small shift that all tracks share, and match again, to tell close neighbours apart."""
        table = self._table
        fresh = table["misses"][match.rows] == 1
        rows = match.rows[fresh]
        if len(rows) < 3:
            return match
        weights = 1 / (table["position_var"][rows] + JITTER**2)
        weights /= weights.sum()
        errors = seen.points[match.columns[fresh]] - table["position"][rows]
        shared = weights @ errors
        by_chance = (weights @ abs(errors - shared) ** 2) * (weights @ weights)
        length = weights @ _lengths(table["size"][rows])
        if abs(shared) ** 2 < 3 * by_chance or abs(shared) < JITTER * length:
            return match
        self._shift_tracks(shared, seen.step)
        return self._match(seen)

    def _shift_tracks(self, shift: complex, step: float) -> None:
        self._table["position"] += shift
        self._table["velocity"] += 1.2 * shift / max(step, 0.1)  # over 1, since it is still gaining speed

    def _correct(self, match: _Match, seen: _FrameBoxes) -> None:
        """Run the Kalman update for the matched tracks, and update their rest and presence."""
        table = self._table
        shown, surprised = np.zeros((2, len(table)), bool)
        shown[match.rows], surprised[match.rows] = True, match.surprised
        if surprised.any():
            for column, extra in zip(_COVARIANCE, _surprise_variances(table), strict=True):
                table[column] += extra * surprised
        points, new_sizes = np.zeros((2, len(table)), complex)
        points[match.rows], new_sizes[match.rows] = seen.points[match.columns], seen.sizes[match.columns]
        trust = shown / (table["position_var"] + JITTER**2)
        position_gain, velocity_gain = table["position_var"] * trust, table["covariance"] * trust
        error = points - table["position"]
        table["jolt"][shown] = (surprised * abs(error) / _lengths(table["size"]))[shown]
        table["position"] += position_gain * error
        table["velocity"] += velocity_gain * error
        table["size"] += 0.8 * position_gain * (new_sizes - table["size"])
        table["velocity_var"] -= velocity_gain * table["covariance"]
        table["covariance"] *= 1 - position_gain
        table["position_var"] *= 1 - position_gain

        moved = abs(table["position"] - table["resting_place"]) > STILL_RADIUS * _lengths(table["size"])
        moved &= shown
        table["last_seen"][shown] = table["position"][shown]
        table["resting_place"][moved] = table["position"][moved]
        table["still_s"] = (table["still_s"] + table["unseen_s"] * shown) * ~moved
        weight = np.maximum(seen.step / (table["age_s"] + seen.step), min(seen.step / PRESENCE_S, 0.2))
        table["presence"] += weight * (shown - table["presence"])
        table["sightings"] += shown
        table["unseen_s"][shown] = table["misses"][shown] = 0

    def _add(self, seen: _FrameBoxes) -> np.ndarray:
        """Start a track for each detection, and return the new rows."""
        points, extents, step = seen
        old, numbers = self._table, np.arange(len(points))
        boldness = min(1, NEWCOMER_S / step)  # in a slow camera, it would take a neighbour's place
        table = np.zeros(len(old) + len(points), old.dtype)
        _as_bytes(table)[: len(old)] = _as_bytes(old)
        new = table[len(old) :]
        new["id"] = self._next_id + numbers
        new["position"] = new["origin"] = new["last_seen"] = new["resting_place"] = points
        new["size"], new["velocity"] = extents, boldness * self._first_velocities(points, _lengths(extents))
        new["position_var"], new["velocity_var"] = JITTER**2, (boldness * NEWCOMER_SPEED) ** 2
        new["sightings"] = new["presence"] = 1
        self._table, self._next_id = table, self._next_id + len(points)
        return len(old) + numbers

    def _first_velocities(self, points: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """Return a first velocity for new tracks: that of their neighbours, or else of the herd."""
        known = (self._table["misses"] == 0) & (self._table["sightings"] > 1)
        if not known.any():
            return np.zeros_like(points)
        velocities = self._table["velocity"][known]
        rows, columns = near_pairs(points, NEIGHBOURHOOD * lengths, self._table["position"][known])
        total = np.full(len(points), 0.1 * velocities.mean())
        np.add.at(total, rows, velocities[columns])
        return total / (0.1 + np.bincount(rows, minlength=len(points)))

    def _confirmed(self) -> Tracks:
        table = _rows(self._table, _is_confirmed(self._table))
        votes = table["votes"]
        classes = votes.argmax(1)
        return Tracks(
            ids=table["id"],
            boxes=boxes_around(as_xy(table["position"]), as_xy(table["size"])),
            velocities=as_xy(table["velocity"]),
            classes=classes,
            agreement=votes[np.arange(len(votes)), classes] / votes.sum(1),
            age_s=table["age_s"],
            unseen_s=table["unseen_s"],
            presence=table["presence"],
            origins=as_xy(table["origin"]),
        )


def _as_bytes(table: np.ndarray) -> np.ndarray:
    """View each row as plain bytes, which NumPy copies many times faster than separate fields."""
    return table.view(f"V{table.itemsize}")


def _rows(table: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return _as_bytes(table)[chosen].view(table.dtype)


def _is_confirmed(table: np.ndarray) -> np.ndarray:
    return (table["sightings"] >= CONFIRM_SIGHTINGS) & (table["age_s"] - table["unseen_s"] >= CONFIRM_S)


def _lengths(extents: np.ndarray) -> np.ndarray:
    return np.maximum(extents.real, extents.imag)


def _surprise_variances(table: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what a sudden change of pace since the last sighting adds to the `_COVARIANCE` columns."""
    speed_var = SURPRISE_SPEED**2 + (0.4 * abs(table["velocity"]) / _lengths(table["size"])) ** 2
    since = table["unseen_s"]
    speed_var *= np.minimum(SURPRISE_S / since, 1) ** 2  # or a long-lost track could claim any animal
    jump = np.maximum(SURPRISE_JUMP, table["jolt"])  # a box that has just jumped may jump back
    return jump**2 + speed_var * since**2, speed_var * since, speed_var


def _commonest_offset(tracks: np.ndarray, points: np.ndarray, reach: float, length: float) -> complex:
    """Return the commonest offset from the tracks to the points, preferring shorter ones."""
    rows, columns = near_pairs(tracks, np.full(len(tracks), reach), points)
    offsets = (points[columns] - tracks[rows]) / length
    if not len(offsets):
        return 0
    offsets = offsets[abs(offsets).argsort()[:200]]
    support = np.exp(-((abs(offsets[:, None] - offsets) / 0.3) ** 2))
    weights = support[(support.sum(1) / (1 + abs(offsets) / 4)).argmax()]
    return length * (weights @ offsets) / weights.sum()
