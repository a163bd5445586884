"""The 95% interval of a gate's net count."""

import math
from collections.abc import Sequence

import numpy as np

from edge.core.detections import Interval
from edge.herd.hindsight.line import GateLine
from edge.herd.hindsight.passes import GatePass
from edge.herd.hindsight.trails import Trail

DEVIATIONS = 2.0
NEIGHBOURS = -1, -0.5, 0.5, 1  # body lengths from the line, at which the count is taken again
UNNOTICED = 0.01  # the chance that a pass with no doubt is wrong all the same


def net_of(passes: Sequence[GatePass]) -> int:
    return sum(each.way for each in passes if each.counted)


def net_interval(
    passes: Sequence[GatePass], trails: Sequence[Trail], line: GateLine, too_many: float, too_few: float
) -> Interval:
    """Return the interval of the net count.

    `too_many` and `too_few` are the animals that the count may be off by for reasons that no pass shows.
    """
    ways, beliefs = np.array([(each.way, each.belief) for each in passes]).reshape(-1, 2).T
    net, expected = net_of(passes), float(ways @ beliefs)
    variance = (beliefs * (1 - beliefs) + UNNOTICED).sum() + _variance_nearby(passes, trails, line)
    margin = DEVIATIONS * math.sqrt(variance)
    below, above = (too_many, too_few) if net >= 0 else (too_few, too_many)
    low, high = min(expected - margin, net) - below, max(expected + margin, net) + above
    if (ways > 0).all():  # with nothing going out, the count cannot be under zero
        low = max(low, 0)
    return round(low), round(high)


def _variance_nearby(passes: Sequence[GatePass], trails: Sequence[Trail], line: GateLine) -> float:
    """Return how much the count changes when the line moves a little. Real animals do not vanish."""
    if not passes:
        return 0
    length = np.median([trails[each.trail].length for each in passes])
    depths = np.concatenate([line.depths(trail.points[[0, -1]]) for trail in trails])
    room = min(length, min(-depths.min(), depths.max()) / 3)  # all trails end at the edges of the view
    counts = [line.moved(lengths * room).net(trails) - line.net(trails) for lengths in NEIGHBOURS]
    return float(np.mean(np.square(counts)))
