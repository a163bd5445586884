"""COCO: one JSON file for many pictures."""

from pathlib import Path
from typing import Any

from edge.errors import UserError
from train.data.readers.labels import Labels, Reading, split_named


def read_coco(reading: Reading, path: Path, content: dict[str, Any]) -> None:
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
    pictures: dict[str, Labels] = {}
    for key, (name, width, height) in entries.items():
        with reading.noting_problems():
            pictures[key] = reading.labels_in_pixels(path, reading.pictures.find(path, name), width, height)
    for index, entry in enumerate(annotations, 1):
        place = f"{path}: annotation {index}"
        if not isinstance(entry, dict) or (key := str(entry.get("image_id"))) not in entries:
            reading.dataset.problems.append(f"{place}: its image_id is not among the images")
        elif key in pictures:
            _add(pictures[key], place, entry, names)
    split = split_named(path.stem.rpartition("_")[2]) or reading.split_of(path)
    for labels in pictures.values():
        labels.finish(split)


def _add(labels: Labels, place: str, entry: dict[str, Any], names: dict[str, str]) -> None:
    if (category := str(entry.get("category_id"))) not in names:
        labels.reject(place, f"category {category} is not among the categories")
    elif corners := labels.corners_of(place, entry.get("bbox")):
        if entry.get("iscrowd") in (1, "1"):
            labels.ignore(place, corners)
        else:
            labels.add(place, names[category], corners)
