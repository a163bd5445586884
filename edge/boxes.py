"""Geometry of corner boxes (x1, y1, x2, y2). Functions of two arrays broadcast over their rows."""

import cv2
import numpy as np


def sizes(boxes: np.ndarray) -> np.ndarray:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def boxes_around(points: np.ndarray, extents: np.ndarray) -> np.ndarray:
    return np.concatenate((points - extents / 2, points + extents / 2), -1)


def areas(boxes: np.ndarray) -> np.ndarray:
    extents = np.maximum(sizes(boxes), 0)
    return extents[..., 0] * extents[..., 1]


def clipped(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return np.clip(boxes, windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]])


def share_inside(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return areas(clipped(boxes, windows)) / np.maximum(areas(boxes), 1e-9)


def iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = areas(clipped(first, second))
    return shared / np.maximum(areas(first) + areas(second) - shared, 1e-9)


def overlapping_pairs(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers of every two boxes that overlap, in both orders, without an n x n table."""
    order = np.argsort(boxes[:, 0], kind="stable")
    rows = np.arange(len(boxes))
    counts = np.maximum(np.searchsorted(boxes[order, 0], boxes[order, 2]) - rows - 1, 0)
    left = np.repeat(rows, counts)
    right = left + 1 + np.arange(len(left)) - np.repeat(counts.cumsum() - counts, counts)
    first, second = order[left], order[right]
    touching = (boxes[first, 1] < boxes[second, 3]) & (boxes[second, 1] < boxes[first, 3])
    first, second = first[touching], second[touching]
    return np.concatenate((first, second)), np.concatenate((second, first))


def suppress_overlaps(
    boxes: np.ndarray, scores: np.ndarray, groups: np.ndarray, max_iou: float
) -> np.ndarray:
    """Greedy non-maximum suppression inside each group, with no cap. Gives the kept rows, best first."""
    rectangles = np.hstack((boxes[:, :2], sizes(boxes))).astype(np.float64)
    kept = cv2.dnn.NMSBoxesBatched(rectangles, scores, groups.astype(np.int32), 0.0, max_iou)  # type: ignore[arg-type]
    return np.asarray(kept, np.intp)


def match_in_order(affinity: np.ndarray, minimum: float) -> np.ndarray:
    """Each row in turn takes its best free column with at least `minimum`. Gives the columns, or -1."""
    matches = np.full(len(affinity), -1)
    free = np.ones(affinity.shape[1], bool)
    for row in np.flatnonzero((affinity >= minimum).any(1)):
        offers = np.where(free, affinity[row], -np.inf)
        column = len(offers) - 1 - offers[::-1].argmax()  # a tie goes to the last, as in COCO's scoring
        if offers[column] >= minimum:
            matches[row], free[column] = column, False
    return matches
