"""Scores counts against labels. `groundtruth.metrics` adds average precision to these."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.core.boxes import centres, iou, match_in_order, sizes
from edge.core.detections import Detections

THRESHOLDS = np.arange(5, 96) / 100

Pair = tuple[Detections, Detections]  # one picture's detections, best first, and its truth


def is_point(truth: Detections) -> np.ndarray:
    return (sizes(truth.boxes) == 0).all(1)


def match_quality(found: Detections, truth: Detections) -> np.ndarray:
    """Return each pair's IoU. A point scores 1 at a box's centre, 0.5 at its edge, and 0 outside."""
    result = iou(found.boxes[:, None].astype(float), truth.boxes.astype(float))
    points = is_point(truth)
    from_centres = truth.boxes[points, :2] - centres(found.boxes)[:, None]
    offsets = np.abs(from_centres) / sizes(found.boxes)[:, None]
    result[:, points] = np.where(offsets.max(2) <= 0.5, 1 - offsets.max(2), 0)
    return result


def miscounts(pairs: Sequence[Pair], thresholds: np.ndarray) -> np.ndarray:
    """Return the count minus the truth, as pictures x thresholds."""
    return np.array([(found.scores[:, None] >= thresholds).sum(0) - len(truth) for found, truth in pairs])


def best_counting_threshold(pairs: Sequence[Pair]) -> float:
    errors = np.abs(miscounts(pairs, THRESHOLDS)).sum(0)
    # With few pictures the errors are ragged and their minimum is luck, so smooth them first.
    smooth = np.convolve(np.pad(errors, 4, "edge"), np.hanning(11)[1:-1], "valid")
    valley = np.flatnonzero(np.isclose(smooth, smooth.min()))
    return float(THRESHOLDS[valley[len(valley) // 2]])


def matched_labels(found: Detections, truth: Detections) -> np.ndarray:
    """Return the row of `truth` that each detection hits, or -1."""
    return match_in_order(match_quality(found, truth), 0.5)


@dataclass(frozen=True)
class CountScores:
    """How well a model counts some marked pictures."""

    counts: list[int]  # one for each picture
    count_error: float  # the summed miscount of each picture, over the number of animals
    f1: float  # of the boxes against the marks, whatever their classes
    right_class: float  # the share of the animals found that got the class of their mark

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> "CountScores":
        counts = [len(found) for found, _ in pairs]
        animals = max(sum(len(truth) for _, truth in pairs), 1)
        hits = right = 0
        for found, truth in pairs:
            rows = matched_labels(found, truth)
            hits += int((rows >= 0).sum())
            right += int((found.classes[rows >= 0] == truth.classes[rows[rows >= 0]]).sum())
        miscount = sum(abs(len(found) - len(truth)) for found, truth in pairs)
        return cls(counts, miscount / animals, 2 * hits / (animals + sum(counts)), right / max(hits, 1))
