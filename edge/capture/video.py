"""Video files, read whole and upright."""

from collections.abc import Iterator
from pathlib import Path

import av

from edge.capture.decoded import picture_of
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
        with _open(path) as container:
            if not container.streams.video:
                raise UserError(f"{path}: holds no video; check that this is the right file")
            stream = container.streams.video[0]
            decoder = stream.codec_context
            if max(decoder.width, decoder.height) > MAX_SIDE:
                raise UserError(
                    f"{path}: {decoder.width}x{decoder.height} is over the limit of {MAX_SIDE} pixels "
                    "a side; scale it down"
                )
            # Threads cost CPU time and memory, and up to 1080p one outruns the network.
            decoder.thread_type, decoder.thread_count = "AUTO", int(decoder.width * decoder.height < 2.1e6)
            rate, start = float(stream.guessed_rate or 25), None
            for index, frame in enumerate(container.decode(stream)):
                stamp = index / rate if frame.time is None else frame.time
                start = stamp if start is None else start
                time = stamp - start
                if index % every == 0:
                    yield Frame(picture_of(frame, _quarter_turns(frame)), str(path), time)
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


def frame_count(path: Path) -> int:
    """From the header, so roughly; 0 if it does not say. Faults are left for `read_video` to report."""
    try:
        with _open(path) as container:
            stream = container.streams.video[0]
            return stream.frames or round(
                (container.duration or 0) / av.time_base * (stream.guessed_rate or 25)
            )
    except (av.FFmpegError, IndexError):
        return 0


def _open(path: Path) -> av.container.InputContainer:
    # The whitelist keeps a playlist in disguise from reaching the network.
    return av.open(str(path.absolute()), options={"protocol_whitelist": "file"})


def _quarter_turns(frame: av.VideoFrame) -> int:
    """Some editors write a matrix that is no rotation at all, which players ignore."""
    try:
        return round(frame.rotation / 90) if abs(frame.rotation) <= 360 else 0
    except ValueError:  # what later releases of PyAV make of it
        return 0


def _stated_duration(container: av.container.InputContainer) -> float:
    stream = container.streams.video[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
