"""Label Studio's JSON, JSON-MIN and CSV: one file for a project, with positions in percent."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from edge.capture.photos import PHOTO_SUFFIXES
from edge.core.disk.tables import Rows, parse_number
from edge.core.errors import UserError
from edge.teach.labels.collecting import LabelSource, PictureLabels
from groundtruth.reading.shapes import around_ellipse, turned_box

_GEOMETRY = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points", "rle")
_PICTURE = re.compile(f"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})($|[?&])", re.IGNORECASE)

Entry = dict[str, Any]


def is_label_studio(entry: Entry) -> bool:
    return "annotation_id" in entry or (isinstance(entry.get("data"), dict) and "annotations" in entry)


def read_label_studio_table(source: LabelSource, path: Path, rows: Rows) -> None:
    """Read the CSV export, which is JSON-MIN with each list of regions in one cell."""
    entries: list[Entry] = []
    for place, row in rows:
        try:
            entries.append({key: json.loads(cell) if cell[:2] == "[{" else cell for key, cell in row.items()})
        except (ValueError, RecursionError):
            source.dataset.problems.append(f"{place}: its regions are cut short; export the project as JSON")
    read_label_studio(source, path, entries)


def read_label_studio(source: LabelSource, path: Path, entries: list[Entry]) -> None:
    """Take each task's ground truth, or else its latest annotation. Tasks with neither are left out."""
    tasks = {}
    for index, entry in sorted(enumerate(entries, 1), key=lambda pair: _preference(pair[1])):
        place = f"{path}: task {entry.get('id', index)}"
        try:
            data, regions = _parse_min_task(entry) if "annotation_id" in entry else _parse_full_task(entry)
        except (AttributeError, KeyError, TypeError):
            source.dataset.problems.append(f"{place}: not as Label Studio writes it; export it again")
            continue
        if regions is not None:
            tasks[place] = data, regions
    if not any(regions for _, regions in tasks.values()):
        raise UserError(f"{path}: no task has a region; draw and submit some, then export again")
    for place, (data, regions) in tasks.items():
        with source.noting_problems():
            names = [value for value in data.values() if isinstance(value, str) and _PICTURE.search(value)]
            if not names:
                raise UserError(f"{place}: names no picture; label pictures, not videos")
            _add_regions(source, path, place, source.pictures.find(path, *names), regions)


def _preference(annotation: Entry) -> tuple[bool, str]:
    return annotation.get("ground_truth") is True, str(annotation.get("updated_at") or "")


def _parse_full_task(task: Entry) -> tuple[Entry, list[Entry] | None]:
    finished = [
        each for each in task["annotations"] if not (each.get("was_cancelled") or each.get("skipped"))
    ]
    if not finished:
        return task["data"], None
    results = sorted(finished, key=_preference)[-1]["result"]
    return dict(task["data"]), [
        result | result["value"]
        for result in results
        # A keypoint with a parent is a part of that animal.
        if "value" in result and not (result.get("parentID") and "keypoint" in result.get("type", ""))
    ]


def _parse_min_task(record: Entry) -> tuple[Entry, list[Entry] | None]:
    if record["annotation_id"] in (None, ""):
        return record, None
    lists = [value for key, value in record.items() if isinstance(value, list) and key != "history"]
    return record, [region for each in lists for region in each if isinstance(region, dict)]


def _add_regions(source: LabelSource, path: Path, place: str, picture: Path, regions: list[Entry]) -> None:
    size: tuple[object, object] = None, None
    for region in regions:
        with suppress(ValueError):
            if parse_number(region.get("original_width")) > 1:  # it says 1 if the picture had not loaded
                size = region["original_width"], region.get("original_height")
    labels = source.labels_in_pixels(path, picture, *size)
    # A region's class or notes may come as further results, which repeat its geometry.
    shapes: dict[str, Entry] = {}
    for region in regions:
        if geometry := [region[key] for key in _GEOMETRY if key in region]:
            shapes.setdefault(str(geometry), {}).update(region)
    if regions and not shapes:
        labels.reject(place, "describes the whole picture; draw each animal")
    for index, shape in enumerate(shapes.values(), 1):
        _add_shape(labels, f"{place}, region {index}", shape)
    labels.finish(source.split_of(path))


def _add_shape(labels: PictureLabels, place: str, shape: Entry) -> None:
    def pixels(x: object, y: object) -> list[float]:
        return [parse_number(x) * labels.size[0] / 100, parse_number(y) * labels.size[1] / 100]

    if "rle" in shape:
        return labels.reject(place, "is a brush mask; draw a rectangle, a polygon or a point")
    try:
        degrees = parse_number(shape.get("rotation") or 0)
        if "points" in shape:
            outline = [value for x, y in shape["points"] for value in pixels(x, y)]
        else:
            outline = x, y = pixels(shape["x"], shape["y"])
            if "radiusX" in shape:
                outline = around_ellipse((x, y), pixels(shape["radiusX"], shape["radiusY"]), degrees)
            elif "height" in shape:  # a keypoint has only a width, that of its dot
                width, height = pixels(shape["width"], shape["height"])
                outline = turned_box((x, y, x + width, y + height), degrees, pivot=(x, y))
    except (KeyError, TypeError, ValueError):
        return labels.reject(place, "needs its position as numbers")
    lists = [value for key, value in shape.items() if key.endswith("labels") and isinstance(value, list)]
    return labels.add(place, next((str(names[0]) for names in lists if names), ""), outline)
