"""Runs a slow model on key frames only, and carries its boxes to the frames between by optical flow."""

import numpy as np

from edge.core.boxes import boxes_around, centres, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pairing import as_points, as_xy
from edge.passing.footage import Footage
from edge.passing.motion import followed, small_grey
from edge.passing.scan import ANY_MOTION, Scan
from edge.passing.spotter import NOBODY, Spotter

KEY_WALK = 0.6  # body lengths that the animals walk from one key frame to the next
SHORTEST_KEY_S, LONGEST_KEY_S = 0.19, 0.7
_SAME_ANIMAL = 0.4  # the share of a box that lies in another
_SPOTS = np.add.outer((-0.2, 0, 0.2), (-0.2j, 0, 0.2j)).ravel()  # followed in each box, from its centre


def detect_on_key_frames(footage: Footage, scan: Scan, spotter: Spotter, side: float) -> list[Detections]:
    """Return each frame's detections. `side` is the size at which the model looks."""
    camera, found = scan.camera, []
    previous, carried, fresh = np.zeros(0), NOBODY, NOBODY
    key_time, walked, stirred = -np.inf, 0.0, True
    for number, frame in enumerate(footage.frames("looking closely")):
        grey, time = small_grey(frame.picture), camera.times[number]
        if len(carried):
            before = camera.to_ground(carried.boxes, number - 1)
            expected = camera.to_picture(before, number)
            carried = _carried(carried, expected, previous, grey, grey.shape[1] / camera.size[0])
            steps = abs(as_points(centres(carried.boxes) - centres(expected))) / sizes(expected).max(1)
            walked += float(np.quantile(steps, 0.75))
            carried = carried[
                camera.shows(as_points(centres(camera.to_ground(carried.boxes, number))), number)
            ]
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


def _carried(
    found: Detections, expected: np.ndarray, before: np.ndarray, after: np.ndarray, scale: float
) -> Detections:
    """Move each box by the median flow inside it. `expected` is where the camera's motion alone takes it."""

    def spots(boxes: np.ndarray) -> np.ndarray:
        widths, heights = sizes(boxes).T[..., None].astype(float)
        return as_points(centres(boxes))[:, None] + widths * _SPOTS.real + 1j * heights * _SPOTS.imag

    starts, guesses = (scale * spots(boxes).ravel() for boxes in (found.boxes, expected))
    moves = as_xy(np.nan_to_num(followed(before, after, starts, guesses) - guesses) / scale)
    moves = np.median(moves.reshape(len(found), -1, 2), 1)
    return Detections(boxes_around(centres(expected) + moves, sizes(expected)), found.scores, found.classes)


def _apart_from(found: Detections, others: Detections) -> Detections:
    return found[~(share_inside(found.boxes[:, None], others.boxes) > _SAME_ANIMAL).any(1)]
