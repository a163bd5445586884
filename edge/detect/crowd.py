"""Uses a network's crowd count to adjust how many of its boxes reach the threshold."""

from dataclasses import replace

import numpy as np

from edge.core.detections import Detections

MAX_SHIFT = 1.0  # in log odds; small enough that a crowd count only moves doubtful boxes


def log_odds(scores: np.ndarray) -> np.ndarray:
    scores = np.clip(scores, 1e-5, 1 - 1e-3)
    return np.log(scores / (1 - scores))


def margins(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Return how far each score is above the threshold, in log odds."""
    return log_odds(scores) - log_odds(np.array(threshold))


def shift_log_odds(scores: np.ndarray | float, shift: float) -> np.ndarray:
    """Add `shift` to the scores' log odds."""
    return np.asarray(scores / (scores + (1 - scores) * np.float32(np.exp(-shift))))


def weighed_by_crowd(found: Detections, crowd: float, threshold: float, weight: float) -> Detections:
    """Shift all scores alike, so that the number that reach `threshold` moves towards `crowd`.

    `found` is best first, and `weight` runs from 0, for the boxes alone, to 1, for the crowd count alone.
    """
    boxes = int((found.scores >= threshold).sum())
    wanted = min(round(boxes + weight * (crowd - boxes)), len(found))
    if wanted == boxes:
        return found
    above = margins(found.scores, threshold)
    # Just far enough to take in the last wanted box, or to leave out the first unwanted one.
    shift = 0.01 - above[wanted - 1] if wanted > boxes else -0.01 - above[wanted]
    return replace(found, scores=shift_log_odds(found.scores, float(np.clip(shift, -MAX_SHIFT, MAX_SHIFT))))


def crowd_of_tiles(tiles: list[Detections], merged: int, threshold: float) -> np.ndarray | None:
    """Return a picture's crowd count as a map of one cell, given how many boxes its tiles merged into."""
    if not (maps := [tile.crowd for tile in tiles if tile.crowd is not None]):
        return None
    boxes = sum(int((tile.scores >= threshold).sum()) for tile in tiles)
    # Tiles overlap, so their crowd counts hold as large a share of repeats as their boxes did.
    return np.full((1, 1), sum(crowd.sum() for crowd in maps) * (merged + 1) / (boxes + 1))
