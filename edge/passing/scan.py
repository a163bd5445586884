"""The first reading of a recording: the camera's path, what moves, and a few busy frames."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edge.core.boxes import boxes_around, centres, sizes
from edge.core.detections import Detections
from edge.core.pictures import shrunk
from edge.herd.hindsight.camera import CameraPath
from edge.passing.footage import Footage
from edge.passing.motion import CELLS, GroundFollower, cells_under, small_grey

SAMPLES, SAMPLE_SIDE = 4, 1280  # busy frames that are kept, on which the models are tried
ANY_MOTION = 0.003  # the share of the cells that move, in a frame where something happens
_REACH = 1.3  # a box explains the motion within this multiple of its size, such as its shadow's


class BusyFrame(NamedTuple):
    picture: np.ndarray
    grey: np.ndarray
    grey_before: np.ndarray


@dataclass(frozen=True)
class Scan:
    camera: CameraPath
    packed_motion: np.ndarray
    activity: np.ndarray  # the share of each frame that moves
    lost: np.ndarray  # the frames in which the ground could not be followed
    samples: dict[int, BusyFrame]  # by frame

    def moving(self, frame: int) -> np.ndarray:
        """Return the grid of cells in which something moved."""
        return np.unpackbits(self.packed_motion[frame]).reshape(CELLS, CELLS).astype(bool)

    def on_the_move(self, found: Detections, frame: int) -> Detections:
        """Return the detections in whose boxes something moved."""
        cells = (np.argwhere(self.moving(frame))[:, ::-1] + 0.5) * self.camera.size / CELLS
        inside = (cells >= found.boxes[:, None, :2]) & (cells <= found.boxes[:, None, 2:])
        return found[inside.all(2).any(1)]

    def unexplained(self, boxes: np.ndarray, frame: int) -> float:
        """Return the share of the frame that moves away from any of the boxes."""
        near = boxes_around(centres(boxes), _REACH * sizes(boxes))
        return float((self.moving(frame) & ~cells_under(near, self.camera.size)).mean())


def scan_footage(footage: Footage) -> Scan:
    follower, motion, rows = GroundFollower(footage.size), bytearray(), []
    samples: dict[int, BusyFrame] = {}
    ranks: dict[int, float] = {}
    before = np.zeros(0)
    for number, frame in enumerate(footage.frames("watching")):
        turn, shift, moving = follower.update(grey := small_grey(frame.picture))
        motion += np.packbits(moving).tobytes()
        rows.append((frame.time, turn, shift, activity := moving.mean(), follower.lost))
        if activity >= ANY_MOTION:
            # A draw weighted by motion. Multiples of the golden ratio make it the same in every run.
            ranks[number] = -np.log(number * 0.6180339887 % 1) / activity
            ranks = {each: ranks[each] for each in sorted(ranks, key=ranks.__getitem__)[:SAMPLES]}
            if number in ranks:
                samples[number] = BusyFrame(shrunk(frame.picture, SAMPLE_SIDE), grey, before)
                samples = {each: samples[each] for each in ranks}
        before = grey
    times, turns, shifts, activities, lost = map(np.array, zip(*rows, strict=True))
    packed = np.frombuffer(motion, np.uint8).reshape(len(rows), -1)
    return Scan(CameraPath(times, turns, shifts, footage.size), packed, activities, lost, samples)
