"""`edge-train label`: pre-labels for a person to correct in LabelMe."""

import filecmp
import logging
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from edge.capture.sources import Recording, is_video, media_files
from edge.core.console import progress
from edge.core.disk.files import write_atomically
from edge.core.disk.folders import distinct_files
from edge.core.disk.origins import without_marked_copies
from edge.core.errors import UserError
from edge.core.pictures import size_of
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from edge.report.files.labelme import labelme_file
from groundtruth.dataset import find_class
from groundtruth.formats.yolo import label_path
from groundtruth.sources import read_source

log = logging.getLogger(__name__)


def label_pictures(
    paths: Sequence[Path], detector: Detector, wanted: Sequence[str], out: Path | None = None
) -> tuple[Counter[str], bool]:
    """Write a LabelMe file beside each unlabelled picture. Return counts, and True if all were read."""
    files = distinct_files(file for path in paths for file in _photos(path))
    files = without_marked_copies(files) or files
    names = label_names(detector.card.classes, wanted)
    files = _copy_pictures(files, out) if out else files
    counts: Counter[str] = Counter()
    # An existing file may hold hours of corrections.
    labelled = set() if out else _labelled_elsewhere(paths)
    unlabelled = [path for path in files if path.resolve() not in labelled and not _has_label_file(path)]
    counts["pictures that already had labels"] = len(files) - len(unlabelled)
    recording = Recording(unlabelled)
    for frame, found in progress(detector.detect_frames(recording), "labelling", total=len(unlabelled)):
        path = Path(frame.source)
        if path.with_suffix(".json").exists():
            log.warning("%s: another picture has this name but for its ending; rename one", path)
            continue
        if found.saturated:
            log.warning("%s: the model reached its limit of boxes, so look for missing animals", path)
        found = found[np.array([bool(name) for name in names])[found.classes]]
        write_atomically(
            path.with_suffix(".json"), labelme_file(path.name, size_of(frame.picture), found, names)
        )
        counts["pictures labelled"] += 1
        counts.update(f"{names[kind]} boxes" for kind in found.classes)
    return +counts, not recording.failures


def _has_label_file(picture: Path) -> bool:
    files = label_path(picture.absolute()), picture.with_suffix(".json"), picture.with_suffix(".xml")
    return any(map(Path.exists, files))


def _photos(path: Path) -> list[Path]:
    files = media_files(path)
    if photos := [file for file in files if not is_video(file)]:
        return photos
    raise UserError(f"{files[0]}: a video; take its frames first with `edge-train frames`")


def _labelled_elsewhere(paths: Sequence[Path]) -> set[Path]:
    """Return the pictures that a file for the whole folder labels, as COCO's and CVAT's do."""
    labelled = set()
    for path in filter(Path.is_dir, map(Path.resolve, paths)):
        # An export keeps its labels beside `images`.
        home = next((folder.parent for folder in (path, path.parent) if folder.name == "images"), path)
        with suppress(UserError):  # it has no labels yet
            labelled |= {each.image.resolve() for each in read_source(home).samples if len(each.boxes)}
    return labelled


def _copy_pictures(files: Sequence[Path], out: Path) -> list[Path]:
    """Copy the pictures into `out`, keeping their folders, which tell flights apart. Return the copies."""
    originals = [path.absolute() for path in files if not path.resolve().is_relative_to(out.resolve())]
    if not originals:
        return list(files)
    root = os.path.commonpath([path.parent for path in originals])
    copies = [out / path.relative_to(root) for path in originals]
    for original, copy in zip(originals, copies, strict=True):
        if not copy.exists():
            write_atomically(copy, original.read_bytes())
        elif not filecmp.cmp(original, copy, shallow=False):
            raise UserError(f"{copy}: another picture already has this name; choose a new --out folder")
    return copies


def label_names(classes: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """Return the label name for each of the model's classes, or "" for one that is left out."""
    names = [""] * len(classes)
    for name in wanted:
        if (kind := find_class(name, classes)) is None:
            raise UserError(f"--classes: the model has no class {name!r}; it has {', '.join(classes[:20])}")
        names[kind] = name
    if wanted:
        return names
    meanings = [meaning_of(name) for name in classes]
    if not any(meaning.species for meaning in meanings):
        return list(classes)
    # COCO says `cow`; our models, and so the sets that these labels will join, say `cattle`.
    return [
        ("cattle" if name == "cow" else name) * bool(meaning.species or meaning.part)
        for name, meaning in zip(classes, meanings, strict=True)
    ]
