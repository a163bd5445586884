"""Measures how the camera moves over the ground, and what moves on it."""

import cv2
import numpy as np

from edge.core.pairing import as_points, as_xy
from edge.core.pictures import Picture, shrunk

SIDE = 384  # motion is measured in a picture of this size, and the distances here are its pixels
CELLS = 40  # along each side of the grid that records what moves
_FEATURES, _FEWEST_FEATURES, _FEATURE_GAP = 120, 10, 12
_TOLERANCE = 1.0
_RENEW_SHARE, _RENEW_SHIFT = 0.5, 20  # new features are chosen when fewer fit, or the view has moved further
_CHANGE, _CHANGED_SHARE = 14, 0.3  # grey levels; of a cell's pixels


def small_grey(picture: Picture) -> np.ndarray:
    return cv2.cvtColor(shrunk(picture, SIDE), cv2.COLOR_RGB2GRAY)


def affine(turn: complex, shift: complex) -> np.ndarray:
    """Return OpenCV's matrix for `turn * point + shift`."""
    return np.array(((turn.real, -turn.imag, shift.real), (turn.imag, turn.real, shift.imag)))


def followed(before: np.ndarray, after: np.ndarray, points: np.ndarray, guesses: np.ndarray) -> np.ndarray:
    """Return where optical flow takes each point in `after`, or NaN where it is lost."""
    if not len(points):
        return points
    start, guess = (as_xy(each).astype(np.float32) for each in (points, guesses))
    ends, found, _ = cv2.calcOpticalFlowPyrLK(
        before, after, start, guess, winSize=(15, 15), maxLevel=3, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    return np.where(found.ravel(), as_points(ends.astype(float)), np.nan)


def cells_under(boxes: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the grid of cells that lie under the boxes, in a picture of that size."""
    xs, ys = (np.linspace(0, side, CELLS + 1) for side in size)
    columns = (boxes[:, :1] < xs[1:]) & (boxes[:, 2:3] > xs[:-1])
    rows = (boxes[:, 1:2] < ys[1:]) & (boxes[:, 3:] > ys[:-1])
    return rows.T.astype(np.float32) @ columns.astype(np.float32) > 0


class GroundFollower:
    """Follows features of the ground from a reference frame, so that a fixed camera does not drift."""

    def __init__(self, size: tuple[int, int]):
        self._size = size
        self._reference = self._previous = np.zeros((0, 0), np.uint8)
        self._features = np.zeros(0, complex)
        self._to_ground = self._to_reference = np.eye(3)  # from the reference; from the latest frame
        self.lost = False  # in the latest frame, the ground could not be followed

    def update(self, grey: np.ndarray) -> tuple[complex, complex, np.ndarray]:
        """Return the frame's turn and shift as in `CameraPath`, and the grid of cells that moved."""
        before, fitting, moving = self._to_reference, 0, np.zeros((CELLS, CELLS), bool)
        if self._previous.size:
            fitting = self._fit(grey)
            self.lost = not fitting
            moving = _moving_cells(self._previous, grey, np.linalg.inv(self._to_reference) @ before)
        to_ground = self._to_ground @ self._to_reference
        strayed = abs(self._to_reference - np.eye(3)) @ (SIDE, SIDE, 1)
        if fitting <= _RENEW_SHARE * len(self._features) or strayed.max() > _RENEW_SHIFT:
            self._reference, self._to_ground, self._to_reference = grey, to_ground, np.eye(3)
            self._features = _ground_features(grey, moving)
        self._previous = grey
        return complex(*to_ground[:2, 0]), complex(*to_ground[:2, 2]) * self._size[0] / grey.shape[1], moving

    def _fit(self, grey: np.ndarray) -> int:
        """Fit the frame to the reference, and return how many features agree."""
        turn, shift = complex(*self._to_reference[:2, 0]), complex(*self._to_reference[:2, 2])
        guesses = (self._features - shift) / turn
        points = followed(self._reference, grey, self._features, guesses)
        # Animals can hold most of the features. If a fair share has stayed in place, that is the ground.
        stayed = abs(points - guesses) < _TOLERANCE / 2
        used = stayed if stayed.sum() >= max(len(points) / 4, _FEWEST_FEATURES) else ~np.isnan(points)
        if used.sum() < _FEWEST_FEATURES:
            return 0
        matrix, agree = cv2.estimateAffinePartial2D(
            as_xy(points[used]), as_xy(self._features[used]), ransacReprojThreshold=1.5 * _TOLERANCE
        )
        if matrix is None or agree.sum() < _FEWEST_FEATURES or not 0.5 < np.hypot(*matrix[:, 0]) < 2:
            return 0
        self._to_reference = np.vstack((matrix, (0, 0, 1)))
        return int(agree.sum())


def _ground_features(grey: np.ndarray, moving: np.ndarray) -> np.ndarray:
    """Return corners that are away from whatever moves, unless most of the picture seems to."""
    still = ~moving | (moving.mean() > 0.5)
    mask = cv2.resize(cv2.erode(still.astype(np.uint8), np.ones((3, 3))), grey.shape[::-1])
    corners = cv2.goodFeaturesToTrack(grey, _FEATURES, 0.01, _FEATURE_GAP, mask=mask)
    return np.zeros(0, complex) if corners is None else as_points(corners[:, 0].astype(float))


def _moving_cells(before: np.ndarray, after: np.ndarray, step: np.ndarray) -> np.ndarray:
    aligned = cv2.warpAffine(
        before, step[:2], after.shape[::-1], after.copy(), borderMode=cv2.BORDER_TRANSPARENT
    )
    changed = cv2.absdiff(cv2.blur(aligned, (3, 3)), cv2.blur(after, (3, 3))) > _CHANGE
    return (
        cv2.resize(changed.astype(np.float32), (CELLS, CELLS), interpolation=cv2.INTER_AREA) > _CHANGED_SHARE
    )
