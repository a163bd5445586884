"""Tries the models on a few busy frames, to learn which to trust, and the animals' size and speed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from edge.core.boxes import iou, match_in_order, sizes
from edge.core.detections import Detections
from edge.passing.detecting import carry
from edge.passing.scan import Scan
from edge.passing.spotter import Spotter

ANIMAL_PIXELS = 56  # the length at which a model is shown the animals
SMALLEST_SIDE, USUAL_SIDE = 384, 560  # of a whole frame; the second is expert's, for animals of unknown size
CLOSE_UP, FEW = 0.3, 3  # in a race: an animal's share of the view's long side, and how many show at once
SAME_IOU = 0.3


@dataclass(frozen=True)
class ModelTrial:
    """The moving animals that one model finds in each of a scan's samples."""

    scan: Scan
    found: dict[int, Detections]

    @classmethod
    def of(cls, scan: Scan, spotter: Spotter, side: float = math.inf) -> "ModelTrial":
        found = {}
        for frame, sample in scan.samples.items():
            animals, scale = spotter.look(sample.picture, side), scan.camera.size[0] / sample.picture.shape[1]
            found[frame] = scan.on_the_move(replace(animals, boxes=scale * animals.boxes), frame)
        return cls(scan, found)

    @property
    def sure(self) -> dict[int, Detections]:
        return {frame: each[each.scores >= 1] for frame, each in self.found.items()}

    @property
    def animals(self) -> int:
        return sum(map(len, self.sure.values()))

    def side(self, otherwise: float) -> float:
        """Return the size at which a model should look at whole frames."""
        if not self.animals:
            return otherwise
        length = float(np.median(sizes(Detections.joined(list(self.sure.values())).boxes).max(1)))
        return max(ANIMAL_PIXELS * max(self.scan.camera.size) / length, SMALLEST_SIDE)

    @property
    def step(self) -> float:
        """How many body lengths the quicker animals go from one frame to the next."""
        steps = [
            carry(
                each,
                self.scan.camera,
                frame,
                self.scan.samples[frame].grey_before,
                self.scan.samples[frame].grey,
            )[1]
            for frame, each in self.sure.items()
            if len(each)
        ]
        return float(np.quantile(np.concatenate(steps), 0.75)) if steps else 0

    @property
    def unexplained(self) -> float:
        """The share of the samples' motion that lies away from the animals."""
        left = sum(self.scan.unexplained(each.boxes, frame) for frame, each in self.sure.items())
        return left / max(self.scan.activity[list(self.found)].sum(), 1e-9)

    @property
    def single_file(self) -> bool:
        """True if a few animals fill the view."""
        largest = np.quantile([sizes(each.boxes).max(initial=0) for each in self.found.values()], 0.75)
        few = np.median(list(map(len, self.sure.values()))) <= FEW
        return bool(few and largest >= CLOSE_UP * max(self.scan.camera.size))

    def agreement(self, other: "ModelTrial") -> float:
        """Return the share of each model's sure animals that the other finds too, if only faintly."""
        shared = sum(
            int((own_boxes(each.boxes, two.found[frame].boxes) >= 0).sum())
            for one, two in ((self, other), (other, self))
            for frame, each in one.sure.items()
        )
        return shared / total if (total := self.animals + other.animals) else 0


def own_boxes(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Give each box in turn its own among the others. Return their rows, or -1."""
    return match_in_order(iou(boxes[:, None], others), SAME_IOU)
