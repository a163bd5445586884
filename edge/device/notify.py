"""Tells systemd how the daemon is doing. Outside a service, nothing is sent."""

import os
import socket
import time
from contextlib import suppress


def ready() -> None:
    _send("READY=1")


def alive() -> None:
    """Feeds the watchdog."""
    _send("WATCHDOG=1")


def reloading() -> None:
    _send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")


def stopping() -> None:
    _send("STOPPING=1")


def status(text: str) -> None:
    """The line that `systemctl status` shows."""
    _send(f"STATUS={' '.join(text.split())}")


def _send(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, suppress(OSError):
            connection.settimeout(1)
            abstract = address.startswith("@")
            connection.sendto(message.encode(errors="replace"), f"\0{address[1:]}" if abstract else address)
