"""Opens a camera's `tag_reader`, and tries it for `doctor`."""

import logging
import time
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from edge.capture.address import is_live
from edge.capture.tags.address import LiveAddress, SerialAddress, TcpAddress, reader_address
from edge.capture.tags.links import POLL_S, Chunks, serial_chunks, tcp_chunks
from edge.capture.tags.live import LiveReader, lines_of, not_a_tag
from edge.capture.tags.numbers import tag_number, text_of_message
from edge.capture.tags.recorded import RecordedReads, read_tag_file
from edge.core.errors import UserError
from edge.daemon.cameras.views import BarnConfig
from edge.daemon.config import Config
from edge.report.mqtt.broker import MqttSettings
from edge.report.mqtt.subscription import payloads_of

log = logging.getLogger(__name__)

LISTEN_S = 3


@dataclass(frozen=True)
class LiveTagSource:
    address: LiveAddress
    broker: MqttSettings | None  # for a topic

    def open(self, camera: str) -> LiveReader:
        return LiveReader(camera, self.connect)

    def connect(self) -> Chunks:
        if isinstance(self.address, SerialAddress):
            yield from serial_chunks(self.address)
        elif isinstance(self.address, TcpAddress):
            yield from tcp_chunks(self.address)
        else:
            assert self.broker
            with closing(payloads_of(self.broker, self.address.topic, POLL_S)) as batches:
                yield from (b"".join(map(text_of_message, batch)) for batch in batches)

    def listen(self) -> str | None:
        """Listen for LISTEN_S, and return the first tag. Raise UserError if only other text comes."""
        with closing(lines_of(self.connect())) as batches:
            batches_from_start = chain([next(batches)], batches)  # connecting may take a while
            deadline, unknown = time.monotonic() + LISTEN_S, None
            while time.monotonic() < deadline:
                for line in next(batches_from_start):
                    if tag := tag_number(line):
                        return tag
                    unknown = line
        if unknown:
            raise UserError(f"{self.address}: {not_a_tag(unknown)}")
        return None


@dataclass(frozen=True)
class RecordedTagSource:
    reads: list[tuple[float, str]]

    def open(self, camera: str) -> RecordedReads:
        return RecordedReads(self.reads)


TagSource = LiveTagSource | RecordedTagSource


def tag_source(config: Config, name: str) -> TagSource | None:
    """Return where a camera's reads come from. Raise UserError if they cannot go with its frames."""
    camera, key = config.cameras[name], f"cameras.{name}.tag_reader"
    if not isinstance(camera, BarnConfig) or not camera.tag_reader:
        return None
    if not camera.follows_walks:
        log.warning("%s: names only walks and crossings; draw a gate at the reader's antenna", key)
    elif len(camera.gates) > 1 and not camera.tag_gate:
        log.warning("%s: is taken to be at gate `%s`; say so with `tag_gate`", key, next(iter(camera.gates)))
    if isinstance(address := reader_address(camera.tag_reader), Path):
        if is_live(camera.source):
            raise UserError(f"{key}: a file of reads goes with a recording; give the reader's own address")
        return RecordedTagSource(read_tag_file(address))
    if not is_live(camera.source) and not Path(camera.source).is_fifo():
        log.warning("%s: is not used, since a recording's reads must come from a .csv file", key)
        return None
    if isinstance(address, SerialAddress | TcpAddress):
        return LiveTagSource(address, None)
    if not config.mqtt:
        raise UserError(f"{key}: is taken for an MQTT topic, but there is no broker; set `url` under [mqtt]")
    return LiveTagSource(address, config.mqtt)
