"""LabelMe: one JSON file for each picture."""

import math
from pathlib import Path
from typing import Any

from edge.core.disk.tables import parse_number
from edge.teach.labels.collecting import LabelSource, PictureLabels
from edge.teach.labels.pictures import name_with_stem


def is_labelme(content: object) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def read_labelme(source: LabelSource, path: Path, content: dict[str, Any]) -> None:
    # The file's own name comes first: renaming a picture and its labels leaves `imagePath` behind.
    picture = source.pictures.find(
        path, name_with_stem(content.get("imagePath"), path), path.stem, content.get("imagePath")
    )
    labels = source.labels_in_pixels(path, picture, content.get("imageWidth"), content.get("imageHeight"))
    for index, shape in enumerate(content["shapes"] or (), 1):
        _add_shape(labels, f"{path}: shape {index}", shape)
    labels.finish(source.split_of(path))


def _add_shape(labels: PictureLabels, place: str, shape: Any) -> None:
    try:
        values = [parse_number(value) for x, y in shape["points"] for value in (x, y)]
        kind = shape.get("shape_type") or "polygon"
        if kind == "circle":  # its centre, and a point on its rim
            radius = math.dist(values[:2], values[2:])
            values = [centre + side * radius for side in (-1, 1) for centre in values[:2]]
    except (KeyError, TypeError, ValueError):
        return labels.reject(place, "needs `points` as pairs of numbers")
    if kind in ("line", "linestrip"):
        return labels.reject(place, "is a line; draw a rectangle, a polygon or a point")
    name = str(shape.get("label") or "")
    if name.strip() == "__ignore__":
        return labels.ignore(place, values)
    if kind == "rectangle" and len(values) == 2:
        return labels.reject(place, "is a rectangle with one corner")
    if kind == "points":
        for start in range(0, len(values), 2):
            labels.add(place, name, values[start : start + 2])
        return None
    # The pieces of one half-hidden animal share a group.
    return labels.add(place, name, values, group=shape.get("group_id") if kind == "polygon" else None)
