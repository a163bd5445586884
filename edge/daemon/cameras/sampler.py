"""Takes a second look at a frame now and then, to keep those that the model is least sure of."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.pictures import Picture
from edge.daemon.cameras.setup import CameraSetup
from edge.herd.tally import Livestock
from edge.report.files.review import Review

log = logging.getLogger(__name__)

EVERY_S = 10
FAINT_SHARE = 0.3  # of the threshold
DISPUTED_DOUBT = 100  # more than scores near the threshold ever give


def doubt(scores: np.ndarray, threshold: float) -> float:
    """Return how many scores are near the threshold, divided by the square root of the count."""
    borderline = np.exp(-((np.log(scores / threshold) / 0.5) ** 2)).sum()
    return round(float(borderline / math.sqrt(1 + (scores >= threshold).sum())), 4)


def _labelled(found: Detections, livestock: Livestock) -> Detections:
    """Return the detections that are livestock, or parts of it."""
    return found[np.array([bool(each.species or each.part) for each in livestock.meanings])[found.classes]]


class Sampler:
    """Works on its own thread, so that a slow disk never makes a live camera drop a frame."""

    def __init__(self, setup: CameraSetup, folder: Path):
        assert setup.detector
        self._setup, self._folder = setup, folder / "review" / setup.name
        self._threshold = setup.detector.card.score_threshold
        self._low_threshold_detector = setup.detector.with_threshold(FAINT_SHARE * self._threshold)
        self._thread = ThreadPoolExecutor(1, f"{setup.name} review")
        self._pending: Future[None] | None = None
        self._due, self._warned = -math.inf, False

    def see(self, moment: float | None, picture: Picture) -> None:
        """Sample a video's frame if one is due. `moment` is None for a still, which is always sampled."""
        if moment is not None and moment < self._due:
            return
        if self._is_free():
            self._due = (moment or 0) + EVERY_S
            self._pending = self._thread.submit(self._warn_on_failure, partial(self._sample, picture))

    def keep_disputed(self, picture: Picture, found: Detections, checker: Livestock, gap: int) -> None:
        """Offer a frame whose two counts were `gap` animals apart, with the checker's boxes."""
        if self._is_free():
            labelled = _labelled(found, checker)
            offer = partial(self._offer, picture, labelled, checker, DISPUTED_DOUBT + gap)
            self._pending = self._thread.submit(self._warn_on_failure, offer)

    def close(self) -> None:
        self._thread.shutdown()

    @cached_property
    def _review(self) -> Review:
        return Review(self._folder, self._setup.settings.review_mb * 1e6)

    def _is_free(self) -> bool:
        """Return True once the last frame has been dealt with. A recording waits for that."""
        if self._pending and (self._pending.done() or self._setup.recording):
            self._pending.result()
            self._pending = None
        return not self._pending

    def _sample(self, picture: Picture) -> None:
        livestock = self._setup.livestock
        found = _labelled(self._low_threshold_detector.detect(picture, video=self), livestock)
        self._offer(
            picture, found[found.scores >= self._threshold], livestock, doubt(found.scores, self._threshold)
        )

    def _offer(self, picture: Picture, found: Detections, model: Livestock, score: float) -> None:
        name = time.strftime("%Y%m%d_%H%M%S")
        self._review.offer(name, picture, found, model.classes, score, model.counted_by)

    def _warn_on_failure(self, job: Callable[[], None]) -> None:
        try:
            job()
        except (OSError, UserError) as error:
            if not self._warned:
                log.warning("%s: a frame was not kept for review: %s", self._setup.name, error)
            self._warned = True
