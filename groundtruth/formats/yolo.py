"""The YOLO layout: `data.yaml`, pictures, and a text file of labels for each."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from edge.capture.photos import PHOTO_SUFFIXES
from edge.core.boxes import centres, sizes
from edge.core.disk.files import read_text
from edge.core.disk.folders import files_under
from edge.core.errors import UserError
from edge.teach.labels.collecting import (
    MAX_LABEL_MEGABYTES,
    SPLIT_NAMES,
    LabelSource,
    PictureLabels,
    class_name,
)
from edge.teach.labels.pictures import PictureIndex
from groundtruth.dataset import Dataset
from groundtruth.formats.yolo_rows import LabelFile, read_label_files

CLASS_LIST_SUFFIXES = (".names", ".labels")
_YAML = (".yaml", ".yml")
_OTHER_LABELS = (".json", ".xml")


def read_yolo(data_yaml: Path) -> Dataset:
    """Read a YOLO set. Pictures with no label file are backgrounds, unless labels seem misplaced."""
    settings = _read_settings(data_yaml)
    names = _class_names(data_yaml, settings)
    dataset = Dataset(list(dict.fromkeys(names)), [])
    source = LabelSource(data_yaml.parent, dataset=dataset)
    splits = {
        key: [
            picture
            for entry in (entries if isinstance(entries, list) else [entries])
            for picture in _pictures(source, _locate_split(data_yaml, settings, key, str(entry)))
        ]
        for key, entries in settings.items()
        # CVAT adds a list for each subset, whatever its name.
        if entries and (key in SPLIT_NAMES or str(entries).lower() == f"{key}.txt")
    }
    for key, pictures in splits.items():
        files, bare = _label_files(dataset, pictures, SPLIT_NAMES.get(key))
        read_label_files(source, names, files, keypoints=bool(settings.get("kpt_shape")))
        if bare and not files and _has_labels(data_yaml.parent, splits.values()):
            dataset.not_labelled += len(bare)
            dataset.problems.append(
                f"{label_path(bare[0]).parent}: has no label file for any `{key}` picture; put them there"
            )
        else:
            dataset.without_label_file += len(bare)
            for picture in bare:
                PictureLabels(dataset, picture).finish(SPLIT_NAMES.get(key))
    if not dataset.samples and not dataset.problems:
        raise UserError(f"{data_yaml}: names no pictures; set `train` and `val` to their folders")
    return dataset


def find_data_yaml(path: Path) -> Path | None:
    """Return the dataset's YAML file: `path` itself, or the one at the top of that folder."""
    if path.is_file():
        return path if path.suffix.lower() in _YAML else None
    found = sorted(
        file for file in path.iterdir() if file.suffix.lower() in _YAML and not file.name.startswith(".")
    )
    usual = [file for file in found if file.stem.lower() in ("data", "dataset")] or found
    if len(usual) > 1:
        raise UserError(f"{path}: holds several YAML files; give the one that describes the dataset")
    return usual[0] if usual else None


def is_yolo(text: str) -> bool:
    return bool(re.match(r"\s*\d+(\.0+)?([ \t]+-?[\d.,]+(e-\d+)?){4}", text))


def class_list(root: Path, files: Sequence[Path]) -> list[str]:
    """Return the class names from a file such as classes.txt, for labels with no `data.yaml`."""
    lists = filter(_is_class_list, files)
    options = {tuple(filter(None, map(class_name, read_text(path, 1).splitlines()))) for path in lists}
    if len(options) != 1:
        fault = "its class lists differ" if options else "nothing names the classes of its YOLO labels"
        raise UserError(
            f"{root}: {fault}; "
            "give each folder that has a data.yaml or classes.txt as a source of its own, or add one"
        )
    return list(options.pop())


def _is_class_list(path: Path) -> bool:
    return path.name.lower() in ("classes.txt", "labels.txt") or path.suffix.lower() in CLASS_LIST_SUFFIXES


def write_labels(image: Path, boxes: np.ndarray, classes: np.ndarray) -> None:
    rows = np.hstack((centres(boxes), sizes(boxes)))
    lines = [
        " ".join([str(kind), *(f"{value:.6f}" for value in (row if row[2:].any() else row[:2]))]) + "\n"
        for kind, row in zip(classes, rows, strict=True)
    ]
    path = label_path(image)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(lines))


def write_data_yaml(folder: Path, classes: Sequence[str], splits: Sequence[str]) -> None:
    settings = {split: f"images/{split}" for split in splits} | {"names": dict(enumerate(classes))}
    (folder / "data.yaml").write_text(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True), "utf-8")


def label_path(image: Path) -> Path:
    """Return a picture's label file: under `labels` in place of `images`, or else beside it."""
    parts = list(image.with_suffix(".txt").parts)
    places = [index for index, part in enumerate(parts[:-1]) if part.lower() == "images"]
    if places and not image.with_suffix(".txt").exists():
        parts[places[-1]] = "labels" if parts[places[-1]].islower() else "Labels"
    return Path(*parts)


