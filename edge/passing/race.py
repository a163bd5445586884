"""Finds animals in a race by how they differ from its empty floor.

Seen close from above, an animal is longer than the view and cut up by bars, and models find it only in
pieces. But the animals go in single file, so each covered stretch of the lane is one of them.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from edge.core.detections import Detections
from edge.core.pairing import as_xy
from edge.core.pictures import shrunk
from edge.passing.footage import Footage
from edge.passing.motion import affine
from edge.passing.scan import Scan

SIDE = 128  # the race is watched at this size, and the distances here are its pixels
_FLOOR_SAMPLES = 48  # for each picture of the floor; light changes, so a long recording has several
_SAMPLE_MOTION = 0.04  # between samples: the share of the view that moves, times seconds
_STILL_S = 0.3
_DIFFERENCE = 30  # levels by which a covered pixel differs from the floor
_BODY, _SPINE = 0.3, 0.6  # of the lane's greatest traffic, at its sides and along its middle
_COVERED = 0.4  # of the spine's width
_SHORTEST, _CRACK = 0.25, 0.15  # in lane widths: the least of an animal that shows, and a gap that is none
_SURE_SCORE = 2.0
# An animal is between these many times as long as it is wide.
STOCKIEST, LEANEST = 2.2, 5.5


@dataclass(frozen=True)
class _Lane:
    heading: complex
    sides: tuple[float, float]  # across the heading
    places: np.ndarray  # of each pixel along the heading, in whole pixels from `offset`
    offset: float
    spine: np.ndarray  # a mask of the pixels along the lane's middle that no bar hides


def detect_in_race(footage: Footage, scan: Scan) -> tuple[list[Detections], float]:
    """Return each frame's animals, and the length of all the bodies that passed, in widths of the lane."""
    floors, lane = _survey_race(footage, scan)
    flow, scale = _flow_meter(), max(scan.camera.size) / max(lane.spine.shape)
    middle = lane.spine & (abs(lane.places - np.median(lane.places[lane.spine])) <= 3)
    found, passed, previous = [], 0.0, None
    for number, picture in enumerate(_steadied(footage, scan, "following the race")):
        covered = _covered(picture, floors[min(end for end in floors if end >= number)])
        boxes = scan.camera.to_picture(scale * _bodies(covered, lane), number)
        found.append(Detections(boxes, np.full(len(boxes), _SURE_SCORE), np.zeros(len(boxes), int)))
        if previous is not None and covered[middle].mean() > _COVERED:
            moves = (_flow(flow, previous, picture)[lane.spine & covered] / lane.heading).real
            passed += float(
                max(np.quantile(moves, (0.1, 0.9)), key=abs)
            )  # a smooth back shows too little flow
        previous = picture
    return found, abs(passed) / (lane.sides[1] - lane.sides[0])


