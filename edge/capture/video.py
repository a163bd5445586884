"""Video files, read whole and upright."""

from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from edge.capture.frame import Frame
from edge.errors import UserError

MAX_SIDE = 8192
_MISSING_END_S = 1.0  # containers round their durations, and often count a longer sound track


def read_video(path: Path, every: int = 1) -> Iterator[Frame]:
    """Gives the good frames of a damaged video before it raises."""
    if path.stat().st_size == 0:
        raise UserError(f"{path}: the file is empty; copy it from the camera again")
    time = None
    try:
        # The whitelist keeps a playlist in disguise from reaching the network.
        with av.open(
            str(path.absolute()), options={"protocol_whitelist": "file"}, metadata_errors="ignore"
        ) as container:
            if not container.streams.video:
                raise UserError(f"{path}: holds no video; check that this is the right file")
            stream = container.streams.video[0]
            if max(stream.width, stream.height) > MAX_SIDE:
                raise UserError(
                    f"{path}: {stream.width}x{stream.height} is over the limit of {MAX_SIDE} pixels a side; scale it down"
                )
            stream.thread_type = "AUTO"
            rate, start = float(stream.guessed_rate or 25), None
            for index, frame in enumerate(container.decode(stream)):
                stamp = index / rate if frame.pts is None else frame.time
                start = stamp if start is None else start
                time = stamp - start
                if index % every == 0:
                    image = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                    yield Frame(np.ascontiguousarray(image), str(path), time)
            if time is None:
                raise UserError(f"{path}: no frame can be read; copy it from the camera again")
            duration = _stated_duration(container)
            if duration - time > _MISSING_END_S + 1 / rate and not 0 < stream.frames <= index + 1:
                raise UserError(
                    f"{path}: cut short at {time:.1f} s of {duration:.1f} s; copy it from the camera again"
                )
    except av.FFmpegError as error:
        fault = "damaged, or not a video" if time is None else f"damaged after {time:.1f} s"
        raise UserError(f"{path}: {fault} ({error.strerror}); copy it from the camera again") from None


def _stated_duration(container: av.container.InputContainer) -> float:
    stream = container.streams.video[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
