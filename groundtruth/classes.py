"""Matches one model's classes with another's."""

from collections.abc import Sequence

from edge.teach.labels.dataset import nearest_class
from groundtruth.dataset import Dataset, merge


def in_classes(labelled: Dataset, classes: Sequence[str]) -> Dataset:
    """Return the labels renamed to the nearest of `classes`, without those that have none."""
    nearest = {name: nearest_class(name, classes) for name in labelled.classes}
    return merge([labelled], {name: "" if kind is None else classes[kind] for name, kind in nearest.items()})
