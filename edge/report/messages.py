"""The daemon's messages. Every output consumes these types, and the JSON Schemas come from them."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import Self

from edge.device.clock import Stamp, date

Count = Annotated[int, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Counts = Annotated[dict[str, Count] | None, Field(description="By class; empty or null when unknown")]
Total = Annotated[Count | None, Field(description="Null when unknown. Zero means looked, and saw none")]
AtLeast = Annotated[Count | None, Field(description="A lower bound, when the status is `saturated`")]
Status = Annotated[str, Field(description="`ok`, or why there is no count")]
CountedBy = Annotated[str | None, Field(description="The model's name; null for recorded detections")]
CountInterval = Annotated[
    tuple[Count, Count] | None, Field(description="Holds the true count 95% of the time; null if unknown")
]
Estimate = Annotated[
    Count | None, Field(description="Not to act on; when the status is `checking` or `unsure`")
]
Check = Annotated[
    Literal["unchecked", "agrees", "disagrees"], Field(description="What a second model says of this count")
]
Kind = Annotated[str, Field(alias="class", description="The model's name for the animal")]
Tag = Annotated[
    str | None, Field(pattern=r"^[0-9]{15}$", description="The animal's ear tag; null if unread or unclear")
]

SEEING = ("ok", "saturated", "checking", "unsure")  # the statuses of a fixed camera that has no fault


class Payload(BaseModel):
    # An undeclared field is passed on, for the tests to find. The schemas allow new fields without saying so.
    model_config = ConfigDict(
        extra="allow", defer_build=True, json_schema_extra=lambda schema: schema.pop("additionalProperties")
    )

    schema_: Literal[1] = Field(alias="schema", description="Fields may be added without a change to this")
    time: datetime = Field(description="When it was seen, not when it was sent; UTC")
    time_trusted: bool = Field(True, description="Present, and false, only when the clock was in doubt")

    @classmethod
    def stamped(cls, stamp: Stamp, fields: Mapping[str, Any]) -> Self:
        """Build a payload from plain JSON values. They are not validated, so no odd one stops a camera."""
        names, given = _attribute_names(cls), {**envelope(*stamp), **fields}
        return _blank(cls).model_copy(update={names.get(key, key): value for key, value in given.items()})

    def as_dict(self) -> dict[str, Any]:
        """Return the fields that were given, under their published names."""
        names, values, given = _attribute_names(type(self)), vars(self), self.model_fields_set
        return {key: values[name] for key, name in names.items() if name in given} | (self.model_extra or {})


@cache
def _attribute_names(kind: type[Payload]) -> dict[str, str]:
    return {field.alias or name: name for name, field in kind.model_fields.items()}


_blank = cache(lambda kind: kind.model_construct())  # copying one is several times faster than constructing


class Flow(BaseModel):
    in_: Count = Field(alias="in")
    out: Count


class Gate(Flow):
    classes: dict[str, Flow]
    since: datetime | None = Field(None, description="Present if it was drawn here after `gates_since`")


class FlagState(BaseModel):
    state: Literal["ok", "raised", "unknown"]
    animals: Count | None = Field(None, description="How many, when raised")
    reason: str | None = Field(None, description="Why, when unknown")


class Lameness(BaseModel):
    share: Share | None = Field(description="Of recent walks that look lame")
    walks: Count = Field(description="How many judged walks the share rests on")
    baseline_walks: Count


class State(Payload):
    """livestock/DEVICE/CAMERA/state"""

    status: Status
    total: Total
    interval: CountInterval = None
    counts: Counts
    at_least: AtLeast = None
    estimate: Estimate = None
    counted_by: CountedBy = None
    check: Check = "unchecked"
    checked_by: str | None = Field(None, description="The model that checks this camera's, if there is one")
    gates: dict[str, Gate]
    gates_since: datetime | None = Field(None, description="When the totals were last zero")
    gates_gap_s: Count = Field(0, description="For how long since then crossings could not be seen")
    gates_doubt_s: Count = Field(0, description="For how long since then the two models disagreed")
    gates_in_doubt: bool = Field(False, description="Present, and true, only while they disagree")
    zones: dict[str, Count | None] = {}
    flags: dict[str, FlagState] = {}
    picture: str | None = Field(None, description="The file's name, for a still")
    lameness: Lameness | None = Field(None, description="From a passage camera")
    flying: bool | None = Field(None, description="From a drone")
    area_ha: float | None = Field(None, description="From a drone")
    livestock_units: float | None = Field(None, description="From a drone")


class EventPayload(Payload):
    id: str = Field(description="Unique, and the same on redelivery")


class CrossingEvent(EventPayload):
    type: Literal["crossing"]
    gate: str
    direction: Literal["in", "out"]
    class_: Kind
    tag: Tag = None
    in_doubt: bool = Field(False, description="Present, and true, only while a checker disagrees")


class CountEvent(EventPayload):
    type: Literal["count"]
    status: Status
    total: Total
    interval: CountInterval = None
    counts: Counts
    at_least: AtLeast = None
    estimate: Estimate = None
    counted_by: str | None = Field(None, description="The model's name, from a camera that has a checker")
    check: Check = "unchecked"


class FlagEvent(EventPayload):
    type: Literal["flag"]
    flag: str
    state: Literal["raised", "cleared"]
    message: str = Field(description="A sentence for a phone")
    value: float | None = Field(description="What was measured; null once it no longer is")
    threshold: float
    unit: str
    duration_s: float
    animals: Count
    position: tuple[float, float] | None = Field(description="x and y, as fractions of the frame")
    boxes: list[tuple[float, float, float, float]] = Field(description="Corners, as fractions of the frame")
    tag: Tag = Field(None, description="Only for `lameness`: the animal's ear tag, or null")


class WalkEvent(EventPayload):
    type: Literal["walk"]
    class_: Kind
    direction: Literal["left", "right"]
    duration_s: float
    lameness: Share | None = Field(description="Null when the walk cannot be judged")
    tag: Tag = None
    animal_lameness: Share | None = Field(None, description="That animal's score over her recent walks")
    animal_walks: Count = Field(0, description="How many walks `animal_lameness` rests on")
    reason: str | None = Field(description="Why it cannot be judged")
    head_drop: float | None = Field(description="In body heights")
    head_bob: float | None = Field(description="In body heights")
    speed: float | None = Field(description="In body lengths a second")
    stride: float | None = Field(description="In body lengths")
    leg_span: float | None = Field(description="From hind to fore legs, in body lengths")
    back_height: float | None = Field(description="Above the tops of the legs, in body heights")


class SurveyEvent(EventPayload):
    type: Literal["survey"]
    flight: str = Field(description="The same for all events of one flight")
    final: bool = Field(description="False during the flight")
    status: Status
    total: Total
    interval: tuple[Count, Count] | None = Field(description="Holds the true count 95% of the time")
    counts: Counts
    counted_by: CountedBy = None
    species: dict[str, dict[Literal["adult", "juvenile"], Count]] | None
    area_ha: float | None
    gaps_ha: float | None
    livestock_units: float | None
    scheme: str = Field(description="Of the livestock units")
    pictures: Count
    duration_s: float
    ground_resolution_cm: float | None
    started: datetime | None
    pasture: dict[str, Any] | None
    flags: dict[str, FlagState]
    notes: list[str]


class Pipeline(BaseModel):
    backend: str | None = Field(None, description="Absent for recorded detections")
    precision: str | None = None
    fallbacks: list[str] = Field([], description="Why each faster choice is not in use")
    fps: float | None = None
    lag_s: float | None = Field(None, description="From a live frame's arrival to its count")
    frames: Count = Field(0, description="Counted since the start")
    dropped: Count = Field(0, description="Skipped since the start, to stay current")
    decoder: str | None = None
    problem: str | None = None
    checks: Count = Field(0, description="Second opinions since the start")
    check_problem: str | None = Field(None, description="Why its count is not being checked")
    tag_reads: Count = Field(0, description="Ear tags read since the start; absent without a reader")
    tag_problem: str | None = Field(None, description="Why its tag reader is not heard")


class System(Payload):
    """livestock/DEVICE/system"""

    backend: str = Field(description="Joined by + where cameras differ")
    precision: str
    degraded: bool = Field(description="Whether any camera has a fallback")
    fps: float = Field(description="Of all cameras together")
    lag_s: float | None = Field(description="Of the latest camera")
    cameras: dict[str, Pipeline]
    telemetry: Literal["jetson-stats", "sysfs"]
    temperatures_c: dict[str, float]
    temperature_c: float | None = Field(description="Of the hottest sensor")
    gpu_load_percent: float | None
    power_w: float | None
    throttled: bool | None = Field(description="Whether the kernel is slowing the chip to cool it")
    pace: Share = Field(description="The share of the frame rate that the heat allows")
    disk_free_mb: Count | None
    outbox_depth: Count = Field(description="Messages that the broker has yet to acknowledge")
    outbox_dropped: dict[str, Count] = Field(description="By kind, since the store was made")
    store: Literal["disk", "memory", "none"] = Field(description="`memory`: the disk cannot be written")
    store_repairs: Count = Field(description="How often the store was found damaged")
    reload_error: str | None = Field(None, description="Why the old configuration is still in use")
    trial: bool = Field(False, description="Present, and true, only in a trial, which stores nothing")


AnyEvent = CrossingEvent | CountEvent | FlagEvent | WalkEvent | SurveyEvent
EVENT_TYPES = {get_args(each.model_fields["type"].annotation)[0]: each for each in get_args(AnyEvent)}


@dataclass
class TopicMessage:
    """A payload on its way to the outputs."""

    subtopic: str
    payload: Payload
    stamp: Stamp
    camera: str = ""
    snapshot: bytes | None = None  # a JPEG that goes with an event

    @cached_property
    def text(self) -> str:
        return as_json(self.payload.as_dict())


@dataclass(frozen=True)
class CameraInfo:
    """What a camera will report on. The outputs are told before its first frame."""

    view: str = "barn"
    classes: Sequence[str] = ()
    model_classes: Sequence[str] = ()  # also those that are not counted
    counted_by: str | None = None  # the model; recorded detections have none
    gates: Sequence[str] = ()
    zones: Sequence[str] = ()
    flags: Sequence[str] = ()
    shapes: Mapping[str, Any] = field(default_factory=dict)  # the settings of its gates and zones
    checked_by: str | None = None  # the model that gives a second opinion
    reads_tags: bool = False


def topic(device: str, subtopic: str) -> str:
    return f"livestock/{device}/{subtopic}"


def envelope(utc: float, trusted: bool = True) -> dict[str, Any]:
    """Return the fields that every message has. `utc` is in seconds since 1970."""
    return {"schema": 1, "time": date(utc)} | ({} if trusted else {"time_trusted": False})


def survey_payload(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a flight's final `survey` event as its report holds it, dated now."""
    named = {"id": fields["flight"], "type": "survey", **fields}
    return SurveyEvent.stamped(Stamp(time.time(), True), named).as_dict()


def as_json(value: object, strict: bool = True) -> str:
    """Encode a value that may hold NumPy's types. If `strict`, NaN and infinity become null."""
    try:
        return json.dumps(value, default=lambda array: array.tolist(), allow_nan=not strict)
    except ValueError:
        return json.dumps(_finite(value))


def _finite(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
