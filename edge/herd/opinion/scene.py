"""Notices when a camera's picture changes, so that an old count is not taken for a new one."""

import math

import numpy as np

from edge.core.likeness import pixel_changes, thumbnail
from edge.core.pictures import Picture

SAMPLE_EVERY_S = 0.24
CHANGED_SHARE = 0.01  # of the picture; a clock that is printed on it covers less
# From one sample to the next, a change is sudden if it is several times the usual one, within these shares.
SUDDEN_TIMES, LEAST_SUDDEN_SHARE, ALWAYS_SUDDEN_SHARE = 5, 0.03, 0.15
USUAL_OVER_S = 3
# In standard deviations of the picture's brightness. A dark animal on mud makes only a faint change.
CLEAR_CHANGE, FAINT_CHANGE = 0.5, 0.15


def normalised_thumbnail(picture: Picture) -> np.ndarray:
    """Return a grey thumbnail of standard contrast, so that a change of light leaves it the same."""
    grey = thumbnail(picture).mean(2, np.float32)
    return grey / (grey.std() + 10)


def changed_share(before: np.ndarray, after: np.ndarray, least: float = CLEAR_CHANGE) -> float:
    """Return the share of the picture that differs between two normalised thumbnails."""
    return float((pixel_changes(before[None], after) > least).mean())


class Scene:
    def __init__(self) -> None:
        self.sudden_change_at = -math.inf
        self._sampled_at, self._usual_share = -math.inf, 0.0
        self._latest: np.ndarray | None = None
        self._reference: np.ndarray | None = None
        self.changed_at = -math.inf  # when it last differed from the picture that `mark` noted

    def see(self, time: float, picture: Picture, force: bool = False) -> None:
        """Sample the picture if a sample is due, or if `force` is set."""
        if time - self._sampled_at < SAMPLE_EVERY_S and not (force and time > self._sampled_at):
            return
        small = normalised_thumbnail(picture)
        if self._latest is not None:
            self._note_step(time, changed_share(self._latest, small))
        if (
            self._reference is not None
            and changed_share(self._reference, small, FAINT_CHANGE) > CHANGED_SHARE
        ):
            self.changed_at = time
        self._latest, self._sampled_at = small, time

    def mark(self, time: float, picture: Picture) -> None:
        """Compare later pictures with this one."""
        self.see(time, picture, force=True)
        self._reference = self._latest

    def _note_step(self, time: float, share: float) -> None:
        if share > min(max(SUDDEN_TIMES * self._usual_share, LEAST_SUDDEN_SHARE), ALWAYS_SUDDEN_SHARE):
            self.sudden_change_at = time
        weight = 1 - math.exp((self._sampled_at - time) / USUAL_OVER_S)
        self._usual_share += weight * (share - self._usual_share)
