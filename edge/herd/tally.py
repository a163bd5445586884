"""Turns detections into counts of livestock."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from statistics import median_low

import numpy as np

from edge.core.detections import Detections, Doubt, Interval
from edge.core.errors import UserError
from edge.core.species import meaning_of

STEADY_WINDOW_S = 2.0
MARGIN_DRIFT = 0.25  # a margin of an interval is held until it has moved by this share, and by an animal
MAX_RECENT = 1000  # a stuck clock must not fill memory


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

    def __init__(
        self,
        model: str,
        classes: Sequence[str],
        aliases: Mapping[str, str] | None = None,
        counted_by: str | None = None,
    ):
        """`model` is the model's name in error messages, and `counted_by` its name in results."""
        self.classes, self.counted_by = classes, counted_by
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
        return self.count(detections.classes, detections.saturated)

    def count(self, classes: np.ndarray, saturated: bool = False) -> Tally:
        counts = dict.fromkeys(self.names, 0)
        for name, count in zip(self.classes, np.bincount(classes).tolist(), strict=False):
            if name in counts:
                counts[name] += count
        return Tally(tuple((name, count) for name, count in counts.items() if count), saturated)


def typical(tallies: Sequence[Tally] | Counter[Tally]) -> Tally:
    """Return the commonest tally among those with the median total."""
    times = Counter(tallies)
    total = median_low(chain.from_iterable([tally.total] * count for tally, count in times.items()))
    return next(tally for tally, _ in times.most_common() if tally.total == total)


class SteadyTally:
    """Smooths a tally over the last few seconds, to hide the flicker of single frames."""

    def __init__(self) -> None:
        self._recent: deque[tuple[float, Tally]] = deque()
        self._times: Counter[Tally] = Counter()

    def update(self, tally: Tally, time: float) -> Tally:
        self._recent.append((time, tally))
        self._times[tally] += 1
        while not 0 <= time - self._recent[0][0] <= STEADY_WINDOW_S or len(self._recent) > MAX_RECENT:
            _, oldest = self._recent.popleft()
            self._times[oldest] -= 1
            if not self._times[oldest]:
                del self._times[oldest]
        return tally if len(self._times) == 1 else typical(self._times)


class SteadyInterval:
    """Smooths the margins of a count, so that its interval moves with the total and hardly otherwise."""

    def __init__(self) -> None:
        self._time, self._margins = -np.inf, np.zeros(2)
        self._held: Doubt | None = None

    def update(self, doubt: Doubt | None, total: int, time: float) -> Interval | None:
        if doubt is None:
            return None
        weight = 1 - np.exp(-abs(time - self._time) / STEADY_WINDOW_S)
        self._margins += weight * ((doubt.too_many, doubt.too_few) - self._margins)
        self._time = time
        if self._held is None or self._has_drifted(self._held):
            self._held = replace(doubt, too_many=float(self._margins[0]), too_few=float(self._margins[1]))
        return self._held.interval(total)

    def _has_drifted(self, held: Doubt) -> bool:
        margins = np.array((held.too_many, held.too_few))
        return bool((np.abs(self._margins - margins) > np.maximum(MARGIN_DRIFT * margins, 1)).any())
