"""Learns a site from marked frames, and scores the model before and after."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edge.core.console import progress
from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.pictures import size_of
from edge.detect.detector import Detector
from edge.detect.interval import rescaled
from edge.detect.models.card import ModelCard
from edge.detect.models.model import Model
from edge.teach.checks import double_marks, half_marked_pictures, repeated_pictures
from edge.teach.classes import classes_with_marked, with_classes
from edge.teach.cross_validation import CrossValidation, Example, cross_validate
from edge.teach.fitting.graphs import Weights
from edge.teach.fitting.network import SplitNetwork
from edge.teach.labels.dataset import find_class
from edge.teach.marks import MIN_FRAMES, MarkedFrame
from edge.teach.metrics import CountScores

_F1_SLACK = 0.02  # about one animal in five pictures
_POOR_F1 = 0.6


@dataclass(frozen=True)
class Lesson:
    """A taught model that is not yet saved, with its scores on pictures that it did not learn from."""

    base: Model
    card: ModelCard
    weights: Weights
    pictures: list[str]  # the names of those that were used
    marked: list[int]  # the animals in each
    before: CountScores
    after: CountScores
    warnings: list[str]  # for the person who made the marks

    @property
    def objection(self) -> str | None:
        """Why the taught model must not be used, or None if it is no worse than the one before."""
        before, after = self.before, self.after
        if after.count_error > before.count_error:
            fault = f"miscounts more ({after.count_error:.1%}, against {before.count_error:.1%} before)"
        elif after.f1 < before.f1 - _F1_SLACK:
            fault = f"finds the animals less well (F1 {after.f1:.2f}, against {before.f1:.2f} before)"
        else:
            return None
        cure = "check that every animal is marked, and add pictures"
        return f"the taught model {fault}; keep `{self.base.name}`, or {cure}"

    def summary(self) -> dict[str, Any]:
        """Return the result as plain values. It names no picture, so that a model folder may hold it."""
        return {
            "taught_from": self.base.name,
            "classes": self.card.classes,
            "threshold": self.card.score_threshold,
            "marked": self.marked,
            "before": asdict(self.before),
            "after": asdict(self.after),
        }


def learn(model: Model, frames: Sequence[MarkedFrame]) -> Lesson:
    """Teach the model these frames. Nothing is saved."""
    with tempfile.TemporaryDirectory(prefix="edge-herd-teach.") as scratch:
        return learn_with(SplitNetwork(model, Path(scratch)), frames)


def learn_with(network: SplitNetwork, frames: Sequence[MarkedFrame]) -> Lesson:
    """Teach a network that is kept between lessons, so that its backbone sees no picture twice."""
    model = network.model
    warnings: list[str] = []
    frames = _without_repeats(frames, warnings)
    _check_enough([len(frame.boxes) for frame in frames], warnings)
    card = model.card.model_copy(update={"classes": classes_with_marked(model.card.classes, frames)})
    start = with_classes(network.weights, model.card.classes, card.classes)
    examples = list(_examples(network, start, frames, card.classes, warnings))

    result = cross_validate(network, card, start, examples)
    if careless := half_marked_pictures(result.pairs):
        warnings += [
            f"{examples[row].name}: left out, because at least {unmarked} animals seem to have no mark "
            f"beside the {len(examples[row].truth)} that have one; mark every animal"
            for row, unmarked in careless.items()
        ]
        examples = [example for row, example in enumerate(examples) if row not in careless]
        _check_enough([len(example.truth) for example in examples], warnings)
        result = cross_validate(network, card, start, examples)

    before = CountScores.of([(example.untaught, example.truth) for example in examples])
    after = CountScores.of(result.pairs)
    if after.f1 < _POOR_F1:
        warnings.append(
            f"the taught model agrees poorly with the marks (F1 {after.f1:.2f}); "
            "check that every animal has one, on the middle of its body, and add pictures"
        )
    names, marked = [each.name for each in examples], [len(each.truth) for each in examples]
    return Lesson(model, _calibrated(card, result), result.weights, names, marked, before, after, warnings)


def _without_repeats(frames: Sequence[MarkedFrame], warnings: list[str]) -> list[MarkedFrame]:
    repeats = repeated_pictures([frame.picture for frame in frames])
    warnings += [
        f"{frames[row].name}: left out, because it repeats {frames[first].name}; choose another moment"
        for row, first in repeats.items()
    ]
    return [frame for row, frame in enumerate(frames) if row not in repeats]


def _check_enough(marks: Sequence[int], warnings: Sequence[str]) -> None:
    if (usable := np.count_nonzero(marks)) < MIN_FRAMES:
        shortage = (
            f"teaching needs {MIN_FRAMES} pictures with marked animals, and has {usable}; mark about five"
        )
        raise UserError("\n".join([shortage, *warnings]))


def _examples(
    network: SplitNetwork,
    start: Weights,
    frames: Sequence[MarkedFrame],
    classes: Sequence[str],
    warnings: list[str],
) -> Iterator[Example]:
    card = network.model.card
    untaught = Detector(card, network.backend(network.weights, len(card.classes)))
    for frame in progress(frames, "looking at the pictures"):
        numbers = {name: find_class(name, classes) for name in set(frame.labels)}
        truth = Detections.certain(frame.boxes, np.array([numbers[name] for name in frame.labels], int))
        if (doubles := double_marks(truth, size_of(frame.picture))).any():
            warnings.append(f"{frame.name}: animals with two marks were taken once: {doubles.sum()}")
        yield Example.of(frame.name, frame.picture, truth[~doubles], network, untaught, start)


def _calibrated(card: ModelCard, result: CrossValidation) -> ModelCard:
    """Return the card with the new threshold, and with its interval fitted to the held-out errors."""
    interval = card.interval
    if interval:
        doubts = [found.doubt for found, _ in result.pairs if found.doubt]
        interval = rescaled(
            interval, doubts, np.array([len(found) - len(truth) for found, truth in result.pairs])
        )
    return card.model_copy(update={"score_threshold": result.threshold, "interval": interval})
