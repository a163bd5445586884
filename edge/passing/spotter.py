"""A model as `tally` uses it: livestock only, faint boxes too, and scores in multiples of its threshold."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from edge.capture.frame import Frame
from edge.core.detections import Detections
from edge.core.pictures import Picture, size_of
from edge.detect.detector import Detector
from edge.herd.tally import Livestock

FAINTEST = 0.5  # of the threshold; a faint box counts only as part of a trail that has stronger ones
NOBODY = Detections(np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, int))


class Spotter:
    def __init__(self, detector: Detector, livestock: Livestock):
        self.livestock, self._threshold = livestock, detector.card.score_threshold
        self._detector = detector.with_threshold(FAINTEST * self._threshold)
        self._card, self._backend = detector.card, detector.backend
        self._by_side: dict[int, Detector] = {}
        self.slow = detector.card.backbone is not None  # too slow for every frame
        self.saturated = False  # some frame held more animals than the model can report

    def in_frames(self, frames: Iterable[Frame], side: float) -> Iterator[Detections]:
        return (self._animals(found) for _, found in self._scaled_to(side).detect_frames(frames))

    def look(self, picture: Picture, side: float = math.inf) -> Detections:
        """Return the animals in the picture when it is scaled to about `side` pixels, which saves time."""
        detector = self._scaled_to(side)
        zoom = None if detector is self._detector else detector.card.input_shape.fit(*size_of(picture))
        return self._animals(detector.detect(picture, zoom))

    def _scaled_to(self, side: float) -> Detector:
        card = self._card
        # On a GPU, an engine is built for one size, and is quick anyway.
        if not card.input_multiple or side >= card.input_width or self._backend.name != "onnxruntime":
            return self._detector
        side = math.ceil(side / card.input_multiple) * card.input_multiple
        if side not in self._by_side:
            smaller = card.model_copy(update={"input_width": side, "input_height": side, "min_length": 0})
            self._by_side[side] = Detector(smaller, self._backend).with_threshold(FAINTEST * self._threshold)
        return self._by_side[side]

    def _animals(self, found: Detections) -> Detections:
        self.saturated |= found.saturated
        found = found[self.livestock.counted[found.classes]]
        return Detections(found.boxes.astype(np.float32), found.scores / self._threshold, found.classes)
