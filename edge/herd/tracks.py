"""Animals followed from frame to frame."""

from dataclasses import dataclass, fields

import numpy as np


@dataclass(frozen=True)
class Tracks:
    """Parallel arrays with one row for each confirmed track, in order of id. A track is not an identity."""

    ids: np.ndarray  # never used twice by one tracker
    boxes: np.ndarray  # smoothed; where the animal should be, if this frame did not show it
    velocities: np.ndarray  # of the centre, in pixels a second
    classes: np.ndarray  # the vote over the track's life, as indices into the model's class names
    agreement: np.ndarray  # the share of the vote that this class won
    age_s: np.ndarray
    unseen_s: np.ndarray  # 0 if this frame showed it
    presence: np.ndarray  # the share of the last few seconds' frames that showed it
    origins: np.ndarray  # the centre at which it was first seen

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "Tracks":
        return Tracks(*(getattr(self, column.name)[rows] for column in fields(self)))

    @property
    def seen(self) -> np.ndarray:
        return self.unseen_s == 0
