"""Counts a settled change of side, once, and only between a gate's ends."""

import numpy as np

from edge.boxes import centres, sizes
from edge.herd.pairing import as_points
from edge.herd.settings import GateSettings
from edge.herd.tracks import Tracks

DEAD_BAND = 0.2  # body lengths to each side of the line
SETTLE_S = 0.15
STRAIGHT_THROUGH_S = 1.5  # the longest stay in the dead band of an animal that is not dithering

_ROW = np.dtype(
    [
        ("id", int),
        ("class", int),
        ("place", complex),  # last seen: along the gate from 0 to 1, and across it, inside being positive
        ("side", int),  # where it last settled: 1 inside, -1 outside, 0 not known
        ("passes", int),  # between the ends since it last settled, inwards less outwards
        ("on_side_at", float),  # when it was last clear of the dead band on `side`
        ("beyond_since", float),  # since when it has been clear of the band on the other side
        ("seen_at", float),
        ("settled", bool),  # False while `side` is only where it first appeared, within the band
    ]
)

Crossing = tuple[float, str, int]  # time, direction, class


class Gate:
    def __init__(self, settings: GateSettings):
        self._ends, self._inside = np.array(settings.line), np.array(settings.inside)
        self._rows = np.zeros(0, _ROW)

    def update(self, tracks: Tracks, time: float, width: int, height: int) -> list[Crossing]:
        start, end = as_points(self._ends * (width, height))
        mirrored = ((as_points(self._inside * (width, height)) - start) / (end - start)).imag < 0

        def placed(xy: np.ndarray) -> np.ndarray:
            places = (as_points(xy) - start) / (end - start)
            return places.conj() if mirrored else places

        band = DEAD_BAND / abs(end - start) * sizes(tracks.boxes).max(1)
        crossings = []
        if not np.array_equal(tracks.ids, self._rows["id"]):
            crossings = self._follow(tracks, placed(tracks.origins), band, time)
        rows, seen = self._rows, tracks.seen
        before, place = rows["place"], np.where(seen, placed(centres(tracks.boxes)), rows["place"])
        side = np.where(place.imag > 0, 1, -1)
        if (changed := (before.imag > 0) != (place.imag > 0)).any():
            old, new = before[changed], place[changed]
            along = old.real + (new - old).real * old.imag / (old - new).imag
            rows["passes"][changed] += side[changed] * ((along >= 0) & (along <= 1))
        rows["place"], rows["class"] = place, tracks.classes
        rows["seen_at"][seen] = time

        clear = seen & (abs(place.imag) > band)
        rows["side"][~rows["settled"] & ~clear & (time - rows["on_side_at"] > STRAIGHT_THROUGH_S)] = 0
        beyond = clear & (side == -rows["side"])
        rows["beyond_since"][seen & ~beyond] = np.inf
        rows["beyond_since"][beyond] = np.minimum(rows["beyond_since"][beyond], time)
        arrived = beyond & (time - rows["beyond_since"] >= SETTLE_S)
        if arrived.any():
            crossings += _crossings(rows[arrived])
        home = arrived | (clear & ~beyond)
        rows["side"][home], rows["passes"][home], rows["settled"][home] = side[home], 0, True
        rows["on_side_at"][home], rows["beyond_since"][home] = time, np.inf
        return crossings

    def finish(self) -> list[Crossing]:
        """The view has ended. Counts those that were through but had no time to settle."""
        rows, self._rows = self._rows, self._rows[:0]
        return _crossings(rows[np.isfinite(rows["beyond_since"])])

    def _follow(self, tracks: Tracks, origins: np.ndarray, band: np.ndarray, time: float) -> list[Crossing]:
        """Gives each track its row. A track that ends just past the line went out of sight through a door."""
        old, rows = self._rows, np.zeros(len(tracks), _ROW)
        rows["id"], rows["place"], rows["side"] = tracks.ids, origins, np.where(origins.imag > 0, 1, -1)
        rows["on_side_at"], rows["beyond_since"] = time - tracks.age_s, np.inf
        rows["settled"] = abs(origins.imag) > band
        _, kept, into = np.intersect1d(old["id"], tracks.ids, assume_unique=True, return_indices=True)
        rows[into] = old[kept]
        gone = np.delete(old, kept)
        straight = gone["settled"] & (gone["seen_at"] - gone["on_side_at"] <= STRAIGHT_THROUGH_S)
        self._rows = rows
        return _crossings(gone[straight | np.isfinite(gone["beyond_since"])])


def _crossings(rows: np.ndarray) -> list[Crossing]:
    rows = rows[(rows["passes"] * rows["side"] < 0) & (rows["place"].imag * rows["side"] < 0)]
    return [
        (time, "in" if side < 0 else "out", kind)
        for time, side, kind in rows[["seen_at", "side", "class"]].tolist()
    ]
