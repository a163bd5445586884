"""Matches one model's classes with another's."""

from collections.abc import Sequence

from edge.core.species import meaning_of
from groundtruth.dataset import find_class


def nearest_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the same class, or else its species, so that `calf` and `yak` fall back to `cattle`."""
    if (kind := find_class(name, classes)) is not None:
        return kind
    species = meaning_of(name).species
    return find_class("cattle" if species == "yak" else species, classes) if species else None
