"""Where the camera pointed. Points are complex pixels, and the ground has those of the first frame."""

from dataclasses import dataclass

import numpy as np

from edge.core.boxes import boxes_around, centres, sizes
from edge.core.pairing import as_points, as_xy

STEADY_SHARE = 0.12  # of the view's long side, that a hand may stray while it holds one view


@dataclass(frozen=True)
class CameraPath:
    """One row for each frame. A point of that frame lies at `turns * point + shifts` on the ground."""

    times: np.ndarray
    turns: np.ndarray  # rotation and scale
    shifts: np.ndarray
    size: tuple[int, int]

    def to_ground(self, boxes: np.ndarray, frames: np.ndarray | int) -> np.ndarray:
        return _moved(boxes, self.turns[frames], self.shifts[frames])

    def to_picture(self, boxes: np.ndarray, frames: np.ndarray | int) -> np.ndarray:
        return _moved(boxes, 1 / self.turns[frames], -self.shifts[frames] / self.turns[frames])

    def in_next_frame(self, boxes: np.ndarray, frame: int) -> np.ndarray:
        """Return where boxes of the frame before appear in this one, if their animals stand still."""
        return self.to_picture(self.to_ground(boxes, frame - 1), frame)

    def in_picture(self, points: np.ndarray | complex, frames: np.ndarray | int) -> np.ndarray:
        """Return where points on the ground appear in those frames."""
        return (points - self.shifts[frames]) / self.turns[frames]

    def shows(self, points: np.ndarray | complex, frames: np.ndarray | int) -> np.ndarray:
        places = self.in_picture(points, frames)
        across, down = places.real / self.size[0], places.imag / self.size[1]
        return (across >= 0) & (across <= 1) & (down >= 0) & (down <= 1)

    @property
    def steady(self) -> bool:
        """True if the camera kept one view, give or take some shaking."""
        corners = self._corners()
        return bool(np.quantile(abs(corners - corners[0]).max(1), 0.95) < STEADY_SHARE * max(self.size))

    @property
    def ground_seen(self) -> np.ndarray:
        """The box around all the ground that was in view."""
        corners = as_xy(self._corners().ravel())
        return np.concatenate((corners.min(0), corners.max(0)))

    def _corners(self) -> np.ndarray:
        width, height = self.size
        return np.outer(self.turns, (0, width, 1j * height, width + 1j * height)) + self.shifts[:, None]


def _moved(boxes: np.ndarray, turns: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    points = turns * as_points(centres(boxes.astype(float))) + shifts
    return boxes_around(as_xy(points), sizes(boxes) * np.reshape(abs(turns), (-1, 1))).astype(np.float32)
