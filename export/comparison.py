"""Decides whether labelled pictures show that a new model may replace an old one."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtrit

from edge.core.boxes import centres
from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.core.likeness import most_varied, thumbnail
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from edge.detect.loading import cpu_backend
from edge.detect.models.model import Model
from edge.teach.labels.dataset import nearest_class
from groundtruth.classes import in_classes
from groundtruth.dataset import Dataset, find_class
from groundtruth.evaluate import predict, summarise
from groundtruth.metrics import Pair, confusion_matrix

log = logging.getLogger(__name__)

MIN_PICTURES, MIN_ANIMALS = 10, 50
MIN_CLASS_PICTURES, MIN_CLASS_ANIMALS = 5, 20
CONFIDENCE = 0.95
CLASS_TOLERANCE = 0.1  # how much one class's count error may have risen, for all that the labels show
MAX_STRETCHES = 20


@dataclass(frozen=True)
class ErrorChange:
    """How many more mistakes the new model makes, and the bounds that chance leaves on that."""

    total: float
    low: float
    high: float

    @classmethod
    def of(cls, changes: np.ndarray) -> "ErrorChange":
        """Take each picture's change. Neighbours are often alike, so a stretch of them counts as one."""
        stretches = np.array_split(changes, min(len(changes), MAX_STRETCHES))
        sums = np.array([stretch.sum() for stretch in stretches])
        margin = np.inf
        if len(sums) > 1:
            margin = stdtrit(len(sums) - 1, CONFIDENCE) * sums.std(ddof=1) * np.sqrt(len(sums))
        return cls(sums.sum(), sums.sum() - margin, sums.sum() + margin)


@dataclass(frozen=True)
class Mistakes:
    """One model's mistakes, with a row for each picture."""

    total: np.ndarray  # the miscount of all livestock
    by_class: np.ndarray  # the miscount of each of the old model's classes
    misplaced: np.ndarray  # animals that have no box, and boxes that have no animal


