"""CVAT's own XML, for images and for video: one file for a whole task or project."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from edge.core.disk.tables import parse_number
from edge.teach.labels.collecting import LabelSource, PictureLabels, split_named
from groundtruth.reading.shapes import around_ellipse, turned_box

_FRAME_NAME = re.compile(r"frame_\d{6,}")

Shapes = list[tuple[Element, Element]]  # each with the element that has its label: itself, or its track


def read_cvat(source: LabelSource, path: Path, root: Element) -> None:
    task_subset = root.findtext("meta/task/subset") or root.findtext("meta/job/subset") or ""
    for image in root.findall("image"):
        with source.noting_problems():
            name, subset = image.get("name", '""'), image.get("subset", task_subset)
            picture = source.pictures.find(path, f"{subset}/{name}" if subset else name)
            labels = source.labels_in_pixels(path, picture, image.get("width"), image.get("height"))
            _add_shapes(labels, f"{path}: {name}", [(shape, shape) for shape in image])
            labels.finish(split_named(subset) or source.split_of(path))
    if root.find("track") is not None:
        _read_tracks(source, path, root, task_subset)


def _read_tracks(source: LabelSource, path: Path, root: Element, task_subset: str) -> None:
    """Read a video's tracks. CVAT writes a shape for every frame, also between keyframes."""
    frames: dict[tuple[str, str], Shapes] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if shape.tag != "attribute" and not _is_outside(shape):
                name = f"frame_{shape.get('frame', '').zfill(6)}"
                frames[track.get("subset", task_subset), name].append((shape, track))
    size = [root.findtext(f"meta/original_size/{side}") for side in ("width", "height")]
    labelled = set()
    for (subset, name), shapes in sorted(frames.items()):
        with source.noting_problems():
            picture = source.pictures.find(path, f"{subset}/{name}" if subset else name)
            labels = source.labels_in_pixels(path, picture, *size)
            _add_shapes(labels, f"{path}: {name}", shapes)
            labels.finish(split_named(subset) or source.split_of(path))
            labelled.add(picture)
    if len(labelled) == len(frames):  # otherwise a frame that seems empty may be one that was not matched
        for picture in source.pictures.under(path.parent / "images"):
            if _FRAME_NAME.fullmatch(picture.stem) and picture not in labelled:
                PictureLabels(source.dataset, picture).finish(split_named(task_subset))


def _add_shapes(labels: PictureLabels, place: str, shapes: Shapes) -> None:
    boxed_groups = {owner.get("group_id") for shape, owner in shapes if shape.tag == "box"} - {None}
    for index, (shape, owner) in enumerate(shapes, 1):
        here, name, group = f"{place}, shape {index}", owner.get("label", ""), owner.get("group_id")
        if shape.tag == "tag":
            if all(other.tag == "tag" for other, _ in shapes):
                labels.reject(here, f"{name!r} tags the whole picture; draw each animal, or remove the tag")
        elif shape.tag in ("points", "skeleton") and group in boxed_groups:
            continue  # the keypoints of an animal that has a box
        else:
            try:
                for outline in _animal_points(shape):
                    # The pieces of one half-hidden animal share a group.
                    labels.add(here, name, outline, group if shape.tag in ("polygon", "mask") else None)
            except ValueError as error:
                labels.reject(here, str(error))


def _animal_points(shape: Element) -> list[list[float]]:
    """Return x, y, x, y, ... for each animal that the shape marks."""

    def values(names: str) -> list[float]:
        return [parse_number(shape.get(name, "")) for name in names.split()]

    degrees = parse_number(shape.get("rotation", 0))
    match shape.tag:
        case "box":
            return [turned_box(values("xtl ytl xbr ybr"), degrees)]
        case "ellipse":
            return [around_ellipse(values("cx cy"), values("rx ry"), degrees)]
        case "mask":
            left, top, width, height = values("left top width height")
            return [[left, top, left + width, top + height]]
        case "cuboid":
            corners = (f"{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br"))
            return [values(" ".join(f"x{corner} y{corner}" for corner in corners))]
        case "polygon":
            return [[value for point in _points(shape) for value in point]]
        case "points":
            return _points(shape)
        case "skeleton":
            joints = [joint for joint in shape.findall("points") if not _is_outside(joint)]
            return [[value for joint in joints for point in _points(joint) for value in point]]
    raise ValueError(f"is a {shape.tag}; draw a box, a polygon or a point")


def _points(shape: Element) -> list[list[float]]:
    return [
        [parse_number(value) for value in point.split(",")] for point in shape.get("points", "").split(";")
    ]


def _is_outside(shape: Element) -> bool:
    joints = shape.findall("points")
    return shape.get("outside") == "1" or (bool(joints) and all(map(_is_outside, joints)))
