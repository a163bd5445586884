"""How well a model agrees with its teacher on held-out frames, and the interval that follows from that."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
from pydantic import BaseModel

from edge.detect.detector import Detector
from edge.detect.interval import COVERAGE, rescaled
from edge.detect.models.card import IntervalWeights
from groundtruth.dataset import Sample
from groundtruth.evaluate import predict, summarise

_DEVIATIONS_IN_MARGIN = NormalDist().inv_cdf((1 + COVERAGE) / 2)


class TeacherAgreement(BaseModel):
    threshold: float
    frames: int
    teacher_count: int
    count: int
    count_error: float  # the summed difference from the teacher's counts, as a share of them
    f1: float

    @property
    def shortfall(self) -> float:
        """Lower is better. Counts alone would reward false boxes that make up for missed animals."""
        return self.count_error + 1 - self.f1


def agreement_of(detector: Detector, frames: Sequence[Sample], threshold: float | None) -> TeacherAgreement:
    """Compare the animals, whatever their classes, at `threshold` or else at the one that counts best."""
    frames = [replace(frame, classes=np.zeros_like(frame.classes)) for frame in frames]
    pairs = [
        (replace(found, classes=np.zeros_like(found.classes)), truth)
        for found, truth in predict(detector, frames, detector.card.classes[:1])
    ]
    report = summarise(pairs, ["animal"], threshold)
    count = report["count"]
    return TeacherAgreement(
        threshold=report["threshold"],
        frames=len(frames),
        teacher_count=count["true"],
        count=count["found"],
        count_error=count["error"],
        f1=report["f1"],
    )


def interval_weights(
    detector: Detector, shape: IntervalWeights, frames: Sequence[Sample], teacher_margins: np.ndarray
) -> IntervalWeights:
    """Scale each side of `shape` to the detector's difference from the teacher and the teacher's own doubt.

    `teacher_margins` has a row for each frame: how many animals too many, and too few, it may have found.
    """
    # No scale would widen a margin of zero.
    shape = IntervalWeights(**{side: terms | {"any": max(terms.get("any", 0), 1)} for side, terms in shape})
    detector = Detector(detector.card.model_copy(update={"interval": shape}), detector.backend)
    results = list(detector.detect_each(frames, Sample.read))
    doubts = [found.doubt for _, found in results if found.doubt]
    differences = np.array([len(found) - len(frame.classes) for frame, found in results])
    # The two errors add as standard deviations do.
    too_many, too_few = np.hypot(differences, teacher_margins.T / _DEVIATIONS_IN_MARGIN)
    return IntervalWeights(
        too_many=rescaled(shape, doubts, too_many.clip(1e-6)).too_many,
        too_few=rescaled(shape, doubts, -too_few).too_few,
    )
