"""Keeps score of how well two models agree on a camera, and raises the alert that it needs teaching."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge.core.versions import check_format
from edge.herd.flags.flag import Finding, Flag
from edge.herd.watch import Memory, Size, WatchEvent

FORMAT = 1
NEEDS_TEACHING = "needs_teaching"
TOLERANCE = 0.25  # of the checker's count; one animal is always tolerated
GROSS_SHARE, GROSS_ANIMALS = 0.5, 5  # a gap of more than both counts as two disagreements
# The score rises with each disagreement, and falls with each agreement that had animals in view.
LOWEST, TRUSTED, ALERT, HIGHEST = -4, -3, 2, 3
RELAPSE_CLEARS_S = 86400  # or a model that fails only at night would send an alert every night
LONGEST_STEP_S = 1800

_ALL_CLEAR = "This camera's counts agree with the check again."


def tolerated_gap(count: int) -> float:
    return max(TOLERANCE * count, 1)


@dataclass(frozen=True)
class Comparison:
    """What the two models counted in one frame."""

    time: float
    size: Size
    own_count: int
    boxes: np.ndarray  # of the animals that the checker counted

    @property
    def gap(self) -> int:
        return abs(self.own_count - len(self.boxes))

    @property
    def agrees(self) -> bool:
        return self.gap <= tolerated_gap(len(self.boxes))

    @property
    def weight(self) -> int:
        """Return what this adds to the score. To agree on an empty view proves nothing."""
        if self.agrees:
            return -1 if self.own_count and len(self.boxes) else 0
        return 2 if self.gap > max(GROSS_SHARE * max(self.own_count, len(self.boxes)), GROSS_ANIMALS) else 1


class Agreement:
    def __init__(self, models: str, memory: Memory):
        """`models` identifies the pair. Another pair starts afresh, but takes over an open alert."""
        check_format("the second opinion's memory in the state folder", memory.get("format", FORMAT), FORMAT)
        self.flag = Flag(NEEDS_TEACHING, "animals", _ALL_CLEAR, memory=memory.get("cases"))
        self._models, kept = models, memory if memory.get("models") == models else {}
        self._score: int = max(kept.get("score", 0), 0)  # trust is earned again after a restart
        self._alerts: int = kept.get("alerts", 0)
        self._calm_s: float = kept.get("calm_s", 0)
        self._latest: Comparison | None = None

    @property
    def disputed(self) -> bool:
        """True if the latest check disagreed, or too few have agreed since those that did."""
        return self._score > 0 or bool(self._latest and not self._latest.agrees)

    @property
    def trusted(self) -> bool:
        """True once the camera's own model has agreed so often that it may count a changed picture."""
        return self._score <= TRUSTED and not self.disputed

    def add(self, comparison: Comparison) -> list[WatchEvent]:
        """Take one check's result, and return the alert or the all-clear that it causes."""
        step_s = min(comparison.time - self._latest.time, LONGEST_STEP_S) if self._latest else 0
        self._score = min(max(self._score + comparison.weight, LOWEST), HIGHEST)
        self._latest, self._calm_s = comparison, 0 if self._score >= ALERT else self._calm_s + step_s
        was_raised = self.flag.raised("camera")
        events = self.flag.judge(comparison.time, self._findings(comparison), size=comparison.size)
        self._alerts += self.flag.raised("camera") and not was_raised
        return events

    def memory(self) -> dict[str, Any]:
        kept = {"models": self._models, "score": self._score, "alerts": self._alerts, "calm_s": self._calm_s}
        return {"format": FORMAT, "cases": self.flag.memory()} | kept

    def _findings(self, latest: Comparison) -> dict[str, Finding | None]:
        """Return a finding to raise the flag, None to leave it as it is, or nothing to clear it."""
        if self._score >= ALERT and not latest.agrees:
            message = (
                f"This camera needs teaching: it counts {latest.own_count} where a closer look finds "
                f"{len(latest.boxes)}. Do not rely on its gates or health alerts until it has been taught."
            )
            return {"camera": Finding(latest.gap, tolerated_gap(len(latest.boxes)), message, latest.boxes)}
        calm = self._alerts < 2 or self._calm_s >= RELAPSE_CLEARS_S
        return {} if calm and latest.weight < 0 and not self.disputed else {"camera": None}
