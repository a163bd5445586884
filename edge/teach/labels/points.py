"""Point labels: a table with a row for each animal, and optionally `scenes.csv` beside it."""

from pathlib import Path

from edge.core.disk.tables import Rows, parse_number
from edge.teach.labels.collecting import LabelSource, PictureLabels, split_named
from edge.teach.labels.tables import read_table

DEFAULT_CLASS = "cattle"
SCENES = "scenes.csv"
POINT_COLUMNS = ("image", "x", "y")


def read_points(source: LabelSource, path: Path, points: Rows) -> None:
    scenes = read_table(path.with_name(SCENES), ("image",))[1] if path.with_name(SCENES).is_file() else []
    pictures: dict[Path, PictureLabels] = {}
    by_name: dict[str, PictureLabels] = {}
    first_places = {row["image"]: place for place, row in reversed((*points, *scenes))}
    for name, place in sorted(first_places.items()):
        with source.noting_problems():
            picture = source.pictures.find(Path(place), name or '""')
            if picture not in pictures:
                pictures[picture] = source.labels_in_pixels(path, picture)
            by_name[name] = pictures[picture]
    for place, row in points:
        if not (labels := by_name.get(row["image"])):
            continue
        if _has_box_size(row, labels.size):
            cure = "remove those columns, or give xmin, ymin, xmax and ymax"
            labels.reject(place, f"has a width and a height, so x and y may be a box's corner; {cure}")
        else:
            labels.add(place, row.get("class", DEFAULT_CLASS), (row["x"], row["y"]))
    facts = {by_name.get(row["image"]): (place, row) for place, row in (*points, *scenes)}
    for picture, labels in pictures.items():
        place, row = facts[labels]
        if row.get("split") and not split_named(row["split"]):
            labels.reject(place, f"split {row['split']!r} is not train, val or test")
        else:
            labels.finish(
                split_named(row.get("split", "")) or source.split_of(picture), row.get("scene") or None
            )


def _has_box_size(row: dict[str, str], picture_size: tuple[float, float]) -> bool:
    try:
        size = [parse_number(row.get(side) or row.get(side[0])) for side in ("width", "height")]
    except ValueError:
        return False
    return sorted(size) != sorted(picture_size)
