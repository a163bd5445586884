"""How long each animal has stayed where it is.

A rest belongs to a place, not to a track, so it outlasts occlusions, broken tracks and restarts. Tracks only
tell whether its animal walked away, and whether another walked in.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edge.boxes import areas, centres, share_inside, sizes
from edge.herd.pairing import as_points, near_pairs
from edge.herd.tracks import Tracks

# In lengths of the animal's own box.
STILL_RADIUS, SHAPE_CHANGE, WALK, BESIDE = 0.25, 0.25, 1.0, 1.5

SETTLE_S = 60  # the place is the mean of the boxes over this time, and then stays put
BARE_S = 20  # after so long in plain view and empty, an animal that walks in is another one
GONE_S = 60  # so long a sign that the animal left ends the rest; a passer-by that took its track is quicker
GAP_S = 630  # the longest absence that counts as part of a rest
HIDDEN_S = 7200  # how long a rest waits behind another animal, or once its alarm is out
OBJECT_KEPT_S = 7 * 86400
MOST_OBJECTS = 100

_COLUMNS = {
    "key": int,
    "still_s": float,
    "seen_s": float,  # of all the time here, even across gaps that began `still_s` afresh
    "unseen_s": float,
    "bare_s": float,
    "gone_s": float,
    "walked_in": bool,
    "scenery": bool,  # it was there when the camera first looked
    "object": bool,
    "alarmed": bool,  # kept until its flag has cleared
    "left": bool,
    "partial": bool,  # a neighbour came and hid part of it
}
_ROW = np.dtype([*_COLUMNS.items(), ("box", float, 4), ("owner", int)])


class Rests:
    def __init__(self, memory: Mapping[str, Any] | None = None):
        memory = memory or {}
        self.table = np.zeros(len(memory.get("key", ())), _ROW)
        if len(self.table):
            for column in (*_COLUMNS, "box"):
                self.table[column] = memory[column]
        self._size = memory.get("size")
        self._next_key, self._looked_s = memory.get("next_key", 0), memory.get("looked_s", 0.0)
        self.forget_tracks()

    def forget_tracks(self) -> None:
        self.table["owner"] = -1

    def follow(self, tracks: Tracks, size: tuple[int, int], seen_s: float) -> np.ndarray:
        """Gives each track's row of `table`."""
        if self._size and tuple(self._size) != size:
            self.table["box"] *= np.tile(np.divide(size, self._size), 2)
        self._size = size
        if not len(tracks):  # fog or a dark recording looks the same as an empty field
            self.table["gone_s"] += seen_s * self.table["left"]
            return np.zeros(0, int)
        self._looked_s += seen_s
        walked = abs(as_points(centres(tracks.boxes) - tracks.origins)) > WALK * sizes(tracks.boxes).max(1)
        places = self._match(tracks, walked, seen_s)
        new = np.flatnonzero(places < 0)
        places[new] = len(self.table) + np.arange(len(new))
        self._add(tracks.boxes[new], tracks.ids[new], walked[new])
        return self._drop_ended(places)

    def memory(self) -> dict[str, Any]:
        kept = self.table[(self.table["seen_s"] >= SETTLE_S) | self.table["alarmed"] | self.table["scenery"]]
        columns = {
            name: (kept[name].round(1) if kind is float else kept[name].astype(int)).tolist()
            for name, kind in (_COLUMNS | {"box": float}).items()
        }
        return columns | {"size": self._size, "next_key": self._next_key, "looked_s": self._looked_s}

    def _match(self, tracks: Tracks, walked: np.ndarray, seen_s: float) -> np.ndarray:
        table, count = self.table, len(self.table)
        here, there = as_points(centres(table["box"])), as_points(centres(tracks.boxes))
        lengths = sizes(table["box"]).max(1)
        rows, columns = near_pairs(here, BESIDE * lengths, there)
        place, box, length = table["box"][rows], tracks.boxes[columns], lengths[rows]
        own = table["owner"][rows] == tracks.ids[columns]
        reshaped = abs(sizes(box) - sizes(place)) - SHAPE_CHANGE * sizes(place)
        same = (abs(there[columns] - here[rows]) <= STILL_RADIUS * length) & (
            reshaped.max(1) <= 0.05 * length
        )

        def any_of(pairs: np.ndarray) -> np.ndarray:
            return np.bincount(rows[pairs], minlength=count) > 0

        # Standing up changes a box just as an occlusion does, but only an occlusion needs a neighbour to move.
        settled = np.zeros(len(tracks), bool)
        settled[columns[same & (table["still_s"][rows] > 2 * seen_s)]] = True
        passer = any_of(~own & ~settled[columns])[rows]
        covering, area = share_inside(place, box), areas(box) / np.maximum(areas(place), 1)
        shrunk = ~same & (covering > 0.8 * area) & (area > 0.25) & (passer | table["partial"][rows])
        grown = ~same & (covering > 0.85) & (area < 3) & passer & own
        stranger = ~own & (table["bare_s"][rows] >= BARE_S) & walked[columns]
        fitting = np.flatnonzero((same | shrunk | grown) & ~stranger)
        rank = np.lexsort((~same, ~own, -table["still_s"][rows], table["bare_s"][rows] >= BARE_S))
        pairs = _first_of_each(rank[np.isin(rank, fitting)], columns, rows)
        places = np.full(len(tracks), -1)
        places[columns[pairs]] = rows[pairs]

        found = any_of(pairs)
        covered = any_of(~own & (covering > 0.4))
        table["left"] |= ~found & np.isin(table["owner"], tracks.ids)
        table["bare_s"] += seen_s * ~covered
        table["gone_s"] += seen_s * ((table["left"] & ~covered) | any_of(same & stranger))
        table["unseen_s"] += seen_s
        pairs = pairs[tracks.unseen_s[columns[pairs]] <= max(seen_s, 1)]
        seen = self._sighted(table[rows[pairs]], seen_s)
        weight = np.where(
            same[pairs] & (seen["seen_s"] <= SETTLE_S), seen_s / (seen["seen_s"] + seen_s + 1e-9), 0
        )
        seen["box"] += (box[pairs] - seen["box"]) * np.where(grown[pairs], 1, weight)[:, None]
        seen["owner"], seen["partial"] = tracks.ids[columns[pairs]], shrunk[pairs]
        table[rows[pairs]] = seen
        return places

    def _sighted(self, seen: np.ndarray, seen_s: float) -> np.ndarray:
        seen["still_s"] += np.where(seen["unseen_s"] <= GAP_S, seen["unseen_s"], 0)
        seen["still_s"] *= (seen["bare_s"] <= GAP_S) & (seen["gone_s"] < GONE_S) | seen["alarmed"]
        seen["seen_s"] += seen_s
        for column in ("unseen_s", "bare_s", "gone_s", "left"):
            seen[column] = 0
        return seen

    def _add(self, boxes: np.ndarray, ids: np.ndarray, walked: np.ndarray) -> None:
        new = np.zeros(len(boxes), _ROW)
        new["key"] = self._next_key + np.arange(len(new))
        self._next_key += len(new)
        new["box"], new["owner"], new["walked_in"] = boxes, ids, walked
        new["scenery"] = ~walked & (self._looked_s <= SETTLE_S)
        self.table = np.concatenate((self.table, new), dtype=_ROW)

    def _drop_ended(self, places: np.ndarray) -> np.ndarray:
        table = self.table
        unseen_s = table["unseen_s"]
        brief = unseen_s > table["seen_s"] + GAP_S * table["scenery"]
        lost = (unseen_s > HIDDEN_S) | (np.where(table["left"], unseen_s, table["bare_s"]) > GAP_S)
        # What has never been seen to move is remembered through its absences, or it would be news each day.
        suspect = table["object"] | (~table["walked_in"] & ~table["left"] & (table["seen_s"] > GAP_S))
        suspect &= unseen_s < OBJECT_KEPT_S
        if suspect.sum() > MOST_OBJECTS:
            suspect &= unseen_s <= np.sort(unseen_s[suspect])[MOST_OBJECTS]
        kept = suspect | table["alarmed"] | ~(brief | lost | (table["gone_s"] >= GONE_S))
        kept[places] = True
        self.table = table[kept]
        return (kept.cumsum() - 1)[places]


def _first_of_each(pairs: np.ndarray, *sides: np.ndarray) -> np.ndarray:
    """Of pairs in order of preference, those that are the first to use their member of each side."""
    for side in sides:
        pairs = pairs[np.sort(np.unique(side[pairs], return_index=True)[1])]
    return pairs
