"""Calibrates a model's interval on scenes that it never saw, and scores it on each scene left out in turn.

It prints the weights for the `interval` of the model's card.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from edge.core.console import table
from edge.core.detections import Doubt
from edge.detect.detector import Detector
from edge.detect.interval import COVERAGE, SIGNALS, weights_of
from groundtruth.evaluate import percent
from groundtruth.sources import read_for_scoring
from train.models.detectors import open_detector

SETS = ("cattle_points", "coco_cattle", "aerial_cattle", "empty_ground", "thermal_sheep")
PICTURES = 19  # of each scene, evenly spread
# A new scene can surprise where none of the few at hand did.
LEAST_WEIGHTS = {"any": 1, "chance": 0.3, "animals": 0.05}


class Counts(NamedTuple):
    """One scene's pictures."""

    signals: np.ndarray
    counted: np.ndarray
    true: np.ndarray


def counts_by_scene(model: str, data: Path, scenes: list[str]) -> dict[str, Counts]:
    opened = open_detector(model)
    uncalibrated = weights_of(np.zeros((2, len(SIGNALS))))
    detector = Detector(opened.card.model_copy(update={"interval": uncalibrated}), opened.backend)
    samples = [
        (each.scene or name, each) for name in SETS for each in read_for_scoring([data / name]).samples
    ]
    counts = {}
    for scene in scenes:
        own = [sample for name, sample in samples if name == scene]
        own = [own[index] for index in np.unique(np.linspace(0, len(own) - 1, PICTURES).astype(int))]
        found = [detector.detect(sample.read()) for sample in own]
        counts[scene] = Counts(
            np.array([each.doubt.signals for each in found if each.doubt]),
            np.array([len(each) for each in found]),
            np.array([len(sample.classes) for sample in own]),
        )
    return counts


def fitted(scenes: list[Counts]) -> np.ndarray:
    """Return the weights of both margins, each by quantile regression on the errors to its side."""
    signals, counted, true = (np.concatenate(column) for column in zip(*scenes, strict=True))
    tail, pictures = (1 - COVERAGE) / 2, len(true)
    shares = 1 / (true + 3)  # so that errors weigh by their share of the herd
    costs = np.concatenate((np.zeros(len(SIGNALS)), (1 - tail) * shares, tail * shares))
    balance = np.hstack((signals, np.eye(pictures), -np.eye(pictures)))
    bounds = [(LEAST_WEIGHTS.get(name, 0), None) for name in SIGNALS] + [(0, None)] * 2 * pictures
    sides = (counted - true, true - counted)
    return np.array(
        [linprog(costs, A_eq=balance, b_eq=side, bounds=bounds).x[: len(SIGNALS)] for side in sides]
    )


def scored(weights: np.ndarray, scene: Counts) -> tuple[int, int, int, int]:
    """Return the pictures, those whose interval holds the truth, the animals, and the summed widths."""
    doubts = (Doubt(signals, *(weights @ signals + 1e-6)) for signals in scene.signals)
    low, high = np.array([each.interval(total) for each, total in zip(doubts, scene.counted, strict=True)]).T
    return len(low), ((low <= scene.true) & (scene.true <= high)).sum(), scene.true.sum(), (high - low).sum()


def report(scenes: dict[str, Counts], only_scored: list[str]) -> str:
    def without(scene: str | None) -> np.ndarray:
        return fitted([counts for name, counts in scenes.items() if name not in (scene, *only_scored)])

    scores = {name: scored(without(name), counts) for name, counts in scenes.items()}
    scores["all"] = tuple(np.sum(list(scores.values()), 0))
    rows = [
        (name, pictures, percent(held / pictures), percent(width / 2 / animals if animals else None))
        for name, (pictures, held, animals, width) in scores.items()
    ]
    header = ("", "pictures", "holds the truth %", "half-width %")
    return f"{table(header, rows)}\n\n{weights_of(without(None)).model_dump_json()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--unseen",
        nargs="+",
        action="append",
        required=True,
        metavar=("MODEL", "SCENE"),
        help="may be repeated",
    )
    parser.add_argument("--only-scored", nargs="+", default=["thermal_sheep"], metavar="SCENE")
    options = parser.parse_args()
    scenes: dict[str, Counts] = {}
    for model, *names in options.unseen:
        scenes |= counts_by_scene(model, options.data, names)
    print(report(scenes, options.only_scored))


if __name__ == "__main__":
    main()
