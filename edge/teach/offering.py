"""Chooses the frames that would teach most: those that the model doubts, and no two alike."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edge.capture.frame import Frame
from edge.core.console import progress
from edge.core.detections import Detections
from edge.core.likeness import is_blank, most_varied, pixel_changes, thumbnail
from edge.core.pictures import resized, size_of
from edge.detect.detector import Detector

FRAMES = 5
FAINT_SHARE = 0.3  # of the threshold; lower scores add nothing to a frame's doubt
_CANDIDATES_PER_FRAME = 3  # the model looks at no more, since it is slow
_MAX_SAMPLED, _MIN_SAMPLED = 100, 20
_MAX_SAMPLED_PIXELS = 2e8  # limits the memory that large frames take


@dataclass(frozen=True)
class OfferedFrame:
    frame: Frame
    guess: Detections


def doubt(scores: np.ndarray, threshold: float) -> float:
    """Return how many scores are near the threshold, divided by the square root of the count."""
    borderline = np.exp(-((np.log(scores / threshold) / 0.5) ** 2)).sum()
    return round(float(borderline / math.sqrt(1 + (scores >= threshold).sum())), 4)


def offer_frames(detector: Detector, frames: Iterable[Frame], count: int = FRAMES) -> list[OfferedFrame]:
    """Return up to `count` frames in their own order, each with the model's guess."""
    sampled = [frame for frame in _evenly_sampled(frames) if not is_blank(resized(frame.picture, 320, 320))]
    if not sampled:
        return []
    thumbnails = np.array([thumbnail(frame.picture) for frame in sampled])
    rows = sorted(most_varied(thumbnails, _CANDIDATES_PER_FRAME * count))
    threshold = detector.card.score_threshold
    lenient = detector.with_threshold(FAINT_SHARE * threshold)
    found = [lenient.detect(sampled[row].picture) for row in progress(rows, "choosing frames")]
    doubts = np.array([doubt(each.scores, threshold) for each in found])
    return [
        OfferedFrame(sampled[rows[index]], found[index][found[index].scores >= threshold])
        for index in sorted(_most_useful(thumbnails[rows], doubts, count))
    ]


def _evenly_sampled(frames: Iterable[Frame]) -> list[Frame]:
    """Return at most `_MAX_SAMPLED` evenly spaced frames of a stream whose length is not known."""
    kept, every = [], 1
    for index, frame in enumerate(frames):
        if index % every == 0:
            kept.append(frame)
        room = _MAX_SAMPLED_PIXELS / math.prod(size_of(frame.picture))
        if len(kept) > min(max(room, _MIN_SAMPLED), _MAX_SAMPLED):
            kept, every = kept[::2], 2 * every
    return kept


def _most_useful(thumbnails: np.ndarray, doubts: np.ndarray, count: int) -> list[int]:
    """Choose frames one by one, by their doubt times their difference from those already chosen."""
    chosen, differences = list[int](), np.full(len(doubts), 255.0)
    for _ in range(min(count, len(doubts))):
        chosen.append(row := int(((doubts + 0.1) * differences).argmax()))
        differences = np.minimum(differences, pixel_changes(thumbnails, thumbnails[row]).mean(1))
    return chosen
