"""A gate's line on the ground, and the search for the place where the animals are best counted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.herd.hindsight.trails import Trail

LEAST_WALK = 0.5  # body lengths between a trail's ends, for it to show where animals go
TURNS_DEG = 0, -20, 20, -45, 45  # from the animals' mean heading
TURN_COST = 0.002  # the share of its score that a line loses for each degree
PLACES = 80  # along the heading
NEAR = 0.5  # body lengths to each side, over which a line's score is averaged
MARGIN = 1.0  # body lengths of line beyond the outermost animals


@dataclass(frozen=True)
class GateLine:
    """Two posts, as complex pixels on the ground. Looking from `start` to `end`, "in" is on the right."""

    start: complex
    end: complex

    @property
    def inwards(self) -> complex:
        return 1j * (self.end - self.start) / abs(self.end - self.start)

    @property
    def middle(self) -> complex:
        return (self.start + self.end) / 2

    def depths(self, points: np.ndarray | complex) -> np.ndarray:
        """Return how many pixels inside the line each point is; outside is negative."""
        return np.real((points - self.start) / self.inwards)

    def faces(self, points: np.ndarray | complex) -> np.ndarray:
        """Return whether each point lies between the posts, seen straight on."""
        along = np.real((points - self.start) / (self.end - self.start))
        return np.asarray((along >= 0) & (along <= 1))

    def reversed(self) -> "GateLine":
        return GateLine(self.end, self.start)

    def moved(self, depth: float) -> "GateLine":
        return GateLine(self.start + depth * self.inwards, self.end + depth * self.inwards)

    def net(self, trails: Sequence[Trail]) -> int:
        """Return the trails' steps inwards between the posts, less those outwards."""
        return sum(int(self.steps_over(trail)[1].sum()) for trail in trails)

    def steps_over(self, trail: Trail) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows at which a trail has just stepped over the line, and 1 for in or -1 for out."""
        points = trail.points
        ways = np.diff((self.depths(points) > 0).astype(int))
        rows = np.flatnonzero((ways != 0) & self.faces(points[1:]))
        return rows + 1, ways[rows]


def find_line(trails: Sequence[Trail]) -> GateLine | None:
    """Return the line that most animals cross where fewest trails break, or None if none walks."""
    walkers = [trail for trail in trails if _longest_walk(trail) != 0]
    if not walkers:
        return None
    walks = np.array(list(map(_longest_walk, walkers)))
    heading = np.exp(0.5j * np.angle((walks**2 / abs(walks)).sum()))  # squaring makes both ways alike
    length = float(np.median([trail.length for trail in walkers]))
    options = []
    for degrees in TURNS_DEG:
        inwards = heading * np.exp(1j * np.radians(degrees))
        score, depth = _best_depth(walkers, inwards, length)
        options.append((score - TURN_COST * abs(degrees * score), depth, inwards))
    _, depth, inwards = max(options, key=lambda option: option[0])
    endless = GateLine(inwards * (depth + 1e6j), inwards * (depth - 1e6j))
    over = np.concatenate([trail.points[endless.steps_over(trail)[0]] for trail in trails])
    across = ((over if len(over) else walkers[0].points) / inwards).imag
    posts = inwards * (
        depth + 1j * np.array((across.max() + MARGIN * length, across.min() - MARGIN * length))
    )
    return GateLine(*posts.tolist())


def _longest_walk(trail: Trail) -> complex:
    """Return the way from a trail's start to its furthest point, or 0 if that is near."""
    ways = trail.points - trail.points[0]
    way = ways[abs(ways).argmax()]
    return complex(way) if abs(way) >= LEAST_WALK * trail.length else 0


def _best_depth(trails: Sequence[Trail], inwards: complex, length: float) -> tuple[float, float]:
    """Return the score and the place of the best line that is square to `inwards`."""
    along = [(trail.points / inwards).real for trail in trails]
    lows, highs = np.array([(each.min(), each.max()) for each in along]).T
    places = np.linspace(lows.min(), highs.max(), PLACES)[:, None]
    # Each trail adds up to 1 if it goes well past on both sides, and takes away if it ends at the line.
    room = np.minimum(places - lows, highs - places) / length
    quality = np.array([min(trail.scores.mean(), 1) for trail in trails])
    scores = np.interp(room, (-1, 0, 1), (0, -0.3, 1)) @ quality
    weights = np.exp(-(((places - places.T) / (NEAR * length)) ** 2))
    scores = weights @ scores / weights.sum(1)
    good = np.flatnonzero(scores >= scores.max() - 0.01 * abs(scores.max()))
    return float(scores.max()), float(places[good[len(good) // 2], 0])
