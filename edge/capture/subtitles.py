"""The telemetry that DJI drones write as a video's subtitles (SRT), in all its dialects."""

import math
import re
from bisect import bisect_right
from datetime import datetime
from pathlib import Path

from edge.errors import UserError
from edge.files import read_text
from edge.pose import Pose, is_fix

MAX_MEGABYTES = 200  # three hours at 60 frames a second
MAX_GAP_S = 3.0  # between fixes that are still joined up
_REACH_S = 1.1  # beyond a fix, since some drones write one a second
_MAX_CUE = 2000  # characters; real cues have about 400
_METRES_PER_DEGREE = 111_200

_NUMBER = r"([-+]?\d{1,9}(?:\.\d{1,20})?)"
_CUE_START = re.compile(r"^[ \t]*\d+[ \t]*$", re.MULTILINE)
_CUE_TIME = re.compile(r"(\d{1,3}):(\d\d):(\d\d[,.]\d{1,3})\s*-->")
_DATE = re.compile(r"(\d{4})[-.](\d\d?)[-.](\d\d?) (\d\d?):(\d\d):(\d\d)(?:[,.](\d{3}))?")
_KEYED = re.compile(rf"\b([a-z_]+) ?: ?{_NUMBER}(?=[\]\s,m]|$)")
_GPS = re.compile(rf"gps ?\( ?{_NUMBER} ?, ?{_NUMBER} ?(,[^)]*)?\)")
_HEIGHT = re.compile(rf"\bh[ =]{_NUMBER}m")
_GIMBAL = re.compile(rf"g\.pry ?\({_NUMBER}°?, ?{_NUMBER}°?, ?{_NUMBER}°?\)")


class Subtitles:
    def __init__(self, path: Path, gps_order: str | None = None):
        cues = [cue[:_MAX_CUE].lower() for cue in _CUE_START.split(read_text(path, MAX_MEGABYTES))]
        timed = [(time, cue) for time, cue in zip(_times(cues), cues, strict=True) if time is not None]
        if not timed:
            raise UserError(f"{path}: holds no subtitles; copy it from the drone again")
        latitude_first = _latitude_first(cues) if gps_order is None else gps_order == "lat-lon"
        fixes = {time: pose for time, cue in timed if (pose := _pose(cue, latitude_first))}
        if not fixes:
            cure = "check `gps_order`" if gps_order else "some drones record none, so do without the file"
            raise UserError(f"{path}: holds no GPS position; {cure}")
        self.times = sorted(fixes)
        self.poses = [fixes[time] for time in self.times]

    def pose_at(self, time: float) -> Pose | None:
        later = min(bisect_right(self.times, time), len(self.times) - 1)
        earlier = max(later - 1, 0)
        start, end = self.times[earlier], self.times[later]
        if start <= time < end <= start + MAX_GAP_S:
            return self.poses[earlier].towards(self.poses[later], (time - start) / (end - start))
        nearest = earlier if time - start < end - time else later
        return self.poses[nearest] if abs(time - self.times[nearest]) <= _REACH_S else None


def subtitles_beside(video: Path) -> Path | None:
    wanted = f"{video.stem}.srt".lower()
    return next((path for path in sorted(video.parent.iterdir()) if path.name.lower() == wanted), None)


def _times(cues: list[str]) -> list[float | None]:
    """Seconds into the video. A file without cue times has only the dates to go by."""
    stamps = [_CUE_TIME.search(cue) for cue in cues]
    if any(stamps):
        return [
            3600 * int(each[1]) + 60 * int(each[2]) + float(each[3].replace(",", ".")) if each else None
            for each in stamps
        ]
    dates = [_date(cue) for cue in cues]
    first = next((date for date in dates if date), datetime.min)
    return [(date - first).total_seconds() if date else None for date in dates]


def _date(cue: str) -> datetime | None:
    if not (found := _DATE.search(cue)):
        return None
    year, month, day, hour, minute, second, milliseconds = map(int, found.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, second, 1000 * milliseconds)
    except ValueError:
        return None


def _latitude_first(cues: list[str]) -> bool:
    """GPS(...) has the longitude first, except on the Matrice 300, whose third value ends in M."""
    for gps in filter(None, map(_GPS.search, cues)):
        first, second = float(gps[1]), float(gps[2])
        if max(abs(first), abs(second)) > 90:
            return abs(second) > 90
        if is_fix(first, second):
            return (gps[3] or "").rstrip().endswith("m")
    return False


def _pose(cue: str, latitude_first: bool) -> Pose | None:
    texts = dict(_KEYED.findall(cue))
    position = texts.get("latitude"), texts.get("longitude") or texts.get("longtitude")
    if gps := _GPS.search(cue):
        position = (gps[1], gps[2]) if latitude_first else (gps[2], gps[1])
    latitude, longitude = position
    if not (latitude and longitude and is_fix(float(latitude), float(longitude))):
        return None
    values = {key: float(text) for key, text in texts.items()}
    # Plain `altitude` is left out: it is above the sea on some drones, and above take-off on others.
    height = next((values[key] for key in ("rel_alt", "barometer", "hb") if key in values), None)
    if stated := _HEIGHT.search(cue):
        height = float(stated[1])
    pitch, roll, yaw = (values.get(f"gb_{axis}") for axis in ("pitch", "roll", "yaw"))
    if gimbal := _GIMBAL.search(cue):
        pitch, roll, yaw = map(float, gimbal.groups())
    focal = values.get("focal_len", 0)
    if focal >= 100 and "." not in texts["focal_len"]:
        focal /= 10
    focal *= values.get("dzoom_ratio", 1) / (10_000 if values.get("dzoom_ratio", 1) >= 10_000 else 1)
    decimals = max(len(text.partition(".")[2]) for text in (latitude, longitude))
    rounding = _METRES_PER_DEGREE * 10 ** -max(decimals, 4) / math.sqrt(12)
    return Pose(
        float(latitude),
        float(longitude),
        height,
        yaw,
        pitch,
        roll or 0,
        focal if focal > 0 else None,
        rounding,
    )