def _read_settings(data_yaml: Path) -> dict[str, Any]:
    try:
        # BaseLoader keeps every value as text, so that a class called `no` or `007` keeps its name.
        settings = yaml.load(read_text(data_yaml, max_megabytes=1), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{data_yaml}: not valid YAML ({' '.join(str(error).split())}); correct it") from None
    if not isinstance(settings, dict):
        raise UserError(f"{data_yaml}: expected the keys `train`, `val` and `names`")
    return {key.lower(): value for key, value in settings.items() if value not in ("null", "~")}


def _class_names(data_yaml: Path, settings: dict[str, Any]) -> list[str]:
    names, count = settings.get("names"), str(settings.get("nc", ""))
    if not names and count.isdecimal() and int(count) <= 10_000:
        return [f"class{index}" for index in range(int(count))]
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise UserError(f"{data_yaml}: `names` must list the classes, or number them from 0 with no gaps")
    if count and count != str(len(names)):
        raise UserError(f"{data_yaml}: `nc` is {count} but `names` has {len(names)}; correct or remove `nc`")
    return [class_name(name) for name in names]


def _locate_split(data_yaml: Path, settings: dict[str, Any], key: str, entry: str) -> Path | None:
    """Return the folder or the list of pictures that an entry means."""
    home, stated = data_yaml.parent, Path(entry.replace("\\", "/"))
    as_written = home / str(settings.get("path") or ".").replace("\\", "/") / stated
    # A download keeps the paths of its maker's machine, and Roboflow writes ../train for a folder beside it.
    endings = [Path(*stated.parts[start:]) for start in range(len(stated.parts) or 1)]
    beside = [home / ending for ending in endings if ending == stated or ending != Path("images")]
    roboflow = "roboflow" in settings
    first = beside[1:2] if roboflow and ".." in stated.parts else []  # there may be another export above
    tried = list(dict.fromkeys((*first, as_written, *beside)))
    location = next((path for path in tried if path.exists()), None)
    if location is None and key != "test" and not (roboflow and key != "train"):  # it names empty splits too
        raise UserError(
            f"{data_yaml}: `{key}` not found; tried {', '.join(map(str, tried))}; correct the path"
        )
    return location


def _pictures(source: LabelSource, location: Path | None) -> list[Path]:
    if location is None or location.is_dir():
        return files_under(location, PHOTO_SUFFIXES) if location else []
    pictures, index = [], cache(lambda: PictureIndex(files_under(source.root, PHOTO_SUFFIXES)))
    for line_number, line in enumerate(read_text(location, MAX_LABEL_MEGABYTES).splitlines(), 1):
        if not line.strip():
            continue
        stated, place = Path(line.strip().replace("\\", "/")), Path(f"{location}:{line_number}")
        with source.noting_problems():
            if not os.path.isfile(picture := location.parent / stated):  # noqa: PTH113 (a long line would raise)
                picture = index().find(place, stated)  # CVAT puts data/ before each path
                if stated.parent.name not in ("", picture.parent.name):
                    raise UserError(f"{place}: {stated} not found; add the picture, or correct the path")
            pictures.append(picture)
    return pictures


def _label_files(
    dataset: Dataset, pictures: Sequence[Path], split: str | None
) -> tuple[list[LabelFile], list[Path]]:
    """Return the label files, and the pictures that have none. A doubtful picture goes to the problems."""
    files, bare, doubts, match_in = [], [], [], cache(_match_by_loose_names)
    for picture in pictures:
        if (path := label_path(picture)).exists():
            files.append(LabelFile(picture, path, split))
            continue
        renamed, strays = match_in(picture.parent, path.parent)
        others = (each.with_suffix(suffix) for each in (picture, path) for suffix in _OTHER_LABELS)
        if picture in renamed:
            files.append(LabelFile(picture, renamed[picture], split))
        elif other := next(filter(Path.exists, others), None):
            doubts.append(f"{other}: not a YOLO label file; import such labels without the YAML file")
        elif strays:
            doubts.append(
                f"{strays[0]}: has no picture, so the pictures with no label file may not be empty; "
                "rename or remove it"
            )
        else:
            bare.append(picture)
    dataset.problems += dict.fromkeys(doubts)
    dataset.not_labelled += len(doubts)
    return files, bare


def _has_labels(home: Path, splits: Iterable[Sequence[Path]]) -> bool:
    """Return False for a set that is meant to hold only backgrounds."""
    return any(label_path(picture).exists() for pictures in splits for picture in pictures) or any(
        path.suffix.lower() in _OTHER_LABELS or _is_yolo_file(path)
        for path in files_under(home, (".txt", *_OTHER_LABELS))
    )


def _is_yolo_file(path: Path) -> bool:
    return path.is_file() and is_yolo(path.read_text("utf-8-sig", "replace"))


def _match_by_loose_names(picture_folder: Path, label_folder: Path) -> tuple[dict[Path, Path], list[Path]]:
    """Return the label file of each picture whose name was encoded or prefixed, and those with no picture."""
    index = PictureIndex([path for path in picture_folder.iterdir() if path.suffix.lower() in PHOTO_SUFFIXES])
    renamed, strays = {}, []
    for path in sorted(label_folder.glob("[!.]*.[tT][xX][tT]")):
        try:
            renamed[index.find(path, path.stem)] = path
        except UserError:
            if _is_yolo_file(path):
                strays.append(path)
    return renamed, strays
