"""What a camera reports on, known before its first frame."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Outline:
    view: str = "barn"
    classes: Sequence[str] = ()
    gates: Sequence[str] = ()
    zones: Sequence[str] = ()
    flags: Sequence[str] = ()
