"""Boxes for point labels, so that one click per animal can train a detector."""

from dataclasses import replace

import numpy as np

from edge.boxes import boxes_around, clipped, match_in_order, sizes
from edge.detect.detector import Detector
from edge.detections import Detections
from edge.species import meaning_of
from train.data.dataset import Sample
from train.metrics import affinity

LOWEST_SCORE = 0.03  # the point vouches for the animal, so the model need only know its outline
NEIGHBOURS = 3
_MAX_SIZE_RATIO = 2.5
_MIN_CENTRALITY = 0.65  # the point lies in the middle 70% of the box


def with_boxes(sample: Sample, image: np.ndarray, detector: Detector) -> Sample:
    """A point takes the detection centred on it. The rest take their neighbours' size."""
    height, width = image.shape[:2]
    truth = sample.truth(width, height)
    points = truth[sample.points]
    found = detector.with_threshold(LOWEST_SCORE).detect(image)
    found = found[np.array([meaning_of(name).part is None for name in detector.card.classes])[found.classes]]
    boxes = _matched_boxes(found, points)
    matched = sizes(boxes).all(1)
    known = np.concatenate((boxes[matched], truth.boxes[~sample.points]))
    for row in np.flatnonzero(~matched):
        boxes[row] = boxes_around(
            boxes[row, :2], _size_near(boxes[row, :2], known, points.boxes[:, :2], min(width, height))
        )
    result = sample.boxes.copy()
    result[sample.points] = clipped(boxes / (width, height, width, height), np.array((0, 0, 1, 1)))
    return replace(sample, boxes=result)


def _matched_boxes(found: Detections, points: Detections) -> np.ndarray:
    """The points, with a box in the place of each one that a plausible detection claims."""
    closeness = affinity(found, points)
    # A box with several points near its centre holds a group, not an animal.
    closeness[(closeness >= _MIN_CENTRALITY).sum(1) > 2] = 0
    matches = match_in_order(closeness, _MIN_CENTRALITY)
    rows = np.flatnonzero(matches >= 0)
    boxes = points.boxes.copy()
    lengths = sizes(found.boxes[rows]).max(1)
    places = points.boxes[matches[rows], :2]
    for row, place, length in zip(rows, places, lengths, strict=True):
        usual = np.median(lengths[np.argsort(np.hypot(*(places - place).T))[: 2 * NEIGHBOURS + 1]])
        if usual / _MAX_SIZE_RATIO < length < usual * _MAX_SIZE_RATIO:
            boxes[matches[row]] = found.boxes[row]
    return boxes


def _size_near(place: np.ndarray, known: np.ndarray, points: np.ndarray, short_side: int) -> np.ndarray:
    """That of the nearest boxes or, where there are none, the spacing of the points."""
    if len(known):
        distances = np.hypot(*((known[:, :2] + known[:, 2:]) / 2 - place).T)
        return np.median(sizes(known[np.argsort(distances)[:NEIGHBOURS]]), 0)
    gaps = np.sort(np.hypot(*(points - place).T))[1 : NEIGHBOURS + 1]
    return np.full(2, np.clip(gaps.mean() if len(gaps) else np.inf, 8, short_side / 5))
