"""Each pass of an animal through the gate, with how far it can be believed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.core.boxes import centres
from edge.core.pairing import as_xy
from edge.herd.gates import GateCounter
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.line import LEAST_WALK, GateLine
from edge.herd.hindsight.trails import Trail, boxes_by_frame
from edge.herd.settings import GateSettings
from edge.herd.tracks import Tracks

NEAR_S = 0.6  # to each side of a pass, over which it is judged
FAINT, UNSEEN_SHARE = 1.3, 0.5  # of its better scores, in thresholds; a share of the frames
SCANT = (
    0.35  # of the usual evidence for a pass; with less, it is most often a box on a part of another animal
)
SHORT_WALK = 1.5  # body lengths
# A trail that ends this near the line while walking at it may have gone through unseen.
LOOSE_REACH, LOOSE_S, LOOSE_SPEED = 1.2, 2.0, 0.3  # body lengths; seconds; body lengths a second
# How often a pass is real: one with no doubt, one with a doubt, and one that was not seen to cross.
SURE, LIKELY, POSSIBLE = 1.0, 0.75, 0.3


@dataclass(frozen=True)
class GatePass:
    trail: int  # its place in the list of trails
    frame: int  # in which the animal is on the line
    box: np.ndarray  # on the ground
    way: int  # 1 for in, -1 for out
    belief: float = SURE
    doubt: str = ""  # why a person should look at it

    @property
    def counted(self) -> bool:
        return self.belief > 0.5


def find_passes(trails: Sequence[Trail], line: GateLine, camera: CameraPath) -> list[GatePass]:
    """Return the passes in order of time, with those that may have been missed."""
    passes = [_judged(trails, *crossing, line, camera) for crossing in _crossings(trails, line, camera)]
    counted = {each.trail for each in passes}
    passes = _without_scant(passes, trails, line, camera) if passes else []
    for number, trail in enumerate(trails):
        if number not in counted and (
            missed := _unsettled(number, trail, line) or _loose_end(number, trail, line, camera)
        ):
            passes.append(missed)
    return sorted(passes, key=lambda each: each.frame)


def _crossings(
    trails: Sequence[Trail], line: GateLine, camera: CameraPath
) -> Iterator[tuple[int, float, int]]:
    """Play the trails to the daemon's gate, and yield each crossing's trail, time and way."""
    seen = camera.ground_seen
    corner, (width, height) = seen[:2], np.ceil(seen[2:] - seen[:2]).astype(int).tolist()
    inside = line.middle + line.inwards * abs(line.end - line.start)
    start, end, inside = (as_xy(np.array((line.start, line.end, inside))) - corner) / (width, height)
    # The posts may stand outside the picture, which a configuration would refuse.
    gate = GateCounter(GateSettings.model_construct(line=(start, end), inside=inside))
    began = camera.times[[trail.first for trail in trails]]
    crossings = []
    for time, (ids, boxes) in zip(
        camera.times.tolist(), boxes_by_frame(trails, len(camera.times)), strict=True
    ):
        boxes, ones = boxes - np.tile(corner, 2), np.ones(len(ids))
        still = np.zeros((len(ids), 2))
        # The gate hands back each track's class, so the trail's number goes in its place.
        tracks = Tracks(ids, boxes, still, ids, ones, time - began[ids], 0 * ones, ones, centres(boxes))
        crossings += gate.update(tracks, time, width, height)
    for time, way, number in crossings + gate.finish():
        yield number, time, 1 if way == "in" else -1


def _judged(
    trails: Sequence[Trail], number: int, settled_at: float, way: int, line: GateLine, camera: CameraPath
) -> GatePass:
    trail = trails[number]
    times, (rows, ways) = camera.times[trail.frames], line.steps_over(trail)
    rows = rows[(ways == way) & (times[rows] <= settled_at)]
    depths = line.depths(trail.points)
    row = int(rows[-1] if len(rows) else abs(depths[times <= settled_at]).argmin())
    near = trail.scores[abs(times - times[row]) <= NEAR_S]
    room = min(camera.size) * abs(camera.turns[trail.first + row]) / 3  # a large animal has less to walk in
    doubt = ""
    if (near == 0).mean() > UNSEEN_SHARE:
        doubt = "hidden at the line"
    elif np.quantile(trail.scores[trail.scores > 0], 0.75) < FAINT:
        doubt = "hard to recognise"
    elif np.ptp(depths) < min(SHORT_WALK * trail.length, room):
        doubt = "followed only a short way"
    return GatePass(number, trail.first + row, trail.boxes[row], way, LIKELY if doubt else SURE, doubt)


def _without_scant(
    passes: Sequence[GatePass], trails: Sequence[Trail], line: GateLine, camera: CameraPath
) -> list[GatePass]:
    """Stop counting the passes whose trails have far less evidence than the others: score times distance."""
    own = [trails[each.trail] for each in passes]
    evidence = np.array([trail.scores[1:] @ abs(np.diff(line.depths(trail.points))) for trail in own])
    whole = [
        trail.first > 0 and trail.last < len(camera.times) - 1 for trail in own
    ]  # not cut by the recording
    _, firsts, which, times = np.unique(
        [each.trail for each in passes], return_index=True, return_inverse=True, return_counts=True
    )
    evidence /= times[which]  # or one that goes to and fro would set the standard
    scant = (evidence < SCANT * np.median(evidence[firsts])) & whole
    return [
        replace(each, belief=POSSIBLE, doubt=each.doubt or "seen much less than the others") if weak else each
        for each, weak in zip(passes, scant, strict=True)
    ]


def _unsettled(number: int, trail: Trail, line: GateLine) -> GatePass | None:
    """Return the pass of a trail that walked over the line, but never got clear of it."""
    rows, ways = line.steps_over(trail)
    if not ways.sum() or np.ptp(line.depths(trail.points)) < LEAST_WALK * trail.length:
        return None
    row = int(rows[-1])
    return GatePass(
        number, trail.first + row, trail.boxes[row], int(ways[-1]), POSSIBLE, "stayed near the line"
    )


def _loose_end(number: int, trail: Trail, line: GateLine, camera: CameraPath) -> GatePass | None:
    """Return the pass that a trail would make if it began a little earlier or went on a little longer."""
    times = camera.times
    for row, onwards, velocity in zip((0, -1), (-1, 1), trail.velocities(times), strict=True):
        depth, speed = float(line.depths(trail.points[row])), (velocity / line.inwards).real
        if abs(depth) > LOOSE_REACH * trail.length or abs(speed) < LOOSE_SPEED * trail.length:
            continue
        wait_s = -depth / speed
        time, place = times[trail.frames[row]] + wait_s, trail.points[row] + velocity * wait_s
        if 0 < onwards * wait_s < LOOSE_S and times[0] < time < times[-1] and line.faces(place):
            box = trail.boxes[row] + np.tile(as_xy(np.array([velocity * wait_s]))[0], 2)
            doubt = "lost before the line" if row else "first seen past the line"
            return GatePass(number, int(times.searchsorted(time)), box, int(np.sign(speed)), POSSIBLE, doubt)
    return None
