"""Joins labelled sets. Their types are in `edge`, which reads labels on the device too."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from edge.teach.labels.dataset import Dataset, Sample, find_class

__all__ = ["Dataset", "Sample", "find_class", "merge"]


def merge(datasets: Sequence[Dataset], renames: Mapping[str, str] | None = None) -> Dataset:
    """Join sets by class name, in any letter case. A class renamed to "" is dropped."""
    new_names = {old.casefold(): new for old, new in (renames or {}).items()}
    merged = Dataset([], [])
    numbers: dict[str, int] = {"": -1}
    for origin, dataset in enumerate(datasets):
        names = [new_names.get(name.casefold(), name) for name in dataset.classes]
        for name in names:
            if name.casefold() not in numbers:
                numbers[name.casefold()] = len(merged.classes)
                merged.classes.append(name)
        renumber = np.array([numbers[name.casefold()] for name in names], int)
        for sample in dataset.samples:
            classes = renumber[sample.classes]
            kept = classes >= 0
            merged.samples.append(
                replace(sample, boxes=sample.boxes[kept], classes=classes[kept], origin=origin)
            )
        merged.problems += dataset.problems
        merged.without_label_file += dataset.without_label_file
        merged.not_labelled += dataset.not_labelled
    return merged
