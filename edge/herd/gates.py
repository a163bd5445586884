"""Counts an animal once when it passes between a gate's ends and settles on the other side."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edge.core.boxes import centres, sizes
from edge.core.pairing import as_points
from edge.herd.settings import GateSettings, ZoneSettings
from edge.herd.tracks import Tracks

DEAD_BAND = 0.2  # body lengths to each side of the line
SETTLE_S = 0.15
STRAIGHT_THROUGH_S = 1.5  # the longest stay in the dead band of an animal that is not dithering
# The far side of a gate at the picture's edge is out of sight, so leaving the picture stands for reaching it.
EDGE_GAP, EDGE_LEAD_S = 0.1, 0.25  # a box is at the edge within this many body lengths, or this long before
EDGE_SLANT = 0.6  # the tangent of the largest angle between the gate and the edge that it runs along
GONE_S = 0.3
# In a race, only a part of each animal shows. Its box grows as it comes into view, and shrinks as it goes.
CLOSE_UP = 0.2  # of the picture's long side; the rules for parts apply to longer animals
PART_SHARE = 0.7  # a box that is this much shorter than another of the same animal shows a part
END_SLACK = 0.12  # body lengths within which the end of a box has stayed in place, or is at the line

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
        ("way_out", complex),  # the place just outside the picture, if it was last seen at the edge; else NaN
        ("longest", float),  # the greatest length that its box has had
        ("first_ends", float, (2,)),  # of its first box, across the gate; NaN once they have been used
    ]
)

Crossing = tuple[float, str, int]  # time, direction, class


class GateCounter:
    def __init__(self, settings: GateSettings, zones: Iterable[ZoneSettings] = ()):
        self._ends, self._inside = np.array(settings.line), np.array(settings.inside)
        self._open = settings.open_stretches(zones)
        self._edge = _edge_beside(self._ends)
        self._rows = np.zeros(0, _ROW)
        self._watched_since, self._time = np.inf, -np.inf

    def update(self, tracks: Tracks, time: float, width: int, height: int) -> list[Crossing]:
        """Move the animals to their tracks' positions, and return the crossings that are now complete."""
        start, end = as_points(self._ends * (width, height))
        mirrored = ((as_points(self._inside * (width, height)) - start) / (end - start)).imag < 0

        def placed(xy: np.ndarray) -> np.ndarray:
            places = (as_points(xy) - start) / (end - start)
            return places.conj() if mirrored else places

        def ways_out(xy: np.ndarray, heading: int) -> np.ndarray:
            if self._edge is None:
                return np.full(len(xy), np.nan)
            return placed(self._edge.beyond(xy, tracks, heading, (width, height)))

        self._watched_since, self._time = min(self._watched_since, time), time
        extents = sizes(tracks.boxes) / abs(end - start)
        lengths, along = extents.max(1), (end - start) / abs(end - start)
        band, depths = DEAD_BAND * lengths, extents @ (abs(along.imag), abs(along.real))
        crossings = []
        if not np.array_equal(tracks.ids, self._rows["id"]):
            crossings = self._sync_tracks(tracks, placed(tracks.origins), ways_out(tracks.origins, -1), band)
        # Move each animal to its new place, measured along and across the gate.
        rows, seen = self._rows, tracks.seen
        points = centres(tracks.boxes)
        place = np.where(seen, placed(points), rows["place"])
        side = _side(place)
        self._move(rows, place)
        rows["class"], rows["seen_at"][seen] = tracks.classes, time
        rows["way_out"][seen] = ways_out(points, 1)[seen]
        rows["longest"] = np.maximum(rows["longest"], lengths)
        close_up = rows["longest"] > CLOSE_UP * max(width, height) / abs(end - start)
        self._note_emerging(rows, depths, close_up)

        # It has crossed once it has been clear of the dead band, on the other side, for SETTLE_S.
        clear = seen & (abs(place.imag) > band) & ~_line_is_before_edge(rows["way_out"], place)
        rows["side"][~rows["settled"] & ~clear & (time - rows["on_side_at"] > STRAIGHT_THROUGH_S)] = 0
        beyond = clear & (side == -rows["side"])
        rows["beyond_since"][seen & ~beyond] = np.inf
        rows["beyond_since"][beyond] = np.minimum(rows["beyond_since"][beyond], time)
        arrived = beyond & (time - rows["beyond_since"] >= SETTLE_S)
        # The centre of a part says little, so nearly all of the part must be over the line.
        partial = close_up & (lengths < PART_SHARE * rows["longest"])
        arrived &= ~partial | (abs(place.imag) > (0.5 - END_SLACK) * depths)
        if arrived.any():
            rows["first_ends"][arrived] = np.nan
            crossings += _crossings(rows[arrived])
        home = arrived | (clear & ~beyond)
        rows["side"][home], rows["passes"][home], rows["settled"][home] = side[home], 0, True
        rows["on_side_at"][home], rows["beyond_since"][home] = time, np.inf
        return crossings

    def finish(self) -> list[Crossing]:
        """End all tracks. Return the crossings of animals that were through but had not yet settled."""
        rows, self._rows, self._watched_since = self._rows, self._rows[:0], np.inf
        rows["way_out"][self._time - rows["seen_at"] < GONE_S] = np.nan
        left = self._leave_picture(rows)
        return _crossings(rows[left | np.isfinite(rows["beyond_since"])])

    def _move(self, rows: np.ndarray, place: np.ndarray) -> None:
        """Put the rows in their new places, and add up their passes between the gate's ends."""
        if (changed := (rows["place"].imag > 0) != (place.imag > 0)).any():
            old, new = rows["place"][changed], place[changed]
            along = old.real + (new - old).real * old.imag / (old - new).imag
            rows["passes"][changed] += _side(new) * self._is_open(along)
        rows["place"] = place

    def _is_open(self, along: np.ndarray) -> np.ndarray:
        """Return whether each place on the line is between the ends, and not masked."""
        unmasked = self._open[(along.clip(0, 1) * (len(self._open) - 1)).round().astype(int)]
        return (along >= 0) & (along <= 1) & unmasked

    def _note_emerging(self, rows: np.ndarray, depths: np.ndarray, close_up: np.ndarray) -> None:
        """Find the animals that come out from behind something at the line, and note their true side.

        The box of such an animal grows while its rear end stays where it was. `depths` are across the gate.
        """
        place, first = rows["place"], rows["first_ends"]
        ends = place.imag[:, None] + depths[:, None] * (-0.5, 0.5)
        first[np.isinf(first)] = ends[np.isinf(first)]
        if not (grown := close_up & (first[:, 1] - first[:, 0] < PART_SHARE * depths)).any():
            return
        moves, slack, side = abs(ends - first), END_SLACK * depths, _side(place)
        rear, rear_move = (np.where(side > 0, *each.T) for each in (first, moves))
        emerged = grown & (rear_move < slack) & (rear * side < slack) & (rows["side"] != -side)
        emerged &= self._is_open(place.real)
        rows["side"][emerged], rows["passes"][emerged] = -side[emerged], side[emerged]
        rows["settled"][emerged], first[grown] = True, np.nan

    def _leave_picture(self, rows: np.ndarray) -> np.ndarray:
        """Move those last seen at the edge out of the picture, and return which they are."""
        left = ~np.isnan(rows["way_out"])
        self._move(rows, np.where(left, rows["way_out"], rows["place"]))
        return left

    def _sync_tracks(
        self, tracks: Tracks, origins: np.ndarray, ways_in: np.ndarray, band: np.ndarray
    ) -> list[Crossing]:
        """Add rows for new tracks and remove ended ones. Return the crossings of those that ended.

        A track that ends just past the line counts, since its animal went out of sight through a door.
        """
        old, rows = self._rows, np.zeros(len(tracks), _ROW)
        entered, born_at = ~np.isnan(ways_in), self._time - tracks.age_s
        rows["id"], rows["place"] = tracks.ids, np.where(entered, ways_in, origins)
        rows["side"], rows["on_side_at"], rows["beyond_since"] = _side(rows["place"]), born_at, np.inf
        rows["first_ends"] = np.inf  # not yet measured
        # One that was at the edge from the start may have been standing on either side.
        rows["settled"] = entered & (born_at > self._watched_since + GONE_S) | (
            (abs(origins.imag) > band) & ~_line_is_before_edge(ways_in, origins)
        )
        self._move(rows, origins)
        _, kept, into = np.intersect1d(old["id"], tracks.ids, assume_unique=True, return_indices=True)
        rows[into] = old[kept]
        gone = np.delete(old, kept)
        straight = gone["settled"] & (gone["seen_at"] - gone["on_side_at"] <= STRAIGHT_THROUGH_S)
        self._rows, left = rows, self._leave_picture(gone) & gone["settled"]
        return _crossings(gone[straight | left | np.isfinite(gone["beyond_since"])])


