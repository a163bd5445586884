"""Reads tables of labels."""

import csv
from collections.abc import Collection
from pathlib import Path

from edge.core.disk.tables import Rows, read_csv
from edge.core.errors import UserError
from edge.teach.labels.collecting import MAX_LABEL_MEGABYTES

_SYNONYMS = {"file": "image", "filename": "image", "file_name": "image", "picture": "image", "label": "class"}

csv.field_size_limit(MAX_LABEL_MEGABYTES * 10**6)  # Label Studio puts a whole flock in one cell


def read_table(path: Path, *layouts: Collection[str]) -> tuple[Collection[str], Rows]:
    """Return the first layout whose columns some line has, with any separator, and the rows below it."""
    if table := read_csv(path, layouts, _SYNONYMS, MAX_LABEL_MEGABYTES):
        return table
    raise UserError(
        f"{path}: no header with the columns {', '.join(layouts[-1])}; add one, or move the file away"
    )
