"""A sensor's noise goes on while a herd stands still. When it stops dead, the picture has frozen."""

import numpy as np

from edge.capture.checks.miniature import Miniature, by_cell

NOISY_FOR_S = 1.5  # longer than a keyframe's flicker
MOVEMENT_LEVELS = 12  # more than that flicker


class Freeze:
    """Some encoders drop the noise, and a drawn scene has none: so it must have been there just before."""

    def __init__(self, after_s: float):
        self._after_s = after_s
        self._previous: np.ndarray | None = None
        self._last_alive: Miniature | None = None
        self._quiet_at = self._alive_at = 0.0
        self._repeats = 0  # since it was last alive, less the frames that differed

    def frozen(self, miniature: Miniature, time: float) -> bool:
        pixels = miniature.pixels[..., 1]
        previous, self._previous = self._previous, pixels
        if previous is None or not _noisy(previous, pixels, miniature.background_cells):
            self._quiet_at = time
        elif time - self._quiet_at >= NOISY_FOR_S:
            self._last_alive, self._alive_at, self._repeats = miniature, time, 0
        if previous is None or self._last_alive is None:
            return False
        if np.abs(miniature.grey - self._last_alive.grey).max() > MOVEMENT_LEVELS:
            if time - self._alive_at > 1:
                self._last_alive = None
                return False
            self._last_alive = miniature  # it froze between two checks
        self._repeats += 1 if (pixels != previous).mean() < 0.05 else -1
        return time - self._alive_at >= self._after_s and self._repeats > 0


def _noisy(before: np.ndarray, after: np.ndarray, cells: np.ndarray) -> bool:
    """Noise goes both ways, and all over the picture."""
    flickering = (by_cell(after > before) > 0.03) & (by_cell(after < before) > 0.03)
    return bool(flickering[cells].sum() > 0.6 * cells.sum())
