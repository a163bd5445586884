"""Tracks, gates, zones and the steady total, through the watch that the daemon drives."""

import pickle
from collections import Counter
from itertools import pairwise, permutations

import cv2
import numpy as np
import pytest
from pydantic import ValidationError

from edge.core.boxes import centres
from edge.core.detections import Detections
from edge.core.pairing import as_xy, best_pairs, near_pairs
from edge.core.validation import first_problem
from edge.herd.barn import BarnWatch, still_state
from edge.herd.counting import HerdCounter
from edge.herd.settings import WatchSettings, ZoneSettings
from edge.herd.tally import Livestock
from edge.herd.tracker import Tracker
from edge.herd.watch import DetectedFrame
from edge.herd.zones import Zones
from tests.helpers import boxes_at
from tests.simulation.crowd import SIZE, detected, flock_through_gate

HERD = Livestock("test", ("cattle", "sheep", "dog"))
DOOR = {"line": [[0.5, 100 / 720], [0.5, 620 / 720]], "inside": [0.9, 0.5]}
LEFT_HALF, RIGHT_HALF = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]], [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]


def exactly(points, classes=0, size=(60, 40)):
    boxes = boxes_at(np.reshape(points, (-1, 2)), size)
    return Detections.certain(boxes, np.broadcast_to(classes, len(boxes)))


def watch_of(**settings):
    return BarnWatch(WatchSettings(**settings), HERD)


def show(watch, frames, rate=10, start=0, size=SIZE):
    frames_seen = (DetectedFrame(start + n / rate, None, *size, found) for n, found in enumerate(frames))
    return [event for frame in frames_seen for event in watch.see(frame) if event.type == "crossing"]


def counted(frames, rate=10, gate=DOOR):
    watch = watch_of(gates={"door": gate})
    ways = Counter(event.fields["direction"] for event in show(watch, frames, rate) + watch.finish())
    return ways["in"], ways["out"]


def route(*corners, speed=8):
    """A point for each frame along straight legs."""
    legs = pairwise(corners)
    return np.concatenate([np.linspace(a, b, int(np.hypot(*np.subtract(b, a)) / speed) + 1) for a, b in legs])


def dithering(rate):
    """The centres in each frame: twenty walk in, and the last sways on the line and later returns."""
    for time in np.arange(0, 81, 1 / rate):
        xs = [400 + 80 * (time - 3 * n) for n in range(19) if 0 <= time - 3 * n <= 6]
        if 60 <= time < 70:
            xs.append(634 + 12 * (int(2 * time) % 2))
        elif 57 <= time <= 79:
            xs.append(np.interp(time, (57, 60, 70, 73, 79), (400, 640, 640, 880, 400)))
        yield [(x, 360) for x in xs]


def test_dithering_on_the_line_adds_no_count():
    assert counted(map(exactly, dithering(10))) == (20, 1)


@pytest.mark.parametrize(("rate", "seed"), [(5, 0), (5, 1), (5, 2), (5, 3), (30, 0)])
def test_counts_are_exact_with_a_tenth_of_detections_missing(rate, seed):
    rng = np.random.default_rng(seed)
    assert counted((detected(exactly(each).boxes, rng) for each in dithering(rate)), rate) == (20, 1)


