"""Works out a flight's result: its count, coverage, stocking and warnings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from edge.core.species import body_length_m
from edge.herd.tally import Livestock
from edge.survey.counting.census import Census, take_census
from edge.survey.coverage import Coverage, coverage_of
from edge.survey.selection import ShotSelection
from edge.survey.settings import SurveySettings
from edge.survey.shot import Shot
from edge.survey.stocking import COMPLETE, capacity, livestock_units

MIN_PIXELS = 20  # along an animal; detectors miss many that are smaller
_M2_PER_HA = 10_000


@dataclass(frozen=True)
class Outcome:
    census: Census
    coverage: Coverage
    inside: np.ndarray | None  # for each animal, whether it is in the pasture
    fields: dict[str, Any]  # of the `survey` payload


def conclude(
    shots: Sequence[Shot], livestock: Livestock, settings: SurveySettings, boundary: shapely.Geometry | None
) -> Outcome:
    """Count a flight's animals from its shots, and build the `survey` payload."""
    selection = ShotSelection(shots)
    shots, notes = selection.shots, selection.notes
    census = take_census(shots, livestock.meanings, settings.gps_error_m)
    placement, animals = census.placement, census.animals
    coverage, mapped = coverage_of(placement, boundary), placement.origin is not None
    meanings = [livestock.meanings[kind] for kind in animals.classes]
    inside = pasture = None
    if coverage.pasture:
        inside = shapely.contains_xy(coverage.pasture, animals.places.real, animals.places.imag)
        pasture = _stocking(coverage, animals.classes, inside, livestock, settings)
    elif boundary is not None:
        notes.append("Without a place on the globe, the `pasture` cannot be used.")
    resolution_m = float(np.median([shot.metres_per_pixel for shot in placement.shots]))
    doubts = _reasons_for_doubt(shots, census, coverage, livestock, resolution_m if mapped else None)
    # With a pasture, its coverage says whether the other pictures made up for these.
    if not coverage.pasture and selection.lost_ground([each.shot for each in placement.shots]):
        doubts.append(("partial", "Part of the flight has no usable pictures, so animals may be missing."))
    ages = Counter((meaning.species, meaning.juvenile) for meaning in meanings)
    fields = {
        "status": next((status for status, _ in doubts if status), "ok"),
        "total": len(animals),
        "interval": list(census.interval),
        "counts": livestock.count(animals.classes).counts,
        "species": {name: {"adult": ages[name, False], "juvenile": ages[name, True]} for name, _ in ages},
        "area_ha": round(coverage.seen.area / _M2_PER_HA, 3) if mapped else None,
        "gaps_ha": round(coverage.gaps.area / _M2_PER_HA, 3) if mapped else None,
        "livestock_units": round(livestock_units(meanings, settings), 2),
        "scheme": settings.scheme,
        "pictures": len(placement.shots),
        "duration_s": round(shots[-1].time - shots[0].time, 1),
        "ground_resolution_cm": round(100 * resolution_m, 1) if mapped else None,
        "pasture": pasture,
        "notes": [note for _, note in doubts] + notes + census.notes,
    }
    return Outcome(census, coverage, inside, fields)


def failed_fields(reason: str, shots: Sequence[Shot], settings: SurveySettings) -> dict[str, Any]:
    """Return the `survey` payload for a flight whose pictures could not be placed on the ground."""
    unknown = "total interval species area_ha gaps_ha livestock_units ground_resolution_cm pasture"
    return dict.fromkeys(unknown.split()) | {
        "status": "unplaced",
        "counts": {},
        "scheme": settings.scheme,
        "pictures": len(shots),
        "duration_s": round(max(shot.time for shot in shots) - min(shot.time for shot in shots), 1),
        "notes": [reason],
    }


def _stocking(
    coverage: Coverage,
    classes: np.ndarray,
    inside: np.ndarray,
    livestock: Livestock,
    settings: SurveySettings,
) -> dict[str, Any]:
    assert coverage.pasture
    hectares, complete = coverage.pasture.area / _M2_PER_HA, coverage.share >= COMPLETE
    units = livestock_units((livestock.meanings[kind] for kind in classes[inside]), settings)
    most = capacity(hectares, settings)
    return {
        "area_ha": round(hectares, 3),
        "covered": round(coverage.share, 3),
        "complete": complete,
        "inside": int(inside.sum()),
        "outside": int((~inside).sum()),
        "counts": livestock.count(classes[inside]).counts,
        "livestock_units": round(units, 2),
        "units_per_ha": round(units / hectares, 3) if complete else None,
        "capacity": most and round(most, 2),
        # Too many on a part of the pasture are too many on the whole.
        "overload": round(units / most - 1, 3) if most and (complete or units > most) else None,
    }


def _reasons_for_doubt(
    shots: Sequence[Shot],
    census: Census,
    coverage: Coverage,
    livestock: Livestock,
    resolution_m: float | None,
) -> list[tuple[str | None, str]]:
    """Return the reasons to doubt the total, gravest first. Each is a status, if grave, and a note."""
    doubts: list[tuple[str | None, str]] = []
    if any(shot.found.saturated for shot in shots):
        note = "A picture held too many animals to count, or too dense a flock, so there may be more."
        doubts.append(("saturated", note))
    if census.pieces > 1:
        note = f"The camera's motion was lost between {census.pieces} groups of animals. "
        note += "They are counted as different animals, which they are not if the drone came back."
        doubts.append(("unaligned", note))
    present = {livestock.meanings[kind].species for kind in census.animals.classes}
    adults = {
        each.species: body_length_m(replace(each, juvenile=False))
        for each in livestock.meanings
        if each.species
    }
    for species, length_m in sorted(adults.items(), key=lambda pair: pair[0] not in present):
        if resolution_m and (pixels := length_m / resolution_m) < MIN_PIXELS:
            height_m = np.median([shot.height for shot in census.placement.shots]) * pixels / MIN_PIXELS
            note = f"The flight was too high to count {species}: one is {pixels:.0f} pixels long, "
            note += f"and the model needs {MIN_PIXELS}. With this camera, fly below {height_m:.0f} m."
            doubts.append(("too_high" if species in present or not present else None, note))
    if coverage.pasture and coverage.share < COMPLETE:
        note = f"The flight saw {coverage.share:.0%} of the pasture, so this is not its whole herd."
        doubts.append(("partial", note))
    return doubts
