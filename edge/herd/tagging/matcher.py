"""Gives each walk and crossing its animal's tag, or none where it is unclear whose read it was."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

import numpy as np

from edge.herd.tagging.antenna import SAME_ANIMAL, Antenna
from edge.herd.tagging.paths import GUESS_S, KEPT_S, AnimalPath, Line, PathLog, in_file
from edge.herd.tracks import Tracks
from edge.herd.watch import DetectedFrame

SURE = 0.95  # the least probability at which an animal is named
SETTLE_S = 3.0  # after an animal has left, until no more reads of it are expected
LEARN_AFTER_S = 5.0  # after a read, by when an animal that was read out of sight has come into view
LONGEST_STOP_S = 20.0  # for which learning waits, while a file stands with that animal still out of sight
INTO_VIEW = 1.5  # body lengths that the file must have walked by then
LONGEST_WAIT_S = 8.0  # for an animal that stays in sight
REPEAT_S = 0.2  # reads of one tag that are closer count as one
SAME_VISIT_S, LONGEST_PAUSE_S = 5.0, 60.0
MOST_TIMES, MOST_VISITS = 5, 200
MOST_RIVALS = 24  # tags that are weighed for one decision
SMALLEST = 0.4  # of the largest animal's length; a smaller one is in the distance
CLEAR_LEAD, TIED = 0.7, 0.05  # logarithms of how much better another place of the antenna fits
UNSEEN_HANDICAP = 10.0  # likewise: a true place out of sight fits badly, since positions there are guessed
AT_THE_LINE = 0.9  # body lengths from it to an animal's centre, when her tag is read
RECENT_ANIMALS, DOUBTS_TO_REPORT, DOUBTS_TO_CLEAR = 10, 7, 3

OUT_OF_SIGHT = (
    "tags are read where the camera cannot see the animal, or too far from the gate, so nobody is named; "
    "move the antenna or the camera, so that the antenna is at the gate or in the middle of the picture"
)
ONE_ANIMAL_OUT = (
    "each read may as well be the next animal's, so nobody is named until the antenna's place is learnt; "
    "if this lasts, put the antenna at the gate or in the middle of the picture"
)


@dataclass
class _Visit:
    """The reads of one tag while its animal passes the antenna once."""

    tag: str
    times: list[float]
    learnt: bool = False
    put_off_until: float = -np.inf

    def sample(self) -> np.ndarray:
        """Return at most MOST_TIMES of its times, evenly spread."""
        count = min(len(self.times), MOST_TIMES)
        return np.array(self.times)[((np.arange(count) + 0.5) * len(self.times) / count).astype(int)]


class TagMatcher:
    def __init__(self, line: Line, memory: dict[str, Any]):
        """The animals cross `line`, and the antenna is within a few body lengths of it."""
        self._paths, self._antenna = PathLog(line), Antenna(line, memory)
        self._visits: list[_Visit] = []
        self._time, self._in_sight = -np.inf, np.zeros(0, int)
        self._shift_leads = False
        self._doubts: deque[str | None] = deque(maxlen=RECENT_ANIMALS)
        self.problem: str | None = None  # why the antenna's place lets nobody be named

    def see(self, frame: DetectedFrame, tracks: Tracks) -> None:
        self._time, self._in_sight = frame.time, tracks.ids[tracks.unseen_s < SETTLE_S]
        self._paths.record(frame.time, tracks, (frame.width, frame.height))
        for time, tag in frame.reads or ():
            self._add_read(time, tag)
        self._learn(now=frame.time)

    def finish(self) -> None:
        """Learn from the last reads, since the camera will see no more of their animals."""
        self._learn(now=np.inf)

    def can_tell(self, track: int, time: float) -> bool:
        """Return True once no more is worth waiting for, to name an animal that did something at `time`."""
        return self._time - time >= (LONGEST_WAIT_S if track in self._in_sight else SETTLE_S)

    def tag_of(self, track: int, time: float) -> str | None:
        """Return the tag of a track's animal, if the reads leave little doubt."""
        if not len(seen := self._paths.times_of(track)):
            return None
        start, end = seen[0] - 2 * GUESS_S, seen[-1] + 2 * GUESS_S
        visits = [visit for visit in self._visits if visit.times[-1] >= start and visit.times[0] <= end]
        visits = sorted(visits, key=lambda visit: abs(visit.times[-1] - time))[:MOST_RIVALS]
        paths = self._candidates(start - GUESS_S, end + GUESS_S)
        if not visits or track not in paths:
            return None
        hypotheses, weights = self._antenna.likeliest()
        ordered = [paths.pop(track), *paths.values()]
        self._note_doubt(doubt := self._doubt(ordered[0], hypotheses, weights))
        if doubt:
            return None
        odds = np.stack([self._antenna.odds(visit.sample(), ordered, hypotheses) for visit in visits], 1)
        chances = weights @ _pairing_probabilities(odds)[:, :, 0]
        return visits[chances.argmax()].tag if chances.max() >= SURE else None

    def memory(self) -> dict[str, Any]:
        return self._antenna.memory()

    def _add_read(self, time: float, tag: str) -> None:
        visit = next((each for each in reversed(self._visits) if each.tag == tag), None)
        if visit is None or not self._continues(visit, time):
            recent = [each for each in self._visits[1 - MOST_VISITS :] if time - each.times[-1] < KEPT_S]
            self._visits = [*recent, _Visit(tag, [time])]
        elif time - visit.times[-1] >= REPEAT_S:
            visit.times = [*(each for each in visit.times if time - each < LONGEST_PAUSE_S), time]

    def _continues(self, visit: _Visit, time: float) -> bool:
        """Return True if a read belongs to this visit. In a queue that stands, reads can be far apart."""
        if (pause_s := time - visit.times[-1]) < SAME_VISIT_S:
            return True
        return bool(
            pause_s < LONGEST_PAUSE_S and np.isin(self._paths.seen_at(visit.times[-1]), self._in_sight).any()
        )

    def _learn(self, now: float) -> None:
        for visit in self._visits:
            first, last = visit.times[0], visit.times[-1]
            if visit.learnt or now < max(last + LEARN_AFTER_S, visit.put_off_until):
                continue
            paths = self._candidates(first - LONGEST_STOP_S / 2, last + LONGEST_STOP_S)
            if now < last + LONGEST_STOP_S and _is_held_up(paths, last, now):
                visit.put_off_until = now + 1
            else:
                self._antenna.learn(visit.sample(), paths)
                visit.learnt = True

    def _doubt(self, path: AnimalPath, hypotheses: np.ndarray, weights: np.ndarray) -> str | None:
        """Return why what is known of the antenna's place does not allow naming this animal, or None."""
        places = self._antenna.reading_places(path, hypotheses)
        seen, best = weights @ self._antenna.is_seen_at(path, places), places[weights.argmax()]
        if seen < 0.5:
            return OUT_OF_SIGHT
        is_settled = weights @ (abs(places - best) < SAME_ANIMAL) >= SURE
        lead, unseen_lead = self._antenna.leads_of_shifts(path, best)
        # That the antenna should be at the line may break a tie, but must not overrule the reads.
        self._shift_leads = lead > (TIED if self._shift_leads else CLEAR_LEAD)
        may_be_unseen = abs(best) > AT_THE_LINE and unseen_lead > -UNSEEN_HANDICAP
        if not is_settled or self._shift_leads or may_be_unseen:
            return ONE_ANIMAL_OUT
        return OUT_OF_SIGHT if seen < SURE else None

    def _note_doubt(self, doubt: str | None) -> None:
        """Report a problem once most of the recent animals had a doubt, and until few have."""
        self._doubts.append(doubt)
        counts = Counter(filter(None, self._doubts))
        if counts.total() >= DOUBTS_TO_REPORT:
            self.problem = counts.most_common(1)[0][0]
        elif counts.total() <= DOUBTS_TO_CLEAR:
            self.problem = None

    def _candidates(self, start: float, end: float) -> dict[int, AnimalPath]:
        """Return the paths of the animals that may have been read between two times."""
        paths = self._paths.between(start, end)
        longest = max((path.length for path in paths.values() if path.passes), default=0)
        return in_file({track: path for track, path in paths.items() if path.length >= SMALLEST * longest})


def _is_held_up(paths: dict[int, AnimalPath], since: float, now: float) -> bool:
    """Return True if a file is in sight, and has not walked far enough to show who was next at `since`."""
    path = next((path for path in paths.values() if path.passes and now - path.times[-1] < 1), None)
    if not path or not path.file:
        return False
    distance, _ = path.file.between(np.array(since), np.array(now))
    return bool(distance < INTO_VIEW * path.length)


def _pairing_probabilities(odds: np.ndarray) -> np.ndarray:
    """Return the probability that each tag (axis 1) is each animal's (axis 2), when each has one at most.

    This is belief propagation for data association, which is exact for a chain of doubts, as in a file.
    """
    free = np.ones_like(odds)  # for each tag, how free each animal is of the other tags' claims
    for _ in range(20):
        offers = odds * free
        claims = odds / (1 + (offers.sum(2, keepdims=True) - offers))
        free = 1 / (1 + (claims.sum(1, keepdims=True) - claims))
    offers = odds * free
    return offers / (1 + offers.sum(2, keepdims=True))
