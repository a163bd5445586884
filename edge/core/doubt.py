"""How far a picture's true count may lie from its number of boxes."""

import math
from dataclasses import dataclass

import numpy as np

Interval = tuple[int, int]  # holds the true count 95% of the time


@dataclass(frozen=True)
class Doubt:
    """The model's reasons to doubt one count, and the margins that its calibration gives them."""

    signals: np.ndarray  # in animals, in the order of `edge.detect.interval.SIGNALS`
    too_many: float  # how many of the boxes may be false
    too_few: float  # how many animals may have been missed

    def interval(self, total: int) -> Interval:
        """Return the whole numbers of animals that lie within the margins around `total`."""
        return max(total - math.floor(self.too_many), 0), total + math.floor(self.too_few)
