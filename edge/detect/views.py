"""How a picture is cut and scaled for the network. Training, calibration and the field all use this."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from edge.pictures import Picture, resized

PADDING_GREY = 114
ONE_PASS_LIMIT = (1088, 1920)  # short and long side: 1080p, as encoders round it up
OVERLAP_SHARE = 0.2
LEVEL_STEP = 4  # an animal just too long for one level's overlap is still 32 pixels at the next


@dataclass(frozen=True)
class InputShape:
    """The largest input that a model should get."""

    width: int
    height: int
    multiple: int | None  # it also takes smaller sides that divide by this; None if its shape is fixed

    @property
    def overlap(self) -> int:
        return round(OVERLAP_SHARE * min(self.width, self.height))


@dataclass(frozen=True)
class View:
    """One pass through the network."""

    pixels: np.ndarray  # RGB bytes, padded at the right and bottom
    window: np.ndarray  # the part of the picture that it shows, as a box
    scale: np.ndarray  # picture pixels per view pixel, along x and y
    level: int  # 0 is the finest

    def to_picture(self, boxes: np.ndarray) -> np.ndarray:
        return (boxes.reshape(-1, 2) * self.scale + self.window[:2]).reshape(-1, 4)


def views_of(picture: Picture, shape: InputShape, finest: float | None = None) -> list[View]:
    """One view up to 1080p. Beyond it: tiles at full resolution, coarser tiles, and the whole.

    With `finest`, a picture of any size is tiled, and the finest tiles have that zoom.
    """
    height, width = picture.shape[:2]
    fit = min(shape.width / width, shape.height / height)
    views: list[View] = []
    level, source = 0, picture
    if finest or needs_tiles(width, height):
        while (zoom := (finest or 1) * float(LEVEL_STEP) ** -level) > 1.25 * fit:
            source = resized(source, math.ceil(width * zoom), math.ceil(height * zoom))
            views += _tiles(source, (width, height), shape, level)
            level += 1
    whole = resized(source, max(round(width * fit), 1), max(round(height * fit), 1))
    return views + _tiles(whole, (width, height), shape, level)


def needs_tiles(width: int, height: int) -> bool:
    return min(width, height) > ONE_PASS_LIMIT[0] or max(width, height) > ONE_PASS_LIMIT[1]


def tile_windows(width: int, height: int, shape: InputShape) -> list[tuple[int, int, int, int]]:
    """Evenly spaced boxes that cover the picture and overlap by at least `shape.overlap`."""

    def starts(length: int, tile: int) -> list[int]:
        count = max(math.ceil((length - shape.overlap) / (tile - shape.overlap)), 1)
        return np.linspace(0, max(length - tile, 0), count).round().astype(int).tolist()

    return [
        (x, y, min(x + shape.width, width), min(y + shape.height, height))
        for y, x in product(starts(height, shape.height), starts(width, shape.width))
    ]


def padded(picture: np.ndarray, width: int, height: int) -> np.ndarray:
    below, right = height - picture.shape[0], width - picture.shape[1]
    if not below and not right:
        return picture
    return cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_CONSTANT, value=(PADDING_GREY,) * 3)


def _tiles(source: np.ndarray, picture_size: tuple[int, int], shape: InputShape, level: int) -> list[View]:
    height, width = source.shape[:2]
    scale = np.array(picture_size, np.float32) / np.array((width, height), np.float32)
    input_size = shape.width, shape.height
    if step := shape.multiple:
        input_size = -(-min(width, shape.width) // step) * step, -(-min(height, shape.height) // step) * step
    return [
        View(
            padded(source[y1:y2, x1:x2], *input_size),
            np.array([x1, y1, x2, y2], np.float32) * np.tile(scale, 2),
            scale,
            level,
        )
        for x1, y1, x2, y2 in tile_windows(width, height, shape)
    ]
