"""A picture in, each animal once out."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np

from edge.boxes import areas, clipped, suppress_overlaps
from edge.detect.backend import Backend
from edge.detect.card import ModelCard
from edge.detect.merge import merge_views
from edge.detect.views import View, views_of
from edge.detections import Detections
from edge.pictures import Picture
from edge.species import meaning_of

Item = TypeVar("Item")

_WORTH_A_THREAD_S = 0.0025  # handing a picture to another core costs about this much CPU time


class Detector:
    def __init__(self, card: ModelCard, backend: Backend):
        self.card, self.backend = card, backend
        # All whole animals compete, so that one is never two species. A head never hides its body.
        parts = [meaning_of(name).part for name in card.classes]
        self._groups = np.array([parts.index(part) for part in parts])
        self._network_threads = ThreadPoolExecutor(backend.lanes, "network")
        self._quickest_s = math.inf  # that a view has taken

    def with_threshold(self, score_threshold: float) -> "Detector":
        other = copy(self)  # with the same threads
        other.card = self.card.model_copy(update={"score_threshold": score_threshold})
        return other

    def detect(self, picture: Picture, zoom: float | None = None) -> Detections:
        """`picture` is upright RGB of any size. `zoom` sets the scale of its finest tiles."""
        return self._finish(*self._start(picture, zoom))

    def detect_each(
        self, items: Iterable[Item], picture_of: Callable[[Item], Picture]
    ) -> Iterator[tuple[Item, Detections]]:
        """In order. Reads and prepares the next pictures while the network is busy."""
        waiting: deque[tuple[Item, list[View], Future[list[Detections]]]] = deque()

        def oldest() -> tuple[Item, Detections]:
            item, views, pending = waiting.popleft()
            return item, self._finish(views, pending)

        for item in items:
            waiting.append((item, *self._start(picture_of(item))))
            while len(waiting) > 1 and (
                waiting[0][2].done()
                or sum(len(views) for _, views, _ in islice(waiting, 1, None)) >= self.backend.lanes
            ):
                yield oldest()
        while waiting:
            yield oldest()

    def _start(
        self, picture: Picture, zoom: float | None = None
    ) -> tuple[list[View], Future[list[Detections]]]:
        views = views_of(picture, self.card.input_shape, zoom)
        if self._quickest_s * len(views) > _WORTH_A_THREAD_S:
            return views, self._network_threads.submit(self._run, views)
        (done := Future[list[Detections]]()).set_result(self._run(views))
        return views, done

    def _run(self, views: list[View]) -> list[Detections]:
        started = time.perf_counter()
        found = self.backend.run([view.pixels for view in views], self.card.score_threshold)
        self._quickest_s = min(self._quickest_s, (time.perf_counter() - started) / len(views))
        return found

    def _finish(self, views: list[View], pending: Future[list[Detections]]) -> Detections:
        found = [self._distinct(rows, view) for rows, view in zip(pending.result(), views, strict=True)]
        overlap = round(self.card.input_shape.overlap * float(views[0].scale.max()))  # in picture pixels
        return merge_views(found, views, self._groups, overlap)

    def _distinct(self, rows: Detections, view: View) -> Detections:
        saturated = self.card.row_limit is not None and len(rows) >= self.card.row_limit
        rows = replace(rows, boxes=clipped(view.to_picture(rows.boxes), view.window), saturated=saturated)
        rows = rows[areas(rows.boxes) > 0]  # those that lay in the padding
        return rows[suppress_overlaps(rows.boxes, rows.scores, self._groups[rows.classes], self.card.nms_iou)]
