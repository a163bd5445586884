"""The report's CSV files. An unknown value is an empty cell."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

from edge.report.files.spreadsheet import csv_lines
from edge.report.history.cows import printed_tag
from edge.report.history.period import local_time
from edge.report.history.summary import PeriodReader
from edge.store.history.thinning import DETAIL_DAYS

_CROSSING = ("gate", "direction", "class", "tag", "in_doubt")
_WALK = (
    "tag",
    "lameness",
    "animal_lameness",
    "reason",
    "direction",
    "speed",
    "stride",
    "head_drop",
    "head_bob",
)
COLUMNS = {
    "counts.csv": ("date", "camera", "class", "mean", "low", "high", "watched_percent"),
    "gates.csv": ("date", "camera", "gate", "in", "out", "in_doubt", "watched_percent"),
    "behaviour.csv": ("date", "camera", "kind", "zone", "unit", "mean", "usual", "watched_percent"),
    "cows.csv": (
        "ear_tag", "tag", "camera", "score", "scored_walks", "change", "earlier_score", "earlier_walk",
        "last_walk", "looks_lame", "getting_worse",
    ),
    "alerts.csv": ("time", "camera", "flag", "tag", "animals", "value", "threshold", "unit", "message", "id"),
    "outages.csv": ("time", "camera", "status", "duration_s"),
    "flights.csv": ("time", "camera", "status", "total", "low", "high", "area_ha", "id"),
    "crossings.csv": ("time", "camera", *_CROSSING, "id"),
    "walks.csv": ("time", "camera", *_WALK, "id"),
}  # fmt: skip
_TIMES = ("time", "last_walk", "earlier_walk")
Record = Mapping[str, Any]


def table_texts(summary: Record, reader: PeriodReader) -> Iterator[tuple[str, Iterable[str]]]:
    """Yield the name of each file that the period has, and its text in pieces."""
    cameras = summary["cameras"].items()
    records: dict[str, Iterable[Record]] = {
        "counts.csv": (row for name, camera in cameras for row in _count_rows(name, camera)),
        "gates.csv": (
            day | {"camera": name, "gate": gate}
            for name, camera in cameras
            for gate, totals in camera["gates"].items()
            for day in totals["days"]
        ),
        "behaviour.csv": (row for name, camera in cameras for row in _behaviour_rows(name, camera)),
        "cows.csv": (cow | {"ear_tag": printed_tag(cow["tag"])} for cow in summary["cows"]),
        "alerts.csv": reversed(summary["alerts"]),
        "outages.csv": reversed(summary["outages"]),
        "flights.csv": (
            flight | dict(zip(("low", "high"), flight["interval"] or (), strict=False))
            for flight in reversed(summary["flights"])
        ),
    }
    for name, rows in records.items():
        yield name, [csv_lines([COLUMNS[name], *_cells(rows, COLUMNS[name])])]
    if len(reader.period.days) <= DETAIL_DAYS + 1:  # of a longer period, they would hold only a part
        yield "crossings.csv", _event_lines(reader, "crossing", _CROSSING)
        yield "walks.csv", _event_lines(reader, "walk", _WALK)


def _count_rows(name: str, camera: Record) -> Iterator[Record]:
    for day in camera["count"]["days"]:
        yield day | {"camera": name, "class": "all"}
        if len(day["classes"]) > 1:
            for kind, mean in day["classes"].items():
                yield day | {"camera": name, "class": kind, "mean": mean, "low": None, "high": None}


def _behaviour_rows(name: str, camera: Record) -> Iterator[Record]:
    for measure in camera["measures"]:
        yield from (measure | day | {"camera": name} for day in measure["days"])
    for day in camera["walks"]["days"] if camera["walks"] else ():
        yield day | {"camera": name, "kind": "walks", "unit": "walks", "mean": day["walks"]}


def _event_lines(reader: PeriodReader, kind: str, columns: tuple[str, ...]) -> Iterator[str]:
    """Yield a line for each single event. There are very many, so what repeats is worked out once."""

    @lru_cache(10_000)
    def middle(camera: str, fields: str) -> str:
        return csv_lines([[camera, *map(json.loads(fields).get, columns)]]).removesuffix("\r\n")

    yield csv_lines([COLUMNS[f"{kind}s.csv"]])
    minute_text = cache(lambda minute: _without_offset(local_time(60 * minute))[:-2])
    for time, dated, camera, event_id, fields in reader.event_rows(kind):
        when = f"{minute_text(time // 60)}{time % 60:02}" if dated else ""
        yield f"{when},{middle(camera, fields)},{event_id}\r\n"


def _cells(records: Iterable[Record], columns: tuple[str, ...]) -> Iterator[list[Any]]:
    times = [index for index, column in enumerate(columns) if column in _TIMES]
    for record in records:
        cells: list[Any] = list(map(record.get, columns))
        for index in times:
            cells[index] = cells[index] and _without_offset(cells[index])
        yield cells


def _without_offset(time: str) -> str:
    """Return an ISO time as a spreadsheet reads it."""
    return time[:19].replace("T", " ")
