"""How well a model agrees with its teacher on held-out frames, and the interval that follows from that."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel

from edge.core.detections import Interval
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from edge.detect.interval import rescaled
from edge.detect.models.card import IntervalWeights
from groundtruth.dataset import Sample
from groundtruth.evaluate import predict, summarise

MIN_INTERVAL_FRAMES = 20  # fewer say nothing of the worst frame in twenty


class Agreement(BaseModel):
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


def agreement_of(detector: Detector, frames: Sequence[Sample], threshold: float | None) -> Agreement:
    """Compare whole animals of any class, at `threshold` or else at the one that counts best."""
    classes = detector.card.classes
    is_animal = np.array([meaning_of(name).part is None for name in classes])
    frames = [replace(frame, classes=np.zeros_like(frame.classes)) for frame in frames]
    pairs = []
    for found, truth in predict(detector, frames, classes[:1]):
        animals = found[is_animal[found.classes]]
        pairs.append((replace(animals, classes=np.zeros_like(animals.classes)), truth))
    report = summarise(pairs, ["animal"], threshold)
    count = report["count"]
    return Agreement(
        threshold=report["threshold"],
        frames=len(frames),
        teacher_count=count["true"],
        count=count["found"],
        count_error=count["error"],
        f1=report["f1"],
    )


def why_no_interval(teacher_intervals: Sequence[Interval | None]) -> str | None:
    if None in teacher_intervals:
        return "the teacher has none"
    if len(teacher_intervals) < MIN_INTERVAL_FRAMES:
        return f"that takes {MIN_INTERVAL_FRAMES} held-out frames, so more footage or more --minutes"
    return None


def interval_weights(
    detector: Detector, shape: IntervalWeights, frames: Sequence[Sample], teacher_intervals: np.ndarray
) -> IntervalWeights:
    """Scale each side of `shape` until the detector's interval takes in the teacher's whole interval.

    Agreeing with the teacher is not being right, so the teacher's count cannot stand in for the truth.
    """
    # No scale would widen a margin of zero.
    shape = IntervalWeights(**{side: terms | {"any": max(terms.get("any", 0), 1)} for side, terms in shape})
    detector = Detector(detector.card.model_copy(update={"interval": shape}), detector.backend)
    found = [each for _, each in detector.detect_each(frames, Sample.read)]
    doubts = [each.doubt for each in found if each.doubt]
    is_animal = np.array([meaning_of(name).part is None for name in detector.card.classes])
    counts = np.array([is_animal[each.classes].sum() for each in found])
    lows, highs = teacher_intervals.T
    # An interval rounds its margins down, hence the half animal.
    too_many, too_few = np.maximum(counts - lows, 0) + 0.5, np.maximum(highs - counts, 0) + 0.5
    return IntervalWeights(
        too_many=rescaled(shape, doubts, too_many).too_many, too_few=rescaled(shape, doubts, -too_few).too_few
    )
