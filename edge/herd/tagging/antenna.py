"""Learns where animals are when their tags are read, and how early or late the reads may come.

Nobody has to measure that. Every hypothesis on a grid keeps a weight, which each read updates by Bayes' rule.
Distances are in body lengths.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from edge.core.versions import check_format
from edge.herd.tagging.paths import LONGEST_GUESS, AnimalPath, Line

FORMAT = 2  # a change to the grid needs a new one
PLACES = np.linspace(-5, 5, 161, dtype=np.float32)  # of the antenna, from the line
FURTHEST = 3.75  # a place beyond it names nobody, since the place one animal further on is not on the grid
LEADS = np.array([0, 0.25, 0.5], np.float32)  # of the body's centre behind the antenna, when the tag is read
SPREADS = np.array([0.1, 0.17, 0.28, 0.42], np.float32)
# The share of reads that come early, by how much at most, and the share that come late.
EARLY = (0.02, 1.3), (0.2, 0.7), (0.2, 1.0), (0.2, 1.3)
HABITS = np.array([(*early, late) for early in EARLY for late in (0.003, 0.1)], np.float32)
LATE_REACH = 1.3
GRID = len(PLACES), len(LEADS), len(SPREADS), len(HABITS)

READ_ODDS = 9  # that an animal's tag is read at all
STRAY_READS = 0.005  # for each body length: of animals that the camera does not see
ANYWHERE = 0.4  # the density of a read that says nothing about its place
OWN_READ = READ_ODDS * ANYWHERE / STRAY_READS  # the odds of such a read against a stray one
NEVER_ON_TIME = 0.003  # the share of the tags that are read several times, but never at the antenna
GUESS_ERROR = 0.15  # of the distance that an animal is taken to have walked out of sight
MEMORY = 200  # animals
LOWEST_WEIGHT = -40.0  # as a logarithm, so that a moved antenna is found again
# In an evenly spaced file, a place one animal further on fits equally well. Chance must not decide that.
CHANCE_LEAD = 0.1
MOST_WEIGHED = 2000  # hypotheses, for one decision
SAME_ANIMAL = 0.6  # places that are closer give a read to the same animal of a file
SIGHT_MARGIN = 0.1  # beyond the ends of a path, where its animal still counts as seen
# The likelihood of a read is tabulated by its distance from the antenna, and by how much of that is guessed.
PAST_STEP, FURTHEST_PAST, GUESS_STEP = 0.02, 4.0, 0.25

_AXES = np.indices(GRID).reshape(len(GRID), -1)
# The antenna is most likely at the line, and most readers send no late reads.
_PLACE_PRIOR = np.exp(-((PLACES / 0.2) ** 2) / 2) + 1 / 700
_HABIT_PRIOR = np.where(HABITS[:, 2] > 0.01, 0.1, 0.9)
_PRIOR = np.log(_PLACE_PRIOR[_AXES[0]] * _HABIT_PRIOR[_AXES[3]])


class Antenna:
    def __init__(self, line: Line, memory: dict[str, Any]):
        check_format("the tag reader's place in the state folder", memory.get("format", FORMAT), FORMAT)
        self._line = np.array(line).tolist()
        memory = memory if (memory.get("line"), memory.get("format")) == (self._line, FORMAT) else {}
        self._length, self._animals = memory.get("length", 0.0), memory.get("animals", 0)
        self._evidence = np.zeros(_AXES.shape[1])  # the logarithm of each hypothesis's likelihood
        if memory:
            self._evidence = np.add.outer(memory["positions"], memory["manners"]).ravel().clip(LOWEST_WEIGHT)
        self._claims: dict[int, np.ndarray] = {}  # for each hypothesis, the odds that a track has its tag
        self._still_to_come = np.zeros(len(self._evidence))  # animals that had yet to reach each place

    def learn(self, times: np.ndarray, paths: Mapping[int, AnimalPath]) -> None:
        """Update the weights with the reads of one tag, which may be that of any of these tracks."""
        if not (paths := {track: path for track, path in paths.items() if path.passes}):
            return
        self._animals = min(self._animals + 1, MEMORY)
        self._length += (max(path.length for path in paths.values()) - self._length) / self._animals
        odds = OWN_READ * self._fits(times, list(paths.values()), np.arange(len(self._evidence)))
        # An animal has one tag. At the head of a file, that exposes a place that is one animal out.
        claims = np.stack([self._claims.get(track, np.zeros(len(odds))) for track in paths], 1)
        offers = odds / (1 + claims)
        total = 1 + offers.sum(1)
        self._claims = dict(zip(paths, (claims + odds / (total[:, None] - offers)).T, strict=True))
        evidence = self._evidence * (1 - 1 / MEMORY) + np.log(total) + self._queue_evidence(times, paths)
        evidence = evidence.reshape(len(PLACES), -1)
        evidence -= evidence.max()
        evidence += np.minimum(-evidence.max(1, keepdims=True), CHANCE_LEAD)
        self._evidence = evidence.ravel().clip(LOWEST_WEIGHT)

    def _queue_evidence(self, times: np.ndarray, paths: Mapping[int, AnimalPath]) -> np.ndarray:
        """Return each hypothesis's gain from the change in how many animals have yet to reach its place.

        An animal that has passed a place unread counts against it, and one that is still to come does not.
        That exposes a place one animal too early from the head of a file on, and not only at its tail.
        """
        past, _ = self._past(np.median(times)[None], list(paths.values()), np.arange(len(self._evidence)))
        unread = 1 / (1 + np.stack([self._claims[track] for track in paths], 1))
        before, self._still_to_come = self._still_to_come, (unread * (past[..., 0] < -SAME_ANIMAL)).sum(1)
        return math.log(1 + READ_ODDS) * (self._still_to_come - before)

    def leads_of_shifts(self, path: AnimalPath, place: float) -> tuple[float, float]:
        """Return how much better the reads fit a place that gives them to other animals, as a logarithm.

        The first value is for any such place, and the second for those that the camera cannot see.
        """
        places = self.reading_places(path, np.arange(len(self._evidence)))
        is_shift = abs(places - place) >= SAME_ANIMAL
        leads = self._evidence[is_shift] - self._evidence[~is_shift].max()
        return float(leads.max()), float(leads[~self.is_seen_at(path, places[is_shift])].max())

    def likeliest(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the hypotheses that matter, and their probabilities."""
        logarithms = self._evidence + _PRIOR
        weights = np.exp(logarithms - logarithms.max())
        order = np.argsort(-weights)
        cumulative = weights[order].cumsum() / weights.sum()
        # Even steps through the cumulative weight thin out a long tail without ignoring it.
        picked, counts = np.unique(
            cumulative.searchsorted((np.arange(MOST_WEIGHED) + 0.5) / MOST_WEIGHED), return_counts=True
        )
        return order[picked], counts / MOST_WEIGHED

    def odds(self, times: np.ndarray, paths: Sequence[AnimalPath], hypotheses: np.ndarray) -> np.ndarray:
        """Return the odds that reads at these times are each animal's, against their being nobody's.

        There is a row for each hypothesis, and a column for each animal.
        """
        # Repeats are not independent, so any number of them weighs as much as two reads.
        return OWN_READ * self._fits(times, paths, hypotheses) ** min(len(times), 2)

    def reading_places(self, path: AnimalPath, hypotheses: np.ndarray) -> np.ndarray:
        """Return where each hypothesis has this animal's centre when her tag is at the antenna."""
        place, lead = _AXES[:2, hypotheses]
        return PLACES[place] - path.heading * LEADS[lead]

    def is_seen_at(self, path: AnimalPath, places: np.ndarray) -> np.ndarray:
        """Return True for each place at which the camera saw this animal, if it is near enough the line."""
        seen = path.places / (self._length or path.length)
        on_path = (places > seen.min() - SIGHT_MARGIN) & (places < seen.max() + SIGHT_MARGIN)
        return on_path & (abs(places) <= FURTHEST)

    def _past(
        self, times: np.ndarray, paths: Sequence[AnimalPath], hypotheses: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each tag is past the antenna (or NaN), and how much of that is guessed.

        The axes are hypothesis, animal and time.
        """
        length = self._length or max(path.length for path in paths)
        places, headings, guessed = np.stack([path.at(times) for path in paths], 1).astype(np.float32)
        place, lead = _AXES[:2, hypotheses, None, None]
        return (places / length - PLACES[place]) * headings + LEADS[lead], guessed / length

    def _fits(self, times: np.ndarray, paths: Sequence[AnimalPath], hypotheses: np.ndarray) -> np.ndarray:
        """Return how much likelier than anywhere a typical one of the reads is, if it is each animal's."""
        past, guessed = self._past(times, paths, hypotheses)
        logarithms, near = _read_tables()
        _, guesses, pasts = logarithms.shape
        manner = hypotheses[:, None, None] % len(logarithms)
        guess = np.minimum(guessed / GUESS_STEP + 0.5, guesses - 1).astype(int)
        column = np.fmin((past + FURTHEST_PAST) / PAST_STEP + 0.5, pasts - 1).clip(0).astype(int)
        cells = (manner * guesses + guess) * pasts + column
        at_antenna = near.take(cells).any(2) | (len(times) == 1)
        return np.exp(logarithms.take(cells).mean(2)) * np.where(at_antenna, 1, NEVER_ON_TIME)

    def memory(self) -> dict[str, Any]:
        """Return the best evidence for each position and for each manner of reading, which is much less."""
        evidence = self._evidence.reshape(len(PLACES) * len(LEADS), -1)
        return {
            "format": FORMAT,
            "line": self._line,
            "length": self._length,
            "animals": self._animals,
            "positions": evidence.max(1).round(1).tolist(),
            "manners": evidence.max(0).round(1).tolist(),
        }


@cache
def _read_tables() -> tuple[np.ndarray, np.ndarray]:
    """Return the logarithm of a read's likelihood against anywhere, and True where it is at the antenna.

    The axes are the manner of reading, the guessed distance, and the distance past the antenna.
    """
    spread, habit = np.indices(GRID[2:]).reshape(2, -1, 1, 1)
    guessed = np.arange(0, LONGEST_GUESS + GUESS_STEP, GUESS_STEP)[:, None]
    past = np.arange(-FURTHEST_PAST, FURTHEST_PAST, PAST_STEP)
    spreads = np.hypot(SPREADS[spread], GUESS_ERROR * guessed)
    logarithms = np.log(_density(past, spreads, HABITS[habit]) / ANYWHERE)
    return logarithms.astype(np.float32), abs(past) < 3 * spreads


def _density(past: np.ndarray, spread: np.ndarray, habits: np.ndarray) -> np.ndarray:
    """Return the probability density of a read when the tag is `past` the antenna by so much."""
    early, early_reach, late = np.moveaxis(habits, -1, 0)
    on_time = np.exp(-((past / spread) ** 2) / 2) / (math.sqrt(2 * math.pi) * spread)
    share, reach = np.where(past < 0, early, late), np.where(past < 0, early_reach, LATE_REACH)
    off_time = share / reach * (1 - np.tanh((abs(past) - reach) / spread)) / 2
    return (1 - early - late) * on_time + off_time + 1e-6
