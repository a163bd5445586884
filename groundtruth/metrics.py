"""Detection and counting scores. Average precision follows COCO's definition, with no cap on rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edge.core.boxes import areas, match_in_order
from edge.core.detections import Detections
from edge.teach.metrics import Pair, is_point, match_quality, matched_labels

__all__ = ["AREA_RANGES", "RECALL_LEVELS", "Pair", "PrecisionRecallCurve", "class_curves", "confusion_matrix"]

IOU_LEVELS = np.linspace(0.5, 0.95, 10)
RECALL_LEVELS = np.linspace(0, 1, 101)
AREA_RANGES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """One class's detections over all pictures, best first."""

    scores: np.ndarray
    hits: np.ndarray  # IoU levels x detections
    counted: np.ndarray  # false where a detection belongs to another size range
    animals: int

    def precisions(self) -> np.ndarray:
        """Return the interpolated precision, as IoU levels x recall levels."""
        result = np.zeros((len(self.hits), len(RECALL_LEVELS)))
        for level, (hits, counted) in enumerate(zip(self.hits, self.counted, strict=True)):
            found = hits[counted].cumsum()
            best_from_here = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
            result[level] = np.pad(best_from_here, (0, 1))[
                np.searchsorted(found / self.animals, RECALL_LEVELS)
            ]
        return result

    def tally(self, threshold: float) -> np.ndarray:
        """Return the numbers of hits, detections and animals at IoU 0.5."""
        shown = self.counted[0] & (self.scores >= threshold)
        return np.array([(self.hits[0] & shown).sum(), shown.sum(), self.animals])


def class_curves(pairs: Sequence[Pair], kind: int) -> dict[str, PrecisionRecallCurve]:
    """Return the class's curve for each size range in which it has animals."""
    pairs = [(found[found.classes == kind], truth[truth.classes == kind]) for found, truth in pairs]
    scores = np.concatenate([found.scores for found, _ in pairs])
    order = np.argsort(-scores, kind="stable")
    judged = [_match_to_truth(found, truth) for found, truth in pairs]
    hits, counted = (np.concatenate([part[side] for part in judged], 2)[..., order] for side in (0, 1))
    animals = np.sum([_in_ranges(truth).sum(1) for _, truth in pairs], 0)
    return {
        name: PrecisionRecallCurve(scores[order], hits[index], counted[index], int(animals[index]))
        for index, name in enumerate(AREA_RANGES)
        if animals[index]
    }


def confusion_matrix(pairs: Sequence[Pair], classes: int, threshold: float) -> np.ndarray:
    """Return counts as true class x found class. The last row and column are the background."""
    matrix = np.zeros((classes + 1, classes + 1), int)
    for everything, truth in pairs:
        found = everything[everything.scores >= threshold]
        matches = matched_labels(found, truth)
        np.add.at(matrix, (np.concatenate([truth.classes, [classes]])[matches], found.classes), 1)
        np.add.at(matrix[:, classes], np.delete(truth.classes, matches[matches >= 0]), 1)
    return matrix


def _in_ranges(rows: Detections) -> np.ndarray:
    """Return a mask of size ranges x rows. A point has no size, so it is only in the first range."""
    area = areas(rows.boxes)
    ranges = np.array([(area >= low) & (area <= high) for low, high in AREA_RANGES.values()])
    ranges[1:] &= ~is_point(rows)
    return ranges


def _match_to_truth(found: Detections, truth: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Return which detections are hits and which are scored, as size ranges x IoU levels x detections."""
    hits = np.zeros((len(AREA_RANGES), len(IOU_LEVELS), len(found)), bool)
    counted = np.repeat(_in_ranges(found)[:, None], len(IOU_LEVELS), 1)
    overlaps = match_quality(found, truth)
    near = np.flatnonzero((overlaps >= IOU_LEVELS[0]).any(1))
    for index, wanted in enumerate(_in_ranges(truth)):
        for level, minimum in enumerate(IOU_LEVELS):
            # An animal of the wanted size always comes before one of another size.
            matches = match_in_order(np.where(overlaps[near] >= minimum, overlaps[near] + wanted, 0), minimum)
            rows = near[matches >= 0]
            hits[index, level, rows] = counted[index, level, rows] = wanted[matches[matches >= 0]]
    return hits, counted
