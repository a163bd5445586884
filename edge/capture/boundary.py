"""A pasture's boundary, from GeoJSON, KML or KMZ."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from defusedxml import ElementTree

from edge.errors import UserError
from edge.files import read_text

MAX_MEGABYTES = 20
_CURE = "draw the pasture as a polygon, and save it as GeoJSON or KML in WGS 84"

_Rings = list[Any]  # the outer one, then the holes


def read_boundary(path: Path) -> shapely.Geometry:
    """All the file's polygons as one shape, in longitude and latitude."""
    text = (_unzipped(path) if zipfile.is_zipfile(path) else read_text(path, MAX_MEGABYTES)).strip()
    try:
        outlines = list(_in_kml(text) if text.startswith("<") else _in_geojson(json.loads(text)))
        polygons = [[np.array([point[:2] for point in ring], float) for ring in rings] for rings in outlines]
        if not all((np.abs(ring) <= (180, 90)).all() for rings in polygons for ring in rings):
            raise UserError(f"{path}: its coordinates are not longitude, then latitude, in degrees; {_CURE}")
        shapes = [shapely.make_valid(shapely.Polygon(rings[0], rings[1:])) for rings in polygons]
    except (json.JSONDecodeError, ElementTree.ParseError) as error:
        raise UserError(f"{path}: not GeoJSON or KML ({error}); {_CURE}") from None
    except (ValueError, TypeError, LookupError, RecursionError, OverflowError):
        raise UserError(f"{path}: holds something that is not a polygon's coordinates; {_CURE}") from None
    pasture = shapely.union_all(shapes).buffer(0)
    if not pasture.area:
        raise UserError(f"{path}: holds no polygon; {_CURE}")
    return pasture


def _unzipped(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.filename.lower().endswith(".kml") and member.file_size <= MAX_MEGABYTES * 1e6:
                    return archive.read(member).decode("utf-8-sig", "replace")
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise UserError(f"{path}: damaged ({error}); {_CURE}") from None
    raise UserError(f"{path}: holds no KML file of up to {MAX_MEGABYTES} MB; {_CURE}")


def _in_geojson(node: Any) -> Iterator[_Rings]:
    if not isinstance(node, dict):
        return
    for child in (*node.get("features", ()), *node.get("geometries", ()), node.get("geometry")):
        yield from _in_geojson(child)
    kind, coordinates = node.get("type"), node.get("coordinates")
    if kind == "Polygon" or kind == "MultiPolygon":
        yield from [node["coordinates"]] if kind == "Polygon" else node["coordinates"]
    elif kind == "LineString" and coordinates and _closed(coordinates):
        yield [coordinates]


def _in_kml(text: str) -> Iterator[_Rings]:
    def rings(element: Any, place: str) -> _Rings:
        texts = (
            re.sub(r"\s?,\s*", ",", each.text or "")
            for each in element.iterfind(f"{place}//{{*}}coordinates")
        )
        return [[point.split(",") for point in each.split()] for each in texts]

    document = ElementTree.fromstring(text)
    for polygon in document.iterfind(".//{*}Polygon"):
        yield rings(polygon, "{*}outerBoundaryIs") + rings(polygon, "{*}innerBoundaryIs")
    yield from ([line] for line in rings(document, ".//{*}LineString") if _closed(line))


def _closed(line: list[Any]) -> bool:
    """A fence is often drawn as a line that ends where it began."""
    return len(line) > 3 and line[0] == line[-1]
