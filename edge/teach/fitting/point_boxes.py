"""Gives each point a box, since the head needs an animal's size to choose its level and suppress repeats."""

from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from edge.core.boxes import boxes_around, centres, sizes
from edge.core.detections import Detections
from edge.teach.metrics import is_point, matched_labels

SPACINGS_PER_LENGTH, NEIGHBOURS = 1.2, 3
_LONGEST_SHARE = 0.25  # of the picture, for an animal with no neighbours
_MODEL_SHARE = 0.5


def with_boxes(truth: Detections, found: Detections, size: tuple[int, int]) -> Detections:
    """Return `truth` with a box around each point. `found` has the model's boxes, unsure ones included."""
    if not (points := is_point(truth)).any():
        return truth
    middles, longest = centres(truth.boxes), _LONGEST_SHARE * max(size)
    gaps = KDTree(middles).query(middles, NEIGHBOURS + 1)[0][:, 1:]
    extents = (
        (SPACINGS_PER_LENGTH * gaps.clip(max=longest).mean(1, keepdims=True)).clip(4, longest).repeat(2, 1)
    )
    hits = matched_labels(found, truth)
    rows = hits[hits >= 0]
    extents[rows] = extents[rows] ** (1 - _MODEL_SHARE) * sizes(found.boxes[hits >= 0]) ** _MODEL_SHARE
    return replace(truth, boxes=np.where(points[:, None], boxes_around(middles, extents), truth.boxes))
