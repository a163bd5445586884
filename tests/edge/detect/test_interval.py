"""A count's interval, and flocks that are too dense to count."""

import csv
from dataclasses import replace

import numpy as np
import pytest

from edge.capture.photos import write_photo
from edge.capture.video import read_video
from edge.core.detections import Detections
from edge.detect.detector import Detector
from edge.detect.interval import doubt_about, rescaled
from edge.detect.models.card import IntervalWeights, ModelCard
from edge.sim.farm import Farm

WEIGHTS = IntervalWeights(too_many={"any": 1, "weak": 1}, too_few={"any": 1, "near_misses": 2, "tiny": 1})
CARD = ModelCard(network="any", classes=("cattle",), score_threshold=0.5, interval=WEIGHTS)


def boxes(scores, length=30, crowd=None):
    corners = np.stack(np.divmod(np.arange(len(scores)), 15), 1) * 40.0
    found = Detections.certain(np.hstack((corners, corners + length)), np.zeros(len(scores), int))
    return replace(found, scores=np.array(scores, np.float32), crowd=crowd and np.full((1, 1), crowd))


class Fixed:
    name, precision, lanes, fallbacks = "fixed", "fp32", 1, ()

    def __init__(self, found):
        self._found = found

    def run(self, pictures, min_score):
        return [self._found[self._found.scores >= min_score] for _ in pictures]


def detected(found, threshold=0.5, card=CARD):
    return Detector(card, Fixed(found)).with_threshold(threshold).detect(np.zeros((640, 640, 3), np.uint8))


@pytest.mark.parametrize(
    ("found", "interval"),
    [
        (boxes([]), (0, 1)),
        (boxes([0.999] * 10), (9, 11)),
        (boxes([0.999] * 7 + [0.5] * 3), (6, 11)),
        (boxes([0.999] * 10 + [0.49] * 3), (9, 16)),
        (boxes([0.999] * 10 + [0.1] * 3), (9, 11)),
        (boxes([0.999] * 10, length=8), (9, 21)),
    ],
)
def test_the_interval_widens_on_the_side_of_the_doubt(found, interval):
    counted = detected(found)
    assert (counted.scores >= 0.5).all()
    assert counted.interval(len(counted)) == interval


@pytest.mark.parametrize(
    ("threshold", "total", "interval"), [(0.4, 13, (7, 16)), (0.7, 8, (7, 16)), (0.05, 20, (7, 20))]
)
def test_a_users_threshold_leaves_the_interval_in_place(threshold, total, interval):
    counted = detected(boxes([0.999] * 8 + [0.5] * 2 + [0.49] * 3 + [0.1] * 7), threshold)
    assert (len(counted), counted.interval(total)) == (total, interval)


def test_a_model_that_was_never_calibrated_claims_no_interval():
    assert detected(boxes([0.9] * 5), card=CARD.model_copy(update={"interval": None})).interval(5) is None


@pytest.mark.parametrize(
    ("found", "saturated"),
    [
        (boxes([0.95] * 100), False),
        (boxes([0.55] * 60 + [0.45] * 40), True),
        (boxes([0.55] * 10 + [0.45] * 10), False),
        (boxes([0.95] * 100, length=8, crowd=105), False),
        (boxes([0.95] * 100, length=8, crowd=160), True),
    ],
)
def test_a_dense_flock_is_saturated_and_has_no_upper_end(found, saturated):
    counted = detected(found)
    assert (counted.saturated, counted.interval(len(counted)) is None) == (saturated, saturated)
    assert not counted.truncated


# Small errors are covered more often, because none is taken to be under a twentieth of the count.
@pytest.mark.parametrize(("spread", "most"), [(2, 0.999), (6, 0.98)])
def test_rescaling_on_five_pictures_covers_new_ones(spread, most):
    random, found, held = np.random.default_rng(0), boxes([0.999] * 30), []
    for _ in range(200):
        errors = random.normal(0, spread, 25).round()
        weights = rescaled(WEIGHTS, [doubt_about(found, 30, 1, CARD)] * 5, errors[:5])
        low, high = doubt_about(found, 30, 1, CARD.model_copy(update={"interval": weights})).interval(30)
        held.extend((low <= 30 - errors[5:]) & (30 - errors[5:] <= high))
    assert 0.93 < np.mean(held) < most


def test_count_gives_the_starters_interval_in_words_json_and_csv(cli, tmp_path):
    write_photo(photo := tmp_path / "farm.png", Farm(12, 0, seed=3).observe()[0])
    count = ("edge-herd", "count", photo, "--model", "herd")
    [line] = cli(*count, "--json", "--csv", tmp_path / "counts.csv").lines
    low, high = line["interval"]
    assert low <= min(12, line["total"]) and max(12, line["total"]) <= high and low < high
    [row] = csv.DictReader((tmp_path / "counts.csv").read_text().splitlines())
    assert (row["low"], row["high"]) == (str(low), str(high))
    assert f"likely {low} to {high}" in cli(*count).out


def test_a_real_dense_flock_is_no_confident_number(cli, tmp_path, real_data):
    write_photo(
        photo := tmp_path / "flock.png", next(read_video(real_data / "formats/video/sheep_drone.mp4")).image
    )
    [line] = cli("edge-herd", "count", photo, "--model", "herd", "--json").lines
    assert line["saturated"] and line["interval"] is None and line["total"] < 127
