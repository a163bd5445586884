"""What the page shows. It only keeps references; pictures are encoded when a browser asks."""

import base64
import threading
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edge.core.detections import Detections
from edge.core.pictures import Picture, shrunk
from edge.herd.watch import Size
from edge.report.history.site import ReportedSite
from edge.report.messages import CameraInfo, FlagEvent, State, System, TopicMessage
from edge.report.snapshot import as_jpeg

HISTORY_STEP_S, HISTORY_S = 5, 7200
ALERTS_KEPT = 12
LONG_SIDE = 1280


@dataclass
class _Frame:
    size: Size
    found: Detections
    picture: Picture | None
    at: float = field(default_factory=time.monotonic)

    @cached_property
    def jpeg(self) -> str | None:
        if self.picture is None:
            return None
        return base64.b64encode(as_jpeg(shrunk(self.picture, LONG_SIDE), 70)).decode()


@dataclass
class _Panel:
    info: CameraInfo
    state: State | None = None
    frame: _Frame | None = None
    history: deque[tuple[int, int | None]] = field(default_factory=deque)
    alerts: deque[tuple[FlagEvent, bytes | None]] = field(default_factory=lambda: deque(maxlen=ALERTS_KEPT))

    def status(self) -> dict[str, Any]:
        alerts = [event.as_dict() | {"snapshot": bool(jpeg)} for event, jpeg in self.alerts]
        state = self.state and self.state.as_dict()
        return {"view": self.info.view, **self.info.shapes, "state": state, "alerts": alerts}

    def add_state(self, state: State, utc: float) -> None:
        self.state, step = state, int(utc // HISTORY_STEP_S) * HISTORY_STEP_S
        while self.history and self.history[-1][0] >= step:  # also when the clock is set back
            self.history.pop()
        self.history.append((step, state.total))
        while self.history[0][0] < step - HISTORY_S:
            self.history.popleft()


class Display:
    def __init__(self, device: str):
        self._device, self._lock = device, threading.Lock()
        self._cameras: dict[str, _Panel] = {}
        self._system: dict[str, Any] = {}
        self.broker_online: bool | None = None
        self.site: ReportedSite | None = None  # None where no history is kept
        self.history_problem: str | None = None

    def announce(self, cameras: Mapping[str, CameraInfo]) -> None:
        with self._lock:
            self._cameras = {name: self._cameras.get(name) or _Panel(info) for name, info in cameras.items()}
            for name, camera in self._cameras.items():
                if camera.info != cameras[name]:  # the frame's boxes may be of other classes
                    camera.info, camera.frame = cameras[name], None

    def note_frame(self, name: str, size: Size, found: Detections, picture: Picture | None) -> None:
        if camera := self._cameras.get(name):
            camera.frame = _Frame(size, found, picture)

    def publish(self, message: TopicMessage) -> None:
        payload = message.payload
        with self._lock:
            if isinstance(payload, System):
                self._system = payload.as_dict()
            elif isinstance(payload, State):
                self._cameras[message.camera].add_state(payload, message.stamp.utc)
            elif isinstance(payload, FlagEvent) and payload.state == "raised":
                self._cameras[message.camera].alerts.appendleft((payload, message.snapshot))

    def status(self) -> dict[str, Any]:
        with self._lock:
            cameras = [{"name": name} | camera.status() for name, camera in self._cameras.items()]
        system = self._system | {"broker": self.broker_online, "history_problem": self.history_problem}
        return {"device": self._device, "system": system, "cameras": cameras, "history": bool(self.site)}

    def camera(self, name: str) -> dict[str, Any]:
        """Return a camera's history, and its newest picture with the boxes. Raise KeyError if unknown."""
        with self._lock:
            camera = self._cameras[name]
            history, frame = list(camera.history), camera.frame
        if frame is None:
            return {"history": history, "frame": None}
        shown = {
            "age_s": round(time.monotonic() - frame.at, 1),
            "size": frame.size,
            "jpeg": frame.jpeg,
            "boxes": frame.found.boxes.round().astype(int),
            "kinds": frame.found.classes,
            "classes": camera.info.model_classes,
        }
        return {"history": history, "frame": shown}

    def snapshot(self, event_id: str) -> bytes:
        """Return an alert's JPEG. Raise KeyError if it is no longer kept."""
        with self._lock:
            alerts = [alert for camera in self._cameras.values() for alert in camera.alerts]
        return {event.id: jpeg for event, jpeg in alerts if jpeg}[event_id]
