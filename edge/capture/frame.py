"""What every source gives."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frame:
    image: np.ndarray  # upright RGB
    source: str
    time: float | None = None  # seconds on the source's own clock; None for a still


Source = Iterable[Frame]
