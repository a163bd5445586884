"""Opens a serial port for listening."""

import os
import termios
import tty


def serial_speed(baud: int | str) -> int | None:
    """Return the constant for a baud rate, or None if ports do not have that rate."""
    return getattr(termios, f"B{baud}", None) or None


def listen_at(descriptor: int, speed: int) -> None:
    """Set an open port to 8 data bits and no parity, at a speed from `serial_speed`."""
    tty.setraw(descriptor)  # which also stops the port from echoing
    mode = termios.tcgetattr(descriptor)
    mode[2] |= termios.CLOCAL | termios.CREAD
    mode[4] = mode[5] = speed
    termios.tcsetattr(descriptor, termios.TCSANOW, mode)


def open_port(path: str) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
