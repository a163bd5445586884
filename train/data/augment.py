"""Training pictures: mosaics of scaled, turned and recoloured crops."""

import logging
import math
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from edge.boxes import centres, clipped, share_inside, sizes
from edge.detect.views import PADDING_GREY, resized
from edge.detections import Detections
from edge.errors import UserError
from train.data.dataset import Sample
from train.recipes import Recipe

log = logging.getLogger(__name__)

MIN_VISIBLE_SHARE = 0.15
MIN_SIDE = 2


class Augmenter:
    def __init__(self, samples: Sequence[Sample], recipe: Recipe, cache_bytes: float = 1e9):
        self._samples, self._recipe, self._cache_bytes = samples, recipe, cache_bytes
        origins = np.array([sample.origin for sample in samples])
        chances = np.bincount(origins)[origins] ** (recipe.set_balance - 1.0)
        self._cumulative_chances = chances.cumsum() / chances.sum()
        self._cached = lru_cache(int(cache_bytes / (2 * (recipe.size * recipe.scales[1]) ** 2)))(self._load)

    def __reduce__(self) -> tuple[type, tuple[Sequence[Sample], Recipe, float]]:
        return Augmenter, (self._samples, self._recipe, self._cache_bytes)  # each loader fills its own cache

    def picture(self, rng: np.random.Generator, side: int, mosaic: bool) -> tuple[np.ndarray, Detections]:
        windows = [(0, 0, side, side)]
        if mosaic and rng.random() < self._recipe.mosaic:
            x, y = rng.integers(side // 4, 3 * side // 4, 2).tolist()
            windows = [(0, 0, x, y), (x, 0, side, y), (0, y, x, side), (x, y, side, side)]
        canvas = np.full((side, side, 3), PADDING_GREY, np.uint8)
        truths = []
        for x1, y1, x2, y2 in windows:
            truth = self._fill(rng, canvas[y1:y2, x1:x2])
            truths.append(
                Detections.certain(truth.boxes + np.array([x1, y1, x1, y1], np.float32), truth.classes)
            )
        return self._recoloured(rng, canvas), Detections.joined(truths)

    def _load(self, index: int) -> np.ndarray | None:
        try:
            image = self._samples[index].read()
        except UserError as error:  # one damaged picture must not end a long run
            log.warning("left out %s", error)
            return None
        shrink = self._recipe.size * self._recipe.scales[1] / max(image.shape)
        if shrink >= 1:
            return image
        return resized(image, math.ceil(image.shape[1] * shrink), math.ceil(image.shape[0] * shrink))

    def _fill(self, rng: np.random.Generator, window: np.ndarray) -> Detections:
        """Draws a random picture into `window`, and gives the animals that show."""
        recipe = self._recipe
        index = min(int(np.searchsorted(self._cumulative_chances, rng.random())), len(self._samples) - 1)
        if (image := self._cached(index)) is None:
            return Detections.certain(np.zeros((0, 4), np.float32), np.zeros(0, int))
        truth = self._samples[index].truth(image.shape[1], image.shape[0])
        turned = rng.random() < recipe.quarter_turn
        flips = rng.random(2) < (0.5, 0.5 if turned else recipe.flip_vertical)
        extent = np.array(window.shape[:2] if turned else window.shape[1::-1])

        start, scale = self._choose_crop(rng, np.array(image.shape[1::-1]), truth.boxes, extent)
        first = np.maximum(start, 0).astype(int)
        stop = np.maximum(
            np.minimum(np.ceil(start + extent / scale), image.shape[1::-1]).astype(int), first + 1
        )
        offset = np.minimum(((first - start) * scale).clip(0).astype(int), extent - 1)
        drawn = np.clip(((stop - first) * scale).round().astype(int), 1, extent - offset)
        patch = np.full((extent[1], extent[0], 3), PADDING_GREY, np.uint8)
        crop = image[first[1] : stop[1], first[0] : stop[0]]
        patch[offset[1] : offset[1] + drawn[1], offset[0] : offset[0] + drawn[0]] = resized(
            crop, *drawn.tolist()
        )
        boxes = (truth.boxes - np.tile(first, 2)) * np.tile(drawn / (stop - first), 2) + np.tile(offset, 2)

        bounds = np.array([*offset, *(offset + drawn)])
        shown = clipped(boxes, bounds)
        kept = (share_inside(boxes, bounds) >= MIN_VISIBLE_SHARE) & (sizes(shown).min(1) >= MIN_SIDE)
        for axis in np.flatnonzero(flips):
            patch = cv2.flip(patch, 1 - int(axis))
            shown[:, [axis, axis + 2]] = extent[axis] - shown[:, [axis + 2, axis]]
        window[:] = cv2.transpose(patch) if turned else patch
        shown = shown[:, [1, 0, 3, 2]] if turned else shown
        return Detections.certain(shown.astype(np.float32), truth.classes)[kept]

    def _choose_crop(
        self, rng: np.random.Generator, image_size: np.ndarray, boxes: np.ndarray, extent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The crop's corner in the picture, and its scale along x and y."""
        recipe = self._recipe
        zoom = recipe.size / image_size.max() * math.exp(rng.uniform(*np.log(recipe.scales)))
        scale = zoom * recipe.stretch ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
        aimed = boxes[rng.integers(len(boxes))] if len(boxes) and rng.random() < recipe.aim else None
        if aimed is not None:
            scale *= min(1, rng.uniform(0.8, 1.3) * (extent / (sizes(aimed) * scale + 1e-6)).min())
        slack = image_size - extent / scale
        start = slack * rng.random(2)
        if aimed is not None:
            start = centres(aimed) - extent / scale * rng.uniform(0.2, 0.8, 2)
        return np.clip(start, np.minimum(slack, 0), np.maximum(slack, 0)), scale

    def _recoloured(self, rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
        hue, saturation, value = rng.uniform(-1, 1, 3) * self._recipe.hsv_gains
        if rng.random() < self._recipe.grey:
            saturation = -1
        levels = np.arange(256)
        tables = ((levels + 180 * hue) % 180, levels * (1 + saturation), levels * (1 + value))
        table = np.dstack(tables).clip(0, 255).astype(np.uint8)
        return cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_RGB2HSV), table), cv2.COLOR_HSV2RGB)
