"""Whose read it was, and each tagged animal's lameness."""

import json
from dataclasses import replace

import numpy as np
import pytest

from edge.herd.barn import BarnWatch
from edge.herd.passage.animals import KEPT_DAYS, MOST_WALKS, AnimalGaits
from edge.herd.passage.gait import Gait
from edge.herd.passage.watch import PassageWatch
from edge.herd.settings import WatchSettings
from edge.herd.tagging.antenna import LEADS, PLACES, Antenna
from edge.herd.tagging.matcher import ONE_ANIMAL_OUT, OUT_OF_SIGHT
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame
from tests.edge.herd.test_passage import CLASSES, HEIGHT, KEPT_MEMORY, LAME, WIDTH, seen, walk
from tests.simulation.tagged_file import GATE, Race, TaggedFile

TAG, OTHER = "982000001088420", "826012345600001"
STIFF = {"speed": 0.42, "stride": 0.48, "drop": 0.33}  # no one walk like this raises the flag


def test_a_file_nose_to_tail_gets_no_wrong_tag_and_the_antennas_place_outlasts_a_restart():
    race = Race(animals=24, antenna=0.25, file_sizes=(4, 8), rate=5)
    watch = PassageWatch(WatchSettings(), Livestock("test", CLASSES))
    TaggedFile(race, seed=0).play(watch)
    file = TaggedFile(replace(race, animals=12, file_sizes=(12, 12)), seed=1)
    assert file.walks_named(json.loads(json.dumps(watch.memory()))) == (file.animals_read, 0)
    assert file.walks_named()[1] == 0


@pytest.mark.parametrize(
    ("race", "seed", "problem"),
    [
        (Race(animals=14, antenna=-0.15, stops=0.2, rate=5), 1, OUT_OF_SIGHT),
        (Race(animals=10, antenna=-0.15, rate=5), 0, OUT_OF_SIGHT),
        (Race(animals=10, antenna=0.79, file_sizes=(10, 10), unevenness=0, rate=5), 0, ONE_ANIMAL_OUT),
    ],
    ids=["out of sight, with stops", "out of sight", "one animal past the middle"],
)
def test_an_antenna_in_a_doubtful_place_names_nobody_and_is_reported(race, seed, problem, caplog):
    watch = PassageWatch(WatchSettings(), Livestock("test", CLASSES))
    events = TaggedFile(race, seed).play(watch)
    assert [event.fields["tag"] for event in events if event.type == "walk"] == [None] * race.animals
    assert watch.tag_problem == problem
    assert caplog.text.count(problem) == 1


@pytest.mark.parametrize(("unseen_evidence", "named"), [(-3, 0), (-20, 2)])
def test_a_place_near_the_edge_must_fit_far_better_than_one_beyond_it(unseen_evidence, named):
    file = TaggedFile(Race(animals=2, antenna=0.15, missed=0, early=0, rate=5), seed=0)
    centres = np.add.outer(PLACES, LEADS).ravel()
    positions = np.select(
        [abs(centres - 1.8) < 0.1, abs(centres - 2.9) < 0.1], [0, unseen_evidence], -40
    ).tolist()
    learnt = Antenna(((0.5, 0), (0.5, 1)), {}).memory() | {"positions": positions}
    assert file.walks_named({"walk_antenna": learnt}) == (named, 0)


def test_a_place_that_was_learnt_on_an_older_grid_is_learnt_afresh():
    old = {"format": 1, "line": [[0.5, 0], [0.5, 1]], "positions": [0] * 423, "manners": [0] * 24}
    assert TaggedFile(Race(animals=2, missed=0, rate=5), 0).walks_named({"walk_antenna": old}) == (2, 0)


def crossings(file, **gates):
    watch = BarnWatch(WatchSettings(gates={"race": GATE} | gates), Livestock("test", ["cattle"]))
    return [(each.fields["gate"], each.fields["tag"]) for each in file.play(watch) if each.type == "crossing"]


def test_the_next_animal_read_early_does_not_name_one_that_was_missed():
    file = TaggedFile(Race(animals=4, missed=0, early=0), seed=2)
    first, missed, early, last = file.tags
    when = next(time for time, tag in file.reads if tag == missed)
    file.reads = sorted([(when, early), *(read for read in file.reads if read[1] != missed)])
    assert [tag for _, tag in crossings(file)] in ([first, None, early, last], [first, None, None, last])


