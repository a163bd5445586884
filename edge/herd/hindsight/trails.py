"""Turns a recording's detections into one trail for each animal: tracks, joined where they broke."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, pairwise

import numpy as np

from edge.core.boxes import areas, centres, clipped, overlapping_pairs, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pairing import as_points, best_pairs, connected_groups, near_pairs
from edge.herd.hindsight.camera import CameraPath
from edge.herd.tracker import CONFIRM_SIGHTINGS, Tracker

LONGEST_BREAK_S, LONGEST_OVERLAP_S = 3.0, 2.0
# The tracker guesses across a longer or wider break (in body lengths), but hindsight knows both of its ends.
TRUSTED_BREAK_S, TRUSTED_LEAP = 1.0, 0.75
HEADING_S = 0.7  # over which the velocity at each end of a trail is measured
# How far a trail may start from where another was heading: body lengths, and more for each second between.
JOIN_REACH, JOIN_REACH_PER_S = 0.6, 0.4
SMOOTHING_S = 0.1  # to each side
# A trail is a second box on one animal if that much of the smaller box is shared, for that much of its life.
SHARED_AREA, SHARED_LIFE = 0.65, 0.7


@dataclass(frozen=True)
class Trail:
    """One animal's box on the ground, in every frame from `first` on."""

    first: int
    boxes: np.ndarray
    scores: np.ndarray  # as multiples of the model's threshold; 0 where the box is filled in
    kind: int

    @property
    def frames(self) -> np.ndarray:
        return np.arange(self.first, self.last + 1)

    @property
    def last(self) -> int:
        return self.first + len(self.boxes) - 1

    @property
    def points(self) -> np.ndarray:
        return as_points(centres(self.boxes.astype(float)))

    @property
    def length(self) -> float:
        """The animal's body length."""
        return max(float(np.median(sizes(self.boxes).max(1))), 1)

    def velocities(self, times: np.ndarray) -> tuple[complex, complex]:
        """Return the velocity at its start and at its end."""
        own, points = times[self.frames], self.points
        early, late = own.searchsorted((own[0] + HEADING_S, own[-1] - HEADING_S)).clip(0, len(own) - 1)
        return (
            (points[early] - points[0]) / max(own[early] - own[0], 0.1),
            (points[-1] - points[late]) / max(own[-1] - own[late], 0.1),
        )


def find_trails(found: Sequence[Detections], camera: CameraPath, classes: int) -> list[Trail]:
    """Return the animals' trails. The detections' scores are multiples of the model's threshold."""
    trails = _without_doubles(_tracks(found, camera, classes))
    trails = _without_doubles(_joined(trails, camera.times))
    return [_smoothed(trail, camera.times) for trail in trails if trail.scores.max() >= 1]


def single_file_trails(found: Sequence[Detections], camera: CameraPath) -> list[Trail]:
    """Return the trails of animals that cannot pass each other, and are never missed while in view.

    Such a box grows and shrinks too fast to be predicted, so it follows the last box that it overlaps most.
    """
    grounded = [replace(each, boxes=camera.to_ground(each.boxes, frame)) for frame, each in enumerate(found)]
    ids, given = [np.arange(len(found[0]))], len(found[0])
    for before, now in pairwise(grounded):
        overlaps = areas(clipped(before.boxes[:, None], now.boxes))
        old, new = np.nonzero(overlaps)
        best, own = best_pairs(old, new, overlaps[old, new].astype(float)), given + np.arange(len(now))
        own[new[best]] = ids[-1][old[best]]
        ids.append(own)
        given += len(now)
    return [_smoothed(trail, camera.times) for trail in _by_owner(grounded, ids, camera.times)]


