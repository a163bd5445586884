"""`edge-train eval`: scores a model, and stores the threshold with which it counts best."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge.detect.model import MANIFEST, STARTERS, Model, model_path, open_model
from train.data.sources import read_for_scoring
from train.detectors import open_detector
from train.evaluate import count_scores, predict, summarise

log = logging.getLogger(__name__)

MIN_ANIMALS_TO_TUNE = 20


def score_model(
    name: str,
    data: Sequence[Path],
    split: str | None,
    precision: str | None,
    threshold: float | None,
    store: bool,
) -> dict[str, Any]:
    """A given `threshold` is only tried. Nor is one ever stored from a test or training split."""
    detector = open_detector(name, precision)
    dataset, card = read_for_scoring(data, split), detector.card
    pairs = predict(detector, dataset.samples, dataset.classes)
    path = model_path(name)
    tuning = (
        store
        and threshold is None
        and all(sample.split == "val" for sample in dataset.samples)
        and sum(len(truth) for _, truth in pairs) >= MIN_ANIMALS_TO_TUNE
        and ((path / MANIFEST).is_file() or detector.backend.name == "pytorch")
        and not path.resolve().is_relative_to(STARTERS.resolve())
    )
    report = summarise(pairs, card.classes, None if tuning else threshold or card.score_threshold)
    if report["threshold"] != card.score_threshold and tuning:
        _store_threshold(path, report["threshold"])
        log.info("%s now counts at threshold %.2f, not %.2f", name, report["threshold"], card.score_threshold)
    scenes = sorted({sample.scene for sample in dataset.samples if sample.scene})
    by_scene = {
        scene: [pair for pair, sample in zip(pairs, dataset.samples, strict=True) if sample.scene == scene]
        for scene in scenes
    }
    return report | {
        "scenes": {
            scene: count_scores(own, card.classes, report["threshold"]) for scene, own in by_scene.items()
        }
    }


def _store_threshold(path: Path, threshold: float) -> None:
    change = {"score_threshold": threshold}
    if (path / MANIFEST).is_file():
        manifest = open_model(str(path.absolute())).manifest
        manifest.card = manifest.card.model_copy(update=change)
        Model(path, manifest).save_manifest()
        return
    from edge.detect.model import WEIGHTS
    from train.checkpoint import Checkpoint, checkpoint_file

    if (file := checkpoint_file(path)).name == WEIGHTS and file.with_name(MANIFEST).is_file():
        _store_threshold(file.parent, threshold)  # the graphs point into this file, so it must not change
        return
    checkpoint = Checkpoint.load(file)
    checkpoint.card = checkpoint.card.model_copy(update=change)
    checkpoint.save(file)
