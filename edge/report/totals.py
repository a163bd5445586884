"""A camera's gate totals, and the requests to zero them."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from edge.report.clock import local
from edge.state import in_use

DAY_S = 86400
RESET_WAIT_S = 20


class Totals:
    def __init__(self, stored: dict[str, Any]):
        self._gates: dict[str, dict[str, dict[str, int]]] = stored.get("gates", {})  # gate, class, direction
        self.since: float | None = stored.get("since")  # unknown until the clock can be trusted

    def stored(self) -> dict[str, Any]:
        return {"gates": self._gates, "since": self.since}

    def add(self, gate: str, kind: str, direction: str) -> None:
        self._gates.setdefault(gate, {}).setdefault(kind, {"in": 0, "out": 0})[direction] += 1

    def reset(self, utc: float | None) -> None:
        self._gates, self.since = {}, utc

    def follow(self, utc: float, reset_hour: int | None) -> None:
        """Resets once the hour has passed, even if the device was off at the time."""
        if self.since is None or self.since > utc + DAY_S:  # a long recording ran ahead of the clock
            self.since = utc
        elif reset_hour is not None:
            today, then = ((local(moment) - reset_hour * 3600) // DAY_S for moment in (utc, self.since))
            if today > then:
                self.reset(utc)

    def of(self, gates: Iterable[str]) -> dict[str, Any]:
        """As the state message has them."""
        totals = {}
        for gate in gates:
            classes = {kind: dict(counts) for kind, counts in self._gates.get(gate, {}).items()}
            sums = {way: sum(counts[way] for counts in classes.values()) for way in ("in", "out")}
            totals[gate] = sums | {"classes": classes}
        return totals


def reset_request(folder: Path, camera: str | None) -> Path:
    """An empty file, so that only the daemon ever writes the store. None is for all cameras."""
    return folder / f"reset.{hashlib.sha256(camera.encode()).hexdigest()[:16] if camera else 'all'}"


def request_reset(folder: Path, camera: str | None) -> bool:
    """Gives whether a running daemon has done it. Otherwise the next one will, before it publishes."""
    running = in_use(folder)
    (request := reset_request(folder, camera)).touch()
    deadline = time.monotonic() + RESET_WAIT_S
    while running and request.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    return not request.exists()