def test_two_tags_at_once_or_two_animals_abreast_name_nobody():
    file = TaggedFile(Race(animals=1, missed=0, early=0), seed=0)
    exit_gate = GATE | {"line": [[0.8, 0], [0.8, 1]]}
    assert crossings(file, exit=exit_gate) == [("race", file.tags[0]), ("exit", file.tags[0])]
    own, file.reads = file.reads, sorted(file.reads + [(time, OTHER) for time, _ in file.reads])
    assert crossings(file) == [("race", None)]
    file.reads = own
    file.frames = [(time, np.vstack((boxes, boxes - (0, 350, 0, 350)))) for time, boxes in file.frames]
    assert crossings(file) == [("race", None)] * 2


class TaggedLane:
    def __init__(self, memory=KEPT_MEMORY, day=0):
        self.watch = PassageWatch(WatchSettings(), Livestock("test", CLASSES), json.loads(json.dumps(memory)))
        self.time, self.day, self.rng = 0.0, day, np.random.default_rng(0)

    def passes(self, tag, **gait):
        frames, events = walk(rate=6, xs=np.arange(0.6, 3.2, gait.get("speed", 0.56) / 6), **gait), []
        for number, rows in enumerate(frames + [np.zeros((0, 5))] * 8):
            self.time += 1 / 6 if len(rows) else 1
            reads = [(self.time, tag)] if tag and number == len(frames) // 2 else []
            frame = DetectedFrame(
                self.time, self.day * 86400, WIDTH, HEIGHT, seen(rows, self.rng), np.zeros(1)
            )
            events += self.watch.see(replace(frame, reads=reads))
        return events


def test_a_cow_is_flagged_once_by_name_over_her_walks_and_cleared_when_she_recovers():
    lane = TaggedLane()
    (first,) = lane.passes(TAG, **STIFF)
    assert (first.fields["tag"], first.fields["animal_walks"], first.picture is None) == (TAG, 1, False)
    (unread,) = lane.passes(None)
    assert (unread.fields["tag"], unread.fields["animal_lameness"], unread.picture) == (None, None, None)

    lane = TaggedLane(lane.watch.memory())
    second, raised = lane.passes(TAG, **STIFF)
    assert raised.fields["value"] == pytest.approx(second.fields["animal_lameness"], abs=0.01)
    assert (raised.fields["tag"], raised.fields["state"], raised.marked.shape) == (TAG, "raised", (1, 4))
    assert "982 000001088420 looks lame over its last 2 walks" in raised.fields["message"]

    lane = TaggedLane(lane.watch.memory())
    assert [event.type for event in lane.passes(TAG, **LAME) + lane.passes(OTHER)] == ["walk"] * 2
    assert lane.watch.state()["flags"]["lameness"] == {"state": "raised", "animals": 1}
    (expired, _) = TaggedLane(lane.watch.memory(), day=KEPT_DAYS + 1).passes(None)
    assert (expired.fields["tag"], expired.fields["state"]) == (TAG, "cleared")
    flags = [event.fields for _ in range(4) for event in lane.passes(TAG) if event.type == "flag"]
    assert [(flag["tag"], flag["state"]) for flag in flags] == [(TAG, "cleared")]
    assert lane.watch.state()["flags"]["lameness"] == {"state": "ok"}


def test_one_very_lame_walk_names_her_at_once():
    _, raised = TaggedLane().passes(TAG, **LAME)
    assert (raised.fields["tag"], raised.fields["threshold"]) == (TAG, 0.98)


def test_what_is_kept_of_the_animals_is_bounded_and_a_walk_changes_one_part(monkeypatch):
    monkeypatch.setattr("edge.herd.passage.animals.MOST_ANIMALS", 100)
    animals, gait = AnimalGaits({}), Gait(0.2, 0.01, 0.5, np.nan, 0.4, 0.5)
    for number in range(150):
        animals.advance(number * 3600, 0)
        for _ in range(MOST_WALKS + 1):
            animals.add(f"982{number:012}", gait)
    before = animals.memory()
    restored = AnimalGaits(json.loads(json.dumps(before)))
    assert [len(restored.of(f"982{number:012}")) for number in range(150)] == [0] * 50 + [MOST_WALKS] * 100
    restored.add(f"982{70:012}", gait)
    assert sum(part != before[key] for key, part in restored.memory().items()) == 1
