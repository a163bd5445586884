"""The teacher's labels for a site's frames. Each frame has a file, so that labelling can resume."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from edge.capture.photos import read_photo
from edge.core.console import progress
from edge.core.disk.files import write_atomically
from edge.core.errors import UserError
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from groundtruth.dataset import Dataset, Sample, find_class
from train.commands.distil.footage import MIN_FRAMES, SiteFrame
from train.commands.labelling import label_names
from train.commands.scoring import MIN_ANIMALS_TO_TUNE

log = logging.getLogger(__name__)


class TeacherLabels(BaseModel):
    boxes: list[list[float]]  # corners as fractions of the frame
    names: list[str]
    margins: tuple[float, float] | None  # of its interval: too many, and too few
    saturated: bool


@dataclass(frozen=True)
class LabelledSite:
    dataset: Dataset  # its validation split is the held-out frames
    teacher_margins: np.ndarray | None  # for each held-out frame; None if the teacher has no interval


def label_frames(
    frames: Sequence[SiteFrame], folder: Path, teacher: Detector, is_late: Callable[[], bool]
) -> None:
    """Label the frames in order. Once `is_late`, stop as soon as there are enough to go on with."""
    names = _taught_names(teacher)
    usable, animals = 0, [0, 0]
    for frame in progress(frames, "labelling"):
        if not (file := _label_file(folder, frame)).exists():
            if usable >= MIN_FRAMES and min(animals) >= MIN_ANIMALS_TO_TUNE and is_late():
                return
            labels = _labels_of(read_photo(folder / frame.name), teacher, names)
            write_atomically(file, labels.model_dump_json().encode())
        if not (labels := TeacherLabels.model_validate_json(file.read_bytes())).saturated:
            usable += 1
            animals[frame.held_out] += len(labels.names)


def read_labels(frames: Sequence[SiteFrame], folder: Path, classes: Sequence[str], name: str) -> LabelledSite:
    """Return the labelled frames, adding any new classes to `classes`. `name` names the footage in errors."""
    dataset, margins, saturated = Dataset(list(classes), []), [], 0
    for frame in frames:
        if not (file := _label_file(folder, frame)).exists():
            continue
        if (labels := TeacherLabels.model_validate_json(file.read_bytes())).saturated:
            saturated += 1
            continue
        kinds = {}
        for label in dict.fromkeys(labels.names):
            if find_class(label, dataset.classes) is None:
                dataset.classes.append(label)
            kinds[label] = find_class(label, dataset.classes)
        boxes = np.array(labels.boxes, np.float32).reshape(-1, 4)
        numbers = np.array([kinds[label] for label in labels.names], int)
        split = "val" if frame.held_out else "train"
        dataset.samples.append(Sample(folder / frame.name, boxes, numbers, split))
        margins += [labels.margins] * frame.held_out
    if saturated:
        log.warning("left out %d frames that are too crowded for the teacher to count", saturated)
    taught, held_out = (sum(len(each.classes) for each in dataset.split(side)) for side in ("train", "val"))
    if min(taught, held_out) < MIN_ANIMALS_TO_TUNE or len(dataset.samples) < MIN_FRAMES:
        raise UserError(
            f"{name}: in {len(dataset.samples)} frames the teacher finds {taught} animals to learn from and "
            f"{held_out} to check with, but {MIN_FRAMES} frames and {MIN_ANIMALS_TO_TUNE} animals of each "
            "are needed; add footage with animals, or make a better --teacher with `edge-herd teach`"
        )
    return LabelledSite(dataset, None if None in margins else np.array(margins))


def _label_file(folder: Path, frame: SiteFrame) -> Path:
    return (folder / frame.name).with_suffix(".json")


def _taught_names(teacher: Detector) -> list[str]:
    """Return the name of each of the teacher's classes, or "" for one that is not passed on."""
    card = teacher.card
    names = (
        card.classes if card.backbone else label_names(card.classes, ())
    )  # a user taught these to `expert`
    return ["" if meaning_of(name).part else name for name in names]


def _labels_of(image: np.ndarray, teacher: Detector, names: Sequence[str]) -> TeacherLabels:
    found = teacher.detect(image)
    found = found[np.array([bool(name) for name in names])[found.classes]]
    return TeacherLabels(
        boxes=(found.boxes / np.tile(image.shape[1::-1], 2)).tolist(),
        names=[names[kind] for kind in found.classes],
        margins=(found.doubt.too_many, found.doubt.too_few) if found.doubt else None,
        saturated=found.saturated,
    )
