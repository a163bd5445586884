"""`running`: a good part of the herd runs at once."""

import math
from typing import Any

import numpy as np
from pydantic import Field

from edge.herd.flags.flag import Finding, Flag, FlagSettings
from edge.herd.flags.ground import Ground
from edge.herd.flags.words import place, spoken
from edge.herd.tracks import Tracks
from edge.herd.watch import Event, Sight

CALM_S = 60
SLOWEST_SURE_FPS = 3.5
IMPOSSIBLE_M_S = 15


class RunningSettings(FlagSettings):
    duration_s: float = Field(3, ge=1, description="How long they must run")
    speed_m_s: float = Field(2.5, gt=0, description="How fast is running; a walk is about 1.1")
    herd_percent: float = Field(30, ge=0, le=100, description="How many of those in view must run")
    animals: int = Field(3, ge=1, description="And how many at least")


class Running:
    """The one measure that needs every frame."""

    def __init__(self, settings: RunningSettings, memory: dict[str, Any]):
        self._settings, self._step_s = settings, 0.0
        self.flag = Flag(
            "running", "m/s", "The herd has stopped running.", clear_s=CALM_S, memory=memory.get("cases")
        )

    def see(self, sight: Sight, tracks: Tracks, ground: Ground, seen_s: float) -> list[Event]:
        settings, size = self._settings, (sight.width, sight.height)
        self._step_s += 0.1 * (seen_s - self._step_s) if self._step_s else seen_s
        boxes, velocities = tracks.boxes[tracks.seen], tracks.velocities[tracks.seen]
        speeds = np.hypot(*velocities.T) / ground.scale((boxes[:, 1] + boxes[:, 3]) / (2 * sight.height))
        speeds[speeds > IMPOSSIBLE_M_S] = 0
        needed = max(settings.animals, math.ceil(settings.herd_percent / 100 * len(speeds)))
        runners = speeds > settings.speed_m_s
        findings: dict[str, Finding | None] = {}
        if runners.sum() >= needed:
            speed = np.median(speeds[runners])
            message = (
                f"{runners.sum()} animals {place(boxes[runners], size)} have been running for "
                f"{spoken(settings.duration_s)}, at about {speed:.0f} m/s. Look for a dog or a predator."
            )
            findings["herd"] = Finding(
                speed, settings.speed_m_s, message, boxes[runners], settings.duration_s
            )
        events = self.flag.judge(sight.time, findings, seen_s, size)
        if not self.flag.raised("herd"):
            if len(tracks) < settings.animals:
                self.flag.unknown("too_few_animals")
            elif self._step_s * SLOWEST_SURE_FPS > 1:  # a run may be seen, but cannot be ruled out
                self.flag.unknown("low_frame_rate")
        return events

    def memory(self) -> dict[str, Any]:
        return {}
