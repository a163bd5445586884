"""Reasons to doubt a tally as a whole, and by how many animals each widens its interval."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edge.core.boxes import areas, share_inside
from edge.herd.hindsight.line import GateLine
from edge.herd.hindsight.passes import GatePass
from edge.herd.hindsight.trails import Trail, boxes_by_frame
from edge.herd.settings import GATE_FPS
from edge.passing.race import LEANEST, STOCKIEST
from edge.passing.scan import ANY_MOTION, Scan

USUAL_UNEXPLAINED = 0.3  # of all motion: shadows, dust, people and leaves
USUAL_DISAGREEMENT, WORST_DISAGREEMENT = 0.1, 0.3  # past the second, one model is just blind
HUDDLED, HIDDEN_PER_HUDDLE = 0.25, 0.7  # the share of a box that another covers; animals unseen for each such
DOUBLED_PER_HUDDLE = 0.25  # and boxes that are on parts of others
ANIMALS_PER_S = 1.0  # that may pass while something moves that no model knows
_DWINDLED, _WHOLE = 0.5, 0.85  # of a trail's largest box
_WORTH_SAYING = 0.1  # a share of the recording, or of the count


@dataclass
class BlindSpots:
    too_many: float = 0
    too_few: float = 0
    reasons: list[str] = field(default_factory=list)

    def add(self, too_many: float, too_few: float, reason: str) -> None:
        self.too_many, self.too_few = (
            float(np.hypot(self.too_many, too_many)),
            float(np.hypot(self.too_few, too_few)),
        )
        if max(too_many, too_few) >= 0.5:
            self.reasons.append(reason)


def blind_spots(
    scan: Scan,
    trails: Sequence[Trail],
    line: GateLine,
    passes: Sequence[GatePass],
    agreement: float | None,
    bodies_passed: float | None,
) -> BlindSpots:
    """`bodies_passed` is the length of all that went down a race, in its widths; None for other views."""
    spots, camera = BlindSpots(), scan.camera
    counted = sum(each.counted for each in passes)
    steps = np.diff(camera.times, prepend=0)
    busy = scan.activity * steps / max(scan.activity @ steps, 1e-9)  # each frame's share of all motion

    left, huddled = np.zeros(len(steps)), 0
    due = Counter((each.frame, each.trail) for each in passes if each.counted)
    frames_due = {frame for frame, _ in due}
    for frame, (owners, boxes) in enumerate(boxes_by_frame(trails, len(steps))):
        left[frame] = scan.unexplained(camera.to_picture(boxes, frame), frame)
        if frame in frames_due:
            overlapped = (share_inside(boxes[:, None], boxes) > HUDDLED).sum(1) > 1
            huddled += sum(due[frame, owner] for owner in owners[overlapped].tolist())
    spots.add(
        DOUBLED_PER_HUDDLE * huddled,
        HIDDEN_PER_HUDDLE * huddled,
        "animals overlap at the gate, so some may be hidden or counted twice; film from higher up",
    )
    if (share := left.sum() / max(scan.activity.sum(), 1e-9)) > USUAL_UNEXPLAINED:
        excess = (share - USUAL_UNEXPLAINED) / (1 - USUAL_UNEXPLAINED)
        unseen = excess * (counted + ANIMALS_PER_S * excess * steps[left >= ANY_MOTION].sum())
        spots.add(0, unseen, f"{share:.0%} of what moves was not recognised as livestock")

    if bodies_passed is not None and bodies_passed > LEANEST * max(counted, 1):
        spots.add(
            0, bodies_passed / STOCKIEST - counted, "some animals in the race seem to touch nose to tail"
        )
    if bodies_passed is not None:
        refills = sum(_refills(trails[number]) for number in {each.trail for each in passes if each.counted})
        spots.add(0, refills, "an animal in the race seemed to leave and be back at once, so may be two")
    if agreement is not None and (excess := 1 - agreement - USUAL_DISAGREEMENT) > 0:
        doubted = min(excess, WORST_DISAGREEMENT) * (counted + 2)
        spots.add(doubted, doubted, f"two models agree on only {agreement:.0%} of the animals")

    over = [complex(*(each.box[:2] + each.box[2:]) / 2) for each in passes if each.counted]
    shown = camera.shows(complex(np.mean(over)) if over else line.middle, np.arange(len(steps)))
    if (share := busy[~shown].sum()) > _WORTH_SAYING:
        reason = f"the gate is out of view during {share:.0%} of the action; keep it in the picture"
        spots.add(0, (counted + 1) * share / max(1 - share, 0.1), reason)
    if (share := busy[scan.lost].sum()) > _WORTH_SAYING and not camera.steady:
        spots.add(share * counted, share * counted, "the camera's motion was lost at times; hold it steadier")
    if len(steps) > 1 and (step := np.median(steps[1:])) > 1.1 / GATE_FPS:
        doubted = min(step, 1) * (counted + 1)
        spots.add(doubted, doubted, f"frames are {step:.1f} s apart; a gate needs {GATE_FPS} a second")
    return spots


def _refills(trail: Trail) -> int:
    """Return how often a trail's box dwindled and then grew whole again."""
    shares = areas(trail.boxes) / areas(trail.boxes).max()
    whole = shares[(shares < _DWINDLED) | (shares > _WHOLE)] > _WHOLE
    return int(np.count_nonzero(np.diff(whole, prepend=False) & whole)) - 1
