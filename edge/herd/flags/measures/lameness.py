"""Scores each walk and each tagged animal against the camera's own herd, and flags the clear cases."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from edge.core.validation import Switchable
from edge.core.versions import check_format
from edge.herd.flags.flag import Finding, Flag
from edge.herd.passage.animals import KEPT_DAYS, AnimalGaits
from edge.herd.passage.gait import Gait
from edge.herd.passage.walks import Walk
from edge.herd.watch import Size, WatchEvent

FORMAT = 1
BASELINE_WALKS = 400
KEEP_EVERY = 20  # once the baseline is full, so that it follows seasons and not an outbreak
RECENT_WALKS, FEWEST_RECENT = 100, 10
MOST_UNJUDGED = 20

# Each measure's deviation in one dairy herd, signed so that more is lamer.
USUAL_SPREAD = Gait(
    head_drop=0.04, head_bob=0.012, speed=-0.075, stride=-0.04, leg_span=-0.011, back_height=0.011
)
SIGNS = {
    "carries its head low": ("head_drop",),
    "seems to arch its back": ("leg_span", "back_height"),
    "moves stiffly": ("speed", "stride", "head_bob"),
}
EXACT = "speed", "stride"  # box noise hardly affects these, so their spread is not rescaled
LEAST_SPREAD = 2.0  # of the summed signs; in a very even herd, tiny differences would else score high
SOUND_SPREAD = 0.6  # the deviation among sound walks, as a share of the herd's spread
PRIOR_WALKS = 0.5  # an animal starts with this much of a middling walk, so that few walks say less
FEWEST_WALKS = 2  # before her own score can raise the flag
ANIMAL_WEIGHTS = 1.15, 0.7, 1.15  # of the `SIGNS`; the back tells least about the worst cases
TAG_DIGITS = 15


class LamenessSettings(Switchable):
    threshold: float = Field(
        default=0.98, gt=0.5, lt=1, description="A walk that scores more raises the flag"
    )
    animal_threshold: float = Field(
        default=0.9, gt=0.5, lt=1, description="A tagged animal whose recent walks score more raises the flag"
    )
    looks_lame: float = Field(
        default=0.8, gt=0, lt=1, description="A walk that scores more adds to the share"
    )
    baseline_walks: int = Field(
        default=20, ge=5, le=BASELINE_WALKS, description="Walks to see before any is scored"
    )
    clear_after_s: float = Field(default=3600, ge=0, description="How long a walk keeps the flag raised")


class GaitScore(NamedTuple):
    score: float  # from 0 to 1; higher is lamer
    sign: str  # the sign of lameness that was strongest
    walks: int = 1  # that it rests on


class LamenessScorer:
    def __init__(self, settings: LamenessSettings, memory: dict[str, Any]):
        check_format("the lameness baseline in the state folder", memory.get("format", FORMAT), FORMAT)
        self._settings = settings
        self._baseline = deque(memory.get("baseline", []), BASELINE_WALKS)
        self._recent = deque(memory.get("recent", []), RECENT_WALKS)
        self._walks, self._unjudged = memory.get("walks", 0), 0
        # One very lame walk raises a case for a while. A cow's own case lasts until her score falls.
        # A case is keyed by her tag, or else by the walk's number.
        expired = "The lameness alert has expired. The animal that it showed may still need a look."
        self._flag = Flag(
            "lameness", "score", expired, clear_s=settings.clear_after_s, memory=memory.get("cases")
        )
        self._cow_flag = Flag("lameness", "score", "", memory=memory.get("cow_cases"))

    def score(self, gait: Gait) -> GaitScore | None:
        """Score a walk against the baseline, then add it. Return None while the baseline is too small."""
        result = None
        if len(self._baseline) >= self._settings.baseline_walks:
            signs, deviations, _ = self._compare(np.array([gait], float), (1, 1, 1), including=True)
            result = _as_score(deviations[0], signs)
            self._recent.append(result.score)
        self._walks, self._unjudged = self._walks + 1, 0
        if len(self._baseline) < BASELINE_WALKS or self._walks % KEEP_EVERY == 0:
            self._baseline.append(list(gait.as_json().values()))
        return result

    def score_animal(self, gaits: np.ndarray) -> GaitScore | None:
        """Score one animal by her middle walk, so that one odd or wrongly named walk changes little.

        She is measured from the herd's sounder end. That moves less than its middle when many are lame.
        """
        if not len(gaits) or len(self._baseline) < self._settings.baseline_walks:
            return None
        signs, deviations, sound_end = self._compare(gaits, ANIMAL_WEIGHTS, including=False)
        usual = np.median(deviations) * len(gaits) / (len(gaits) + PRIOR_WALKS)
        return _as_score((usual - sound_end) / SOUND_SPREAD - 1, signs)

    def note_unjudged(self) -> None:
        """Note that a walk could not be judged."""
        self._unjudged += 1

    def judge(
        self, walk: Walk, size: Size, result: GaitScore, tag: str | None, hers: GaitScore | None
    ) -> list[WatchEvent]:
        """Return the flag's events for a walk with this `result`, by an animal whose own score is `hers`."""
        if not self._settings.enabled:
            return []

        def finding(score: float, threshold: float, what: str, all_clear: str | None = None) -> Finding:
            message = f"{what} Watch it walk and check its feet."
            return Finding(score, threshold, message, walk.box[None], 0, walk.duration_s, all_clear=all_clear)

        events, name, time = [], _name(tag), walk.ended_at
        if tag and hers and hers.walks >= FEWEST_WALKS:
            what = f"{name} looks lame over its last {hers.walks} walks: it {hers.sign}."
            found = finding(hers.score, self._settings.animal_threshold, what, f"{name} walks better again.")
            events = _judged(
                self._cow_flag, time, dict.fromkeys(self._cow_flag.memory()) | {tag: found}, 0, size
            )
        if not (tag and self._cow_flag.raised(tag)):
            what = f"{name} looked lame in the passage: it {result.sign}."
            if result.score > self._settings.threshold:
                found = finding(result.score, self._settings.threshold, what)
                events += _judged(self._flag, time, {tag or str(self._walks): found}, 0, size)
        return [replace(event, picture=walk.picture) for event in events]

    def forget_absent(self, time: float, animals: AnimalGaits) -> list[WatchEvent]:
        """End the cases of cows that have no recent walks, and return their events."""
        present = dict.fromkeys(tag for tag in self._cow_flag.memory() if len(animals.of(tag)))
        events = _judged(self._cow_flag, time, present, 0) if self._settings.enabled else []
        gone = f"has not been scored for {KEPT_DAYS} days, so its lameness alert has expired."
        return [_with(event, message=f"{_name(event.fields['tag'])} {gone}") for event in events]

    def advance(self, time: float, seen_s: float) -> list[WatchEvent]:
        """Let `seen_s` seconds of watching pass, and return the events of cases that expire."""
        events = _judged(self._flag, time, {}, seen_s) if self._settings.enabled else []
        if len(self._baseline) < self._settings.baseline_walks:
            self._flag.unknown("learning")
        elif self._unjudged >= MOST_UNJUDGED and self._flag_state()["state"] == "ok":
            self._flag.unknown("walks_unjudged")
        # A cow whose own case has been raised since is not in the clear.
        return [event for event in events if not self._cow_flag.raised(event.fields["tag"] or "")]

    def miss(self, status: str) -> None:
        self._flag.unknown(status)

    def state(self) -> dict[str, Any]:
        walks = len(self._recent)
        lame = sum(score > self._settings.looks_lame for score in self._recent)
        return {
            "flags": {"lameness": self._flag_state()} if self._settings.enabled else {},
            "lameness": {
                "share": round(lame / walks, 2) if walks >= FEWEST_RECENT else None,
                "walks": walks,
                "baseline_walks": len(self._baseline),
            },
        }

    def memory(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "baseline": list(self._baseline),
            "recent": list(self._recent),
            "walks": self._walks,
            "cases": self._flag.memory(),
        } | ({"cow_cases": cases} if (cases := self._cow_flag.memory()) else {})

    def _flag_state(self) -> dict[str, Any]:
        state, cases = self._flag.state(), self._flag.memory().keys() | self._cow_flag.memory().keys()
        return {"state": "raised", "animals": len(cases)} if cases and state["state"] != "unknown" else state

    def _compare(
        self, gaits: np.ndarray, weights: tuple[float, ...], including: bool
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the walks' signs, their deviations from the herd's middle, and that of its sounder end.

        With `including`, the walks count as part of the herd.
        """
        every = np.vstack((np.array(self._baseline, float), gaits))
        herd = slice(None if including else len(self._baseline))
        signs = _lameness_signs(every, every[herd])
        totals = signs @ weights
        low, middle = np.percentile(totals[herd], (16, 50))  # lame animals cannot widen the sounder half
        spread = max(middle - low, LEAST_SPREAD)
        return signs[-len(gaits) :], (totals[-len(gaits) :] - middle) / spread, (low - middle) / spread


def _as_score(deviation: float, signs: np.ndarray) -> GaitScore:
    return GaitScore(round(NormalDist().cdf(deviation), 4), list(SIGNS)[signs.mean(0).argmax()], len(signs))


def _name(tag: str | None) -> str:
    return f"Animal {tag[:3]} {tag[3:]}" if tag else "An animal"


def _with(event: WatchEvent, **fields: Any) -> WatchEvent:
    return replace(event, fields=event.fields | fields)


def _judged(
    flag: Flag, time: float, findings: Mapping[str, Finding | None], seen_s: float, size: Size = (1, 1)
) -> list[WatchEvent]:
    """Return the flag's events for at most one finding, each with the `tag` of its case."""
    before = flag.memory()
    events = flag.judge(time, findings, seen_s, size)
    keys = [key for key in before if not flag.has_case(key)] + [
        key for key in flag.memory() if key not in before
    ]
    return [
        _with(event, tag=key if len(key) == TAG_DIGITS else None)
        for event, key in zip(events, keys, strict=True)
    ]


def _lameness_signs(gaits: np.ndarray, herd: np.ndarray) -> np.ndarray:
    """Return each of `SIGNS` for each walk, in deviations from the herd. Unmeasured values count as 0."""
    deviations = {}
    for name, values, usual in zip(
        Gait._fields, (gaits / USUAL_SPREAD).T, (herd / USUAL_SPREAD).T, strict=True
    ):
        deviations[name] = np.zeros(len(values))
        if len(usual := usual[~np.isnan(usual)]) >= 5:
            tamed, known = usual.clip(*np.percentile(usual, (10, 90))), ~np.isnan(values)
            spread = 1 if name in EXACT else max(1.2 * tamed.std(), 1)  # clipping narrows it by a sixth
            deviations[name][known] = ((values[known] - tamed.mean()) / spread).clip(-3, 6)
    return np.stack([np.mean([deviations[name] for name in names], 0) for names in SIGNS.values()], 1)
