"""Listens to a reader on a thread of its own, and reconnects for ever."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing

from edge.capture.tags.links import Chunks
from edge.capture.tags.numbers import tag_number
from edge.core.errors import UserError

log = logging.getLogger(__name__)

RETRY_S = 1.0
MOST_WAITING = 1000  # reads; older ones are of animals that a blind camera did not see
LONGEST_LINE = 200
MOST_UNKNOWN_LINES = 10  # in a row; a reader's greeting has fewer
_LINE_END = re.compile(rb"[\r\n\x02\x03]")
_FLOW_CONTROL = b"\x00\x11\x13"


def lines_of(chunks: Chunks) -> Generator[list[str], None, None]:
    """Yield the lines that each chunk completes. Too long a line is given up as it stands."""
    rest = b""
    with closing(chunks):
        for chunk in chunks:
            *lines, rest = _LINE_END.split(rest + chunk.translate(None, _FLOW_CONTROL))
            if len(rest) > LONGEST_LINE:
                lines, rest = [*lines, rest], b"?"  # so that its end does not pass for a line
            yield [line[:LONGEST_LINE].decode(errors="replace") for line in lines if line.strip()]


def not_a_tag(line: str) -> str:
    return f"sends {line[:40]!r}, which is no ear tag's number; check its baud rate and its output format"


class LiveReader:
    def __init__(self, camera: str, connect: Callable[[], Chunks]):
        self._camera, self._connect = camera, connect
        self.problem: str | None = None
        self.count = 0  # of reads since the start
        self._unknown_lines = 0
        self._reads: deque[tuple[float, str]] = deque(maxlen=MOST_WAITING)
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._listen, name=f"{camera} tags", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        if self._thread.ident:
            self._thread.join(RETRY_S)  # it may be waiting for a host that does not answer

    def take(self, until: float) -> list[tuple[float, str]]:
        """Return the time and tag of each new read up to `until`, on the monotonic clock."""
        taken = []
        while self._reads and self._reads[0][0] <= until:
            taken.append(self._reads.popleft())
        return taken

    def _listen(self) -> None:
        while not self._stopping.is_set():
            try:
                for lines in lines_of(self._connect()):
                    if self._stopping.is_set():
                        return
                    self._receive(lines)
            except (UserError, OSError) as error:
                self._report(str(error))
            self._stopping.wait(RETRY_S)

    def _receive(self, lines: list[str]) -> None:
        for line in lines:
            if tag := tag_number(line):
                self._reads.append((time.monotonic(), tag))
                self.count, self._unknown_lines = self.count + 1, 0
                continue
            self._unknown_lines += 1
            if self._unknown_lines == MOST_UNKNOWN_LINES:
                self._report(not_a_tag(line))
        if self._unknown_lines < MOST_UNKNOWN_LINES:
            self._report(None)

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s: tag reader: %s", self._camera, problem)
        elif self.problem and not problem:
            log.info("%s: the tag reader is back", self._camera)
        self.problem = problem