def _steadied(footage: Footage, scan: Scan, task: str) -> Iterator[np.ndarray]:
    """Yield small frames with the camera's shaking taken out."""
    camera = scan.camera
    for frame, turn, shift in zip(footage.frames(task), camera.turns, camera.shifts, strict=True):
        small = shrunk(frame.picture, SIDE)
        to_ground = affine(turn, shift * small.shape[1] / camera.size[0])
        yield cv2.warpAffine(small, to_ground, small.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


def _survey_race(footage: Footage, scan: Scan) -> tuple[dict[int, np.ndarray], _Lane]:
    """Return the pictures of the empty floor, by the last frame that each serves, and the lane."""
    times, flow = scan.camera.times, _flow_meter()
    steps = np.diff(times, prepend=0).clip(0, _STILL_S)
    # Samples are spaced by motion, not time, or an animal that stands for long would become the floor.
    motion = np.cumsum(scan.activity * steps)
    floor_count = max(round(motion[-1] / _SAMPLE_MOTION / _FLOOR_SAMPLES), 1)
    marks = np.linspace(0, motion[-1], floor_count * _FLOOR_SAMPLES, endpoint=False)
    sampled = np.unique(motion.searchsorted(marks, "right").clip(0, len(times) - 1))
    ends = {int(some[-1]) for some in np.array_split(sampled, floor_count) if len(some)}
    recent: deque[np.ndarray] = deque(maxlen=max(round(_STILL_S / np.median(steps[1:])), 1) + 1)
    floors, samples, changes = {}, [], []
    traffic = axis = use = np.zeros(1)
    for number, picture in enumerate(_steadied(footage, scan, "finding the race")):
        recent.append(picture)
        if number in sampled:
            moves = _flow(flow, recent[max(len(recent) - 2, 0)], picture)
            traffic, axis = traffic + abs(moves), axis + (moves**2 / (abs(moves) + 1e-6)).sum()
            samples.append(picture)
            changes.append(cv2.blur(np.ptp(np.array(recent), axis=0).max(2).astype(np.float32), (7, 7)))
        if number in ends:
            floor = floors[number] = _stillest_median(np.array(samples), np.array(changes))
            use = use + sum(_covered(sample, floor) for sample in samples)
            samples, changes = [], []
    floors[len(times)] = floor
    return floors, _lane_of(complex(np.exp(0.5j * np.angle(axis[0]))), traffic * use, use)


def _stillest_median(samples: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Return each pixel's median, weighted towards the samples in which it had been still."""
    order = samples.sum(3, dtype=int).argsort(0)
    weights = np.take_along_axis(1 / (3 + changes) ** 2, order, 0).cumsum(0)
    chosen = np.take_along_axis(order, (weights >= weights[-1] / 2).argmax(0)[None], 0)
    return np.take_along_axis(samples, chosen[..., None], 0)[0]


def _lane_of(heading: complex, traffic: np.ndarray, use: np.ndarray) -> _Lane:
    """Find the lane from each pixel's traffic, and from how often it was covered."""
    rows, columns = np.indices(traffic.shape)
    turned = (columns + 0.5 + 1j * (rows + 0.5)) / heading
    along, across = ((part - part.min()).round().astype(int) for part in (turned.real, turned.imag))
    profile = np.bincount(across.ravel(), traffic.ravel())
    body, spine = (_run_around_peak(profile, share) for share in (_BODY, _SPINE))
    on_spine = (across >= spine[0]) & (across < spine[1])
    open_to_view = use >= 0.5 * np.quantile(use[on_spine], 0.8)
    low, high = turned.imag.min() + np.array(body)
    return _Lane(heading, (low, high), along, turned.real.min(), on_spine & open_to_view)


def _run_around_peak(profile: np.ndarray, share: float) -> tuple[int, int]:
    runs = _runs(profile >= share * profile.max())
    start, end = runs[runs[:, 1] > profile.argmax()][0]
    return start, end


def _runs(mask: np.ndarray) -> np.ndarray:
    """Return the start and end of each stretch of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _covered(picture: np.ndarray, floor: np.ndarray) -> np.ndarray:
    exposure = np.median((picture[::4, ::4] + 8.0) / (floor[::4, ::4] + 8.0))
    return abs(picture - exposure * floor).max(2) > _DIFFERENCE


def _bodies(covered: np.ndarray, lane: _Lane) -> np.ndarray:
    """Return a box for each covered stretch of the lane. Under a bar, it is as on either side."""
    widths = np.bincount(lane.places[lane.spine])
    seen = np.flatnonzero(widths >= 0.5 * widths.max())
    shares = np.bincount(lane.places[lane.spine], covered[lane.spine])[seen] / widths[seen]
    runs = _runs(np.interp(np.arange(len(widths)), seen, shares, 0, 0) > _COVERED)
    width, edges = lane.sides[1] - lane.sides[0], runs.ravel()
    cracks = 1 + 2 * np.flatnonzero(runs[1:, 0] - runs[:-1, 1] < _CRACK * width)
    runs = np.delete(edges, np.concatenate((cracks, cracks + 1))).reshape(-1, 2)
    runs = runs[runs[:, 1] - runs[:, 0] >= _SHORTEST * width] + lane.offset
    corners = as_xy((runs[..., None] + 1j * np.array(lane.sides)).ravel() * lane.heading).reshape(-1, 4, 2)
    return np.hstack((corners.min(1), corners.max(1)))


def _flow_meter() -> cv2.DISOpticalFlow:
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)


def _flow(meter: cv2.DISOpticalFlow, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return how far each pixel moved, as a complex number."""
    first, second = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (before, after))
    moves = meter.calc(first, second, None)  # type: ignore[call-overload]
    return moves[..., 0] + 1j * moves[..., 1]
