"""Assigns each head and leg to its animal, and collects the boxes of each walk past the camera."""

from collections import deque
from dataclasses import dataclass, field

import numpy as np

from edge.core.boxes import areas, centres, iou, share_inside, sizes
from edge.core.pictures import Picture
from edge.herd.tally import Livestock
from edge.herd.tracks import Tracks
from edge.herd.watch import DetectedFrame

BODY, HEAD, LEG = range(3)
LONGEST_WALK_S, MOST_FRAMES = 30.0, 2000  # of a longer stay, only the end is kept
REVIEW_S = 0.1
MOST_ANIMALS = 16  # the nearest, so that a herd in the field behind costs nothing
TURN = 0.5  # body lengths back from the furthest point
EDGE = 0.002  # of the picture

_ROW = np.dtype(
    [
        ("id", int),
        ("time", float),
        ("part", int),
        ("box", float, (4,)),
        ("score", float),
        ("cut", bool),  # its animal touches the edge of the picture
        ("overlapped", bool),
    ]
)


@dataclass(frozen=True)
class Walk:
    """The boxes of one animal while it walks in one direction."""

    track: int
    kind: int  # the class
    rows: np.ndarray  # of `_ROW`, in order of time
    picture: Picture | None  # from when it was nearest to the middle
    box: np.ndarray  # in that picture

    @property
    def ended_at(self) -> float:
        return float(self.rows["time"][-1])

    @property
    def duration_s(self) -> float:
        return float(np.ptp(self.rows["time"]))


@dataclass
class _OpenWalk:
    began: float
    start_x: float
    furthest_x: float
    furthest_at: float
    kind: int = 0
    picture: Picture | None = None
    box: np.ndarray = field(default_factory=lambda: np.zeros(4))
    off_middle: float = np.inf


class WalkCollector:
    def __init__(self, livestock: Livestock):
        parts = {"head": HEAD, "leg": LEG}
        self._parts = np.array([parts.get(meaning.part or "", BODY) for meaning in livestock.meanings])
        self._counted = livestock.counted
        self._log: deque[tuple[float, bytes]] = deque(maxlen=MOST_FRAMES)
        self._open: dict[int, _OpenWalk] = {}
        self._reviewed_at = -np.inf

    @property
    def knows_heads(self) -> bool:
        return HEAD in self._parts

    def see(self, frame: DetectedFrame, tracks: Tracks) -> list[Walk]:
        """Record one frame, and return the walks that have ended."""
        shown = tracks[tracks.seen]
        shown = shown[areas(shown.boxes).argsort()[-MOST_ANIMALS:]]
        if len(shown):
            self._log.append((frame.time, self._rows(frame, shown).tobytes()))
            while frame.time - self._log[0][0] > LONGEST_WALK_S:
                self._log.popleft()
        if abs(frame.time - self._reviewed_at) < REVIEW_S:
            return []
        self._reviewed_at = frame.time
        ended = [self._close(each) for each in sorted(self._open.keys() - set(tracks.ids.tolist()))]
        for track, box, kind in zip(shown.ids.tolist(), shown.boxes, shown.classes.tolist(), strict=True):
            ended += self._update_walk(track, box, kind, frame)
        return ended

    def finish(self) -> list[Walk]:
        return [self._close(track) for track in list(self._open)]

    def _rows(self, frame: DetectedFrame, shown: Tracks) -> np.ndarray:
        """Return a row for each body, head and leg. A part inside two animals goes to the smaller one."""
        found = frame.found
        animals = np.flatnonzero(self._counted[found.classes])
        own = animals[iou(shown.boxes[:, None], found.boxes[animals]).argmax(1)]
        bodies, others = found.boxes[own], found.boxes[animals]
        alike = (areas(others) > areas(bodies)[:, None] / 4) & (animals != own[:, None])
        alike &= found.scores[animals] > found.scores[own, None] / 2  # not a stray second box of its own
        overlapped = (alike & (share_inside(bodies[:, None], others) > 0.15)).any(1)
        size = np.array([frame.width, frame.height])
        cut = ((bodies[:, :2] < EDGE * size) | (bodies[:, 2:] > (1 - EDGE) * size)).any(1)

        parts = np.flatnonzero(self._parts[found.classes] != BODY)
        inside = share_inside(found.boxes[parts, None], bodies)
        held = inside.max(1) > 0.3
        inside[:, found.scores[own] < found.scores[own].max() / 2] *= 0.8  # a weak box yields to a sure one
        owners = np.concatenate((np.arange(len(own)), inside[held].argmax(1)))
        chosen = found[np.concatenate((own, parts[held]))]
        rows = np.zeros(len(chosen), _ROW)
        rows["id"], rows["cut"], rows["overlapped"] = shown.ids[owners], cut[owners], overlapped[owners]
        rows["time"], rows["part"] = frame.time, self._parts[chosen.classes]
        rows["box"], rows["score"] = chosen.boxes, chosen.scores
        return rows

    def _update_walk(self, track: int, box: np.ndarray, kind: int, frame: DetectedFrame) -> list[Walk]:
        """Update a track's walk. If the animal has turned back, end the walk and return it."""
        x, turn, ended = float(centres(box)[0]), TURN * sizes(box).max(), []
        walk = self._open.setdefault(track, _OpenWalk(-np.inf, x, x, frame.time))
        travel = walk.furthest_x - walk.start_x
        if abs(travel) > turn and (walk.furthest_x - x) * np.sign(travel) > turn:
            ended.append(self._close(track, walk.furthest_at))
            walk = self._open[track] = _OpenWalk(walk.furthest_at, walk.furthest_x, x, frame.time)
        elif abs(x - walk.start_x) > abs(travel):
            walk.furthest_x, walk.furthest_at = x, frame.time
        walk.kind = kind
        if (off_middle := abs(x - frame.width / 2)) < walk.off_middle:
            walk.picture, walk.box, walk.off_middle = frame.picture, box, off_middle
        return ended

    def _close(self, track: int, until: float = np.inf) -> Walk:
        walk = self._open.pop(track)
        frames = [rows for time, rows in self._log if walk.began < time <= until]
        rows = np.frombuffer(b"".join(frames), _ROW)
        return Walk(track, walk.kind, rows[rows["id"] == track], walk.picture, walk.box)
