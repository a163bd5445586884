"""Scores any model through the detector that runs it in the field. Needs no torch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edge.core.console import progress, table
from edge.core.errors import UserError
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from edge.teach.metrics import Pair, best_counting_threshold, is_point, miscounts
from groundtruth.dataset import Sample, find_class
from groundtruth.metrics import AREA_RANGES, PrecisionRecallCurve, class_curves

LOWEST_SCORE = 0.001  # average precision needs the unsure detections too


def predict(detector: Detector, samples: Sequence[Sample], label_names: Sequence[str]) -> list[Pair]:
    """Return the detections and the truth for each picture, both in the model's class numbers."""
    numbers = np.array([find_class(name, detector.card.classes) for name in label_names], float)
    labelled = np.unique(np.concatenate([sample.classes for sample in samples]))
    if unknown := [label_names[kind] for kind in labelled if np.isnan(numbers[kind])]:
        raise UserError(
            f"the labels have the class {unknown[0]!r}, "
            f"but the model knows only {', '.join(detector.card.classes[:20])}; "
            "rename or drop it with `edge-train import --rename`"
        )
    pictures = ((sample, sample.read()) for sample in progress(samples, "scoring"))
    pairs = []
    for (sample, image), found in detector.with_threshold(LOWEST_SCORE).detect_each(
        pictures, lambda item: item[1]
    ):
        truth = sample.truth(image.shape[1], image.shape[0])
        pairs.append((found, replace(truth, classes=numbers[truth.classes].astype(int))))
    return pairs


def summarise(pairs: Sequence[Pair], classes: Sequence[str], threshold: float | None) -> dict[str, Any]:
    """Return all scores, at `threshold` or else at the one that counts best."""
    best = best_counting_threshold(_livestock_only(pairs, classes))
    threshold = best if threshold is None else threshold

    curves = [class_curves(pairs, kind) for kind in range(len(classes))]
    boxed = [pair for pair in pairs if not is_point(pair[1]).any()]
    box_curves = curves
    if len(boxed) < len(pairs):
        box_curves = [class_curves(boxed, kind) if boxed else {} for kind in range(len(classes))]

    def scores(kinds: Sequence[int], size: str) -> dict[str, Any]:
        chosen = [[each[kind][size] for kind in kinds if size in each[kind]] for each in (curves, box_curves)]
        return _operating_point(chosen[0], threshold) | _average_precisions(chosen[1])

    every_class = range(len(classes))
    return {
        "pictures": len(pairs),
        **scores(every_class, "all"),
        "threshold": threshold,
        "best_threshold": best,
        "count": count_scores(pairs, classes, threshold),
        "classes": {classes[kind]: scores([kind], "all") for kind in every_class if curves[kind]},
        "sizes": {size: scores(every_class, size) for size in AREA_RANGES if size != "all"},
    }


def count_scores(pairs: Sequence[Pair], classes: Sequence[str], threshold: float) -> dict[str, Any]:
    herds = _livestock_only(pairs, classes)
    errors = miscounts(herds, np.array([threshold]))[:, 0]
    animals = sum(len(truth) for _, truth in herds)
    return {
        "pictures": len(pairs),
        "true": animals,
        "found": animals + int(errors.sum()),
        "mae": float(np.abs(errors).mean()),
        "bias": float(errors.mean()),
        "error": float(np.abs(errors).sum() / animals) if animals else None,
    }


def percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.1f}"


def report_text(report: dict[str, Any]) -> str:
    measures = ("precision", "recall", "f1", "map50", "map75", "map50_95")
    groups = [("all", report), *report["classes"].items(), *report["sizes"].items()]
    rows = [(name, row["labels"], *(percent(row[key]) for key in measures)) for name, row in groups]
    counts = []
    for name, count in (("all", report["count"]), *report["scenes"].items()):
        errors = f"{count['mae']:.2f}", f"{count['bias']:+.2f}", percent(count["error"])
        counts.append((name, count["pictures"], count["true"], count["found"], *errors))
    score_table = table(("", "labels", "P", "R", "F1", "mAP50", "mAP75", "mAP50-95"), rows)
    count_table = table(("", "pictures", "animals", "counted", "MAE", "bias", "count error %"), counts)
    return (
        f"{score_table}\n\n{count_table}\n\nP, R, F1 and counts are at threshold {report['threshold']:.2f}; "
        f"{report['best_threshold']:.2f} counts best here."
    )


def _livestock_only(pairs: Sequence[Pair], classes: Sequence[str]) -> list[Pair]:
    """Keep only the livestock. A set that has none, such as VisDrone, keeps everything."""
    counted = np.array([meaning_of(name).species is not None for name in classes])
    counted |= not counted.any()
    return [(found[counted[found.classes]], truth[counted[truth.classes]]) for found, truth in pairs]


def _operating_point(curves: Sequence[PrecisionRecallCurve], threshold: float) -> dict[str, Any]:
    if not curves:
        return {"labels": 0, "precision": None, "recall": None, "f1": None}
    hits, shown, animals = np.array([curve.tally(threshold) for curve in curves]).T
    precision, recall = float((hits / np.maximum(shown, 1)).mean()), float((hits / animals).mean())
    f1 = 2 * precision * recall / max(precision + recall, 1e-12)
    return {"labels": int(animals.sum()), "precision": precision, "recall": recall, "f1": f1}


def _average_precisions(curves: Sequence[PrecisionRecallCurve]) -> dict[str, float | None]:
    if not curves:
        return dict.fromkeys(("map50", "map75", "map50_95"))
    by_level = np.mean([curve.precisions() for curve in curves], (0, 2))
    return {"map50": float(by_level[0]), "map75": float(by_level[5]), "map50_95": float(by_level.mean())}
