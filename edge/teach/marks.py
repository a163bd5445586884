"""Pictures with a point or a box on each animal, and the folder that they are read from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edge.capture.photos import PHOTO_SUFFIXES
from edge.core.disk.folders import files_under
from edge.core.errors import UserError
from edge.core.species import meaning_of
from edge.teach.labels.box_table import BOX_COLUMNS, read_box_table
from edge.teach.labels.collecting import LabelSource, one_sample_per_picture, read_json
from edge.teach.labels.dataset import Sample
from edge.teach.labels.guesses import CHECKED, is_unchecked_guess
from edge.teach.labels.labelme import is_labelme, read_labelme
from edge.teach.labels.pictures import PictureIndex
from edge.teach.labels.points import POINT_COLUMNS, SCENES, read_points
from edge.teach.labels.tables import read_table

log = logging.getLogger(__name__)

MIN_FRAMES, MAX_FRAMES = 3, 60
_NOT_COUNTED = "other"


@dataclass(frozen=True)
class MarkedFrame:
    name: str  # for messages
    picture: np.ndarray  # upright RGB
    boxes: np.ndarray  # corners in pixels, one row for each animal; a point is a box of no size
    labels: Sequence[str]  # each animal's class, such as cattle, calf or yak


def read_marks(
    path: Path, aliases: Mapping[str, str] | None = None, trust_guesses: bool = False
) -> list[MarkedFrame]:
    """Read a folder's LabelMe files and tables, or one table. `aliases` renames classes.

    Any bad mark raises a UserError, because an animal without its mark would be learnt as background.
    """
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; check the path")
    folder = path if path.is_dir() else path.parent
    files = files_under(folder)
    pictures = [file for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    source, guesses = LabelSource(folder, PictureIndex(pictures)), []
    for file in files if path.is_dir() else [path]:
        with source.noting_problems():
            if file.suffix.lower() in (".csv", ".tsv") and file.name != SCENES:
                layout, rows = read_table(file, BOX_COLUMNS, POINT_COLUMNS)
                (read_points if layout == POINT_COLUMNS else read_box_table)(source, file, rows)
            elif file.suffix.lower() == ".json" and is_labelme(content := read_json(file)):
                if not trust_guesses and is_unchecked_guess(file, content):
                    guesses.append(file)
                else:
                    read_labelme(source, file, content)
    samples = one_sample_per_picture(source.dataset)
    if problems := source.dataset.problems:
        raise UserError(problems[0] + (f" (and {len(problems) - 1} more)" if problems[1:] else ""))
    marked = {sample.image.with_suffix(".json") for sample in samples}  # a table may stand in for a guess
    _check_number(path, len(samples), [file for file in guesses if file not in marked])
    renames = {old.casefold(): new for old, new in (aliases or {}).items()}
    names = [renames.get(name.casefold(), name) for name in source.dataset.classes]
    return [_frame_of(sample, names) for sample in samples]


def _check_number(path: Path, marked: int, guesses: Sequence[Path]) -> None:
    if guesses:
        unchecked = f"{len(guesses)} with the model's own guess unchanged, such as {guesses[0].name}"
        cure = f"correct them in LabelMe, or tick `{CHECKED}` or add --trust-guesses if they are right"
        if marked < MIN_FRAMES:
            raise UserError(
                f"{path}: needs {MIN_FRAMES} checked pictures and has {marked}, beside {unchecked}; {cure}"
            )
        log.warning("pictures passed over: %s; %s", unchecked, cure)
    if not marked:
        raise UserError(
            f"{path}: has no marks, in LabelMe files or a points.csv; "
            f"get pictures to correct with `edge-herd teach {path} --offer DIR`"
        )
    if not MIN_FRAMES <= marked <= MAX_FRAMES:
        raise UserError(
            f"{path}: teaching takes {MIN_FRAMES} to {MAX_FRAMES} marked pictures, not {marked}; "
            + ("mark about five" if marked < MIN_FRAMES else "choose fewer, or use `edge-train fit`")
        )


def _frame_of(sample: Sample, names: Sequence[str]) -> MarkedFrame:
    picture = sample.read()
    truth = sample.truth(picture.shape[1], picture.shape[0])
    whole_animals = np.array([name != _NOT_COUNTED and not meaning_of(name).part for name in names], bool)
    truth = truth[whole_animals[truth.classes]]
    return MarkedFrame(str(sample.image), picture, truth.boxes, [names[kind] for kind in truth.classes])