class _Edge(NamedTuple):
    """One of the picture's four edges."""

    axis: int
    outwards: int  # 1 for the right or the bottom, -1 for the left or the top

    def beyond(self, points: np.ndarray, tracks: Tracks, heading: int, size: tuple[int, int]) -> np.ndarray:
        """Return a point outside the picture for each box at this edge, and NaN for the others.

        `heading` is 1 to ask where the animals are going, and -1 to ask where they came from.
        """
        position, extents = size[self.axis] * (self.outwards > 0), sizes(tracks.boxes)
        gaps = self.outwards * (position - points[:, self.axis]) - extents[:, self.axis] / 2
        speeds = (heading * self.outwards * tracks.velocities[:, self.axis]).clip(0)
        outside = points.astype(float)
        outside[:, self.axis] = position + self.outwards * extents.max(1)
        outside[gaps > EDGE_GAP * extents.max(1) + EDGE_LEAD_S * speeds] = np.nan
        return outside


def _edge_beside(ends: np.ndarray) -> _Edge | None:
    """Return the nearer of the edges that the gate runs along, or None if it slants across the picture."""
    spans = abs(ends[1] - ends[0])
    axis = int(spans.argmin())
    if spans[axis] > EDGE_SLANT * spans.max():
        return None
    return _Edge(axis, 1 if ends[:, axis].mean() > 0.5 else -1)


def _side(places: np.ndarray) -> np.ndarray:
    return np.where(places.imag > 0, 1, -1)


def _line_is_before_edge(way_out: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return whether the line lies between each animal and the edge that it is at."""
    return ~np.isnan(way_out) & ((way_out.imag > 0) != (places.imag > 0))


def _crossings(rows: np.ndarray) -> list[Crossing]:
    """Return a crossing for each row that passed between the ends and is now on the other side."""
    rows = rows[(rows["passes"] * rows["side"] < 0) & (rows["place"].imag * rows["side"] < 0)]
    return [
        (time, "in" if side < 0 else "out", kind)
        for time, side, kind in rows[["seen_at", "side", "class"]].tolist()
    ]
