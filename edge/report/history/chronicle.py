"""Turns the daemon's messages into history's records."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from edge.device.clock import Clock
from edge.herd.flags.rests import SETTLE_S
from edge.report.camera import CameraUpdate
from edge.report.messages import CameraInfo
from edge.store.history.records import HOUR_S, Outage, PastEvent, Series, cow_picture_key
from edge.store.history.writer import HistoryWriter
from edge.store.store import Priority, Store

LONGEST_STEP_S = 30  # a longer silence is a gap, unless the camera is always that slow
SAME_OUTAGE_S = 60  # a fault that comes back within this time is one outage
ACTIVITY_HOLDS_S = 600
LEAST_PRESENCE = 0.7  # of a rest; an animal that paces keeps coming back to the same places
MOST_UNDATED = 10_000
_ENVELOPE = ("schema", "time", "time_trusted", "id", "type")
_GATES_GO_ON = ("ok", "resized", "checking", "unsure")  # the statuses in which gates count


@dataclass
class _Trail:
    """What is remembered of a camera until its next update."""

    update: CameraUpdate
    step_s: float = 0
    activity: tuple[float, float] | None = None  # the camera's time, and the percentage
    outage: Outage | None = None


class Chronicle:
    """Collects the events of one commit of the store, and hands them to history once that is done."""

    def __init__(self, writer: HistoryWriter, clock: Clock):
        self._writer, self._clock = writer, clock
        self._trails: dict[str, _Trail] = {}
        self._events: list[PastEvent] = []
        self._undated: deque[tuple[PastEvent, float]] = deque(maxlen=MOST_UNDATED)  # with monotonic times

    def note_event(
        self, camera: str, payload: Mapping[str, Any], seen: float | None, jpeg: bytes | None
    ) -> None:
        """Take an event as it is published. `seen` is its monotonic time, if it is of this run."""
        if payload["type"] == "count" or payload.get("final") is False:
            return
        time = int(datetime.fromisoformat(payload["time"].replace("Z", "+00:00")).timestamp())
        dated = payload.get("time_trusted", True)
        if not dated:  # it came after the last time that could be trusted
            time = max(time, int(self._clock.latest))
        fields = {key: value for key, value in payload.items() if key not in _ENVELOPE}
        self._events.append(event := PastEvent(payload["type"], time, payload["id"], camera, dated, fields))
        if not dated and seen is not None:
            self._undated.append((event, seen))
        if jpeg and event.type == "flag":
            self._writer.add_picture(event.id, time, jpeg)
        if jpeg and fields.get("tag"):
            self._writer.add_picture(cow_picture_key(camera, fields["tag"]), time, jpeg)

    def note_outbox(self, store: Store) -> None:
        """Take the events that wait in the outbox, as those from before history was kept do."""
        number, jpeg = 0, None
        while messages := store.messages_after(number, 100):
            for number, message in messages:  # noqa: B007
                camera, _, kind = message.subtopic.rpartition("/")
                if kind == "event" and message.priority > Priority.COUNTS:
                    self.note_event(camera, json.loads(message.payload), None, jpeg)
                jpeg = message.payload if kind == "snapshot" else None
        self.hand_over()

    def note_state(self, update: CameraUpdate, camera: CameraInfo) -> None:
        """Record the camera's previous state, for the time that it lasted."""
        if camera.view == "drone":  # its count is that of a whole flight
            return
        trail = self._trails.get(update.camera)
        if not trail or (trail.update.origin, trail.update.live_since) != (update.origin, update.live_since):
            trail = self._trails[update.camera] = _Trail(update)
        step_s = update.time - trail.update.time
        end, trusted = self._clock.stamp(update.origin + update.time)
        status = trail.update.state["status"]
        is_usual_step = step_s <= min(max(LONGEST_STEP_S, 3 * trail.step_s), 3 * HOUR_S)
        if trusted and step_s > 0 and (is_usual_step or status == "offline"):
            self._writer.add_readings(dict(_readings(trail, camera)), end - step_s, end)
            self._note_gates(update, trail.update, camera.gates, end)
            if status != "ok":
                self._note_outage(trail, Outage(end - step_s, update.camera, status, end))
        trail.update, trail.step_s = update, step_s
        if update.memory and "rests" in update.memory and update.state.get("total"):
            trail.activity = update.time, active_percent(update.memory["rests"], update.state["total"])

    def journal(self, store_is_written: bool) -> dict[str, str]:
        """Return what the store must commit before `hand_over`. Without events, it causes no write."""
        while self._undated and (stamp := self._clock.stamp(self._undated[0][1])).trusted:
            event, _ = self._undated.popleft()
            self._events.append(event._replace(time=int(stamp.utc), dated=True, undated_time=event.time))
        return self._writer.journal(self._events) if self._events or store_is_written else {}

    def hand_over(self) -> None:
        self._writer.add_events(self._events)
        self._events = []

    def _note_gates(
        self, update: CameraUpdate, before: CameraUpdate, gates: Sequence[str], end: float
    ) -> None:
        watched_s = update.time - before.time - update.gap_s
        if gates and not before.state.get("gates_in_doubt") and before.state["status"] in _GATES_GO_ON:
            watched = {Series(update.camera, "gate", gate): 1.0 for gate in gates}
            self._writer.add_readings(watched, end - watched_s, end)

    def _note_outage(self, trail: _Trail, outage: Outage) -> None:
        last = trail.outage
        if last and last.status == outage.status and -1 < outage.start - last.end < SAME_OUTAGE_S:
            outage = last._replace(end=outage.end)
        trail.outage = outage
        self._writer.add_outage(outage)


def _readings(trail: _Trail, camera: CameraInfo) -> Iterator[tuple[Series, float]]:
    """Yield what the camera's last state knew. What it did not know is left out, and so becomes a gap."""
    name, state = trail.update.camera, trail.update.state
    if state["status"] != "ok" or state["total"] is None:
        yield Series(name, "fault", state["status"]), 1
        return
    yield Series(name, "count"), state["total"]
    for kind, count in state["counts"].items():
        yield Series(name, "class", kind), count
    if state.get("check") == "unchecked":
        yield Series(name, "unchecked"), 1
    if state.get("check") == "disagrees":  # the count is the checker's; the rest is the doubted model's
        return
    for zone, count in state.get("zones", {}).items():
        if count is not None:
            yield (
                Series(name, camera.shapes.get("zones", {}).get(zone, {}).get("role") or "zone", zone),
                count,
            )
    if trail.activity and state["total"] and trail.update.time - trail.activity[0] < ACTIVITY_HOLDS_S:
        yield Series(name, "activity"), trail.activity[1]
    if (share := (state.get("lameness") or {}).get("share")) is not None:
        yield Series(name, "lameness"), 100 * share


def active_percent(stored_rests: str, total: int) -> float:
    """Return the share of the animals in view that have not kept to one place for the last minute."""
    rests = json.loads(stored_rests)
    places = zip(rests["still_s"], rests["seen_s"], rests["unseen_s"], strict=True)
    resting = sum(
        still_s >= SETTLE_S and seen_s >= LEAST_PRESENCE * still_s and not unseen_s
        for still_s, seen_s, unseen_s in places
    )
    return 100 * max(1 - resting / total, 0)
