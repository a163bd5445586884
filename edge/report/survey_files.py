"""A flight's results as files: JSON, GeoJSON, CSV and the report."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping
from shapely.geometry.polygon import orient

from edge.errors import UserError
from edge.files import write_atomically
from edge.herd.pairing import as_points
from edge.herd.survey.outcome import Outcome
from edge.herd.tally import Livestock
from edge.report.messages import as_json
from edge.report.spreadsheet import as_text
from edge.report.survey_log import FlightLog
from edge.report.survey_page import polygons_of, survey_page

_NAMES = ("survey.html", "survey.json", "survey.geojson", "survey.csv")
_COLUMNS = (
    "animal",
    "class",
    "species",
    "age",
    "latitude",
    "longitude",
    "inside",
    "sightings",
    "score",
    "picture",
    "time_s",
)


def prepare_folder(folder: Path) -> None:
    """Before the long work. An earlier survey there may be replaced, but no one else's file."""
    folder.mkdir(parents=True, exist_ok=True)
    taken = [name for name in _NAMES if (folder / name).exists()]
    if taken and not set(_NAMES[:2]) <= set(taken):
        raise UserError(f"{folder / taken[0]}: exists, and would be overwritten; choose another folder")


def write_survey(
    folder: Path, title: str, outcome: Outcome, payload: dict[str, Any], livestock: Livestock, log: FlightLog
) -> None:
    rows = _rows(outcome, livestock)
    contents = (
        survey_page(title, outcome, payload, livestock, rows, log),
        as_json(payload),
        _geojson(outcome, rows),
        _csv(rows),
    )
    for name, content in zip(_NAMES, contents, strict=True):
        write_atomically(folder / name, content.encode(errors="replace"))


def _rows(outcome: Outcome, livestock: Livestock) -> list[dict[str, Any]]:
    animals, placement = outcome.census.animals, outcome.census.placement
    unknown: Any = [(None, None)] * len(animals)
    positions = placement.origin.on_globe(animals.places).round(7).tolist() if placement.origin else unknown
    rows = []
    for row, (longitude, latitude) in enumerate(positions):
        meaning, view = livestock.meanings[animals.classes[row]], placement.views[animals.views[row]].view
        values = (
            row + 1,
            livestock.classes[animals.classes[row]],
            meaning.species,
            "juvenile" if meaning.juvenile else "adult",
            latitude,
            longitude,
            None if outcome.inside is None else bool(outcome.inside[row]),
            int(animals.sightings[row]),
            round(float(animals.scores[row]), 2),
            view.name,
            round(view.time - placement.views[0].view.time, 1),
        )
        rows.append(dict(zip(_COLUMNS, values, strict=True)))
    return rows


def _csv(rows: Sequence[dict[str, Any]]) -> str:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    writer.writerows(
        [as_text(cell) if isinstance(cell, str) else cell for cell in row.values()] for row in rows
    )
    return text.getvalue()


def _geojson(outcome: Outcome, rows: Sequence[dict[str, Any]]) -> str:
    """Off the globe, the animals are features without a geometry."""
    placement, coverage = outcome.census.placement, outcome.coverage
    origin = placement.origin
    features: list[tuple[Any, dict[str, Any]]] = [
        (
            origin and {"type": "Point", "coordinates": [row["longitude"], row["latitude"]]},
            {"kind": "animal"} | row,
        )
        for row in rows
    ]
    if origin:
        for kind, shape in (
            ("covered", coverage.seen),
            ("gaps", coverage.gaps),
            ("pasture", coverage.pasture),
        ):
            if shape:
                on_globe = shapely.transform(
                    shape, lambda points: origin.on_globe(as_points(points)).round(7)
                )
                features.append(
                    (mapping(shapely.MultiPolygon([*map(orient, polygons_of(on_globe))])), {"kind": kind})
                )
        if len(track := origin.on_globe(np.array([view.position for view in placement.views]))) > 1:
            features.append(({"type": "LineString", "coordinates": track.round(7)}, {"kind": "flight"}))
    collection = [
        {"type": "Feature", "geometry": geometry, "properties": facts} for geometry, facts in features
    ]
    return as_json({"type": "FeatureCollection", "features": collection})