def boxes_by_frame(trails: Sequence[Trail], frames: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, for each frame, the numbers of the trails in it and their boxes."""
    owners = np.repeat(np.arange(len(trails), dtype=np.int32), [len(trail.boxes) for trail in trails])
    when = np.concatenate([np.zeros(0, int), *(trail.frames for trail in trails)])
    boxes = np.concatenate([np.zeros((0, 4), np.float32), *(trail.boxes for trail in trails)])
    order = when.argsort(kind="stable")
    bounds = when[order].searchsorted(np.arange(frames + 1))
    for frame in range(frames):
        rows = order[bounds[frame] : bounds[frame + 1]]
        yield owners[rows], boxes[rows]


def _tracks(found: Sequence[Detections], camera: CameraPath, classes: int) -> list[Trail]:
    """Run the daemon's tracker over the boxes as they lie on the ground."""
    tracker, ids, grounded = Tracker(classes), [], []
    for frame, (each, time) in enumerate(zip(found, camera.times.tolist(), strict=True)):
        grounded.append(Detections(camera.to_ground(each.boxes, frame), each.scores, each.classes))
        tracker.update(grounded[-1], time)
        ids.append(tracker.detection_ids)
    return _by_owner(grounded, ids, camera.times)


def _by_owner(found: list[Detections], ids: list[np.ndarray], times: np.ndarray) -> list[Trail]:
    """Gather each frame's detections into trails, by their ids."""
    owners, rows = np.concatenate(ids), Detections.joined(found)
    frames = np.repeat(np.arange(len(found)), list(map(len, found)))
    order = owners.argsort(kind="stable")
    boxes = rows.boxes[order]
    steps, lengths = np.hypot(*np.diff(centres(boxes), axis=0).T), sizes(boxes).max(1)
    leaps = (np.diff(frames[order]) > 1) & (steps > TRUSTED_LEAP * np.minimum(lengths[1:], lengths[:-1]))
    breaks = (np.diff(owners[order]) != 0) | (np.diff(times[frames[order]]) > TRUSTED_BREAK_S) | leaps
    tracks = np.split(order, np.flatnonzero(breaks) + 1)
    return [_filled(frames[track], rows[track]) for track in tracks if len(track) >= CONFIRM_SIGHTINGS]


def _filled(frames: np.ndarray, sightings: Detections) -> Trail:
    """Return the trail through some sightings, with straight lines where the animal was not seen."""
    kind = int(np.bincount(sightings.classes, sightings.scores).argmax())
    frames, rows = np.unique(frames, return_index=True)
    every = np.arange(frames[0], frames[-1] + 1)
    boxes = np.column_stack([np.interp(every, frames, side) for side in sightings.boxes[rows].T])
    scores = np.zeros(len(every), np.float32)
    scores[frames - frames[0]] = sightings.scores[rows]
    return Trail(int(frames[0]), boxes.astype(np.float32), scores, kind)


def _joined(trails: list[Trail], times: np.ndarray) -> list[Trail]:
    """Join each trail that ends to the one that starts where it was heading."""
    if not trails:
        return []
    began, ended = times[[(trail.first, trail.last) for trail in trails]].T
    starts, ends = np.array([trail.points[[0, -1]] for trail in trails]).T
    arriving, leaving = np.array([trail.velocities(times) for trail in trails]).T
    lengths = np.array([trail.length for trail in trails])
    old, new = near_pairs(ended + 0j, np.full(len(trails), LONGEST_BREAK_S), began + 0j)
    possible = (began[new] > ended[old] - LONGEST_OVERLAP_S) & (began[new] > began[old])
    possible &= ended[new] > ended[old]
    old, new = old[possible], new[possible]
    break_s = began[new] - ended[old]
    expected = ends[old] + break_s * (leaving[old] + arriving[new]) / 2
    reach = (JOIN_REACH + JOIN_REACH_PER_S * abs(break_s)) * (lengths[old] + lengths[new]) / 2
    misfit = abs(starts[new] - expected) / reach + abs(np.log(lengths[old] / lengths[new])) / 2
    heading = np.exp(1j * np.angle((ends - starts)[old] + (ends - starts)[new]))
    backwards = ((ends[old] - starts[new]) / heading).real
    misfit[backwards > JOIN_REACH * np.minimum(lengths[old], lengths[new])] = 1  # it is the next in the queue
    best = best_pairs(old, new, (1 - misfit) / (1 + abs(break_s)))
    chains: dict[int, list[Trail]] = {}
    groups = connected_groups(len(trails), np.column_stack((old[best], new[best])))
    for group, trail in zip(groups.tolist(), trails, strict=True):
        chains.setdefault(group, []).append(trail)
    return list(map(_chained, chains.values()))


def _chained(chain: list[Trail]) -> Trail:
    parts = [Detections(each.boxes, each.scores, np.full(len(each.boxes), each.kind)) for each in chain]
    rows, frames = Detections.joined(parts), np.concatenate([each.frames for each in chain])
    return _filled(frames[rows.scores > 0], rows[rows.scores > 0])


def _without_doubles(trails: list[Trail]) -> list[Trail]:
    """Drop each trail that mostly rides on stronger ones, as a box on a head does on the body's."""
    strengths = np.array([trail.scores.sum() for trail in trails])
    riding = np.zeros(len(trails))
    for owners, boxes in boxes_by_frame(trails, max((trail.last + 1 for trail in trails), default=0)):
        one, other = overlapping_pairs(boxes)
        shared = np.maximum(share_inside(boxes[one], boxes[other]), share_inside(boxes[other], boxes[one]))
        riding[owners[one[(shared > SHARED_AREA) & (strengths[owners[one]] < strengths[owners[other]])]]] += 1
    return list(compress(trails, riding < SHARED_LIFE * np.array([len(trail.boxes) for trail in trails])))


def _smoothed(trail: Trail, times: np.ndarray) -> Trail:
    own, sums = times[trail.frames], np.cumsum(np.vstack((np.zeros(4), trail.boxes)), 0)
    low, high = own.searchsorted(own - 1.01 * SMOOTHING_S), own.searchsorted(own + 1.01 * SMOOTHING_S)
    boxes = (sums[high] - sums[low]) / (high - low)[:, None]
    return Trail(trail.first, boxes.astype(np.float32), trail.scores, trail.kind)