@pytest.mark.parametrize("rate", [5, 30])
@pytest.mark.slow
def test_a_flock_of_500_shoulder_to_shoulder(rate):
    rng = np.random.default_rng(7)
    frames = list(flock_through_gate(500, seed=7))[:: 30 // rate]
    went_in, went_out = counted((detected(boxes, rng) for boxes in frames), rate)
    assert abs(went_in - 500) + went_out <= 5


@pytest.mark.parametrize(
    ("corners", "expected"),
    [
        ([(400, 360), (880, 360)], (1, 0)),
        ([(880, 360), (400, 360)], (0, 1)),
        ([(400, 60), (880, 60)], (0, 0)),  # beyond the post
        ([(400, 60), (880, 60), (880, 360), (400, 360)], (0, 1)),  # round it, and back through
        ([(400, 500), (620, 650), (700, 650), (880, 360)], (0, 0)),  # both sides face the gap
        ([(400, 360), (646, 360), (400, 360)], (0, 0)),  # a look inside
        ([(400, 360), (650, 360)], (1, 0)),  # gone through a door just behind the line
        ([(636, 360), (880, 360)], (1, 0)),  # come out of one
        ([(400, 360), (760, 360), (500, 360), (880, 360)], (2, 1)),
    ],
)
def test_only_a_settled_change_of_side_between_the_ends_counts(corners, expected):
    assert counted(map(exactly, [*route(*corners), *[[]] * 30])) == expected


@pytest.mark.parametrize("rate", [5, 10, 30])
def test_one_frame_over_the_line_is_no_crossing(rate):
    for jump in range(10, 100, 10):
        standing = [(640 - jump / 2, 360)] * rate
        frames = [*standing, (640 + jump / 2, 360), *standing, *[[]] * (3 * rate)]
        assert counted(map(exactly, frames), rate) == (0, 0), jump


def test_no_count_from_an_animal_that_only_stood_on_the_line():
    assert counted(map(exactly, [(636, 360)] * 50 + list(route((636, 360), (880, 360))))) == (0, 0)
    assert counted(map(exactly, [*route((400, 360), (646, 360)), *[(646, 360)] * 30, *[[]] * 60])) == (0, 0)


@pytest.mark.parametrize("seed", range(12))
def test_any_gate_counts_towards_its_inside_point(seed):
    rng = np.random.default_rng(seed)
    along = np.exp(2j * np.pi * rng.random())
    across, offset = along * rng.choice((1j, -1j)), rng.uniform(-300, 300)

    def point(a, b):
        place = 640 + 360j + a * along + b * across
        return np.array((place.real, place.imag))

    gate = {"line": [point(a, 0) / SIZE for a in (-150, 150)], "inside": point(250, 20) / SIZE}
    path = route(point(offset, -150), point(offset, 150))
    assert counted(map(exactly, path), gate=gate) == (int(abs(offset) < 150), 0)


def test_an_animal_that_leaves_is_not_taken_for_the_next_that_arrives():
    rng = np.random.default_rng(0)
    passing = [*route((580, 360), (700, 360)), *[[]] * 7]
    assert counted((detected(exactly(each).boxes, rng) for each in passing * 30), rate=5) == (30, 0)


def test_a_crossing_has_the_class_that_most_frames_gave():
    path = route((400, 360), (880, 360))
    frames = [exactly(point, classes=int(25 < n < 40 or n == 0)) for n, point in enumerate(path)]
    (event,) = show(watch_of(gates={"door": DOOR}), frames)
    assert event.fields == {"gate": "door", "direction": "in", "class": "cattle", "tag": None}
    assert 3 < event.time < 3.6
    assert counted(exactly(point, classes=2) for point in path) == (0, 0)


def test_a_blind_camera_counts_nothing_and_joins_no_tracks_across_the_break():
    watch = watch_of(gates={"door": DOOR}, zones={"pen": {"polygon": LEFT_HALF}})
    assert watch.state()["total"] is None
    show(watch, [exactly((615, 360))] * 100)
    assert watch.miss(15, "dark") == []
    state = watch.state()
    assert (state["status"], state["total"], state["zones"]) == ("dark", None, {"pen": None})
    assert show(watch, [exactly((665, 360))] * 20, start=16) == []
    assert (watch.state()["status"], watch.state()["total"]) == ("ok", 1)


def test_one_lost_frame_neither_loses_nor_repeats_a_crossing():
    watch, path = watch_of(gates={"door": DOOR}), route((400, 360), (880, 360))
    events = show(watch, map(exactly, path[:40])) + watch.miss(4, "saturated")
    assert len(events + show(watch, map(exactly, path[41:]), start=4.1) + watch.finish()) == 1


def test_a_gate_warns_once_of_a_camera_that_is_too_slow(caplog):
    counted([exactly((100, 100))] * 10, rate=5)
    assert not caplog.messages
    counted([exactly((100, 100))] * 10, rate=1)
    assert ["5 frames a second" in message for message in caplog.messages] == [True]


def test_a_dense_flock_of_1000_is_tracked_and_published():
    found = exactly([(16 + 32 * i, 16 + 32 * j) for i in range(40) for j in range(25)], size=(16, 16))
    counting = HerdCounter(WatchSettings(), HERD)
    for frame in range(20):
        _, tracks, _ = counting.see(DetectedFrame(frame / 10, None, 1280, 800, found))
        assert counting.state()["total"] == 1000
    assert tracks.ids.tolist() == list(range(1, 1001))


def pen(animals):
    return boxes_at([(80 + 100 * (n % 12), 60 + 80 * (n // 12)) for n in range(animals)])


@pytest.mark.parametrize("rate", [1, 5, 30])
def test_the_total_hides_misses_and_false_boxes_and_follows_a_real_change(rate):
    rng, watch, totals = np.random.default_rng(rate), watch_of(), []
    for frame in range(40 * rate):
        found = detected(pen(40 if frame < 25 * rate else 30), rng)
        false = exactly(rng.uniform((50, 450), (1200, 700)) if rng.random() < 0.3 else [])
        show(watch, [Detections.joined([found, false])], start=frame / rate)
        totals.append(watch.state()["total"])
    assert max(abs(total - 40) for total in totals[10 * rate : 25 * rate]) <= (rate == 1)
    assert max(abs(total - 30) for total in totals[31 * rate :]) <= (rate == 1)


def test_animals_too_fast_to_follow_still_count():
    rng, watch = np.random.default_rng(0), watch_of()
    show(watch, (exactly(rng.uniform(0, 700, (6, 2)), size=(9, 9)) for _ in range(30)), rate=1)
    assert watch.state()["total"] == 6


def test_zones_count_and_mask_in_streams_and_in_stills():
    zones = {"trough": {"polygon": [[0, 0.5], [1, 0.5], [1, 1], [0, 1]]}}
    settings = WatchSettings(zones=zones | {"neighbour": {"polygon": RIGHT_HALF, "role": "ignore"}})
    found = exactly([(100, 100), (100, 600), (300, 600), (900, 600), (500, 600)], classes=[0, 0, 1, 0, 2])
    expected = {"status": "ok", "total": 3, "counts": {"cattle": 2, "sheep": 1}, "zones": {"trough": 2}}
    assert still_state(settings, HERD, DetectedFrame(0, None, *SIZE, found)) == expected
    show(watch := BarnWatch(settings, HERD), [found] * 30)
    assert watch.state().items() >= expected.items()


def test_zones_agree_with_opencv_and_share_no_point():
    rng = np.random.default_rng(0)
    stars = (rng.uniform(0.1, 0.5, n) * np.exp(2j * np.pi * (np.arange(n) / n + 0.1)) for n in (3, 5, 9))
    polygons, points = [0.5 + as_xy(star) for star in stars], rng.random((300, 2))
    zones = Zones({str(n): ZoneSettings(polygon=each.tolist()) for n, each in enumerate(polygons)})
    expected = [[cv2.pointPolygonTest(np.float32(each), p, False) > 0 for each in polygons] for p in points]
    assert zones.holding(points * SIZE, *SIZE).tolist() == expected
    halves = Zones({"left": ZoneSettings(polygon=LEFT_HALF), "right": ZoneSettings(polygon=RIGHT_HALF)})
    assert halves.holding(np.array([(640, 9), (0, 0), SIZE]), *SIZE).sum(1).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"gates": {"a": DOOR | {"line": [[640, 100], [640, 620]]}}}, "gates.a.line.0.0: positions are frac"),
        ({"gates": {"a": DOOR | {"line": [[0.5, 0.5], [0.5, 0.5]]}}}, "same point"),
        ({"gates": {"a": DOOR | {"inside": [0.5, 0.05]}}}, "in line with the gate"),
        ({"gates": {"a": DOOR | {"insde": [0.9, 0.5]}}}, "did you mean `inside`"),
        ({"zones": {"a": {"polygon": [[0, 0], [1, 1], [1, 0], [0, 1]]}}}, "in order around"),
        ({"zones": {"a": {"polygon": LEFT_HALF, "role": "food"}}}, "'feed', 'water' or 'ignore'"),
    ],
)
def test_bad_settings_name_the_cure(settings, complaint):
    with pytest.raises(ValidationError) as caught:
        WatchSettings(**settings)
    assert complaint in first_problem(caught.value)


def ids_by_animal(times, truths, missed=0.1):
    """The track numbers that each animal had."""
    rng, tracker, ids = np.random.default_rng(1), Tracker(1), {}
    for time, truth in zip(times, truths, strict=True):
        tracks = tracker.update(detected(truth, rng, missed), time)
        for track, centre in zip(tracks.ids[tracks.seen], centres(tracks.boxes[tracks.seen]), strict=True):
            ids.setdefault(abs(centres(truth) - centre).sum(1).argmin(), set()).add(track)
    return [len(each) for each in ids.values()]


def test_ids_hold_under_uneven_frame_times_as_two_files_pass_each_other():
    times = np.random.default_rng(0).uniform(0.02, 0.35, 60).cumsum()
    files = (
        [(500 + way * (70 * n + 80 * t - 400), 300 + 15 * way) for n in range(4) for way in (1, -1)]
        for t in times
    )
    assert ids_by_animal(times, map(boxes_at, files)) == [1] * 8


def test_ids_hold_under_a_camera_that_swings_by_several_lengths_a_frame():
    places, times = np.random.default_rng(0).uniform(0, 600, (14, 2)), np.arange(0, 12, 0.2)
    swung = (boxes_at(places + 400 * np.array([np.cos(2 * t), np.cos(t) / 2])) for t in times)
    assert ids_by_animal(times, swung) == [1] * 14


@pytest.mark.parametrize(("step", "speed"), [(1, 30), (5, 0), (60, 0)])
def test_ids_hold_in_a_slow_camera(step, speed):
    times = np.arange(40) * step
    assert ids_by_animal(times, (pen(6)[::2] + speed * t * np.array([0, 1, 0, 1]) for t in times)) == [1] * 3


def test_neighbours_that_lie_close_together_keep_their_ids_at_one_frame_a_second():
    stalls = boxes_at([(100 + 65 * column, 100 + 45 * row) for column in range(8) for row in range(5)])
    assert sum(ids_by_animal(range(150), [stalls] * 150)) <= 40 + 4


def test_a_resting_animal_is_awaited_longer_than_a_walking_one():
    tracker = Tracker(1)
    for frame in range(200):
        tracker.update(exactly([(100, 100), (300 + 4 * frame, 400)]), frame / 5)
    for frame in range(200, 300):
        hidden = tracker.update(exactly([]), frame / 5)
    back = tracker.update(exactly([(100, 100)]), 60)
    assert (hidden.ids.tolist(), back.ids.tolist(), back.seen.tolist()) == ([1], [1], [True])


@pytest.mark.parametrize("step", [0.2, 0])
@pytest.mark.slow
def test_state_does_not_grow_with_the_animals_that_have_passed(step):
    rng, weights = np.random.default_rng(0), []
    counting = HerdCounter(WatchSettings(gates={"door": DOOR}), HERD)
    for frame in range(2400):
        if frame % 60 == 0:
            points = rng.uniform((500, 100), (700, 600), (5, 2))
        points += (3, 0)
        counting.see(DetectedFrame(frame * step, None, *SIZE, exactly([*points, rng.uniform(0, 700, 2)])))
        if frame % 1200 == 1199:
            weights.append(len(pickle.dumps(counting)))
    assert weights[1] < 1.3 * weights[0]


@pytest.mark.parametrize("seed", range(20))
def test_pairing_is_the_best_possible(seed):
    gains = np.random.default_rng(seed).integers(-4, 6, (5, 6)).astype(float)
    rows, columns = np.indices(gains.shape).reshape(2, -1)
    chosen = best_pairs(rows, columns, gains.ravel())
    assert len(set(rows[chosen])) == len(set(columns[chosen])) == len(chosen)
    best = gains.clip(0)[range(5), list(permutations(range(6), 5))].sum(1).max()
    assert gains.ravel()[chosen].sum() == best


def test_near_pairs_are_those_of_the_full_table_and_a_huge_tangle_is_still_paired():
    rng = np.random.default_rng(0)
    points, others = rng.random((2, 1500)) + 1j * rng.random((2, 1500))
    radii, distances = rng.uniform(0.04, 0.1, 1500), abs(points[:, None] - others)
    rows, columns = near_pairs(points, radii, others)
    assert sorted(rows * 1500 + columns) == np.flatnonzero(distances <= radii[:, None]).tolist()
    chosen = best_pairs(rows, columns, 1 - distances[rows, columns])
    assert len(set(rows[chosen])) == len(set(columns[chosen])) == len(chosen) > 1300
