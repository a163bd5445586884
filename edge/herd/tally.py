"""From detections to counts of livestock."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import median_low

import numpy as np

from edge.detections import Detections
from edge.errors import UserError
from edge.species import meaning_of

STEADY_WINDOW_S = 2.0


@dataclass(frozen=True)
class Tally:
    by_class: tuple[tuple[str, int], ...]  # only the classes that were seen
    saturated: bool = False  # a lower bound: the model could report no more

    @property
    def total(self) -> int:
        return sum(count for _, count in self.by_class)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self.by_class)


class Livestock:
    """Which of a model's classes add to a total."""

    def __init__(self, model: str, classes: Sequence[str], aliases: Mapping[str, str] | None = None):
        self.classes = classes
        self.meanings = [meaning_of(name, aliases) for name in classes]
        self.counted = np.array([bool(meaning.species) for meaning in self.meanings], bool)
        self.names = list(dict.fromkeys(compress(classes, self.counted)))
        if not self.names:
            raise UserError(
                f"{model}: none of its classes "
                f"({', '.join(classes[:8])}{', ...' * (len(classes) > 8)}) is livestock; "
                "choose another model, or say what a class is with --class NAME=cattle"
            )

    def tally(self, detections: Detections) -> Tally:
        counts: Counter[str] = Counter()
        for name, count in zip(self.classes, np.bincount(detections.classes).tolist(), strict=False):
            counts[name] += count
        return Tally(tuple((name, counts[name]) for name in self.names if counts[name]), detections.saturated)


def typical(tallies: Sequence[Tally]) -> Tally:
    """The commonest tally among those with the median total."""
    total = median_low(tally.total for tally in tallies)
    return Counter(tally for tally in tallies if tally.total == total).most_common(1)[0][0]


class SteadyTally:
    """Hides the flicker of single frames."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, Tally]] = deque(maxlen=1000)  # a stuck clock must not fill memory

    def update(self, tally: Tally, time: float) -> Tally:
        self._recent.append((time, tally))
        while not 0 <= time - self._recent[0][0] <= STEADY_WINDOW_S:
            self._recent.popleft()
        return typical([tally for _, tally in self._recent])
