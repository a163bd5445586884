"""Each tagged animal's recent gaits."""

from typing import Any

import numpy as np

from edge.herd.passage.gait import Gait

MOST_WALKS, KEPT_DAYS = 7, 21
MOST_ANIMALS = 2000  # then the one that was seen longest ago is forgotten
# The store writes only the keys of a memory that have changed, so one walk rewrites one small part.
_PARTS, _KEY = 50, "animals-"
_DAY_S = 86400


class AnimalGaits:
    """Keeps measures and not scores, so that old and new walks are judged against the same baseline."""

    def __init__(self, memory: dict[str, Any]):
        parts = (part for key, part in memory.items() if key.startswith(_KEY))
        # Each walk is a list of its day and its measures.
        self._walks: dict[str, list[list[Any]]] = {
            tag: walks for part in parts for tag, walks in part.items()
        }
        self._today: float = max((walks[-1][0] for walks in self._walks.values()), default=0)

    def advance(self, local_time: float | None, seen_s: float) -> None:
        """Follow the farm's clock. While that is in doubt, only the time that was watched counts."""
        self._today = self._today + seen_s / _DAY_S if local_time is None else local_time / _DAY_S

    def add(self, tag: str, gait: Gait) -> None:
        walk = [round(self._today, 2), *gait.as_json().values()]
        self._walks[tag] = [*self._recent(tag), walk][-MOST_WALKS:]
        if len(self._walks) > MOST_ANIMALS:
            del self._walks[min(self._walks, key=lambda each: self._walks[each][-1][0])]

    def of(self, tag: str) -> np.ndarray:
        """Return a row of measures for each of her recent walks."""
        return np.array([walk[1:] for walk in self._recent(tag)], float).reshape(-1, len(Gait._fields))

    def memory(self) -> dict[str, Any]:
        parts: dict[str, Any] = {}
        for tag, walks in self._walks.items():
            parts.setdefault(f"{_KEY}{int(tag) % _PARTS}", {})[tag] = walks
        return parts

    def _recent(self, tag: str) -> list[list[Any]]:
        return [walk for walk in self._walks.get(tag, ()) if abs(self._today - walk[0]) <= KEPT_DAYS]
