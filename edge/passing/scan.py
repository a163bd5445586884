"""The first reading of a recording: the quick model's boxes, the camera's path, and what moves."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge.capture.frame import Frame
from edge.core.boxes import boxes_around, centres, sizes
from edge.core.detections import Detections
from edge.core.pictures import shrunk
from edge.herd.hindsight.camera import CameraPath
from edge.passing.footage import Footage
from edge.passing.motion import CELLS, GroundFollower, cells_under, small_grey
from edge.passing.spotter import NOBODY, Spotter

SAMPLES, SAMPLE_SIDE = 4, 1280  # busy frames that are kept, for a second model to check the first
ANY_MOTION = 0.003  # the share of the cells that move, in a frame where something happens
STILL_STEP_S = 0.5  # between the frames that the model sees while nothing moves
_REACH = 1.3  # a box explains the motion within this multiple of its size, such as its shadow's


@dataclass(frozen=True)
class Scan:
    camera: CameraPath
    found: list[Detections]  # for each frame
    packed_motion: np.ndarray
    activity: np.ndarray  # the share of each frame that moves
    lost: np.ndarray  # the frames in which the ground could not be followed
    samples: dict[int, np.ndarray]  # pictures, by frame

    def moving(self, frame: int) -> np.ndarray:
        """Return the grid of cells in which something moved."""
        return np.unpackbits(self.packed_motion[frame]).reshape(CELLS, CELLS).astype(bool)

    def on_the_move(self, found: Detections, frame: int) -> Detections:
        """Return the detections in whose boxes something moved."""
        cells = (np.argwhere(self.moving(frame))[:, ::-1] + 0.5) * self.camera.size / CELLS
        inside = (cells >= found.boxes[:, None, :2]) & (cells <= found.boxes[:, None, 2:])
        return found[inside.all(2).any(1)]

    def unexplained(self, boxes_by_frame: Iterable[np.ndarray]) -> np.ndarray:
        """Return the share of each frame that moves away from any of its boxes."""
        near = (boxes_around(centres(boxes), _REACH * sizes(boxes)) for boxes in boxes_by_frame)
        covered = (cells_under(boxes, self.camera.size) for boxes in near)
        return np.array([(self.moving(frame) & ~cells).mean() for frame, cells in enumerate(covered)])


def scan_footage(footage: Footage, spotter: Spotter | None) -> Scan:
    """Read the recording once. Without a spotter, only motion is measured."""
    follower, samples = GroundFollower(footage.size), _BusyFrames()
    motion, rows, looked_at, looks = bytearray(), [], [], [NOBODY]

    def changed_frames() -> Iterator[Frame]:
        """Measure the motion in every frame, and yield those that the model should see."""
        due = 0.0
        for number, frame in enumerate(footage.frames("watching")):
            turn, shift, moving = follower.update(small_grey(frame.picture), looks[-1].boxes)
            if samples.wants(number, moving.mean()):
                samples.pictures[number] = shrunk(frame.picture, SAMPLE_SIDE)
            motion.extend(np.packbits(moving).tobytes())
            rows.append((frame.time, turn, shift, moving.mean(), follower.lost))
            if spotter and (moving.any() or (frame.time or 0) >= due):
                due = (frame.time or 0) + STILL_STEP_S
                looked_at.append(number)
                yield frame

    for animals in spotter.in_frames(changed_frames()) if spotter else (NOBODY for _ in changed_frames()):
        looks.append(animals)
    times, turns, shifts, activity, lost = map(np.array, zip(*rows, strict=True))
    camera, found = CameraPath(times, turns, shifts, footage.size), [NOBODY] * len(rows)
    for first, end, animals in zip(looked_at, [*looked_at[1:], len(rows)], looks[1:], strict=False):
        found[first] = animals
        for number in range(first + 1, end):  # nothing moved, so they stand where they stood
            found[number] = replace(animals, boxes=camera.to_picture(camera.to_ground(animals.boxes, first), number))
    packed = np.frombuffer(motion, np.uint8).reshape(len(rows), -1)
    return Scan(camera, found, packed, activity, lost, samples.pictures)


class _BusyFrames:
    """Keeps SAMPLES frames, drawn at random in proportion to how much moves in each."""

    def __init__(self) -> None:
        self.pictures: dict[int, np.ndarray] = {}
        self._ranks: dict[int, float] = {}

    def wants(self, frame: int, activity: float) -> bool:
        """Return True if the frame is to be kept, having made room for it."""
        if activity < ANY_MOTION:
            return False
        # Multiples of the golden ratio stand in for random numbers, so that every run is alike.
        self._ranks[frame] = -np.log(frame * 0.6180339887 % 1 + 1e-9) / activity
        if len(self._ranks) > SAMPLES:
            del self._ranks[worst := max(self._ranks, key=self._ranks.__getitem__)]
            self.pictures.pop(worst, None)
        return frame in self._ranks
