"""The simulated farm as a live camera."""

import time
from collections.abc import Iterator

from edge.capture.frame import Frame
from edge.detections import Detections
from edge.sim.farm import Farm

FRAME_GAP_S = 0.2


class FarmCamera:
    def __init__(self, farm: Farm, seconds: float):
        self._farm, self._seconds = farm, seconds
        self.truth: Detections = farm.observe()[1]  # of the newest frame

    def __iter__(self) -> Iterator[Frame]:
        started, shown_at = time.monotonic(), 0.0
        while (now := time.monotonic() - started) < self._seconds:
            self._farm.step(now - shown_at)
            shown_at = now
            image, self.truth = self._farm.observe()
            yield Frame(image, "simulated farm", now)
            time.sleep(max(started + now + FRAME_GAP_S - time.monotonic(), 0))
