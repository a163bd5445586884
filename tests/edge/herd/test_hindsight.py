"""Trails, the line, passes and the interval, from boxes with known answers."""

import numpy as np
import pytest

from edge.core.boxes import boxes_around
from edge.core.detections import Detections
from edge.core.pairing import as_xy
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.line import GateLine, find_line
from edge.herd.hindsight.margins import net_interval, net_of
from edge.herd.hindsight.passes import find_passes
from edge.herd.hindsight.trails import find_trails
from tests.helpers import boxes_at
from tests.simulation.crowd import SIZE, detected, drove

MIDDLE = GateLine(640 + 720j, 640 + 0j)  # "in" is to the right


def followed(boxes_by_frame):
    found = [
        Detections(boxes, np.full(len(boxes), 2.0), np.zeros(len(boxes), int)) for boxes in boxes_by_frame
    ]
    ones = np.ones(len(found), complex)
    camera = CameraPath(np.arange(len(found)) / 10, ones, 0 * ones, SIZE)
    return find_trails(found, camera, 1), camera


def walk(xs, hidden=(0, 0)):
    return [boxes_at([(x, 360)])[: int(not hidden[0] < x < hidden[1])] for x in xs]


def test_a_track_that_breaks_at_the_line_is_joined_and_doubted():
    trails, camera = followed(walk(range(300, 1000, 8), hidden=(540, 730)))
    (only,) = find_passes(trails, MIDDLE, camera)
    assert (only.way, only.counted, only.doubt) == (1, True, "hidden at the line")
    assert only.frame == pytest.approx((640 - 300) / 8, abs=1)


def test_an_animal_lost_before_the_line_is_not_counted_but_is_in_the_interval():
    trails, camera = followed(walk(range(300, 1000, 8), hidden=(600, 9999)))
    passes = find_passes(trails, MIDDLE, camera)
    assert [(each.counted, each.doubt) for each in passes] == [(False, "lost before the line")]
    assert net_interval(passes, trails, MIDDLE, 0, 0) in ((0, 1), (0, 2))


def test_a_second_box_on_the_head_is_no_second_animal():
    frames = [
        np.vstack((boxes_at([(x, 360)]), boxes_at([(x + 20, 360)], (18, 18)))) for x in range(400, 900, 8)
    ]
    trails, camera = followed([frames[0][:1], *frames])
    assert net_of(find_passes(trails, MIDDLE, camera)) == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_crowd_that_halts_and_turns_back_is_counted_whichever_way_it_goes(seed):
    rng = np.random.default_rng(seed)
    turn, frames = np.exp(2j * np.pi * rng.random()), []
    for places, _ in drove(20, 2, seed, 6, 10):
        points = 640 + 360j + 60 * turn * places[abs(places.real) < 5]
        frames.append(detected(boxes_around(as_xy(points), np.array((36, 36))), rng).boxes)
    trails, camera = followed(frames)
    line = find_line(trails)
    line = line if (line.inwards / turn).real > 0 else line.reversed()
    passes = find_passes(trails, line, camera)
    low, high = net_interval(passes, trails, line, 0, 0)
    assert net_of(passes) == 18 and 15 <= low <= 18 <= high <= 21


def test_animals_that_only_stand_give_no_line():
    assert find_line(followed(walk([640] * 20))[0]) is None


def test_the_next_in_the_queue_is_not_taken_for_one_that_turned_back():
    trails, camera = followed([*walk(range(560, 690, 8)), *walk([0] * 6, (-1, 1)), *walk(range(600, 730, 8))])
    assert [each.way for each in find_passes(trails, MIDDLE, camera) if each.counted] == [1, 1]


def test_a_flickering_box_between_animals_is_shown_but_not_counted():
    frames = walk(range(300, 1000, 8))
    for frame, x in zip(range(37, 49), range(596, 692, 8), strict=True):
        if frame % 4 < 2 or frame < 40:
            frames[frame] = np.vstack((frames[frame], boxes_at([(x, 420)])))
    trails, camera = followed(frames)
    assert sorted(each.counted for each in find_passes(trails, MIDDLE, camera)) == [False, True]


def test_one_that_goes_to_and_fro_does_not_make_the_others_look_scant():
    pacing = [boxes_at([(540 + abs(8 * frame % 400 - 200), 100)]) for frame in range(200)]
    passing = walk([0] * 5 + list(range(500, 780, 8)) + [0] * 160, hidden=(-1, 1))
    trails, camera = followed(map(np.vstack, zip(pacing, passing, strict=True)))
    passes = find_passes(trails, MIDDLE, camera)
    assert len(passes) == 9 and all(each.counted for each in passes)
