"""COCO: one JSON file for many pictures."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from edge.core.disk.tables import parse_number
from edge.core.errors import UserError
from edge.teach.labels.collecting import LabelSource, PictureLabels, split_named
from groundtruth.reading.shapes import turned_box


def read_coco(source: LabelSource, path: Path, content: dict[str, Any]) -> None:
    try:
        names = {str(entry["id"]): str(entry["name"]) for entry in content["categories"]}
        entries = {
            str(entry["id"]): (entry["file_name"], entry.get("width"), entry.get("height"))
            for entry in content["images"]
        }
        annotations = list(content["annotations"])
    except (KeyError, TypeError):
        raise UserError(
            f"{path}: COCO needs `categories` with id and name, and `images` with id and file_name"
        ) from None
    pictures: dict[str, PictureLabels] = {}
    for key, (name, width, height) in entries.items():
        with source.noting_problems():
            pictures[key] = source.labels_in_pixels(path, source.pictures.find(path, name), width, height)
    strays = False
    for index, entry in enumerate(annotations, 1):
        place = f"{path}: annotation {index}"
        if not isinstance(entry, dict) or (key := str(entry.get("image_id"))) not in entries:
            source.dataset.problems.append(f"{place}: its image_id is not among the images")
            strays = True
        elif key in pictures:
            _add_annotation(pictures[key], place, entry, names)
    if strays:  # they may belong to any picture that seems empty
        source.dataset.with_bad_labels.update(labels.picture for labels in pictures.values())
    split = next(filter(None, map(split_named, reversed(re.split("[_.]", path.stem)))), source.split_of(path))
    for labels in pictures.values():
        labels.finish(split)


def _add_annotation(labels: PictureLabels, place: str, entry: dict[str, Any], names: dict[str, str]) -> None:
    if (category := str(entry.get("category_id"))) not in names:
        return labels.reject(place, f"category {category} is not among the categories")
    if not (outline := _shape_points(labels, place, entry)):
        return None
    # CVAT marks every mask as a crowd, since COCO has that encoding only for crowds.
    cvat_mask = "occluded" in _attributes(entry) and isinstance(entry.get("segmentation"), dict)
    if entry.get("iscrowd") in (1, "1") and not cvat_mask:
        return labels.ignore(place, outline)
    return labels.add(place, names[category], outline)


def _shape_points(labels: PictureLabels, place: str, entry: dict[str, Any]) -> Sequence[object] | None:
    """Return an annotation's box or polygon as x, y, x, y, ..., or None if it was rejected."""
    pieces = entry.get("segmentation")
    if not entry.get("bbox") and pieces and isinstance(pieces, list):
        return [value for piece in pieces for value in (piece if isinstance(piece, list) else [piece])]
    corners = labels.corners_of(place, entry.get("bbox"))
    if not corners or pieces:  # a box that was drawn around a mask is turned already
        return corners
    try:
        return turned_box(corners, parse_number(_attributes(entry).get("rotation") or 0))
    except ValueError as error:
        labels.reject(place, f"its rotation {error}")
        return None


def _attributes(entry: dict[str, Any]) -> dict[str, Any]:
    return entry["attributes"] if isinstance(entry.get("attributes"), dict) else {}
