"""Turns the cameras' updates into messages, and stores them with the gate totals that they change."""

import json
import math
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from time import monotonic

from edge.device.clock import Clock, Stamp, date
from edge.report.camera import CameraUpdate
from edge.report.history.chronicle import Chronicle
from edge.report.messages import EVENT_TYPES, CameraInfo, CrossingEvent, State, TopicMessage
from edge.store.store import OutboxMessage, Priority, Store
from edge.store.totals import Totals

_PRIORITIES = {"count": Priority.COUNTS} | dict.fromkeys(("crossing", "walk"), Priority.CROSSINGS_AND_WALKS)


class Recorder:
    def __init__(self, store: Store, clock: Clock, fills_outbox: bool):
        self._store, self._clock, self._fills_outbox = store, clock, fills_outbox
        self.cameras: Mapping[str, CameraInfo] = {}
        self.reset_hour: int | None = None
        self.chronicle: Chronicle | None = None
        stored = {name: Totals(each) for name, each in store.recall_under("totals/").items()}
        self._totals = defaultdict(lambda: Totals({}), stored)
        self._latest: dict[str, CameraUpdate] = {}

    def announce(self, cameras: Mapping[str, CameraInfo], reset_hour: int | None) -> None:
        self.cameras, self.reset_hour = cameras, reset_hour
        for name, camera in cameras.items():
            self._totals[name].place(camera.shapes.get("gates", {}), self._trusted_time())

    def record(self, updates: Sequence[CameraUpdate]) -> list[TopicMessage]:
        """Store the updates in one transaction, and return their messages, which are then safe to publish."""
        values, messages, outbox = dict[str, str](), list[TopicMessage](), list[OutboxMessage]()
        with_gates: set[str] = set()
        for update in (each for each in updates if each.camera in self.cameras):  # a reload may remove one
            name, stamp = update.camera, self._clock.stamp(update.origin + update.time)
            if self.cameras[name].gates:
                with_gates.add(name)
                self._track_gaps_and_daily_reset(update, stamp)
            messages += [*self._events(update, outbox), self._state(update, stamp)]
            if self.chronicle:
                self.chronicle.note_state(update, self.cameras[name])
            if update.memory is not None:
                values[f"memory/{name}"] = json.dumps(list(update.memory))
                values |= {f"memory/{name}/{key}": part for key, part in update.memory.items()}
            self._latest[name] = update
        if outbox:
            values["clock"] = json.dumps({"latest": self._clock.latest})
        if self.chronicle:
            values |= self.chronicle.journal(store_is_written=bool(outbox))
        self._store.commit(values | self._stored_totals(with_gates), outbox)
        if self.chronicle:
            self.chronicle.hand_over()
        return messages

    def reset(self, camera: str | None) -> list[TopicMessage]:
        """Zero the gate totals of one camera, or of all, and return the new states."""
        names = [camera] if camera else list(self._totals)
        for name in names:
            self._totals[name].reset(self._trusted_time())
        self._store.commit(self._stored_totals(names))
        latest = (update for name, update in self._latest.items() if name in names)
        return self.record([replace(update, events=[], memory=None, gap_s=0) for update in latest])

    def _stored_totals(self, names: Iterable[str]) -> dict[str, str]:
        return {f"totals/{name}": json.dumps(self._totals[name].stored()) for name in names}

    def _trusted_time(self) -> float | None:
        utc, trusted = self._clock.stamp(monotonic())
        return utc if trusted else None

    def _track_gaps_and_daily_reset(self, update: CameraUpdate, stamp: Stamp) -> None:
        totals = self._totals[update.camera]
        totals.gap_s += update.gap_s
        last = self._latest.get(update.camera)
        if last and last.state.get("gates_in_doubt"):
            totals.doubt_s += max(update.origin + update.time - last.origin - last.time, 0)
        if stamp.trusted:
            if update.live_since is not None:
                totals.resume(update.live_since, self._clock.stamp(update.live_since).utc)
            totals.reset_if_due(stamp.utc, self.reset_hour)
        if update.events or update.memory is not None:
            totals.checkpoint(stamp.utc if stamp.trusted and update.live_since is not None else None)

    def _events(self, update: CameraUpdate, outbox: list[OutboxMessage]) -> Iterator[TopicMessage]:
        """Yield a message for each event. Add it to `outbox` and history, and a crossing to the totals."""
        for event, jpeg in update.events:
            stamp = self._clock.stamp(seen := update.origin + event.time)
            fields = {"id": uuid.uuid4().hex, "type": event.type} | event.fields
            payload = EVENT_TYPES[event.type].stamped(stamp, fields)
            if isinstance(payload, CrossingEvent):
                self._totals[update.camera].add(payload.gate, payload.class_, payload.direction)
            yield (message := TopicMessage(f"{update.camera}/event", payload, stamp, update.camera, jpeg))
            if self.chronicle:
                self.chronicle.note_event(update.camera, json.loads(message.text), seen, jpeg)
            if self._fills_outbox:
                if jpeg and event.type != "walk":  # a walk's picture is only for history
                    outbox.append(OutboxMessage(Priority.SNAPSHOTS, f"{update.camera}/snapshot", jpeg))
                interim = fields.get("final") is False
                priority = _PRIORITIES.get("count" if interim else event.type, Priority.ALERTS)
                text, undated = message.text.encode(), None if stamp.trusted else seen
                outbox.append(OutboxMessage(priority, message.subtopic, text, undated))

    def _state(self, update: CameraUpdate, stamp: Stamp) -> TopicMessage:
        totals, camera = self._totals[update.camera], self.cameras[update.camera]
        fields = {"counted_by": camera.counted_by} | update.state | {"gates": totals.by_gate(camera.gates)}
        if camera.gates:
            fields |= {"gates_since": totals.since and date(totals.since), "gates_gap_s": round(totals.gap_s)}
            fields["gates_doubt_s"] = math.ceil(totals.doubt_s)
        return TopicMessage(f"{update.camera}/state", State.stamped(stamp, fields), stamp, update.camera)
