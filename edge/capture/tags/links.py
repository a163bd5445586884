"""Connects to a reader over a serial port or TCP. Nothing is ever sent to it."""

import errno
import fcntl
import os
import select
import socket
import termios
from collections.abc import Generator

from edge.capture.serial_port import listen_at, open_port, serial_speed
from edge.capture.tags.address import SerialAddress, TcpAddress
from edge.core.errors import UserError

POLL_S, CONNECT_S = 0.2, 2
# A reader is silent for hours, so only TCP's own probes can tell that it has lost power.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}
_PORT_CURES = {
    errno.ENOENT: "plug the reader in, and look for its name in /dev/serial/by-id",
    errno.EACCES: "add this user to the port's group, which is usually `dialout`",
}

# What a reader sends, in pieces. An empty piece comes every POLL_S of silence. A fault raises UserError.
Chunks = Generator[bytes, None, None]


class PortInUse(UserError):
    """Two listeners would each get only part of what the reader sends."""


def serial_chunks(address: SerialAddress) -> Chunks:
    try:
        with open(open_port(address.path), "rb", buffering=0) as port:  # noqa: PTH123
            fcntl.flock(port, fcntl.LOCK_EX | fcntl.LOCK_NB)
            listen_at(port.fileno(), serial_speed(address.baud) or 0)
            yield from _chunks(port.fileno())
    except BlockingIOError:
        raise PortInUse(f"{address}: another camera or program is listening to it") from None
    except termios.error:
        raise UserError(f"{address}: is not a serial port; check its name") from None
    except OSError as error:
        cure = _PORT_CURES.get(error.errno or 0, "check the reader's cable and power")
        raise UserError(f"{address}: {error.strerror or error}; {cure}") from None


def tcp_chunks(address: TcpAddress) -> Chunks:
    try:
        with socket.create_connection((address.host, address.port), CONNECT_S) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
            for option, value in _KEEPALIVE.items():
                connection.setsockopt(socket.IPPROTO_TCP, option, value)
            yield from _chunks(connection.fileno())
    except OSError as error:
        cure = "check the reader's address and power, and that no other program is connected to it"
        raise UserError(f"{address}: {error.strerror or error}; {cure}") from None


def _chunks(descriptor: int) -> Chunks:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    while True:
        if not poller.poll(1000 * POLL_S):
            yield b""
        elif chunk := os.read(descriptor, 4096):
            yield chunk
        else:
            raise ConnectionError("the connection was closed")
