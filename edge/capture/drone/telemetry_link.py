"""Listens to an autopilot. It never sends, so it cannot disturb a flight."""

import logging
import os
import re
import select
import socket
import termios
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from edge.capture.drone.autopilot import Autopilot
from edge.capture.drone.mavlink import Parser
from edge.capture.serial_port import listen_at, open_port, serial_speed
from edge.core.errors import UserError
from edge.core.pose import Pose

log = logging.getLogger(__name__)

RETRY_S = 1.0
SILENCE_S = 10  # after which the link is opened afresh
_NETWORK = re.compile(r"(udp|udpin|tcp):(?://)?\[?(.*?)\]?:(\d{1,5})/?", re.IGNORECASE)
_SERIAL = re.compile(r"(?:serial:(?://)?)?(/.+?)(?:[:,](\d+))?")


class TelemetryLink:
    """Reads MAVLink from a network or serial address on its own thread, reconnecting for ever."""

    def __init__(self, address: str, autopilot: Autopilot):
        self._address, self._autopilot = address, autopilot
        self._network, self._serial = _NETWORK.fullmatch(address), _SERIAL.fullmatch(address)
        self._speed = self._serial and serial_speed(self._serial[2] or 57600)
        if not (self._speed or (self._network and 0 < int(self._network[3]) < 65536)):
            raise UserError(
                f"telemetry: {address!r} is not a MAVLink address; "
                "give one like udp://127.0.0.1:14550, tcp://127.0.0.1:5760 or /dev/ttyTHS1:57600"
            )
        self._stopping, self._lock = threading.Event(), threading.Lock()
        self._thread = threading.Thread(target=self._listen, name="telemetry", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    @property
    def armed(self) -> bool | None:
        return self._autopilot.armed

    def pose_at(self, moment: float) -> Pose | None:
        """Return the camera's pose at `moment`, a time from `time.monotonic`."""
        with self._lock:
            return self._autopilot.pose_at(moment)

    def _listen(self) -> None:
        complaint = None
        while not self._stopping.is_set():
            try:
                with self._open_link() as descriptor:
                    self._read(descriptor)
            except (OSError, termios.error) as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s: %s; check the autopilot's link. Trying again.", self._address, error)
                self._stopping.wait(RETRY_S)

    def _read(self, descriptor: int) -> None:
        parser, heard_at = Parser(), time.monotonic()
        while not self._stopping.is_set() and time.monotonic() - heard_at < SILENCE_S:
            if select.select([descriptor], [], [], 0.2)[0]:
                chunk, heard_at = os.read(descriptor, 65536), time.monotonic()
                if not chunk and not self._address.lower().startswith("udp"):
                    raise ConnectionError("the other end closed it")
                with self._lock:
                    for message in parser.feed(chunk):
                        self._autopilot.receive(message, heard_at)

    @contextmanager
    def _open_link(self) -> Iterator[int]:
        if self._serial and self._speed:
            descriptor = open_port(self._serial[1])
            try:
                listen_at(descriptor, self._speed)
                yield descriptor
            finally:
                os.close(descriptor)
            return
        assert self._network
        scheme, host, port = self._network.groups()
        if scheme.lower() == "tcp":
            with socket.create_connection((host, int(port)), 2 * RETRY_S) as connection:
                yield connection.fileno()
            return
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as listener:
            listener.bind((host, int(port)))
            yield listener.fileno()
