"""Marks detections on a picture."""

from collections.abc import Sequence

import cv2
import numpy as np

from edge.core.detections import Detections

_COLOURS = ((255, 196, 0), (0, 220, 255), (255, 80, 200), (120, 255, 80), (255, 110, 60), (170, 140, 255))
_FONT = cv2.FONT_HERSHEY_SIMPLEX
Ints = Sequence[int]


def marked(
    image: np.ndarray, found: Detections, classes: Sequence[str], caption: str = "", scores: bool = True
) -> np.ndarray:
    canvas = image.copy()
    unit = max(*image.shape[:2], 800) / 1600
    boxes = found.boxes.round().astype(int).tolist()
    rows = zip(boxes, found.classes.tolist(), found.scores.tolist(), strict=True)
    for (x1, y1, x2, y2), kind, score in reversed(list(rows)):
        colour = _COLOURS[kind % len(_COLOURS)]
        cv2.rectangle(canvas, (x1, y1), (x2, y2), colour, max(round(min(2.5 * unit, (x2 - x1) / 12)), 1))
        # In a crowd of small animals, labels would hide what they name.
        text = f"{classes[kind]} {score:.2f}" if scores else classes[kind]
        if _text_size(text, 0.6 * unit)[0] <= x2 - x1:
            draw_label(canvas, text, (x1, y1), 0.6 * unit, (0, 0, 0), colour)
    if caption:
        draw_label(canvas, caption, (0, image.shape[0]), 1.1 * unit, (255, 255, 255), (20, 20, 20))
    return canvas


def _text_size(text: str, scale: float) -> tuple[int, int]:
    (width, height), _ = cv2.getTextSize(text, _FONT, scale, 1)
    return width + height, 2 * height


def draw_label(canvas: np.ndarray, text: str, corner: Ints, scale: float, ink: Ints, paper: Ints) -> None:
    """Write text on a filled box, whose bottom left is `corner`."""
    width, height = _text_size(text, scale)
    x, y = corner[0], max(corner[1], height)
    cv2.rectangle(canvas, (x, y - height), (x + width, y), paper, -1)
    start = x + height // 4, y - height // 3
    cv2.putText(canvas, text, start, _FONT, scale, ink, max(round(scale), 1), cv2.LINE_AA)
