"""What a report must know of the device, besides its history."""

from pathlib import Path

from pydantic import BaseModel


class ReportedCamera(BaseModel):
    gates: list[str]
    looks_lame: float  # a cow that scores more is one to look at


class ReportedSite(BaseModel):
    device: str
    history_file: Path
    cameras: dict[str, ReportedCamera]  # the fixed ones; they are reported even if they never saw anything
