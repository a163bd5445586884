"""Reads a folder of pictures and label files, recognising the format of each file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from edge.capture.photos import PHOTO_SUFFIXES
from edge.core.disk.files import read_text
from edge.core.disk.folders import files_under
from edge.core.errors import UserError
from edge.teach.labels.box_table import BOX_COLUMNS, read_box_table
from edge.teach.labels.collecting import (
    MAX_LABEL_MEGABYTES,
    SPLIT_NAMES,
    LabelSource,
    PictureLabels,
    one_sample_per_picture,
    read_json,
)
from edge.teach.labels.labelme import is_labelme, read_labelme
from edge.teach.labels.pictures import PictureIndex
from edge.teach.labels.points import POINT_COLUMNS, SCENES, read_points
from edge.teach.labels.tables import read_table
from groundtruth.dataset import Dataset, merge
from groundtruth.formats import label_studio, roboflow
from groundtruth.formats.coco import read_coco
from groundtruth.formats.cvat import read_cvat
from groundtruth.formats.visdrone import is_visdrone, read_visdrone
from groundtruth.formats.voc import read_voc
from groundtruth.formats.yolo import class_list, is_yolo, label_path
from groundtruth.formats.yolo_rows import LabelFile, read_label_files

LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".tsv")
_MAY_HOLD_LABELS = re.compile(r"\.(csv|json|jsonl|mat|ndjson|tfrecord|tsv|xlsx|xml|yaml|zip)", re.IGNORECASE)
_LABEL_FOLDERS = ("annotations", "labels", "masks")
_VOC_MASK_FOLDERS = {"SegmentationClass", "SegmentationObject"}
_NUMBERS_AFTER_NAME = re.compile(r"^\S+\.\w{3,4}[\s,;]+\d+[ ,.]\d", re.MULTILINE)
_CURE = "export the labels as COCO, YOLO, Pascal VOC, CVAT's XML or Label Studio's JSON"


def read_folder(root: Path, only: Path | None = None) -> Dataset:
    """Read all the labels under `root`, or just the label file `only`."""
    files = files_under(root)
    photos = (path for path in files if path.suffix.lower() in PHOTO_SUFFIXES)
    pictures = [path for path in photos if _VOC_MASK_FOLDERS.isdisjoint(path.parts)]
    source, yolo_files = LabelSource(root, PictureIndex(pictures)), list[LabelFile]()
    for path in [only] if only else files:
        with source.noting_problems():
            _read_file(source, path, yolo_files)
    dataset = source.dataset
    names = class_list(root, files) if any(file.path.stat().st_size for file in yolo_files) else []
    read_label_files(source, names, yolo_files)
    dataset.samples = one_sample_per_picture(dataset)

    if dataset.samples or dataset.problems or only:  # the labeller has probably not reached the others yet
        dataset.not_labelled = 0 if only else len(pictures) - len(dataset.samples)
    elif pictures:
        _refuse_unread_labels(root, files, pictures)
        dataset.without_label_file = len(pictures)
        for picture in pictures:
            PictureLabels(dataset, picture).finish(None)
    listed = _listed_splits(source, files)
    dataset.samples = [
        replace(sample, split=listed.get(sample.image) or sample.split or source.split_of(sample.image))
        for sample in dataset.samples
    ]
    return merge([Dataset(names or sorted(dataset.classes, key=str.casefold), []), dataset])


def _read_file(source: LabelSource, path: Path, yolo_files: list[LabelFile]) -> None:
    match path.suffix.lower():
        case ".xml":
            _read_xml(source, path)
        case ".json":
            _read_json(source, path)
        case ".csv" | ".tsv" if path.name != SCENES:
            _read_table(source, path)
        case ".txt":
            text = read_text(path, MAX_LABEL_MEGABYTES)
            if is_visdrone(text):
                read_visdrone(source, path, text)
            elif roboflow.is_dota(text):
                roboflow.read_dota(source, path, text)
            elif source.pictures.has(path.stem) or is_yolo(text):
                picture = source.pictures.find(path, path.stem)
                yolo_files.append(LabelFile(picture, path, source.split_of(path)))
            elif _NUMBERS_AFTER_NAME.search(text):
                raise UserError(f"{path}: not a known label format; {_CURE}")


def _read_xml(source: LabelSource, path: Path) -> None:
    try:
        root = ElementTree.fromstring(read_text(path, MAX_LABEL_MEGABYTES).lstrip())
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: not valid XML ({error}); save it again from the labelling tool") from None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "annotation":
        read_voc(source, path, root)
    elif root.tag == "annotations":
        read_cvat(source, path, root)


def _read_json(source: LabelSource, path: Path) -> None:
    content = read_json(path)
    entries = content if isinstance(content, list) else [content]
    are_objects = bool(entries) and all(isinstance(entry, dict) for entry in entries)
    if is_labelme(content):
        read_labelme(source, path, content)
    elif isinstance(content, dict) and "images" in content and "annotations" in content:
        read_coco(source, path, content)
    elif are_objects and any(map(label_studio.is_label_studio, entries)):
        label_studio.read_label_studio(source, path, entries)
    elif are_objects and all(map(roboflow.is_create_ml, entries)):
        roboflow.read_create_ml(source, path, entries)
    elif source.pictures.has(path.stem):
        raise UserError(f"{path}: not a known label format; {_CURE}")


def _read_table(source: LabelSource, path: Path) -> None:
    readers = {
        ("annotation_id", "lead_time"): label_studio.read_label_studio_table,
        BOX_COLUMNS: read_box_table,
        POINT_COLUMNS: read_points,
    }
    layout, rows = read_table(path, *readers)
    readers[tuple(layout)](source, path, rows)


def _refuse_unread_labels(root: Path, files: Sequence[Path], pictures: Sequence[Path]) -> None:
    """Raise a UserError if pictures that seem unlabelled may have labels that were not read."""
    for path in files:
        folders = {name.lower() for name in path.relative_to(root).parent.parts}
        if _MAY_HOLD_LABELS.fullmatch(path.suffix) or folders.intersection(_LABEL_FOLDERS):
            raise UserError(
                f"{path}: no labels can be read from this; {_CURE}, or move it away if the pictures are empty"
            )
    outside = [label_path(picture.absolute()) for picture in pictures]
    for folder in (root.resolve(), root.resolve().parent):
        if folder.name.lower() in ("images", "jpegimages"):
            outside += [
                folder.with_name(name)
                for name in ("annotations", "Annotations", "annotations.xml", "result.json")
            ]
    if found := next(filter(Path.exists, outside), None):
        raise UserError(f"{root}: its labels seem to be in {found}; give the folder that holds both")


def _listed_splits(source: LabelSource, files: Sequence[Path]) -> dict[Path, str]:
    """Return each picture's split from files such as val.txt, as Pascal VOC and Darknet write them."""
    splits = {}
    for path in files:
        if path.suffix.lower() == ".txt" and (split := SPLIT_NAMES.get(path.stem.lower())):
            with suppress(UserError):  # it was reported when it was tried as a label file
                for line in read_text(path, MAX_LABEL_MEGABYTES).splitlines():
                    with suppress(UserError):
                        splits[source.pictures.find(path, line.strip().strip('"'))] = split
    return splits
