"""How near `edge-train distil` brings a model to its teacher on one camera, by the true labels.

The footage is the camera's training split, without its labels. Scores are on its validation split. Neither
model should have been trained on this camera. The target is 3 points of count error, in 15 minutes.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.core.console import table
from groundtruth.dataset import Sample, find_class
from groundtruth.evaluate import percent, summarise
from groundtruth.sources import read_source
from train.models.detectors import open_detector


def scores(model: str, samples: list[Sample], classes: list[str]) -> tuple[float, list[object]]:
    """Return the count error, and the cells of a row."""
    card = (detector := open_detector(model)).card
    numbers, pairs = np.array([find_class(name, card.classes) for name in classes]), []
    for sample in samples:  # at the model's own threshold, to which its interval belongs
        truth = sample.truth(*(image := sample.read()).shape[1::-1])
        pairs.append((detector.detect(image), replace(truth, classes=numbers[truth.classes])))
    report = summarise(pairs, card.classes, card.score_threshold)
    count, coverage, half_width = report["count"], None, None
    if card.interval:
        lows, highs = np.array([found.doubt.interval(len(found)) for found, _ in pairs]).T
        truths = np.array([len(truth) for _, truth in pairs])
        coverage = ((lows <= truths) & (truths <= highs)).mean()
        half_width = (highs - lows).sum() / 2 / truths.sum()
    shares = count["error"], report["f1"], coverage, half_width
    counted = f"{count['found']} of {count['true']}"
    return count["error"], [detector.backend.precision, counted, *map(percent, shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="cattle_points")
    parser.add_argument("--camera", default="barn_aisle", help="how its pictures' names start")
    parser.add_argument("--start", required=True)
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--minutes", default="15")
    parser.add_argument("--out", required=True, metavar="MODEL")
    options = parser.parse_args()
    dataset = read_source(options.data)
    footage, unseen = (
        [sample for sample in dataset.split(split) if sample.image.name.startswith(options.camera)]
        for split in ("train", "val")
    )
    if not footage or not unseen:
        parser.error(f"--camera: no pictures of both splits have names that start with {options.camera}")

    flags = [f"--{name}={getattr(options, name)}" for name in ("start", "teacher", "minutes", "out")]
    command = [sys.executable, "-m", "train.cli", "distil", *(sample.image for sample in footage), *flags]
    started = time.monotonic()
    failed = subprocess.run(command, stdout=sys.stderr).returncode
    minutes, times = (time.monotonic() - started) / 60, os.times()
    if failed and not Path(options.out).exists():  # a model without INT8 is still scored
        sys.exit(failed)

    models = {"start": options.start, "teacher": options.teacher, "distilled": options.out}
    results = {name: scores(model, unseen, dataset.classes) for name, model in models.items()}
    header = "", "precision", "counted", "count error %", "F1", "interval holds %", "half-width %"
    print(table(header, ([name, *cells] for name, (_, cells) in results.items())))
    print(
        f"\n{100 * (results['distilled'][0] - results['teacher'][0]):+.1f} points of count error against the "
        f"teacher, in {minutes:.1f} minutes ({(times.children_user + times.children_system) / 60:.1f} of CPU)"
    )


if __name__ == "__main__":
    main()
