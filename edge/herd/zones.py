"""Named parts of a fixed camera's picture."""

from collections.abc import Mapping

import numpy as np

from edge.herd.settings import ZoneSettings


class Zones:
    def __init__(self, settings: Mapping[str, ZoneSettings]):
        watched = {name: zone for name, zone in settings.items() if zone.role != "ignore"}
        self.names = list(watched)
        self.roles = [zone.role for zone in watched.values()]
        self._watched = _Polygons(list(watched.values()))
        self._ignored = _Polygons([zone for zone in settings.values() if zone.role == "ignore"])

    def holding(self, points: np.ndarray, width: int, height: int) -> np.ndarray:
        """Whether each point (a row) is in each of `names` (a column)."""
        return self._watched.holding(points, width, height)

    def ignores(self, points: np.ndarray, width: int, height: int) -> np.ndarray:
        return self._ignored.holding(points, width, height).sum(1) > 0


class _Polygons:
    def __init__(self, zones: list[ZoneSettings]):
        corners = [np.array(zone.polygon) for zone in zones]
        self._first_edges = np.cumsum([0, *map(len, corners)])[:-1]
        self._x, self._y = np.concatenate([np.zeros((0, 2)), *corners]).T
        next_x, self._next_y = np.concatenate(
            [np.zeros((0, 2)), *(np.roll(each, -1, 0) for each in corners)]
        ).T
        self._slope = (next_x - self._x) / np.where(self._next_y == self._y, 1, self._next_y - self._y)

    def holding(self, points: np.ndarray, width: int, height: int) -> np.ndarray:
        """By the even-odd rule, so that a point on the border of two zones is in just one."""
        if not len(self._first_edges):
            return np.zeros((len(points), 0), bool)
        x, y = (points / (width, height)).clip(0, 1 - 1e-9).T[..., None]
        crossed = ((self._y > y) != (self._next_y > y)) & (x < self._x + self._slope * (y - self._y))
        return np.logical_xor.reduceat(crossed, self._first_edges, 1)
