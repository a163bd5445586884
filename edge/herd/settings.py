"""What the configuration says about one fixed camera's view."""

from collections.abc import Iterable
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from edge.core.validation import Name, Section
from edge.herd.flags.measures.lameness import LamenessSettings
from edge.herd.flags.settings import FixedFlagSettings
from edge.herd.polygons import Polygons, crosses_itself

GATE_FPS = 5  # the least at which gates and gaits hold
DRAWING_ERROR = 0.05  # of the frame: a gate this close to an ignore zone's border is meant to lie on it


def _fraction(value: float) -> float:
    if not 0 <= value <= 1:
        raise ValueError("positions are fractions of the frame, from 0 to 1; divide pixels by its size")
    return value


Fraction = Annotated[float, AfterValidator(_fraction)]
Point = tuple[Fraction, Fraction]


class GateSettings(Section):
    line: tuple[Point, Point] = Field(description="The gate's two ends, as [x, y] fractions of the frame")
    inside: Point = Field(description='Any point on the "in" side')

    @model_validator(mode="after")
    def _has_two_sides(self) -> "GateSettings":
        start, end, inside = (complex(*point) for point in (*self.line, self.inside))
        if abs(end - start) < 1e-3:
            raise ValueError("both ends of `line` are the same point; give the gate's two posts")
        if abs(((inside - start) / (end - start)).imag) * abs(end - start) < 1e-3:
            raise ValueError('`inside` is in line with the gate; give a point clearly on the "in" side')
        return self

    def open_stretches(self, zones: "Iterable[ZoneSettings]") -> np.ndarray:
        """Return, for even steps from one end to the other, whether either side is outside the masks."""
        start, end = np.array(self.line)
        across = (end - start)[::-1] * (1, -1) / np.hypot(*(end - start))
        masks = Polygons(zone.polygon for zone in zones if zone.role == "ignore")
        line = np.linspace(start, end, 201)
        offsets = np.linspace(-DRAWING_ERROR, DRAWING_ERROR, 5)
        return ~np.all([masks.holding(line + each * across, 1, 1).any(1) for each in offsets], 0)


class ZoneSettings(Section):
    polygon: list[Point] = Field(
        min_length=3, max_length=1000, description="Corners in order, as [x, y] fractions of the frame"
    )
    role: Literal["feed", "water", "ignore"] | None = Field(
        None, description="feed and water give their flags evidence; animals in an ignore zone are not seen"
    )

    @model_validator(mode="after")
    def _encloses_something(self) -> "ZoneSettings":
        if crosses_itself(self.polygon):
            raise ValueError("`polygon` crosses itself; give its corners in order around the zone")
        x, y = np.array(self.polygon).T
        if abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) < 1e-6:
            raise ValueError("`polygon` encloses nothing; give its corners in order around the zone")
        return self


class AllFlagSettings(FixedFlagSettings):
    lameness: LamenessSettings = Field(default_factory=LamenessSettings, description="For a passage camera")


class WatchSettings(Section):
    expected: int | None = Field(None, ge=1, description="How many animals this camera should see")
    gates: dict[Name, GateSettings] = Field({}, description="Lines that count the animals that cross them")
    zones: dict[Name, ZoneSettings] = Field(
        {}, description="Areas that count the animals in them, or mask them"
    )
    flags: AllFlagSettings = Field(default_factory=AllFlagSettings, description="Health flags, by name")
    tag_gate: str | None = Field(
        None, description="The gate at the tag reader's antenna; by default the first"
    )

    def reader_line(self) -> tuple[Point, Point] | None:
        """Return the line of the gate at which ear tags are read, if the camera has gates."""
        return self.gates[self.tag_gate or next(iter(self.gates))].line if self.gates else None

    @model_validator(mode="after")
    def _gates_can_count(self) -> "WatchSettings":
        if self.tag_gate is not None and self.tag_gate not in self.gates:
            raise ValueError(f"`tag_gate` names no gate of this camera; its gates are {list(self.gates)}")
        for name, gate in self.gates.items():
            if not gate.open_stretches(self.zones.values()).any():
                raise ValueError(
                    f"gate `{name}` lies inside an ignore zone, so cannot count; move one of them"
                )
        return self
