"""A herd model's figures for each scene, on the validation splits of the sets under one folder."""

import argparse
from pathlib import Path

from edge.console import PRECISIONS, table
from edge.detect.detector import Detector
from train.data.sources import read_for_scoring
from train.detectors import open_detector
from train.evaluate import percent, predict, summarise
from train.metrics import Pair

SETS = ("cattle_points", "coco_cattle", "aerial_cattle", "openimages_sheep", "web_cattle", "web_sheep")
SETS += ("barn_topdown", "chute_cattle", "thermal_sheep", "not_livestock")


def pairs_by_scene(detector: Detector, data: Path) -> dict[str, list[Pair]]:
    scenes: dict[str, list[Pair]] = {}
    for name in SETS:
        dataset = read_for_scoring([data / name])
        for sample, pair in zip(
            dataset.samples, predict(detector, dataset.samples, dataset.classes), strict=True
        ):
            scenes.setdefault(sample.scene or name, []).append(pair)
    return scenes


def scores_table(scenes: dict[str, list[Pair]], classes: tuple[str, ...], threshold: float) -> str:
    rows = []
    for scene, pairs in scenes.items():
        report = summarise(pairs, classes, threshold)
        count, with_any = report["count"], sum((found.scores >= threshold).any() for found, _ in pairs)
        scores = (percent(share) for share in (count["error"], report["f1"], report["map50"]))
        rows.append((scene, len(pairs), with_any, count["true"], count["found"], *scores))
    return table(("", "pictures", "with a count", "animals", "counted", "count error", "F1", "mAP50"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="herd")
    parser.add_argument("--precision", choices=PRECISIONS)
    options = parser.parse_args()
    detector = open_detector(options.model, options.precision)
    card = detector.card
    print(f"{options.model}, {detector.backend.precision}, threshold {card.score_threshold}\n")
    print(scores_table(pairs_by_scene(detector, options.data), card.classes, card.score_threshold))


if __name__ == "__main__":
    main()
