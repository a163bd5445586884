"""The formats that Roboflow offers beside YOLO, COCO and VOC. All are in pixels."""

import re
from pathlib import Path
from typing import Any

from edge.core.disk.tables import parse_number
from edge.teach.labels.collecting import LabelSource

_DOTA_ROW = re.compile(r"^\s*((?:-?[\d.]+ +){8})([^\W\d].*?)(?: +\d)?\s*$", re.MULTILINE)


def is_create_ml(entry: dict[str, Any]) -> bool:
    return "image" in entry and isinstance(entry.get("annotations"), list)


def read_create_ml(source: LabelSource, path: Path, entries: list[dict[str, Any]]) -> None:
    for entry in entries:
        with source.noting_problems():
            labels = source.labels_in_pixels(path, source.pictures.find(path, entry["image"] or '""'))
            for index, box in enumerate(entry["annotations"], 1):
                place = f"{path}: {entry['image']}, annotation {index}"
                try:
                    x, y, width, height = (
                        parse_number(box["coordinates"][k]) for k in ("x", "y", "width", "height")
                    )
                except (KeyError, TypeError, ValueError):
                    labels.reject(place, "needs `coordinates` with x, y, width and height")
                    continue
                corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
                labels.add(place, str(box.get("label") or ""), corners)
            labels.finish(source.split_of(path))


def is_dota(text: str) -> bool:
    return bool(_DOTA_ROW.search(text))


def read_dota(source: LabelSource, path: Path, text: str) -> None:
    """Read YOLOv5's oriented boxes: four corners, the class's name and a difficulty."""
    labels = source.labels_in_pixels(path, source.pictures.find(path, path.stem))
    for line_number, line in enumerate(text.splitlines(), 1):
        if row := _DOTA_ROW.match(line):
            labels.add(f"{path}:{line_number}", row[2], row[1].split())
        elif line.strip():
            labels.reject(f"{path}:{line_number}", "needs four corners, then the class's name")
    labels.finish(source.split_of(path))
