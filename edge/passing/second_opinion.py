"""What `expert` is asked: what is at each doubtful pass, and whether each thing in a race is livestock."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge.core.boxes import boxes_around, centres, clipped, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pictures import Picture, size_of
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.passes import LIKELY, SURE, GatePass
from edge.herd.hindsight.trails import Trail
from edge.passing.audit import ANIMAL_PIXELS, own_boxes
from edge.passing.footage import Footage
from edge.passing.spotter import Spotter

SURROUNDINGS = 2.8  # body lengths that are shown around a doubtful pass
LEAST_LOOKS, LOOKS_PER_S = 24, 1.0  # at doubtful passes, for each second of the recording
RACE_LOOKS_S = 0, -0.4, 0.4, -0.8, 0.8  # from the moment of a pass in a race, until one shows an animal
RACE_SIDE = 392  # at which it looks at a race
UNLIKELY = 0.1  # how often an animal is real where the second model sees none


def review_doubts(
    footage: Footage, camera: CameraPath, expert: Spotter, trails: Sequence[Trail], passes: Sequence[GatePass]
) -> list[GatePass]:
    """Return the passes after the expert has looked at as many as time allows, the least sure first."""
    passes, asked = list(passes), dict[int, list[int]]()
    order = sorted(
        range(len(passes)), key=lambda row: (passes[row].belief, trails[passes[row].trail].scores.mean())
    )
    doubtful = sum(bool(each.doubt) for each in passes)
    # Sure passes fill the least number of looks, since the quick model can be sure of a dog.
    for row in order[: max(LEAST_LOOKS, min(doubtful, round(LOOKS_PER_S * camera.times[-1])))]:
        asked.setdefault(passes[row].frame, []).append(row)
    for number, frame in footage.chosen_frames(asked, "checking"):
        present = {
            index: trail.boxes[number - trail.first]
            for index, trail in enumerate(trails)
            if trail.first <= number <= trail.last
        }
        for row in asked[number]:
            others = [box for index, box in present.items() if index != passes[row].trail]
            boxes = camera.to_picture(np.array([*others, passes[row].box]), number)
            passes[row] = _reviewed(passes[row], boxes, _look_around(expert, frame.picture, boxes[-1]))
    return passes


def review_race(
    footage: Footage, camera: CameraPath, expert: Spotter, trails: Sequence[Trail], passes: Sequence[GatePass]
) -> tuple[list[GatePass], list[Trail]]:
    """Ask the expert whether each thing that passed was livestock, and of which species."""
    asked: dict[int, list[int]] = {}
    for each in passes:
        trail, moments = trails[each.trail], camera.times[each.frame] + np.array(RACE_LOOKS_S)
        for number in set(camera.times.searchsorted(moments).clip(trail.first, trail.last).tolist()):
            asked.setdefault(number, []).append(each.trail)
    votes = np.zeros((len(trails), len(expert.livestock.classes)))
    for number, frame in footage.chosen_frames(asked, "checking"):
        if open_questions := [index for index in asked[number] if votes[index].sum() < 1]:
            found = expert.look(frame.picture, RACE_SIDE)
            for index in open_questions:
                body = camera.to_picture(trails[index].boxes[None, number - trails[index].first], number)
                on_body = (share_inside(found.boxes, body) > 0.6) | (share_inside(body, found.boxes) > 0.6)
                if on_body.any():
                    best = np.where(on_body, found.scores, 0).argmax()
                    votes[index, found.classes[best]] += found.scores[best]
    support = votes.sum(1)
    kind = int(votes.sum(0).argmax())  # a race is built for one species, and a close-up is easily mistaken
    trails = [replace(trail, kind=kind) for trail in trails]
    return [_borne_out(each, support[each.trail]) for each in passes], trails


def _borne_out(gate_pass: GatePass, support: float) -> GatePass:
    if not support:
        return replace(gate_pass, belief=UNLIKELY, doubt="does not look like livestock")
    if support < 1:
        return replace(gate_pass, belief=min(gate_pass.belief, LIKELY), doubt="hard to recognise")
    return gate_pass


def _look_around(expert: Spotter, picture: Picture, box: np.ndarray) -> Detections:
    reach = np.full(2, SURROUNDINGS * max(sizes(box).max(), 8))
    window = clipped(boxes_around(centres(box), reach), np.array((0, 0, *size_of(picture)))).astype(int)
    if sizes(window).min() < 4:  # it is out of view
        window = np.array((0, 0, *size_of(picture)))
    crop = np.ascontiguousarray(np.asarray(picture)[window[1] : window[3], window[0] : window[2]])
    found = expert.look(crop, SURROUNDINGS * ANIMAL_PIXELS)
    return replace(found, boxes=found.boxes + np.tile(window[:2], 2))


def _reviewed(gate_pass: GatePass, boxes: np.ndarray, found: Detections) -> GatePass:
    """Judge a pass by what the expert found. `boxes` are those of all the trails there, with its own last."""
    sure = found.boxes[found.scores >= 1]
    has_own_box = own_boxes(boxes, sure)[-1] >= 0
    if has_own_box and gate_pass.counted:
        return replace(gate_pass, belief=SURE, doubt="")
    if has_own_box:
        return replace(gate_pass, belief=LIKELY)
    if (
        share_inside(boxes[-1], found.boxes) > 0.3
    ).any():  # animals are there, but it may be one of the others
        return gate_pass
    if gate_pass.doubt:
        return replace(gate_pass, belief=UNLIKELY, doubt="does not look like livestock")
    return replace(gate_pass, belief=0.6, doubt="may not be livestock")
