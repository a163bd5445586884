"""Renders a flight's report as one HTML file that needs no network."""

import base64
import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import shapely

from edge.core.pairing import as_points, as_xy
from edge.herd.tally import Livestock
from edge.survey.counting.census import Animals
from edge.survey.flight_log import FlightLog
from edge.survey.outcome import Outcome
from edge.survey.stocking import UNIT_NAMES

_COLOURS = ("#0b57d0", "#d9480f", "#7b2cbf", "#087f5b", "#c2255c", "#5c3d00")
REASONS = {
    "no_pasture": "no pasture boundary was given",
    "unplaced": "the flight has no place on the globe",
    "partial": "part of the ground was not seen",
    "too_high": "the flight was too high",
    "saturated": "too many or too dense to count",
    "unaligned": "the camera's motion was lost",
    "uncertain": "the count is too near the limit to tell",
}
_UNSET = {"missing": "no expected number was given", "overstocked": "no capacity was given"}


def survey_page(
    title: str,
    outcome: Outcome,
    payload: dict[str, Any],
    livestock: Livestock,
    rows: Sequence[dict[str, Any]],
    log: FlightLog,
) -> str:
    census, coverage = outcome.census, outcome.coverage
    shots, colours = census.placement.shots, dict(zip(payload["counts"], _COLOURS * 99, strict=False))
    south, west, north, east = shapely.total_bounds([coverage.seen, coverage.pasture])
    span = max(north - south, east - west)
    marks = zip(rows, census.animals.places, _crops(census.animals, outcome, log), strict=True)
    doubts = zip(
        census.outvoted.shots, census.outvoted.classes, _crops(census.outvoted, outcome, log), strict=True
    )
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return jinja2.Template(
        template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    ).render(
        title=title,
        survey=payload,
        unit=UNIT_NAMES[payload["scheme"]],
        flags={name: flag_words(name, state) for name, state in payload["flags"].items()},
        mapped=census.placement.origin is not None,
        colours=colours,
        box=[west - span / 30, -north - span / 30, east - west + span / 15, north - south + span / 15],
        dot=max(span / 220, 0.35),
        bar_m=_round_number_below(span / 4),
        seen=_svg_outline(coverage.seen),
        gaps=_svg_outline(coverage.gaps) if census.placement.origin else "",
        pasture=_svg_outline(coverage.pasture),
        track=_svg_line(np.array([shot.position for shot in shots])),
        animals=[row | {"x": place.imag, "y": -place.real, "crop": crop} for row, place, crop in marks],
        outvoted=[
            {"picture": shots[shot].shot.name, "class": livestock.classes[kind], "crop": crop}
            for shot, kind, crop in doubts
        ],
    )


def flag_words(name: str, state: dict[str, Any]) -> str:
    if state["state"] != "unknown":
        return "yes" if state["state"] == "raised" else "no"
    return f"unknown: {REASONS.get(state['reason'], _UNSET[name])}"


def polygons_of(shape: shapely.Geometry | None) -> list[shapely.Polygon]:
    parts = shapely.get_parts(shapely.get_parts(shape))
    return [part for part in parts if isinstance(part, shapely.Polygon) and part.area]


def _round_number_below(limit: float) -> float:
    power = 10 ** math.floor(math.log10(limit))
    return max(step * power for step in (1, 2, 5) if step == 1 or step * power <= limit)


def _crops(animals: Animals, outcome: Outcome, log: FlightLog) -> list[str]:
    """Return each animal's JPEG in base64, or "" if the log has none."""
    crops = [""] * len(animals)
    for shot, rows in groupby(np.argsort(animals.shots), animals.shots.__getitem__):
        if pictures := log.crops(outcome.census.placement.shots[shot].shot):
            for row in rows:
                crops[row] = base64.b64encode(pictures[animals.rows[row]]).decode()
    return crops


def _svg_outline(shape: shapely.Geometry | None) -> str:
    rings = shapely.get_rings(shapely.simplify(np.array(polygons_of(shape), object), 0.1))
    return "".join(f"{_svg_line(as_points(shapely.get_coordinates(ring)))}Z" for ring in rings)


def _svg_line(places: np.ndarray) -> str:
    return "M" + " ".join(f"{east:.1f},{-north:.1f}" for north, east in as_xy(places))
