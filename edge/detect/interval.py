"""Gives a count its 95% interval, from what the model shows of its own doubt, and calibrates that."""

import math
from collections.abc import Sequence

import numpy as np

from edge.core.boxes import sizes
from edge.core.detections import Detections, Doubt
from edge.detect.crowd import margins
from edge.detect.models.card import IntervalWeights, ModelCard

COVERAGE = 0.95
NEAR_MISS_SHIFT = 1.0  # in log odds under the threshold
SIGNALS = ("any", "chance", "animals", "weak", "near_misses", "tiny", "crowd_above", "crowd_below")
_LEAST_ERROR_SHARE = 0.05
_FLOCK = 40  # boxes; fewer are never too dense to count
_DENSE_SHARE, _DOUBTFUL_SHARE = 0.2, 0.5  # of the boxes


def doubt_about(found: Detections, counted: int, zoom: float, card: ModelCard) -> Doubt:
    """Return the doubt about `counted` boxes. `found` includes those just under the card's threshold."""
    assert card.interval
    above = margins(found.scores, card.score_threshold)
    kept = found.scores >= card.score_threshold
    closeness = np.exp(-np.abs(above))  # 1 at the threshold
    total = int(kept.sum())
    surplus = 0 if found.crowd is None else float(found.crowd.sum()) - total
    signals = np.array(
        (
            1,
            math.sqrt(total),
            total,
            closeness[kept].sum(),
            closeness[~kept & (above > -NEAR_MISS_SHIFT)].sum(),
            (zoom * sizes(found.boxes[kept]).max(1) < card.min_length).sum(),
            max(surplus, 0),
            max(-surplus, 0),
        )
    )
    too_many, too_few = _as_rows(card.interval) @ signals
    extra = counted - total  # a user's threshold changes the count, but not where the truth lies
    too_dense = _is_too_dense(dict(zip(SIGNALS, signals.tolist(), strict=True)), found.crowd is not None)
    return Doubt(signals, max(float(too_many) + extra, 0), max(float(too_few) - extra, 0), too_dense)


def _is_too_dense(signal: dict[str, float], has_crowd_count: bool) -> bool:
    if (animals := signal["animals"]) < _FLOCK:
        return False
    if has_crowd_count:  # it sees more than the boxes do, among animals too small to part
        return min(signal["crowd_above"], signal["tiny"]) >= _DENSE_SHARE * animals
    return signal["weak"] + signal["near_misses"] >= _DOUBTFUL_SHARE * animals


def rescaled(weights: IntervalWeights, doubts: Sequence[Doubt], errors: np.ndarray) -> IntervalWeights:
    """Widen or narrow the margins to fit `errors`: counted minus true, on pictures not learnt from."""
    from scipy.special import stdtrit

    # A model that has learnt a site is as likely to count too many there as too few.
    margin, signals = _as_rows(weights).mean(0), np.array([doubt.signals for doubt in doubts])
    # A few exact counts do not show that all will be, so each is taken to be a little wrong.
    animals = signals[:, SIGNALS.index("animals")]
    least = np.maximum(_LEAST_ERROR_SHARE * animals, 0.5)
    shares = np.hypot(errors, least) / np.maximum(signals @ margin, 1)
    # Student's t is wider, the fewer the pictures.
    factor = stdtrit(len(errors), (1 + COVERAGE) / 2) * np.sqrt(np.mean(shares**2))
    return weights_of(np.tile(margin * factor, (2, 1)))


def _as_rows(weights: IntervalWeights) -> np.ndarray:
    return np.array([[side.get(name, 0) for name in SIGNALS] for side in (weights.too_many, weights.too_few)])


def weights_of(rows: np.ndarray) -> IntervalWeights:
    too_many, too_few = (dict(zip(SIGNALS, row, strict=True)) for row in rows.round(3).tolist())
    return IntervalWeights(too_many=too_many, too_few=too_few)
