"""Holds a walk or a crossing back until its animal's reads have come in."""

import logging
from typing import Any, Generic, TypeVar

from edge.herd.tagging.matcher import TagMatcher
from edge.herd.tagging.paths import Line
from edge.herd.tracks import Tracks
from edge.herd.watch import DetectedFrame

log = logging.getLogger(__name__)

Item = TypeVar("Item")


class TagQueue(Generic[Item]):
    """Without a reader, nothing waits and every tag is None."""

    def __init__(self, line: Line, memory: dict[str, Any] | None, key: str):
        """`key` names its part of a watch's memory."""
        self._line, self._key, self._stored = line, key, (memory or {}).get(key, {})
        self._matcher: TagMatcher | None = None
        self._waiting: list[tuple[int, float, Item]] = []

    @property
    def problem(self) -> str | None:
        """Why animals are not being named although their tags are read, or None."""
        return self._matcher.problem if self._matcher else None

    def see(self, frame: DetectedFrame, tracks: Tracks) -> None:
        if frame.reads is not None:
            self._matcher = self._matcher or TagMatcher(self._line, self._stored)
            self._matcher.see(frame, tracks)

    def add(self, track: int, time: float, item: Item) -> None:
        self._waiting.append((track, time, item))

    def release(self, everything: bool = False) -> list[tuple[Item, str | None]]:
        """Return the items that need wait no longer, in the order in which they came, with their tags."""
        matcher, problem, released = self._matcher, self.problem, []
        if matcher and everything:
            matcher.finish()
        while self._waiting and (everything or not matcher or matcher.can_tell(*self._waiting[0][:2])):
            track, time, item = self._waiting.pop(0)
            released.append((item, matcher.tag_of(track, time) if matcher else None))
        if self.problem and self.problem != problem:
            log.warning("tag reader: %s", self.problem)
        elif problem and not self.problem:
            log.info("tag reader: the antenna's place is learnt, and animals are named")
        return released

    def memory(self) -> dict[str, Any]:
        stored = self._matcher.memory() if self._matcher else self._stored
        return {self._key: stored} if stored else {}
