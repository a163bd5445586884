"""Rough metres in a picture that nobody calibrated, from the size of the animals in it."""

import numpy as np

BODY_M = {"cattle": 2.4, "yak": 2.2, "sheep": 1.4}
YOUNG_SHARE = 0.6
_MEMORY_S = 3600
_LEVEL_PRIOR = 0.03**2  # a herd in one band of the picture says nothing of perspective


class Ground:
    """On flat ground, pixels a metre are a linear function of the picture's row. This fits it as it goes."""

    def __init__(self) -> None:
        self._sums = np.zeros(5)
        self._row, self._scale, self._slope = 0.5, 1.0, 0.0

    @property
    def known(self) -> bool:
        return bool(self._sums[0])

    def learn(self, rows: np.ndarray, scales: np.ndarray, seen_s: float) -> None:
        """`rows` are fractions of the height, and `scales` the pixels a metre of an animal there."""
        if not len(rows):
            return
        self._sums *= np.exp(-seen_s / _MEMORY_S)
        self._sums += len(rows), rows.sum(), scales.sum(), rows @ rows, rows @ scales
        self._row, self._scale, row_squared, product = self._sums[1:] / self._sums[0]
        self._slope = (product - self._row * self._scale) / (row_squared - self._row**2 + _LEVEL_PRIOR)

    def scale(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(self._scale + self._slope * (rows - self._row), max(self._scale / 5, 1e-3))

    def metres(self, pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """Complex points. Distances into an oblique picture come out short: its slant is not known."""
        rows = pixels.imag / size[1]
        down = (rows - self._row) * size[1] / self.scale((rows + self._row) / 2)
        return (pixels.real - size[0] / 2) / self.scale(rows) + 1j * down
