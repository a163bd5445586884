"""Boxes for point labels, so that one click per animal can train a detector."""

from dataclasses import replace

import numpy as np

from edge.boxes import boxes_around, centres, clipped, match_in_order, sizes
from edge.detect.detector import Detector
from edge.species import meaning_of
from train.data.dataset import Sample
from train.metrics import affinity

LOWEST_SCORE = 0.05  # the point vouches for the animal, so the model need only know its outline
NEIGHBOURS = 3
_MIN_CENTRALITY = 0.65  # the point lies in the middle 70% of the box
_MAX_POINTS_INSIDE = 4  # a box around more holds a group, not an animal
# An animal's length in a crowd, as multiples of the distance to its neighbours.
_USUAL_SPACINGS, _MAX_SPACINGS = 1.4, 3.0


def with_boxes(sample: Sample, image: np.ndarray, detector: Detector) -> Sample:
    """A point takes the plausible detection centred on it. The rest take their neighbours' size."""
    height, width = image.shape[:2]
    truth = sample.truth(width, height)
    points, places = truth[sample.points], centres(truth.boxes)
    found = detector.with_threshold(LOWEST_SCORE).detect(image)
    found = found[np.array([meaning_of(name).part is None for name in detector.card.classes])[found.classes]]
    spacings = np.array([_spacing(place, places) for place in points.boxes[:, :2]])

    closeness = affinity(found, points)
    closeness[(closeness > 0).sum(1) > _MAX_POINTS_INSIDE] = 0
    closeness[sizes(found.boxes).max(1)[:, None] > _MAX_SPACINGS * spacings] = 0
    matches = match_in_order(closeness, _MIN_CENTRALITY)
    boxes = points.boxes.copy()
    boxes[matches[matches >= 0]] = found.boxes[matches >= 0]

    known = np.concatenate((found.boxes[matches >= 0], truth.boxes[~sample.points]))
    for row in np.flatnonzero(~sizes(boxes).all(1)):
        size = _size_near(boxes[row, :2], known) if len(known) else np.full(2, min(width, height) / 5)
        boxes[row] = boxes_around(boxes[row, :2], size * min(_USUAL_SPACINGS * spacings[row] / size.max(), 1))
    result = sample.boxes.copy()
    result[sample.points] = clipped(boxes / (width, height, width, height), np.array((0, 0, 1, 1)))
    return replace(sample, boxes=result)


def _spacing(place: np.ndarray, places: np.ndarray) -> float:
    gaps = np.sort(np.hypot(*(places - place).T))[1 : NEIGHBOURS + 1]
    return max(float(gaps.mean()), 4) if len(gaps) else np.inf


def _size_near(place: np.ndarray, known: np.ndarray) -> np.ndarray:
    nearest = np.argsort(np.hypot(*(centres(known) - place).T))[:NEIGHBOURS]
    return np.median(sizes(known[nearest]), 0)
