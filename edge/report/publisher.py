"""Where the daemon's messages go."""

import json
import sys
from typing import Any, Protocol

Payload = dict[str, Any] | str


class Publisher(Protocol):
    """Announces the device when opened, and its leaving when closed."""

    def open(self) -> None: ...

    def retain(self, subtopic: str, payload: Payload) -> None:
        """Sets a topic's current value. Any thread may call it."""

    def close(self) -> None: ...


def topic(device: str, subtopic: str) -> str:
    return f"livestock/{device}/{subtopic}"


class Printer:
    """One JSON line a message, for a dry run or when there is no broker."""

    def __init__(self, device: str):
        self._device = device

    def open(self) -> None:
        self.retain("availability", "online")

    def retain(self, subtopic: str, payload: Payload) -> None:
        sys.stdout.write(json.dumps({"topic": topic(self._device, subtopic), "payload": payload}) + "\n")
        sys.stdout.flush()

    def close(self) -> None:
        self.retain("availability", "offline")
