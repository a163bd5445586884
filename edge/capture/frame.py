"""What every source gives."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Frame:
    image: np.ndarray  # upright RGB
    source: str
    time: float | None = None  # seconds on the source's own clock; None for a still


@dataclass(frozen=True)
class Arrival:
    """A live frame. Most may be dropped, so it becomes RGB only when asked."""

    image: Callable[[], np.ndarray | None]  # None if it is damaged
    stamp: float | None  # seconds on the camera's clock, if it has one
    decoder: str = "software"


Source = Iterable[Frame]
