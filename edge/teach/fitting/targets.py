"""What the head should give for a marked tile, and the loss's gradients, as in `expert`'s training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from edge.core.boxes import centres, sizes
from edge.core.detections import Detections
from edge.detect.tiles import Tile
from edge.teach.fitting.head import HEAT, KINDS, PATCH, SIDES, STRIDES, sigmoid

BOX_GAIN, SPECIES_GAIN, CROWD_GAIN = 0.5, 0.5, 0.5
USUAL_REACH = 3.0  # cells from an animal's centre to a side of its box, where the side's logit is 0
BEST_SIZE = 7  # cells; an animal belongs to the level on which it is nearest to this
SPREAD, MIN_SPREAD = 0.15, 0.55  # of a peak: as a share of the box's side, and at least in cells
PEAK_RADIUS = 5  # cells
CLASS_MARGIN = 1.0  # in log odds
CROWD_WINDOWS = (4, 12)  # patches
BACKGROUND_WEIGHT = 0.003  # of each cell's class logits, where a whole animal's weigh 1


@dataclass(frozen=True)
class MarkedTile:
    tokens: np.ndarray
    pixels: np.ndarray
    targets: list[np.ndarray]  # a map for each level, and last the animals in each patch

    @classmethod
    def of(
        cls, tile: Tile, tokens: np.ndarray, truth: Detections, untaught: Sequence[np.ndarray]
    ) -> "MarkedTile":
        """`truth` has a box for each animal, in picture pixels. `untaught` has the head's maps so far."""
        middles = centres(truth.boxes)
        truth = truth[((middles >= tile.window[:2]) & (middles <= tile.window[2:])).all(1)]
        boxes = (truth.boxes - np.tile(tile.window[:2], 2)) / np.tile(tile.scale, 2)
        levels = [
            _level_targets(boxes, truth.classes, untaught[level], level) for level in range(len(STRIDES))
        ]
        return cls(tokens, tile.pixels, [*levels, _density(boxes / PATCH, np.array(tokens.shape[1::-1]))])

    def random_crop(self, side: int, random: np.random.Generator) -> "MarkedTile":
        """Return up to `side` pixels each way, cut on the coarsest level's grid."""
        step = STRIDES[-1]
        # Starts beyond the edge are moved back in, so that the edges are seen about as often as the middle.
        last = np.maximum(-((side - np.array(self.pixels.shape[:2])) // step), 0)
        beyond = side // step // 2
        top, left = step * random.integers(-beyond, last + beyond + 1).clip(0, last)

        def cut(cells: np.ndarray, stride: int) -> np.ndarray:
            return cells[top // stride : (top + side) // stride, left // stride : (left + side) // stride]

        targets = list(map(cut, self.targets, (*STRIDES, PATCH)))
        return MarkedTile(cut(self.tokens, PATCH), cut(self.pixels, 1), targets)


def loss_gradients(maps: Sequence[np.ndarray], targets: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the loss's gradient for each of the head's maps."""
    return [*map(_level_gradient, maps[:-1], targets), _crowd_gradient(maps[-1], targets[-1])]


def _level_targets(boxes: np.ndarray, classes: np.ndarray, untaught: np.ndarray, level: int) -> np.ndarray:
    """Return the level's wanted channels, and one more with the weight of each cell's box and class."""
    # The short side counts most, because animals in a row stand flank to flank.
    extents = sizes(boxes).min(1) ** (2 / 3) * sizes(boxes).max(1) ** (1 / 3)
    best_levels = np.log2(extents / (BEST_SIZE * STRIDES[0])).clip(0, len(STRIDES) - 1)
    distances = np.abs(best_levels - level)[:, None]
    boxes, grid = boxes / STRIDES[level], np.array(untaught.shape[1::-1])
    cells, peaks = _peaks(boxes, grid)
    rows = cells[..., 1] * grid[0] + cells[..., 0]

    wanted = np.zeros((grid.prod(), untaught.shape[2] + 1), np.float32)
    targets, weights = wanted[:, :-1], wanted[:, -1]
    np.maximum.at(targets[:, HEAT], rows, peaks * ((0.9 - distances) / 0.3).clip(0, 1))
    # The next levels learn the box too, so that a stray peak there is suppressed as a repeat.
    near, nearest = peaks * (1.5 - distances).clip(0, 1), np.zeros(len(targets))
    np.maximum.at(nearest, rows, near)
    own = (near > 0) & (near >= nearest[rows])
    reaches = np.concatenate((cells + 0.5 - boxes[:, None, :2], boxes[:, None, 2:] - cells - 0.5), 2)
    targets[rows[own], SIDES] = np.log(reaches[own].clip(0.25) / USUAL_REACH)
    weights[rows[own]] = (near * peaks / (peaks**2).sum(1, keepdims=True))[own]
    targets[:, KINDS] = untaught.reshape(len(targets), -1)[:, KINDS]
    targets[rows[own], KINDS] = _corrected(targets[rows[own], KINDS], classes[own.nonzero()[0]])
    return wanted.reshape(grid[1], grid[0], -1)


def _corrected(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return class logits in which the right class leads by the margin, changed as little as can be."""
    is_right = np.arange(logits.shape[1]) == classes[:, None]
    right = logits[is_right][:, None]
    best_rival = np.where(is_right, -np.inf, logits).max(1, keepdims=True)
    right = right + (best_rival + CLASS_MARGIN - right).clip(0) / 2
    return np.where(is_right, right, np.minimum(logits, right - CLASS_MARGIN))


def _peaks(boxes: np.ndarray, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells around each animal, and on them a Gaussian that tops at 1."""
    steps = np.arange(-PEAK_RADIUS, PEAK_RADIUS + 1)
    middles = centres(boxes).clip(0, grid - 0.01)[:, None]
    cells = middles.astype(int) + np.stack(np.meshgrid(steps, steps), 2).reshape(-1, 2)
    spreads = (SPREAD * sizes(boxes)).clip(MIN_SPREAD)[:, None]
    peaks = np.exp(-(((cells + 0.5 - middles) / spreads) ** 2).sum(2) / 2)
    peaks *= ((cells >= 0) & (cells < grid)).all(2)
    return cells.clip(0, grid - 1), peaks / peaks.max(1, keepdims=True)


def _density(boxes: np.ndarray, grid: np.ndarray) -> np.ndarray:
    def spread(axis: int) -> np.ndarray:
        offsets = np.arange(grid[axis]) + 0.5 - centres(boxes)[:, axis, None]
        return np.asarray(softmax(-((offsets / (0.25 * sizes(boxes)[:, axis, None]).clip(0.5)) ** 2) / 2, 1))

    return (spread(1).T @ spread(0))[..., None].astype(np.float32)


def _level_gradient(level: np.ndarray, targets: np.ndarray) -> np.ndarray:
    gradient, targets, weights = np.empty_like(level), targets[..., :-1], targets[..., -1:]
    # Quality focal loss: the cross-entropy times the squared error.
    logits, wanted = level[..., HEAT], targets[..., HEAT]
    heat = sigmoid(logits)
    errors, entropy = heat - wanted, np.logaddexp(0, logits) - wanted * logits
    gradient[..., HEAT] = errors * (errors**2 + 2 * entropy * heat * (1 - heat))
    # Huber loss on the logarithms of the sides.
    gradient[..., SIDES] = BOX_GAIN * weights * (4 * (level[..., SIDES] - targets[..., SIDES])).clip(-1, 1)
    # Huber loss on the class logits. Pushing the right class ever higher would wipe out those not shown.
    drifts = (level[..., KINDS] - targets[..., KINDS]).clip(-1, 1)
    gradient[..., KINDS] = SPECIES_GAIN * (weights + BACKGROUND_WEIGHT) * drifts
    return gradient


def _crowd_gradient(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Return the gradient of the mean count error, over windows of several sizes and the whole crop."""
    errors = (np.logaddexp(0, logits) - wanted)[..., 0]
    rows, columns = np.indices(errors.shape)
    signs = []
    for side in (*CROWD_WINDOWS, max(errors.shape)):
        windows = rows // side * errors.shape[1] + columns // side
        signs.append(np.sign(np.bincount(windows.ravel(), errors.ravel()))[windows])
    return np.asarray(CROWD_GAIN * np.mean(signs, 0, np.float32)[..., None] * sigmoid(logits))
