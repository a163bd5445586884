"""Where each animal has been lately, measured across a line near the reader's antenna."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from edge.core.boxes import centres, sizes
from edge.core.pairing import as_points
from edge.herd.tracks import Tracks
from edge.herd.watch import Size

KEPT_S, SAMPLE_S = 120.0, 0.15
MOST_ANIMALS = 24  # the nearest to the line
EDGE = 0.01  # of the picture; a box this close to its border is cut off
PACE_S = 1.5  # heading and speed are measured over this long
SHORTEST_PASS = 0.5  # body lengths
GUESS_S = 4.0  # for so long with nobody in sight, an animal is taken to keep its speed
LONGEST_GUESS = 3.0  # body lengths

Line = tuple[tuple[float, float], tuple[float, float]]  # two ends, as fractions of the frame
_ROW = np.dtype([("id", int), ("time", float), ("box", float, (4,))])


@dataclass(frozen=True)
class FileProgress:
    """How far the animals in sight have walked, on average. Those out of sight are taken to do the same."""

    times: np.ndarray
    distances: np.ndarray  # since the first time, in picture heights
    watched_s: np.ndarray  # since the first time, in which any of them was in sight

    @classmethod
    def from_paths(cls, paths: list["AnimalPath"]) -> "FileProgress":
        times = np.unique(np.concatenate([path.times for path in paths]))
        steps, walkers = np.zeros(len(times)), np.zeros(len(times))
        for path in paths:
            steps[1:] += path.heading * np.diff(np.interp(times, path.times, path.places))
            walkers += (times > path.times[0]) & (times <= path.times[-1])
        watched_s = np.diff(times, prepend=times[0]) * (walkers > 0)
        return cls(times, (steps / walkers.clip(1)).cumsum(), watched_s.cumsum())

    def between(self, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the distance that was walked from `start` to `end`, and the time with nobody in sight."""
        distance, watched_s = (
            np.interp(end, self.times, values) - np.interp(start, self.times, values)
            for values in (self.distances, self.watched_s)
        )
        return distance, end - start - watched_s


@dataclass(frozen=True)
class AnimalPath:
    """One track's way across the line. Distances are in picture heights."""

    times: np.ndarray
    places: np.ndarray  # of the body's centre, from the line
    length: float
    file: FileProgress | None = None

    @property
    def heading(self) -> float:
        return float(np.copysign(1, self.places[-1] - self.places[0]))

    @property
    def passes(self) -> bool:
        """False for an animal that only stands about."""
        return bool(np.ptp(self.places) > SHORTEST_PASS * self.length)

    def at(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return its places and headings (1 or -1), and how far each place is guessed beyond its path."""
        in_sight = times.clip(self.times[0], self.times[-1])
        span = (in_sight + np.array([[-PACE_S], [PACE_S]])).clip(self.times[0], self.times[-1])
        start, end = np.interp(span, self.times, self.places)
        speed = (end - start) / np.maximum(span[1] - span[0], SAMPLE_S)
        headings = np.where(abs(end - start) > 0.2 * self.length, np.sign(end - start), self.heading)
        with_file, alone_s = self.file.between(in_sight, times) if self.file else (0, times - in_sight)
        guessed = headings * with_file + speed * alone_s
        places = np.interp(in_sight, self.times, self.places) + guessed
        unknown = (abs(alone_s) > GUESS_S) | (abs(guessed) > LONGEST_GUESS * self.length)
        return np.where(unknown, np.nan, places), headings, abs(guessed)


def in_file(paths: dict[int, AnimalPath]) -> dict[int, AnimalPath]:
    """Return the paths, made to stop and go with the passing animals while they are out of sight."""
    if not (passing := [path for path in paths.values() if path.passes]):
        return paths
    file = FileProgress.from_paths(passing)
    return {track: replace(path, file=file) for track, path in paths.items()}


class PathLog:
    def __init__(self, line: Line):
        self._line = np.array(line)
        self._corner = np.ones(2)  # the picture's, in picture heights
        self._log: deque[tuple[float, bytes]] = deque()

    def record(self, time: float, tracks: Tracks, size: Size) -> None:
        """Note where the animals that face the line are. Those beyond its ends cannot be in the race."""
        if self._log and time - self._log[-1][0] < SAMPLE_S:
            return
        self._corner = np.array(size) / size[1]
        boxes = tracks.boxes / size[1]
        along, across = self._from_line(centres(boxes))
        facing = np.flatnonzero(tracks.seen & (along < sizes(boxes).max(1) / 2))
        nearest = facing[(abs(across) / sizes(boxes).max(1))[facing].argsort()[:MOST_ANIMALS]]
        rows = np.zeros(len(nearest), _ROW)
        rows["id"], rows["time"], rows["box"] = tracks.ids[nearest], time, boxes[nearest]
        self._log.append((time, rows.tobytes()))
        while time - self._log[0][0] > KEPT_S:
            self._log.popleft()

    def between(self, start: float, end: float) -> dict[int, AnimalPath]:
        """Return the part of each track's path that lies between two times."""
        rows = self._rows(start, end)
        return {track: self._path(rows[rows["id"] == track]) for track in np.unique(rows["id"]).tolist()}

    def times_of(self, track: int) -> np.ndarray:
        rows = self._rows(-np.inf, np.inf)
        return rows["time"][rows["id"] == track]

    def seen_at(self, time: float) -> np.ndarray:
        """Return the tracks that were in sight at about this time."""
        return self._rows(time - 3 * SAMPLE_S, time + 3 * SAMPLE_S)["id"]

    def _rows(self, start: float, end: float) -> np.ndarray:
        return np.frombuffer(b"".join(rows for time, rows in self._log if start <= time <= end), _ROW)

    def _from_line(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far the points are beyond the line's nearer end, and how far to one side of it."""
        start, end = as_points(self._line * self._corner)
        places = (as_points(points) - (start + end) / 2) * abs(end - start) / (end - start)
        return abs(places.real) - abs(end - start) / 2, places.imag

    def _path(self, rows: np.ndarray) -> AnimalPath:
        """Return a track's path. Where the border cuts a box off, its other edge gives the place."""
        near, far = rows["box"][:, :2], rows["box"][:, 2:]
        cut_near, cut_far = near < EDGE * self._corner, far > (1 - EDGE) * self._corner
        whole = ~(cut_near | cut_far).any(1)
        extent = np.median((far - near)[whole], 0) if whole.any() else (far - near).max(0)
        shift = (extent - (far - near)).clip(0) / 2 * (cut_far.astype(int) - cut_near)
        return AnimalPath(rows["time"], self._from_line((near + far) / 2 + shift)[1], float(extent.max()))
