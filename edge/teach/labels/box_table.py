"""Box labels: a table with a row for each animal, as TensorFlow and Roboflow write it."""

from collections import defaultdict
from pathlib import Path

from edge.core.disk.tables import Rows
from edge.teach.labels.collecting import LabelSource

CORNER_COLUMNS = ("xmin", "ymin", "xmax", "ymax")
BOX_COLUMNS = ("image", *CORNER_COLUMNS)


def read_box_table(source: LabelSource, path: Path, rows: Rows) -> None:
    by_name = defaultdict(list)
    for place, row in rows:
        by_name[row["image"]].append((place, row))
    for name, own in by_name.items():
        with source.noting_problems():
            picture, first = source.pictures.find(Path(own[0][0]), name or '""'), own[0][1]
            labels = source.labels_in_pixels(path, picture, first.get("width"), first.get("height"))
            for place, row in own:
                labels.add(place, row.get("class", ""), [row[column] for column in CORNER_COLUMNS])
            labels.finish(source.split_of(path))
