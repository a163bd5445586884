"""Trains the head several times, so that every picture is counted by a run that never saw it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from edge.core.console import progress
from edge.core.detections import Detections
from edge.core.pictures import size_of
from edge.detect.detector import Detector
from edge.detect.models.card import ModelCard
from edge.detect.onnx_runtime import CORES
from edge.detect.tiles import tiles_of, whole_tile
from edge.detect.zoom import ZoomChooser
from edge.teach.fitting.graphs import Weights
from edge.teach.fitting.network import SplitNetwork
from edge.teach.fitting.point_boxes import with_boxes
from edge.teach.fitting.targets import MarkedTile
from edge.teach.fitting.training import averaged, fitted, with_true_crowd
from edge.teach.metrics import THRESHOLDS, Pair, best_counting_threshold

FOLDS = 5
LOWEST_SCORE = float(THRESHOLDS[0])


@dataclass(frozen=True)
class Example:
    """A marked picture, ready to learn from."""

    name: str
    picture: np.ndarray
    truth: Detections
    untaught: Detections  # what the model counted before
    tiles: list[MarkedTile]

    @classmethod
    def of(
        cls,
        name: str,
        picture: np.ndarray,
        truth: Detections,
        network: SplitNetwork,
        untaught: Detector,
        start: Weights,
    ) -> "Example":
        card, size = untaught.card, size_of(picture)
        found = untaught.with_threshold(min(LOWEST_SCORE, card.score_threshold)).detect(picture)
        boxed = with_boxes(truth, found, size)
        # The tiles are those that the detector will cut once it sees these animals.
        zooms, tiles = ZoomChooser(card, size), [whole_tile(picture, card.input_shape)]
        zoom = zooms.fit
        while closer := zooms.for_small_animals(boxed, zoom):
            zoom = closer
        tiles += tiles_of(picture, card.input_shape, zoom)
        marked = []
        for tile in tiles:
            tokens = network.tokens(tile.pixels)
            marked.append(
                MarkedTile.of(tile, tokens, boxed, network.layers.forward(start, tokens, tile.pixels)[0])
            )
        return cls(name, picture, truth, found[found.scores >= card.score_threshold], marked)


@dataclass(frozen=True)
class CrossValidation:
    weights: Weights  # the mean of all runs, so it has learnt from every picture
    threshold: float
    pairs: list[Pair]  # each picture as counted with weights and a threshold that the others chose


def cross_validate(
    network: SplitNetwork, card: ModelCard, start: Weights, examples: Sequence[Example]
) -> CrossValidation:
    # Neighbours in time look most alike, so they are held out together.
    folds = [rows.tolist() for rows in np.array_split(np.arange(len(examples)), min(FOLDS, len(examples)))]

    def train_without(fold: list[int]) -> Weights:
        learnt = [example.tiles for row, example in enumerate(examples) if row not in fold]
        return fitted(network.layers, start, learnt, seed=fold[0])

    threads = ThreadPoolExecutor(min(CORES, len(folds)), "teach")
    try:
        runs = list(progress(threads.map(train_without, folds), "learning", total=len(folds)))
    finally:
        threads.shutdown(cancel_futures=True)
    backends = [network.backend(weights, len(card.classes)) for weights in runs]

    boxes_alone = card.model_copy(update={"crowd_weight": 0, "interval": None})
    faint = [
        (
            Detector(boxes_alone, backend).with_threshold(LOWEST_SCORE).detect(examples[row].picture),
            examples[row].truth,
        )
        for fold, backend in zip(folds, backends, strict=True)
        for row in fold
    ]
    pairs = []
    for fold, backend in zip(folds, backends, strict=True):
        threshold = best_counting_threshold([pair for row, pair in enumerate(faint) if row not in fold])
        detector = Detector(card.model_copy(update={"score_threshold": threshold}), backend)
        pairs += [(detector.detect(examples[row].picture), examples[row].truth) for row in fold]
    mean = with_true_crowd(network.layers, averaged(runs), [example.tiles for example in examples])
    return CrossValidation(mean, best_counting_threshold(faint), pairs)
