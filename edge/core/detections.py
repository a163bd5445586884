"""The one data type that passes between stages."""

import math
from dataclasses import dataclass, replace

import numpy as np

Interval = tuple[int, int]  # holds the true count 95% of the time


@dataclass(frozen=True)
class Doubt:
    """The model's reasons to doubt one count, and the margins that its calibration gives them."""

    signals: np.ndarray  # in animals, in the order of `edge.detect.interval.SIGNALS`
    too_many: float  # how many of the boxes may be false
    too_few: float  # how many animals may have been missed
    too_dense: bool = False  # a flock whose animals the model cannot tell apart

    def interval(self, total: int) -> Interval:
        """Return the whole numbers of animals that lie within the margins around `total`."""
        return max(total - math.floor(self.too_many), 0), total + math.floor(self.too_few)


@dataclass(frozen=True)
class Detections:
    """Parallel arrays with one row per animal."""

    boxes: np.ndarray  # x1, y1, x2, y2 in pixels of the upright picture
    scores: np.ndarray
    classes: np.ndarray  # indices into the model's class names
    saturated: bool = False  # too dense to count, or at the model's own row limit: a lower bound
    crowd: np.ndarray | None = None  # a map of animals per cell, from a network that counts crowds
    doubt: Doubt | None = None  # about the whole picture's count; None if the model has no interval

    def __post_init__(self) -> None:
        rows = len(self.scores)
        if self.boxes.shape != (rows, 4) or self.classes.shape != (rows,):
            raise ValueError(f"{rows} scores, but boxes {self.boxes.shape} and classes {self.classes.shape}")

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return replace(self, boxes=self.boxes[rows], scores=self.scores[rows], classes=self.classes[rows])

    @property
    def truncated(self) -> bool:
        """True if the model's row limit cut the rows short, so that no animal can be followed."""
        return self.saturated and not (self.doubt and self.doubt.too_dense)

    def interval(self, total: int) -> Interval | None:
        """Return the interval around a `total` of these rows, unless it is only a lower bound."""
        return self.doubt.interval(total) if self.doubt and not self.saturated else None

    @classmethod
    def certain(cls, boxes: np.ndarray, classes: np.ndarray) -> "Detections":
        """Return ground truth as detections that all score 1."""
        return cls(boxes, np.ones(len(boxes), np.float32), classes)

    @classmethod
    def joined(cls, parts: list["Detections"]) -> "Detections":
        return cls(
            np.concatenate([part.boxes for part in parts]),
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.classes for part in parts]),
            any(part.saturated for part in parts),
        )
