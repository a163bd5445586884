"""`edge-export verify`: does every precision, and every engine, count like the checkpoint?"""

import logging
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edge.core.console import table
from edge.core.errors import UserError
from edge.detect.backend import Backend
from edge.detect.detector import Detector
from edge.detect.loading import cpu_backend
from edge.detect.models.model import WEIGHTS, Model
from edge.detect.models.reference import exact_backend
from export.budget import Budget, Results, accuracy_loss, smooth_count
from export.comparison import ModelComparison
from export.variants import engine_backends
from groundtruth.dataset import Dataset
from groundtruth.evaluate import percent, predict, summarise
from groundtruth.metrics import Pair

log = logging.getLogger(__name__)


def verify(
    model: Model,
    labelled: Dataset,
    budget: Budget,
    state_dir: Path | None,
    old: Model | None = None,
    site_classes: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Return a report for each variant. Its `fault` says how it falls short of the first, or is None.

    With `old`, a variant also needs evidence that it may replace that model, whose report comes last.
    """
    threshold, reports, baseline = model.card.score_threshold, [], None
    comparison = ModelComparison(old, model, labelled, site_classes) if old else None
    for name, backend in _variants(model, state_dir):
        log.info("scoring %s", name)
        try:
            report, pairs = _score(model, backend, labelled)
        except UserError as error:
            if baseline is None:
                raise
            reports.append({"name": name, "fault": str(error)})
            continue
        results = Results([found for found, _ in pairs], report["map50"])
        baseline = baseline or results
        animals = smooth_count(baseline.found, threshold)
        change = smooth_count(results.found, threshold) - animals
        measure, loss = accuracy_loss(baseline, results, threshold)
        fault = budget.fault(loss, change, animals, measure) or (comparison and comparison.fault(pairs))
        reports.append({"name": name, **report, "count_change": change / max(animals, 1), "fault": fault})
    if comparison:
        reports.append(comparison.old_report | {"count_change": None, "fault": None})
    return reports


def verification_table(reports: list[dict[str, Any]]) -> str:
    accuracies = ("mAP50", "small", "medium", "large", "mAP50-95")
    header = ("", *accuracies, "counted", "drift %", "count error %", "verdict")

    def cells(report: dict[str, Any]) -> list[object]:
        if "count" not in report:
            return [None] * (len(header) - 2)
        shares = (report["map50"], *(size["map50"] for size in report["sizes"].values()), report["map50_95"])
        count = report["count"]
        return [
            *map(percent, shares),
            f"{count['found']} of {count['true']}",
            None if (change := report["count_change"]) is None else f"{100 * change:+.1f}",
            percent(count["error"]),
        ]

    return table(header, ([report["name"], *cells(report), report["fault"] or "ok"] for report in reports))


def _score(model: Model, backend: Backend, labelled: Dataset) -> tuple[dict[str, Any], list[Pair]]:
    pairs = predict(Detector(model.card, backend), labelled.samples, labelled.classes)
    return summarise(pairs, model.card.classes, model.card.score_threshold), pairs


def _variants(model: Model, state_dir: Path | None) -> Iterator[tuple[str, Backend]]:
    """Yield a name and a back end for the checkpoint, each precision and each engine."""
    if (model.path / WEIGHTS).is_file() and find_spec("torch"):
        from train.models.checkpoint import Checkpoint
        from train.models.torch_backend import TorchBackend

        yield "checkpoint", TorchBackend(Checkpoint.load(model.path).network)
    for precision, entry in model.manifest.graphs.items():
        if entry.usable:
            yield precision, cpu_backend(model, precision)
        if entry.usable and precision == "int8":
            yield f"{precision} for TensorRT, simulated", exact_backend(model, precision)
    for precision, backend in engine_backends(model, state_dir):
        yield f"{precision} engine", backend
