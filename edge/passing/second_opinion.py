"""What `expert` is asked: whether the quick model can be trusted, and what is at each doubtful pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edge.core.boxes import boxes_around, centres, clipped, iou, match_in_order, share_inside, sizes
from edge.core.detections import Detections
from edge.core.pictures import Picture, size_of
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.passes import LIKELY, SURE, GatePass
from edge.herd.hindsight.trails import Trail
from edge.passing.footage import Footage
from edge.passing.scan import Scan
from edge.passing.spotter import Spotter

ANIMAL_PIXELS = 60  # the length at which the model is shown an animal
SMALLEST_SIDE, USUAL_SIDE = 392, 560  # of a whole frame; the second is for animals of unknown size
SURROUNDINGS = 2.8  # body lengths that are shown around a doubtful pass
LEAST_LOOKS, LOOKS_PER_S = 24, 1.0  # at doubtful passes, for each second of the recording
RACE_LOOKS_S = 0, -0.4, 0.4, -0.8, 0.8  # from the moment of a pass in a race, until one shows an animal
CLOSE_UP = 0.3  # of the view's long side: the length of an animal in a race
SAME_IOU = 0.3
UNLIKELY = 0.1  # how often an animal is real where the second model sees none


@dataclass(frozen=True)
class Audit:
    """How two models compare on the moving animals in a few busy frames."""

    first: int  # the animals that the quick model found
    second: int
    shared: int
    side: float  # at which the second model should look at whole frames
    single_file: bool  # a few animals fill the view

    @property
    def agreement(self) -> float:
        return 2 * self.shared / (self.first + self.second) if self.first + self.second else 1


def audit(scan: Scan, expert: Spotter, length: float | None) -> Audit:
    """Compare the scan's boxes with the expert's. `length` is the animals' in pixels, if it is known."""
    long_side, first, second, shared = max(scan.camera.size), 0, 0, 0
    side = max(ANIMAL_PIXELS * long_side / length, SMALLEST_SIDE) if length else USUAL_SIDE
    lengths, largest, crowds = [], [], []
    for frame, picture in scan.samples.items():
        found = expert.look(picture, side)
        theirs = scan.on_the_move(replace(found, boxes=found.boxes * long_side / max(picture.shape)), frame)
        ours = scan.on_the_move(scan.found[frame], frame)
        # A sure box is borne out by a faint one too.
        for one, other in ((ours, theirs), (theirs, ours)):
            shared += int((_matches(one.boxes[one.scores >= 1], other.boxes) >= 0).sum())
        sure = theirs[theirs.scores >= 1]
        first, second = first + int((ours.scores >= 1).sum()), second + len(sure)
        lengths += sizes(sure.boxes).max(1).tolist()
        largest.append(sizes(theirs.boxes).max(initial=0))
        crowds.append(len(sure))
    if lengths:
        side = max(ANIMAL_PIXELS * long_side / float(np.median(lengths)), SMALLEST_SIDE)
    single_file = bool(crowds) and np.median(largest) >= CLOSE_UP * long_side and np.median(crowds) <= 3
    return Audit(first, second, shared // 2, side, bool(single_file))


def review_doubts(
    footage: Footage, camera: CameraPath, expert: Spotter, trails: Sequence[Trail], passes: Sequence[GatePass]
) -> list[GatePass]:
    """Return the passes after the expert has looked at as many as time allows, the least sure first."""
    passes, asked = list(passes), {}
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
        if open_questions := [index for index in asked[number] if votes[index].sum() < 2]:
            found = expert.look(frame.picture, SMALLEST_SIDE)
            for index in open_questions:
                body = camera.to_picture(trails[index].boxes[None, number - trails[index].first], number)
                on_body = (share_inside(found.boxes, body) > 0.6) | (share_inside(body, found.boxes) > 0.6)
                if on_body.any():
                    best = np.where(on_body, found.scores, 0).argmax()
                    votes[index, found.classes[best]] += found.scores[best]
    support = votes.sum(1)
    votes += votes.sum(0) / 2  # one race seldom holds two species
    trails = [replace(trail, kind=int(kind)) for trail, kind in zip(trails, votes.argmax(1), strict=True)]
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
    has_own_box = _matches(boxes, sure)[-1] >= 0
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


def _matches(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Give each box in turn its own among the others. Return their rows, or -1."""
    return match_in_order(iou(boxes[:, None], others), SAME_IOU)
