"""The result of a tally, as JSON and in words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge.core.detections import Interval
from edge.core.pairing import as_xy
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.line import GateLine
from edge.herd.hindsight.passes import GatePass
from edge.herd.hindsight.trails import Trail
from edge.herd.tally import Livestock
from edge.passing.footage import Footage


@dataclass(frozen=True)
class GateCount:
    footage: Footage
    camera: CameraPath
    livestock: Livestock
    trails: list[Trail]
    line: GateLine
    passes: list[GatePass]  # in order of time, with those that are not counted
    interval: Interval | None  # of the net count
    warnings: list[str]

    def rows(self) -> list[dict[str, Any]]:
        """Return the fields of every pass. Those that count are numbered, in and out each from 1."""
        numbers, rows = Counter[int](), []
        for each in self.passes:
            numbers[each.way] += each.counted
            time = float(self.camera.times[each.frame])
            file, file_time = self.footage.file_at(time)
            rows.append(
                {
                    "number": numbers[each.way] if each.counted else None,
                    "time": round(time, 2),
                    "direction": "in" if each.way > 0 else "out",
                    "class": self.livestock.classes[self.trails[each.trail].kind],
                    "doubt": each.doubt or None,
                    "file": str(file),
                    "file_time": round(file_time, 2),
                }
            )
        return rows

    def payload(self) -> dict[str, Any]:
        rows = self.rows()
        crossings = [row for row in rows if row["number"]]
        species = sorted({row["class"] for row in crossings})
        return _totals(crossings) | {
            "interval": list(self.interval) if self.interval else None,
            "counts": {name: _totals([row for row in crossings if row["class"] == name]) for name in species},
            "gate": self._gate(),
            "counted_by": self.livestock.counted_by,
            "warnings": self.warnings,
            "crossings": crossings,
            "not_counted": [row for row in rows if not row["number"]],
        }

    def summary(self) -> str:
        payload = self.payload()
        lines = [_in_words(payload) + f" ({interval_words(self.interval)})"]
        lines += [f"  {name}: {_in_words(totals)}" for name, totals in payload["counts"].items()]
        (x1, y1), (x2, y2) = payload["gate"]["line"]
        lines.append(
            "gate {:g},{:g},{:g},{:g}, inside {:g},{:g}".format(x1, y1, x2, y2, *payload["gate"]["inside"])
        )
        if doubtful := sum(bool(each.doubt) for each in self.passes):
            lines.append(f"to check by eye: {doubtful}")
        return "\n".join(lines)

    def _gate(self) -> dict[str, Any]:
        """Return the gate as a configuration has it, in fractions of the first frame."""
        line, size = self.line, self.camera.size
        posts = as_xy(np.array((line.start, line.end))) / size
        along = np.linspace(posts[0], posts[1], 1001)
        if self.camera.steady and len(in_view := along[((along >= 0) & (along <= 1)).all(1)]) > 1:
            posts = in_view[[0, -1]]
        inside = posts.mean(0) + as_xy(np.array([line.inwards]))[0] * 0.1 * min(size) / size
        inside = inside.clip(0, 1) if self.camera.steady else inside
        return {"line": (posts.round(3) + 0).tolist(), "inside": (inside.round(3) + 0).tolist()}


def interval_words(interval: Interval | None) -> str:
    return "95% interval: {} to {}".format(*interval) if interval else "no interval is known"


def _totals(crossings: Sequence[dict[str, Any]]) -> dict[str, Any]:
    ways = Counter(row["direction"] for row in crossings)
    return {"in": ways["in"], "out": ways["out"], "net": ways["in"] - ways["out"]}


def _in_words(totals: dict[str, Any]) -> str:
    return "in {in}, out {out}, net {net}".format(**totals)
