"""Notices careless marks: a picture given twice, an animal marked twice, and animals left unmarked."""

from collections.abc import Sequence

import numpy as np

from edge.core.boxes import centres, iou
from edge.core.detections import Detections
from edge.core.likeness import SAME_PICTURE_LEVELS, largest_changes, thumbnail
from edge.teach.metrics import Pair, is_point, match_quality, matched_labels

_SAME_BOX_IOU = 0.85
_CENTRAL = 0.9  # the match quality of a point in the middle fifth of a box
_DOUBLE_CLICK_SHARE = 0.001  # of the picture's longer side
_FEWEST_UNMARKED = 3
_SURPLUS_SHARE, _UNMARKED_SHARE = 0.4, 0.3  # of a picture's marks
_SURE_QUANTILE = 0.25  # of the scores of marked animals


def repeated_pictures(pictures: Sequence[np.ndarray]) -> dict[int, int]:
    """Map each picture that repeats an earlier one to that one. A repeat would flatter the scores."""
    thumbnails, repeats = np.array([thumbnail(picture) for picture in pictures]), {}
    for row in range(1, len(pictures)):
        changes = largest_changes(thumbnails[:row], thumbnails[row])
        if changes.min() <= SAME_PICTURE_LEVELS / 2:  # small animals barely show in a thumbnail
            repeats[row] = int(changes.argmin())
    return repeats


def double_marks(truth: Detections, size: tuple[int, int]) -> np.ndarray:
    """Return a mask of the marks that repeat another, as from a double click or a point put in a box."""
    points, doubles = is_point(truth), np.zeros(len(truth), bool)
    boxes, spots = truth[~points], centres(truth.boxes[points])
    doubles[~points] = np.tril(iou(boxes.boxes[:, None], boxes.boxes) > _SAME_BOX_IOU, -1).any(1)
    close = np.abs(spots[:, None] - spots).max(2) <= _DOUBLE_CLICK_SHARE * max(size)
    doubles[points] = np.tril(close, -1).any(1) | (match_quality(boxes, truth[points]) > _CENTRAL).any(0)
    return doubles


def half_marked_pictures(pairs: Sequence[Pair]) -> dict[int, int]:
    """Map each picture that seems to lack many marks to the number of sure animals that have none.

    The detections come from a model that did not learn from that picture. A mere overcount is no sign,
    since a hard picture gives one too: the extra animals must be as sure as the marked ones.
    """
    marked_scores = np.concatenate(
        [found.scores[matched_labels(found, truth) >= 0] for found, truth in pairs]
    )
    if not len(marked_scores):
        return {}
    sure_score, pictures = np.quantile(marked_scores, _SURE_QUANTILE), {}
    for row, (found, truth) in enumerate(pairs):
        unmarked = int((matched_labels(found[found.scores >= sure_score], truth) < 0).sum())
        has_surplus = len(found) - len(truth) >= max(_SURPLUS_SHARE * len(truth), _FEWEST_UNMARKED)
        if has_surplus and unmarked >= max(_UNMARKED_SHARE * len(truth), _FEWEST_UNMARKED):
            pictures[row] = unmarked
    return pictures
