"""Parses `tag_reader`, which says where a camera's ear-tag reads come from."""

import re
from dataclasses import dataclass
from pathlib import Path

from edge.capture.serial_port import serial_speed

USUAL_BAUD = 9600
READER_FORMS = "/dev/ttyUSB0:9600, tcp://HOST:PORT, an MQTT topic such as farm/race/tag, or a .csv file"

_TCP = re.compile(
    r"tcp://(?:\[([\da-f:.]+)\]|([\w-]{1,63}(?:\.[\w-]{1,63})*)):(\d{1,5})/?", re.IGNORECASE | re.ASCII
)
_SERIAL = re.compile(r"(/dev/.+?|/.+?(?=:\d+$))(?::(\d+))?")
_TOPIC_LEVEL = r"(?:[^/+#]*|\+)"
_TOPIC = re.compile(rf"(?:{_TOPIC_LEVEL}/)*(?:{_TOPIC_LEVEL}|#)")
_MISTYPED = re.compile(r".*(://|@|:\d+$|\.xlsx?$|\.ods$)|com\d+$|(dev/)?tty|[\d.]+$", re.IGNORECASE)


@dataclass(frozen=True)
class SerialAddress:
    path: str
    baud: int

    def __str__(self) -> str:
        return self.path


@dataclass(frozen=True)
class TcpAddress:
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}, port {self.port}"


@dataclass(frozen=True)
class TopicAddress:
    topic: str

    def __str__(self) -> str:
        return f"topic {self.topic}"


LiveAddress = SerialAddress | TcpAddress | TopicAddress


def reader_address(text: str) -> LiveAddress | Path:
    """Return the address, or the path of a file of reads. The ValueError for a bad one never quotes it."""
    text = text.strip()
    if not 0 < len(text) <= 1000 or not text.isprintable():
        raise ValueError(f"give {READER_FORMS}")
    if text.lower().endswith((".csv", ".tsv", ".txt")) and "://" not in text:
        return Path(text)
    if serial := _SERIAL.fullmatch(text):
        if not serial_speed(baud := int(serial[2] or USUAL_BAUD)):
            raise ValueError(f"a port has no baud rate of {baud}; give the reader's, such as 9600 or 115200")
        return SerialAddress(serial[1], baud)
    if (tcp := _TCP.fullmatch(text)) and 0 < int(tcp[3]) < 65536:
        return TcpAddress(tcp[1] or tcp[2], int(tcp[3]))
    if _MISTYPED.match(text) or not _TOPIC.fullmatch(text):
        raise ValueError(f"not a reader's address; give {READER_FORMS}")
    return TopicAddress(text)
