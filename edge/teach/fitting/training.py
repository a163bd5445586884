"""Trains the neck and head on random crops of marked tiles."""

import math
from collections.abc import Sequence

import numpy as np

from edge.teach.fitting.graphs import Weights
from edge.teach.fitting.head import CROWD_LAYER, LEVEL_LAYERS, TrainableHead
from edge.teach.fitting.targets import MarkedTile, loss_gradients

STEPS, CROP = 70, 336  # one crop of this many pixels a step
RATE, LAST_LAYER_RATE = 0.008, 0.02  # as shares of each tensor's typical weight
_USUAL_PICTURES = 4  # more get more steps
_WARM_UP_STEPS, _CROWD_TILES = 5, 6
_MOMENTUM, _VARIANCE_MOMENTUM = 0.8, 0.98
_LAST_LAYERS = [f"{layer}.{part}" for layer in (*LEVEL_LAYERS, CROWD_LAYER) for part in ("weight", "bias")]


def fitted(
    head: TrainableHead, start: Weights, pictures: Sequence[Sequence[MarkedTile]], seed: int
) -> Weights:
    """Return the weights after training: with Muon, and with Adam for the last layers.

    The other layers' biases stay, because the weights file holds them as parts of a norm.
    """
    random, weights = np.random.default_rng(seed), dict(start)
    names = [name for name in start if name.endswith(".weight") or name in _LAST_LAYERS]
    scales = {name: float(np.sqrt(np.mean(start[name] ** 2))) for name in names}
    means = {name: np.zeros_like(start[name]) for name in names}
    variances = {name: np.zeros_like(start[name]) for name in _LAST_LAYERS}
    steps = round(STEPS * max(len(pictures) / _USUAL_PICTURES, 1) ** 0.5)
    for step, row in enumerate(np.resize(random.permutation(len(pictures)), steps).tolist(), 1):
        crop = pictures[row][int(random.integers(len(pictures[row])))].random_crop(CROP, random)
        maps, backpropagate = head.forward(weights, crop.tokens, crop.pixels)
        gradients = backpropagate(loss_gradients(maps, crop.targets))
        schedule = min(step / _WARM_UP_STEPS, 1) * (1 - (step - 1) / steps)
        for name in names:
            means[name] += (1 - _MOMENTUM) * (gradients[name] - means[name])
            if name in variances:
                variances[name] += (1 - _VARIANCE_MOMENTUM) * (gradients[name] ** 2 - variances[name])
                spread = np.sqrt(variances[name] / (1 - _VARIANCE_MOMENTUM**step)) + 1e-4
                update = LAST_LAYER_RATE / (1 - _MOMENTUM**step) * means[name] / spread
            else:
                update = RATE * _orthogonalised(means[name])
            weights[name] = weights[name] - schedule * scales[name] * update
    return with_true_crowd(head, weights, pictures)


def _orthogonalised(gradient: np.ndarray) -> np.ndarray:
    """Return the gradient with all its large singular values made equal, and entries of about 1.

    Adam mostly shifts what all tokens share, so it learns a site more slowly and forgets more.
    """
    matrix = gradient.reshape(len(gradient), -1)
    wide = matrix.T if (is_tall := matrix.shape[0] > matrix.shape[1]) else matrix
    values, vectors = np.linalg.eigh(wide @ wide.T)
    gains = math.sqrt(wide.shape[1]) / np.sqrt(values.clip(0) + 1e-4 * values[-1] + 1e-20)
    wide = (vectors * gains) @ vectors.T @ wide
    return np.asarray(wide.T if is_tall else wide, np.float32).reshape(gradient.shape)


def with_true_crowd(
    head: TrainableHead, weights: Weights, pictures: Sequence[Sequence[MarkedTile]]
) -> Weights:
    """Scale the crowd count to add up to the marks. Training on crops leaves it up to a fifth off."""
    tiles = [tile for picture in pictures for tile in picture]
    tiles = tiles[:: math.ceil(len(tiles) / _CROWD_TILES)]
    logits = (head.forward(weights, tile.tokens, tile.pixels)[0][-1] for tile in tiles)
    counted = sum(float(np.logaddexp(0, each).sum()) for each in logits)
    marked = sum(float(tile.targets[-1].sum()) for tile in tiles)
    bias = f"{CROWD_LAYER}.bias"  # a patch holds a small part of an animal, where softplus is exponential
    return weights | {bias: weights[bias] + np.float32(math.log((marked + 1) / (counted + 1)))}


def averaged(runs: Sequence[Weights]) -> Weights:
    """Return the mean of runs from one start. Tensors that no run changed stay exactly as they were."""
    first = runs[0]
    return {name: first[name] + np.mean([run[name] - first[name] for run in runs], 0) for name in first}
