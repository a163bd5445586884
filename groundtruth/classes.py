"""Matches one model's classes with another's."""

from collections.abc import Sequence

from edge.core.species import meaning_of
from groundtruth.dataset import Dataset, find_class, merge


def nearest_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the same class, or else its species, so that `calf` and `yak` fall back to `cattle`."""
    if (kind := find_class(name, classes)) is not None:
        return kind
    species = meaning_of(name).species
    return find_class("cattle" if species == "yak" else species, classes) if species else None


def in_classes(labelled: Dataset, classes: Sequence[str]) -> Dataset:
    """Return the labels renamed to the nearest of `classes`, without those that have none."""
    nearest = {name: nearest_class(name, classes) for name in labelled.classes}
    return merge([labelled], {name: "" if kind is None else classes[kind] for name, kind in nearest.items()})
