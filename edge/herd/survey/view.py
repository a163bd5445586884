"""What is kept of one picture of a flight."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge.detections import Detections
from edge.herd.survey.geometry import Camera
from edge.pose import Pose
from edge.species import Meaning

_ADULT_LENGTHS_M = {"cattle": 2.2, "yak": 2.2, "sheep": 1.2}
_EDGE_PIXELS = 2


def body_length_m(meaning: Meaning) -> float:
    return _ADULT_LENGTHS_M.get(meaning.species or "", 0) * (0.65 if meaning.juvenile else 1)


@dataclass(frozen=True)
class Texture:
    """Distinctive spots of the ground."""

    pixels: np.ndarray
    descriptors: np.ndarray


@dataclass(frozen=True)
class View:
    name: str
    time: float  # seconds; only differences count
    width: int
    height: int
    pose: Pose
    found: Detections  # livestock only
    texture: Texture


class Placed:
    """A view on the ground. `log` and `position` are the best guess so far; see `adjustment`."""

    def __init__(self, view: View, camera: Camera):
        self.view, self.camera = view, camera
        self.log, self.position = 0j, 0j
        flat = camera.standing(view.found.boxes)
        self.rows = np.flatnonzero(~np.isnan(flat))  # of `view.found`: the animals in reach
        self.flat, self.found = flat[self.rows], view.found[self.rows]
        corners = self.found.boxes.reshape(-1, 2, 2)
        far = view.width - _EDGE_PIXELS, view.height - _EDGE_PIXELS
        self.whole = ((corners > _EDGE_PIXELS) & (corners < far)).all((1, 2))  # not cut by the picture's edge
        self.flat_footprint = camera.footprint()

    @cached_property
    def flat_breadth(self) -> float:
        """The short side of the ground in view, roughly."""
        return min(self.view.width, self.view.height) / self.camera.focal_px

    @property
    def height(self) -> float:
        return float(np.exp(self.log.real))

    @property
    def metres_per_pixel(self) -> float:
        """In the middle of the ground in view."""
        return float(self.camera.pixel_size(self.flat_footprint).mean()) * self.height

    @property
    def footprint(self) -> np.ndarray:
        return self.ground(self.flat_footprint)

    def ground(self, flat: np.ndarray) -> np.ndarray:
        return np.exp(self.log) * flat + self.position
