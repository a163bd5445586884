"""Runs a model over a recording: a quick one on every frame, a slow one on key frames."""

from dataclasses import replace
from itertools import compress

import numpy as np

from edge.core.boxes import centres, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pairing import as_points, as_xy
from edge.herd.hindsight.camera import CameraPath
from edge.passing.footage import Footage
from edge.passing.motion import followed, small_grey
from edge.passing.scan import ANY_MOTION, Scan
from edge.passing.spotter import NOBODY, Spotter

STILL_STEP_S = 0.5  # between the frames that a quick model sees while nothing moves
KEY_WALK = 0.6  # body lengths that the animals walk from one key frame to the next
SHORTEST_KEY_S, LONGEST_KEY_S = 0.19, 0.7
_SAME_ANIMAL = 0.4  # the share of a box that lies in another
_SPOTS = np.add.outer((-0.2, 0, 0.2), (-0.2j, 0, 0.2j)).ravel()  # followed in each box, from its centre


def detect_on_every_frame(footage: Footage, scan: Scan, spotter: Spotter, side: float) -> list[Detections]:
    """Return each frame's detections. `side` is the size at which the model looks."""
    camera = scan.camera
    found: list[Detections] = []
    due = np.diff(camera.times // STILL_STEP_S, prepend=-1) > 0
    chosen = due | (scan.activity > 0)
    looks = spotter.in_frames(compress(footage.frames("counting"), chosen), side)
    for number, is_chosen in enumerate(chosen):
        if is_chosen:
            found.append(next(looks))
        else:  # nothing moved, so they stand where they stood
            found.append(replace(found[-1], boxes=camera.in_next_frame(found[-1].boxes, number)))
    return found


def detect_on_key_frames(footage: Footage, scan: Scan, spotter: Spotter, side: float) -> list[Detections]:
    """Return each frame's detections. `side` is the size at which the model looks."""
    camera, found = scan.camera, []
    previous, carried, fresh = np.zeros(0), NOBODY, NOBODY
    key_time, walked, stirred = -np.inf, 0.0, True
    for number, frame in enumerate(footage.frames("looking closely")):
        grey, time = small_grey(frame.picture), camera.times[number]
        if len(carried):
            carried, steps = carry(carried, camera, number, previous, grey)
            walked += float(np.quantile(steps, 0.75))
            middles = centres(carried.boxes)
            carried = carried[((middles >= 0) & (middles <= camera.size)).all(1)]
        stirred |= scan.activity[number] >= ANY_MOTION
        if stirred and time - key_time >= (SHORTEST_KEY_S if walked >= KEY_WALK else LONGEST_KEY_S):
            fresh = spotter.look(frame.picture, side)
            # An animal that is missed once is carried on, more faintly, until the next key frame.
            missed = _apart_from(carried[carried.scores >= 1], fresh)
            carried = Detections.joined(
                [fresh, Detections(missed.boxes, 0 * missed.scores + 0.5, missed.classes)]
            )
            key_time, walked, stirred = time, 0.0, False
        found.append(carried)
        previous = grey
    return found


def carry(
    found: Detections, camera: CameraPath, frame: int, before: np.ndarray, after: np.ndarray
) -> tuple[Detections, np.ndarray]:
    """Move each box into `frame` by the median flow inside it. Also return the steps, in body lengths."""
    expected, scale = camera.in_next_frame(found.boxes, frame), after.shape[1] / camera.size[0]

    def spots(boxes: np.ndarray) -> np.ndarray:
        widths, heights = sizes(boxes).T[..., None].astype(float)
        return as_points(centres(boxes))[:, None] + widths * _SPOTS.real + 1j * heights * _SPOTS.imag

    starts, guesses = (scale * spots(boxes).ravel() for boxes in (found.boxes, expected))
    moves = as_xy(np.nan_to_num(followed(before, after, starts, guesses) - guesses) / scale)
    moves = np.median(moves.reshape(len(found), -1, 2), 1)
    steps = np.hypot(*moves.T) / sizes(expected).max(1)
    return replace(found, boxes=expected + np.tile(moves, 2)), steps


def _apart_from(found: Detections, others: Detections) -> Detections:
    return found[~(share_inside(found.boxes[:, None], others.boxes) > _SAME_ANIMAL).any(1)]
