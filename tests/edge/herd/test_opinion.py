"""Whose count is published, on scripted pens. The checker answers at once unless a test delays it."""

from concurrent.futures import Future
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from edge.core.detections import Detections, Doubt
from edge.herd.barn import BarnWatch
from edge.herd.fixed_camera import FixedCameraWatch
from edge.herd.opinion.agreement import Agreement, Comparison
from edge.herd.opinion.scene import Scene
from edge.herd.opinion.watch import CheckedWatch
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock, SteadyInterval
from edge.herd.watch import DetectedFrame
from tests.helpers import boxes_at

SIZE = 1280, 720
DOOR = {"door": {"line": [[0.5, 0.9], [0.5, 1]], "inside": [0.9, 0.95]}}
LEFT, TOP = [[0, 0], [0.25, 0], [0.25, 1], [0, 1]], [[0, 0], [1, 0], [1, 0.1], [0, 0.1]]
VIEWS = np.random.default_rng(0).integers(0, 256, (4, 24, 24, 1), np.uint8).repeat(3, 3)


def animals(count, margin=None, kind=0, more=()):
    centres = [(60 + 120 * (n % 10), 40 + 80 * (n // 10)) for n in range(count)] + list(more)
    found = Detections.certain(boxes_at(np.reshape(centres, (-1, 2))), np.full(len(centres), kind))
    return replace(found, doubt=margin and Doubt(np.zeros(0), margin, margin))


def stirred(view):
    """The same view, in which a few animals have moved."""
    picture = VIEWS[view].copy()
    picture[4:7, 4:8] = 255 - picture[4:7, 4:8]
    return picture


class Pen:
    """A checked camera, and its checker."""

    livestock, models = Livestock("", ["dog", "cattle"], counted_by="expert"), "pair"

    def __init__(self, memory=None, **settings):
        settings, own = WatchSettings(**settings), Livestock("", ["cattle"], counted_by="herd")
        inner = FixedCameraWatch(BarnWatch(settings, own, memory), settings, own)
        self.watch = CheckedWatch(inner, settings, own, self, memory or {})
        self.time, self.available, self.answers = 0, True, True
        self.asked, self.events, self.states = [], [], []

    def start(self, frame):
        if not self.available:
            return None
        self.asked.append(frame.time)
        self.result = Future()
        if self.answers:
            self.result.set_result(self.truth)
        return self.result

    def note_disagreement(self, checked, gap):
        pass

    def show(self, own, truth, seconds=1, picture=VIEWS[0], step_s=1, margin=None, still=None):
        own = animals(own) if isinstance(own, int) else own
        self.truth = animals(truth, margin, kind=1) if isinstance(truth, int) else truth
        for _ in range(round(seconds / step_s)):
            self.events += self.watch.see(DetectedFrame(self.time, None, *SIZE, own, picture, still))
            self.states.append(self.watch.state())
            self.time += step_s
        return self.said()

    def said(self, keys="status total counted_by check"):
        return tuple(self.watch.state().get(key) for key in keys.split())

    def earn_trust(self):
        for view in VIEWS[:3]:
            self.show(12, 12, picture=view)

    @property
    def alerts(self):
        return [(each.fields["flag"], each.fields["state"]) for each in self.events if each.type == "flag"]


def test_no_total_is_ok_before_the_first_check_and_frames_do_not_wait_for_it():
    pen = Pen()
    pen.answers = False
    assert pen.show(12, 12, seconds=20) == ("checking", None, "herd", "unchecked")
    assert (pen.said("estimate counts"), pen.asked) == ((12, {}), [0])
    pen.result.set_result(pen.truth)
    assert pen.show(12, 12) == ("ok", 12, "herd", "agrees")
    assert "estimate" not in pen.watch.state()


def test_a_pen_of_37_is_counted_by_the_checker_with_one_alert_until_they_agree_again():
    zones = {"left": {"polygon": LEFT}, "road": {"polygon": TOP, "role": "ignore"}}
    pen = Pen(zones=zones, gates=DOOR, expected=27, flags={"missing": {"duration_s": 60}})
    assert pen.show(animals(11, 40), 37, seconds=400, step_s=4, margin=5) == ("ok", 27, "expert", "disagrees")
    assert pen.said("counts zones interval gates_in_doubt") == ({"cattle": 27}, {"left": 9}, (22, 32), True)
    flags = pen.watch.state()["flags"]
    assert flags.pop("needs_teaching")["state"] == "raised"
    assert {(flag["state"], flag["reason"]) for flag in flags.values()} == {("unknown", "needs_teaching")}
    (alert,) = pen.events
    assert ("counts 1 where a closer look finds 27" in alert.fields["message"], len(alert.marked)) == (
        True,
        27,
    )
    assert pen.show(36, 37, seconds=100, step_s=4) == ("ok", 27, "expert", "disagrees")
    assert pen.show(36, 37, seconds=160, step_s=4) == ("ok", 26, "herd", "agrees")
    assert pen.alerts == [("needs_teaching", "raised"), ("needs_teaching", "cleared")]
    assert pen.said("gates_in_doubt interval") == (None, None)


@pytest.mark.parametrize(("truth", "marks"), [(1, {}), (20, {"in_doubt": True})])
def test_gates_go_on_counting_and_say_when_they_are_in_doubt(truth, marks):
    pen = Pen(gates=DOOR)
    for x in range(440, 880, 10):
        pen.show(animals(0, more=[(x, 690)]), truth, seconds=0.2, step_s=0.2)
    crossings = [each.fields for each in pen.events + pen.watch.finish() if each.type == "crossing"]
    assert crossings == [{"gate": "door", "direction": "in", "class": "cattle"} | marks]


@pytest.mark.parametrize(
    ("picture", "lasts_s"),
    [(VIEWS[0], 1800), (stirred(0), 60), (VIEWS[1], 0)],
    ids=["same", "stirred", "other"],
)
def test_a_checkers_total_goes_stale_as_the_picture_changes(picture, lasts_s):
    pen = Pen()
    pen.show(1, 37, seconds=10, step_s=10)
    pen.available = False
    pen.show(1, 37, seconds=1800, picture=picture, step_s=10)
    assert [state["status"] for state in pen.states].index("checking") * 10 == max(lasts_s, 10)
    assert pen.said("total estimate check") == (None, 37, "disagrees")


@pytest.mark.parametrize(
    ("own", "truth", "margin", "status"),
    [(1, 30, 15, "ok"), (1, 30, 16, "unsure"), (8, 8, 8, "ok"), (8, 8, 12, "unsure"), (0, 0, 5, "ok")],
)
def test_a_checker_with_a_very_wide_interval_vouches_for_nothing(own, truth, margin, status):
    pen = Pen()
    pen.show(own, truth, margin=margin)
    assert pen.said("status total estimate") == (
        ("ok", truth, None) if status == "ok" else ("unsure", None, truth)
    )


def test_a_flock_that_saturates_the_checker_is_never_a_small_total_and_the_other_way_round():
    pen = Pen()
    pen.show(3, replace(animals(60, kind=1), saturated=True))
    assert pen.said("status total at_least") == ("saturated", None, 60)
    pen.show(replace(animals(3), saturated=True), 60, picture=VIEWS[1])
    assert pen.said("status total at_least") == ("ok", 60, None)


def test_agreeing_on_an_empty_pen_earns_no_trust_but_agreeing_on_animals_does():
    empty, full = Pen(), Pen()
    for view in VIEWS[:3]:
        assert empty.show(0, 0, picture=view) == ("ok", 0, "herd", "agrees")
    full.earn_trust()
    empty.available = full.available = False
    assert empty.show(1, 37, picture=VIEWS[3])[:2] == ("checking", None)
    assert full.show(12, 12, seconds=3000, picture=VIEWS[3], step_s=100)[:2] == ("ok", 12)
    assert full.show(12, 12, seconds=1000, picture=VIEWS[3], step_s=100)[:2] == ("checking", None)


def test_a_trusted_camera_is_seldom_checked_and_one_bad_frame_sends_no_alert():
    pen = Pen()
    pen.earn_trust()
    pen.show(12, 12, seconds=1300, picture=VIEWS[2], step_s=10)
    assert np.diff(pen.asked[2:]).round(-2).tolist() == [600, 600]
    assert pen.show(2, 30, picture=VIEWS[3])[:3] == ("ok", 30, "expert")
    assert pen.show(12, 12, seconds=10)[:3] == ("ok", 12, "herd")
    assert not pen.alerts


def test_the_total_of_the_old_picture_is_not_ok_after_a_sudden_change():
    pen = Pen()
    pen.show(40, 40, seconds=4, step_s=0.2)
    pen.show(10, 10, seconds=6, picture=VIEWS[1], step_s=0.2)
    totals = [total for total, _ in groupby(state["total"] for state in pen.states)]
    assert (totals[:2], totals[-1], max(totals[2:])) == ([40, None], 10, 10)


def test_dark_animals_on_mud_change_the_picture_but_noise_does_not():
    yard, noise, scene = np.full((240, 320, 3), 70, np.uint8), np.random.default_rng(0), Scene()
    yard[:80] = 240
    scene.mark(0, yard)
    scene.see(1, (yard + noise.integers(-15, 16, yard.shape)).astype(np.uint8))
    assert scene.changed_at < 0
    yard[150:180, 100:160] = 45
    scene.see(2, yard)
    assert scene.changed_at == 2


def test_a_blind_camera_gives_no_checkers_total():
    pen = Pen()
    pen.show(1, 37)
    pen.watch.miss(2, "dark")
    assert pen.said("status total") == ("dark", None)
    assert pen.watch.state()["flags"]["needs_teaching"] == {"state": "unknown", "reason": "dark"}


def test_a_check_that_fails_leaves_no_total_ok():
    pen = Pen()
    pen.earn_trust()
    assert pen.show(12, None, picture=VIEWS[3]) == ("checking", None, "herd", "unchecked")


def test_each_still_is_judged_by_itself():
    pen = Pen()
    assert [pen.show(own, 20, still="a.jpg")[1:3] for own in (1, 19, 2)] == [
        (20, "expert"),
        (19, "herd"),
        (20, "expert"),
    ]


def test_a_restart_neither_repeats_nor_loses_the_alert_and_a_new_model_clears_it_at_once():
    first = Pen()
    first.show(1, 37)
    second = Pen(first.watch.memory())
    assert second.show(36, 37)[1:3] == (37, "expert")
    second.show(1, 37, picture=VIEWS[1])
    assert (second.alerts, second.watch.state()["flags"]["needs_teaching"]["state"]) == ([], "raised")
    taught = type("Taught", (Pen,), {"models": "another pair"})(second.watch.memory())
    assert (taught.show(36, 37)[1:3], taught.alerts) == ((36, "herd"), [("needs_teaching", "cleared")])


@pytest.mark.parametrize("pattern", ["nightly", "random"])
def test_the_alert_does_not_flap_in_a_week(pattern):
    agreement, boxes, times = Agreement("", {}), animals(30).boxes, np.arange(0, 9 * 86400, 600)
    fails = (
        times % 86400 < 30000 if pattern == "nightly" else np.random.default_rng(1).random(len(times)) < 0.4
    )
    events = [
        event
        for time, failed in zip(times, fails & (times < 7 * 86400), strict=True)
        for event in agreement.add(Comparison(time, SIZE, 5 if failed else 30, boxes))
    ]
    assert [event.fields["state"] for event in events] == ["raised", "cleared"] * 2
    assert events[-1].time > 7 * 86400


@pytest.mark.parametrize("rate", [2, 30])
def test_an_interval_ignores_flicker_and_follows_the_total_and_real_doubt(rate):
    steady, noise = SteadyInterval(), np.random.default_rng(rate)

    def intervals(start_s, total, margin):
        doubts = (Doubt(np.zeros(0), *noise.uniform(margin - 1, margin + 1, 2)) for _ in range(60 * rate))
        return [steady.update(doubt, total, start_s + n / rate) for n, doubt in enumerate(doubts)]

    calm, moved, doubtful = intervals(0, 30, 6), intervals(60, 33, 6), intervals(120, 33, 20)
    assert len(set(calm[10 * rate :])) == 1
    assert set(moved) == {(calm[-1][0] + 3, calm[-1][1] + 3)}
    assert np.abs(np.subtract(doubtful[10 * rate], (13, 53))).max() <= 4
