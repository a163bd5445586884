"""Adds the classes that a site's marks name to those that a model has."""

from collections.abc import Sequence

import numpy as np

from edge.core.errors import UserError
from edge.core.species import meaning_of
from edge.teach.fitting.graphs import Weights
from edge.teach.fitting.head import KINDS, LEVEL_LAYERS
from edge.teach.labels.dataset import find_class, nearest_class
from edge.teach.marks import MarkedFrame

_NEW_CLASS_HANDICAP = 0.5  # in log odds, so that a new class wins only where it has been learnt


def classes_with_marked(known: Sequence[str], frames: Sequence[MarkedFrame]) -> tuple[str, ...]:
    """Return the known classes, followed by the new ones. A name such as `Cow` is not new beside `cattle`."""
    classes = list(known)
    for frame in frames:
        for name in dict.fromkeys(frame.labels):
            if find_class(name, classes) is not None:
                continue
            if not meaning_of(name).species:
                raise UserError(
                    f"{frame.name}: the class {name!r} is not known as livestock; correct its spelling, "
                    f"or say what it is, as in --class '{name}=sheep' or --class '{name}=other'"
                )
            classes.append(name.lower())
    return tuple(classes)


def with_classes(weights: Weights, known: Sequence[str], classes: Sequence[str]) -> Weights:
    """Return weights with an output for each new class, which starts as a copy of its nearest kin."""
    kin = [nearest_class(name, known) or 0 for name in classes[len(known) :]]
    rows = [*range(KINDS.start + len(known)), *(KINDS.start + kind for kind in kin)]
    widened = {
        f"{layer}.{part}": weights[f"{layer}.{part}"][rows]
        for layer in LEVEL_LAYERS
        for part in ("weight", "bias")
    }
    for layer in LEVEL_LAYERS:
        widened[f"{layer}.bias"][KINDS.start + len(known) :] -= np.float32(_NEW_CLASS_HANDICAP)
    return weights | widened
