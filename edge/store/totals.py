"""A camera's gate totals, and the requests to zero them."""

import hashlib
import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from edge.device.clock import date, local

DAY_S = 86400
# A gate that has been adjusted by less than this is the same gate.
MAX_SHIFT, MAX_TURN_DEG, MIN_OVERLAP = 0.08, 35, 0.5
RETIRED_KEPT = 20

Shape = Mapping[str, Any]  # a gate's `line` and `inside`


class Totals:
    def __init__(self, stored: dict[str, Any]):
        self._gates: dict[str, dict[str, dict[str, int]]] = stored.get("gates", {})  # gate, class, direction
        self.since: float | None = stored.get("since")  # unknown until the clock can be trusted
        # Each gate's shape, with a `since` of its own if it began later. Earlier releases stored none.
        self._places: dict[str, dict[str, Any]] | None = stored.get("places")
        # Gates that have been moved or removed, in case that was a slip and they come back.
        self._retired: list[dict[str, Any]] = stored.get("retired", [])
        self.gap_s: float = stored.get("gap_s", 0)
        self.doubt_s: float = stored.get("doubt_s", 0)  # in which a checker disagreed with the camera's model
        self._checkpoint: dict[str, Any] = {"running_at": stored.get("running_at")}
        self.checkpoint(None)
        self._live_since: float | None = None

    def stored(self) -> dict[str, Any]:
        places = {"places": self._places, "retired": self._retired}
        return {"gates": self._gates, "since": self.since} | places | self._checkpoint

    def add(self, gate: str, kind: str, direction: str) -> None:
        self._gates.setdefault(gate, {}).setdefault(kind, {"in": 0, "out": 0})[direction] += 1

    def reset(self, utc: float | None) -> None:
        self._gates, self.since, self._retired, self.gap_s, self.doubt_s = {}, utc, [], 0, 0
        self._checkpoint["running_at"] = utc and self._checkpoint["running_at"] and utc
        self.checkpoint(None)
        for place in (self._places or {}).values():
            place.pop("since", None)

    def reset_if_due(self, utc: float, reset_hour: int | None) -> None:
        """Zero the totals once the hour has passed, even if the device was off at the time."""
        if self.since is None or self.since > utc + DAY_S:  # a long recording ran ahead of the clock
            self.since = utc
        elif reset_hour is not None:
            today, then = ((local(moment) - reset_hour * 3600) // DAY_S for moment in (utc, self.since))
            if today > then:
                self.reset(utc)
        for place in (self._places or {}).values():
            if place.get("since", 0) is None:
                place["since"] = utc

    def resume(self, live_since: float, utc: float) -> None:
        """Count the time before a live camera's watch began, at `utc`, as a gap. Repeats change nothing."""
        if live_since != self._live_since:
            self._live_since = live_since
            self.gap_s += max(utc - (self._checkpoint["running_at"] or utc), 0)
            self.checkpoint(utc)

    def checkpoint(self, running_at: float | None) -> None:
        """Let `stored` show the present gap. Doing so for every state would wear an SD card."""
        running_at = running_at or self._checkpoint["running_at"]
        self._checkpoint = {"gap_s": self.gap_s, "doubt_s": self.doubt_s, "running_at": running_at}

    def place(self, shapes: Mapping[str, Shape], utc: float | None) -> None:
        """Keep the totals of the gates that lie where they did, and start the others from zero."""
        if self._places is None:
            self._places = {name: dict(shape) for name, shape in shapes.items()}
        for name, place in list(self._places.items()):
            if name not in shapes or not same_gate(place, shapes[name]):
                retired = {"name": name, "counts": self._gates.pop(name, {}), "left": utc}
                self._retired = [retired | {"place": self._places.pop(name)}, *self._retired][:RETIRED_KEPT]
        for name, shape in shapes.items():
            self._places[name] = (self._places.get(name) or self._bring_back(name, shape, utc)) | dict(shape)

    def by_gate(self, gates: Iterable[str]) -> dict[str, Any]:
        """Return the totals in the form of the state message's `gates`."""
        totals: dict[str, dict[str, Any]] = {}
        for gate in gates:
            classes = {kind: dict(counts) for kind, counts in self._gates.get(gate, {}).items()}
            sums = {way: sum(counts[way] for counts in classes.values()) for way in ("in", "out")}
            totals[gate] = sums | {"classes": classes}
            if "since" in (place := (self._places or {}).get(gate, {})):
                totals[gate]["since"] = place["since"] and date(place["since"])
        return totals

    def _bring_back(self, name: str, shape: Shape, utc: float | None) -> dict[str, Any]:
        """Return the place of a gate that is new, or that has been here before and gets its totals back."""
        for retired in self._retired:
            if retired["name"] == name and same_gate(retired["place"], shape):
                self._retired.remove(retired)
                self._gates[name] = retired["counts"]
                self.gap_s += max(utc - retired["left"], 0) if utc and retired["left"] else 0
                return retired["place"]
        return {} if self.since is None else {"since": utc}


def same_gate(old: Shape, new: Shape) -> bool:
    """Return whether both lines span one opening, with the same side as "in"."""
    (start, end, inside), (*new_ends, new_inside) = (
        [complex(*point) for point in (*shape["line"], shape["inside"])] for shape in (old, new)
    )
    turn = _inwards(new_ends[0], new_ends[1], new_inside) / _inwards(start, end, inside)
    if turn.real < math.cos(math.radians(MAX_TURN_DEG)):
        return False
    length = abs(end - start)
    along = [(each - start) / (end - start) * length for each in new_ends]
    first, last = sorted(along, key=lambda point: point.real)
    low, high = max(first.real, 0), min(last.real, length)
    shift = (first + (last - first) * ((low + high) / 2 - first.real) / (last - first).real).imag
    return high - low >= MIN_OVERLAP * min(length, (last - first).real) and abs(shift) <= MAX_SHIFT


def _inwards(start: complex, end: complex, inside: complex) -> complex:
    across = 1j * (end - start) / abs(end - start)
    return across if ((inside - start) / across).real > 0 else -across


def reset_request(folder: Path, camera: str | None) -> Path:
    """Return the empty file that stands for a reset until a daemon has done it. None means all cameras."""
    return folder / f"reset.{hashlib.sha256(camera.encode()).hexdigest()[:16] if camera else 'all'}"


def reset_requested(folder: Path, camera: str | None) -> bool:
    """Return True if a request is waiting, and can be deleted once it is done."""
    # Unlike `exists`, `access` does not raise on a failing disk.
    return os.access(reset_request(folder, camera), os.F_OK) and os.access(folder, os.W_OK)
