"""Finds each animal in a picture once: scales and tiles it, runs the network and merges the boxes."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from copy import copy
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from edge.capture.frame import Frame
from edge.core.boxes import areas, clipped, suppress_overlaps
from edge.core.detections import Detections
from edge.core.pictures import Picture, size_of
from edge.core.species import meaning_of
from edge.detect.backend import Backend
from edge.detect.crowd import MAX_SHIFT, crowd_of_tiles, shift_log_odds, weighed_by_crowd
from edge.detect.interval import NEAR_MISS_SHIFT, doubt_about
from edge.detect.merge import merge_tiles
from edge.detect.models.card import ModelCard
from edge.detect.tiles import Tile, tiles_of, whole_tile
from edge.detect.zoom import ZoomChooser

Item = TypeVar("Item")

_THREAD_COST_S = 0.0025  # handing a picture to another core costs about this much CPU time
_SEARCH_SHARE = 0.2  # of a video's network passes, that may be spent searching empty frames


class _PendingPicture(NamedTuple):
    """A picture whose pass through the network as a single tile has been started."""

    picture: Picture
    whole: Tile
    future: Future[list[Detections]]


class Detector:
    def __init__(self, card: ModelCard, backend: Backend):
        self.card, self.backend = card, backend
        self._own_card = card  # keeps the model's own threshold, which always chooses the zoom
        # All whole animals compete, so that one is never two species. A head never hides its body.
        parts = [meaning_of(name).part for name in card.classes]
        self._groups = np.array([parts.index(part) for part in parts])
        self._network_threads = ThreadPoolExecutor(backend.lanes, "network")
        self._quickest_s = math.inf  # the shortest time that a tile has taken
        self._search_debts: dict[Hashable, float] = {}  # passes that each video has spent in vain

    def with_threshold(self, score_threshold: float) -> "Detector":
        other = copy(self)  # with the same threads
        other.card = self.card.model_copy(update={"score_threshold": score_threshold})
        return other

    def detect(self, picture: Picture, zoom: float | None = None, video: Hashable = None) -> Detections:
        """Return the animals in an upright RGB picture. Without a `zoom`, their size sets the scale.

        `video` names the camera or file of a frame, so that an empty scene is only searched now and then.
        """
        return self._finish(self._start(picture), zoom, video)

    def detect_frames(self, frames: Iterable[Frame]) -> Iterator[tuple[Frame, Detections]]:
        return self.detect_each(
            frames, lambda frame: frame.picture, lambda frame: None if frame.time is None else frame.source
        )

    def detect_each(
        self,
        items: Iterable[Item],
        picture_of: Callable[[Item], Picture],
        video_of: Callable[[Item], Hashable] = lambda _: None,
    ) -> Iterator[tuple[Item, Detections]]:
        """Yield each item with its detections, in order, preparing the next while the network runs."""
        waiting: deque[tuple[Item, _PendingPicture]] = deque()

        def oldest() -> tuple[Item, Detections]:
            item, pending = waiting.popleft()
            return item, self._finish(pending, None, video_of(item))

        for item in items:
            waiting.append((item, self._start(picture_of(item))))
            while len(waiting) > 1 and (waiting[0][1].future.done() or len(waiting) > self.backend.lanes):
                yield oldest()
        while waiting:
            yield oldest()

    def _start(self, picture: Picture) -> _PendingPicture:
        whole = whole_tile(picture, self.card.input_shape)
        if self._quickest_s > _THREAD_COST_S:
            return _PendingPicture(picture, whole, self._network_threads.submit(self._run, [whole]))
        (done := Future[list[Detections]]()).set_result(self._run([whole]))
        return _PendingPicture(picture, whole, done)

    def _finish(self, pending: _PendingPicture, zoom: float | None, video: Hashable) -> Detections:
        overview = self._postprocess(pending.future.result()[0], pending.whole)
        if zoom:
            found, _ = self._detect_at_zoom(pending, overview, zoom)
        else:
            found, zoom = self._search_zooms(pending, overview, video)
        threshold = self.card.score_threshold
        counted = found[found.scores >= threshold] if threshold > self._lowest_score else found
        if not self.card.interval:
            return counted
        doubt = doubt_about(found, len(counted), zoom, self._own_card)
        return replace(counted, doubt=doubt, saturated=counted.saturated or doubt.too_dense)

    def _search_zooms(
        self, pending: _PendingPicture, overview: Detections, video: Hashable
    ) -> tuple[Detections, float]:
        """Zoom in while animals look too small or none is found. Return the best result and its zoom."""
        zooms = ZoomChooser(self._own_card, size_of(pending.picture))
        best = latest = overview
        zoom, debt = zooms.fit, max(self._search_debts.get(video, 0) - _SEARCH_SHARE, 0)
        best_zoom, may_search = zoom, not debt
        while closer := zooms.for_small_animals(latest, zoom) or (
            may_search and zooms.for_searching(latest, zoom)
        ):
            zoom = closer
            latest, passes = self._detect_at_zoom(pending, overview, zoom)
            if zooms.improves(latest, best):
                best, best_zoom, debt = latest, zoom, 0
            else:
                debt += passes * may_search
        if video is not None:
            self._search_debts[video] = debt
        return best, best_zoom

    def _detect_at_zoom(
        self, pending: _PendingPicture, overview: Detections, zoom: float
    ) -> tuple[Detections, int]:
        """Return the merged detections of the whole picture and its tiles, and the number of tiles."""
        if not (tiles := tiles_of(pending.picture, self.card.input_shape, zoom)):
            return overview, 0
        found = [*map(self._postprocess, self._run(tiles), tiles), overview]
        all_tiles = [*tiles, replace(pending.whole, level=tiles[-1].level + 1)]
        threshold = self._own_card.score_threshold
        # Sure boxes are merged by themselves, so that a lower threshold only adds to them.
        sure = merge_tiles(
            [part[part.scores >= threshold] for part in found], all_tiles, self._groups, self.card
        )
        merged = sure
        if self._lowest_score < threshold:
            everything = merge_tiles(found, all_tiles, self._groups, self.card)
            merged = Detections.joined([sure, everything[everything.scores < threshold]])
        finest = [part for part, tile in zip(found, tiles, strict=False) if not tile.level]
        return replace(merged, crowd=crowd_of_tiles(finest, len(sure), threshold)), len(tiles)

    @property
    def _lowest_score(self) -> float:
        own = self._own_card.score_threshold
        if self.card.interval:  # boxes just under the threshold are not counted, but they widen it
            own = float(shift_log_odds(own, -NEAR_MISS_SHIFT))
        return min(self.card.score_threshold, own)

    def _run(self, tiles: list[Tile]) -> list[Detections]:
        min_score = self._lowest_score
        if self.card.crowd_weight:  # the crowd count may lift lower scores over the threshold
            min_score = float(shift_log_odds(min_score, -MAX_SHIFT))
        started = time.perf_counter()
        found = self.backend.run([tile.pixels for tile in tiles], min_score)
        self._quickest_s = min(self._quickest_s, (time.perf_counter() - started) / len(tiles))
        return found

    def _postprocess(self, rows: Detections, tile: Tile) -> Detections:
        """Move one tile's raw rows to picture pixels, suppress overlaps and apply the crowd count."""
        card, crowd = self._own_card, rows.crowd
        saturated = card.row_limit is not None and len(rows) >= card.row_limit
        rows = Detections(
            clipped(tile.to_picture(rows.boxes), tile.window), rows.scores, rows.classes, saturated, crowd
        )
        rows = rows[areas(rows.boxes) > 0]  # those that lay in the padding
        rows = rows[suppress_overlaps(rows.boxes, rows.scores, self._groups[rows.classes], card.nms_iou)]
        if crowd is None:
            return rows
        rows = weighed_by_crowd(rows, float(crowd.sum()), card.score_threshold, card.crowd_weight)
        return rows[rows.scores >= self._lowest_score]