class ModelComparison:
    """Compares in the old model's classes, so that a new model's `calf` counts as the old one's `cattle`."""

    def __init__(self, old: Model, new: Model, labelled: Dataset, site_classes: Sequence[str]):
        self._classes, self._new_card = old.card.classes, new.card
        self._needed = _needed_classes(old, new, site_classes)
        self._labelled = labelled
        if labelled.split("train"):
            log.warning("these pictures include the training split, which flatters a model that learnt it")
        log.info("scoring %s", old.path)
        known, backend = in_classes(labelled, self._classes), cpu_backend(old)
        pairs = predict(Detector(old.card, backend), known.samples, known.classes)
        report = summarise(pairs, self._classes, old.card.score_threshold)
        self.old_report = {"name": f"old model, {backend.precision}", **report}
        self._old_found = [found[found.scores >= old.card.score_threshold] for found, _ in pairs]
        self._gap = self._gap_in_evidence([truth.classes for _, truth in pairs])
        if self._gap:
            log.warning("cannot approve: %s", self._gap)

    def fault(self, pairs: Sequence[Pair]) -> str | None:
        """Return why the model that gave `pairs` is not approved, or None."""
        card = self._new_card
        truths = [self._renumbered(truth, card.classes) for _, truth in pairs]
        found = [each[each.scores >= card.score_threshold] for each, _ in pairs]
        new = self._mistakes([self._renumbered(each, card.classes) for each in found], truths)
        old = self._mistakes([self._renumbered(each, self._classes) for each in self._old_found], truths)
        total = ErrorChange.of(new.total - old.total)
        if total.low > 0:
            return "counts worse than the old model"
        if self._gap:
            return "too little evidence"
        for kind in self._needed:
            change = ErrorChange.of(new.by_class[:, kind] - old.by_class[:, kind])
            animals = sum((truth.classes == kind).sum() for truth in truths)
            if change.low > 0:
                return f"counts {self._classes[kind]} worse than the old model"
            if change.high > CLASS_TOLERANCE * animals:
                return f"may count {self._classes[kind]} worse; label more pictures"
        if ErrorChange.of(new.misplaced - old.misplaced).low > 0:
            return "misses or invents more animals than the old model"
        if total.high < 0 or (new.total <= old.total).all():
            return None
        return "differs from the old model within chance; label more pictures"

    def _renumbered(self, rows: Detections, names: Sequence[str]) -> Detections:
        """Return the rows in the old model's classes. Livestock that it lacks gets one more number."""
        numbers = np.array([nearest_class(name, self._classes) for name in names], float)
        is_livestock = [meaning_of(name).species is not None for name in names]
        numbers[np.isnan(numbers) & is_livestock] = len(self._classes)
        rows = rows[~np.isnan(numbers[rows.classes])]
        return replace(rows, classes=numbers[rows.classes].astype(int))

    def _mistakes(self, found: Sequence[Detections], truths: Sequence[Detections]) -> Mistakes:
        counted = np.array([*(meaning_of(name).species is not None for name in self._classes), True])
        counted |= not counted[:-1].any()
        errors, misplaced = [], []
        for shown, truth in zip(found, truths, strict=True):
            # As points, so that a looser box is no mistake.
            points = replace(truth, boxes=np.tile(centres(truth.boxes), 2))
            pair = shown[counted[shown.classes]], points[counted[points.classes]]
            matrix = confusion_matrix([pair], len(counted), threshold=0)
            misplaced.append(matrix[-1].sum() + matrix[:, -1].sum())
            ours, theirs = (np.bincount(rows.classes, minlength=len(counted)) for rows in (shown, truth))
            errors.append(ours - theirs)
        return Mistakes(np.abs(np.array(errors) @ counted), np.abs(errors), np.array(misplaced))

    def _gap_in_evidence(self, labels: Sequence[np.ndarray]) -> str | None:
        """Return what the labels lack, and its cure. `labels` holds each picture's classes."""
        thumbnails = np.array([thumbnail(sample.read()) for sample in self._labelled.samples])
        animals = np.array([np.bincount(each, minlength=len(self._classes)) for each in labels])

        def shortage(name: str, counts: np.ndarray, min_animals: int, min_pictures: int) -> str | None:
            pictures = len(most_varied(thumbnails[counts > 0], min_pictures)) if counts.any() else 0
            if pictures < min_pictures:
                return f"too few different pictures show {name} ({pictures}); label at least {min_pictures}"
            if counts.sum() < min_animals:
                return f"the labels have {counts.sum()} {name}; label at least {min_animals}"
            return None

        is_animal = [meaning_of(name).part is None for name in self._classes]
        is_animal = is_animal if any(is_animal) else [True] * len(is_animal)
        if gap := shortage("animals", animals @ is_animal, MIN_ANIMALS, MIN_PICTURES):
            return gap
        for kind in self._needed:
            if gap := shortage(self._classes[kind], animals[:, kind], MIN_CLASS_ANIMALS, MIN_CLASS_PICTURES):
                return f"{gap}, or name the only classes that the site has with --classes"
        return None


def _needed_classes(old: Model, new: Model, site_classes: Sequence[str]) -> list[int]:
    """Return the old model's classes that the new one must count as well. Raise if it lacks one."""
    classes = old.card.classes
    needed = []
    for name in site_classes:
        if (kind := nearest_class(name, classes)) is not None:
            needed.append(kind)
        elif find_class(name, new.card.classes) is None:
            raise UserError(
                f"--classes: neither model has the class {name!r}; the old one has {', '.join(classes[:20])}"
            )
    if not site_classes:
        meanings = enumerate(map(meaning_of, classes))
        needed = [kind for kind, each in meanings if each.species or each.part] or [*range(len(classes))]
    kept = {nearest_class(name, classes) for name in new.card.classes}
    if lost := [classes[kind] for kind in needed if kind not in kept]:
        raise UserError(
            f"{new.path}: cannot count {', '.join(lost)}, as the old model does; "
            "train it with that too, or name the only classes that the site has with --classes"
        )
    return needed
