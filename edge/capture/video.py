"""Video files, read whole and upright."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

import av

from edge.capture.decoded import picture_of, pixel_aspect_of
from edge.capture.frame import Frame
from edge.core.errors import UserError

MAX_SIDE = 8192
_MISSING_END_S = 1.0  # containers round their durations, and often count a longer sound track
_MAX_FAILED_READS = 100  # in a row; after that the container will not find its place again
# FFmpeg also plays text as a video, and playlists, whose parts would be counted twice.
_NOT_FOOTAGE = ("tty", "bin", "xbin", "adf", "idf", "concat", "dash", "hls")
_CURE = "copy it from the camera again"


def read_video(path: Path, every: int = 1) -> Iterator[Frame]:
    """Yield every frame that can be decoded, and only then raise for any damage."""
    try:
        if path.stat().st_size == 0:
            raise UserError(f"{path}: the file is empty; {_CURE}")
        with open_video(path) as container:
            yield from _read_frames(path, container, every)
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"{path}: {error.strerror}; check the path and its permissions") from None
    except av.FFmpegError as error:
        raise UserError(f"{path}: damaged, or not a video ({error.strerror}); {_CURE}") from None


def read_keyframes(path: Path, every: int) -> Iterator[Frame]:
    """Yield intact keyframes that are at least `every` frames apart, without decoding the others."""
    with suppress(av.FFmpegError), open_video(path) as container:
        if not (stream := _video_stream(container)):
            return
        due = 0
        for number, packet in enumerate(_packets(container, stream)):
            if number < due or packet is None or not packet.is_keyframe or packet.is_corrupt:
                continue
            frames = []
            with suppress(av.FFmpegError):
                frames = stream.decode(packet) or stream.decode(None)
            stream.codec_context.flush_buffers()
            if frames and not frames[0].is_corrupt:
                due = number + every
                picture = picture_of(frames[0], _quarter_turns(frames[0]), pixel_aspect_of(stream))
                yield Frame(picture, str(path), number / _frame_rate(stream))


def holds_video(path: Path) -> bool:
    """Return True if FFmpeg finds moving pictures in the file, whatever its name."""
    try:
        with open_video(path) as container:
            stream = _video_stream(container)
            if not stream or not stream.codec_context.width or container.format.name in _NOT_FOOTAGE:
                return False
            return sum(packet.size > 0 for packet in islice(container.demux(stream), 2)) == 2
    except (av.FFmpegError, OSError):
        return False


def frame_count(path: Path) -> int:
    """Return the rough number of frames from the header, or 0 if it is missing or damaged."""
    try:
        with open_video(path) as container:
            if not (stream := _video_stream(container)):
                return 0
            return stream.frames or round((container.duration or 0) / av.time_base * _frame_rate(stream))
    except av.FFmpegError:
        return 0


def frame_rate(path: Path) -> float:
    """Return the frames a second of a video that can be read."""
    with open_video(path) as container:
        stream = _video_stream(container)
        assert stream
        return float(stream.average_rate or _frame_rate(stream))


def open_video(path: Path) -> av.container.InputContainer:
    # The whitelist keeps a playlist in disguise from reaching the network.
    open_with = partial(av.open, str(path.absolute()), "r", options={"protocol_whitelist": "file"})
    try:
        return open_with()
    except UnicodeDecodeError:  # a tag in a local encoding; later releases of PyAV need no such option
        return open_with(metadata_errors="replace")


def _read_frames(path: Path, container: av.container.InputContainer, every: int) -> Iterator[Frame]:
    if not (stream := _video_stream(container)):
        raise UserError(f"{path}: holds no video that FFmpeg decodes; check that this is the right file")
    decoder = stream.codec_context
    if max(decoder.width, decoder.height) > MAX_SIDE:
        raise UserError(
            f"{path}: {decoder.width}x{decoder.height} is over the limit of {MAX_SIDE} pixels "
            "a side; scale it down"
        )
    # Threads cost CPU time and memory, and up to 1080p one outruns the network.
    decoder.thread_type, decoder.thread_count = "AUTO", int(decoder.width * decoder.height < 2.1e6)
    decoder.options = {"flags": "+output_corrupt"}  # or H.265 drops spoilt frames without a word
    step_s, start, time, count = 1 / _frame_rate(stream), None, 0.0, 0
    damaged_at: list[float] = []
    next_time = 0.0  # for frames that have no stamp, as in a recorder's raw stream
    for frame in _decode_frames(container, stream):
        if frame is None:
            damaged_at.append(next_time)
            next_time += step_s
            continue
        # AVI has only decoding times, from which FFmpeg guesses others that are out of order.
        if (ticks := frame.dts if container.format.name == "avi" else frame.pts) is None:
            time = next_time
        else:
            stamp = ticks * stream.time_base
            start = stamp - Fraction(next_time) if start is None else start
            time = float(stamp - start)
        if count % every == 0:
            yield Frame(picture_of(frame, _quarter_turns(frame), pixel_aspect_of(stream)), str(path), time)
        count, next_time = count + 1, round(time + step_s, 9)
    if not count:
        raise UserError(f"{path}: no frame can be read; {_CURE}")
    duration = _stated_duration(container, stream)
    if duration - next_time > _MISSING_END_S and not 0 < stream.frames <= count + len(damaged_at):
        raise UserError(f"{path}: cut short at {time:.1f} s of {duration:.1f} s; {_CURE}")
    if damaged_at:
        first, last = f"{damaged_at[0]:.1f}", f"{damaged_at[-1]:.1f}"
        place = f"at {first} s" if first == last else f"between {first} and {last} s"
        raise UserError(f"{path}: damaged {place}; all other frames were read; {_CURE}")


def _decode_frames(
    container: av.container.InputContainer, stream: av.VideoStream
) -> Iterator[av.VideoFrame | None]:
    """Yield each intact frame, and None for each that is lost or damaged.

    Damage smears every frame up to the next keyframe, and smears are counted as animals.
    """
    spoilt = keyframe_sent = False
    for packet in dropwhile(_precedes_keyframe, _packets(container, stream)):
        frames: Sequence[av.VideoFrame | None] = [None]
        if packet is not None and not packet.is_corrupt:
            keyframe_sent |= packet.is_keyframe
            with suppress(av.FFmpegError):
                frames = stream.decode(packet)
        for frame in frames:
            # Older releases of PyAV do not always tell where a decoder has painted over a hole.
            if frame is None or frame.is_corrupt or getattr(frame, "decode_error_flags", False):
                keyframe_sent &= spoilt and frame is not None  # it may be queued behind this frame
                spoilt = True
            elif frame.key_frame and keyframe_sent:
                spoilt = False
            yield None if spoilt else frame


def _precedes_keyframe(packet: av.Packet | None) -> bool:
    """Return True for a packet to skip at the start: a recorder may begin between keyframes."""
    return packet is not None and not packet.is_keyframe


def _packets(container: av.container.InputContainer, stream: av.VideoStream) -> Iterator[av.Packet | None]:
    """Yield the stream's packets, with a None for each stretch that cannot be read."""
    failed_reads = 0
    while failed_reads < _MAX_FAILED_READS:
        try:
            for packet in container.demux(stream):
                failed_reads = 0
                yield packet
            return
        except (av.FFmpegError, IndexError):  # PyAV raises IndexError if damage invents a stream
            failed_reads += 1
            if failed_reads == 1:
                yield None
    yield av.Packet()  # an empty one brings out the frames that the decoder still holds


def _video_stream(container: av.container.InputContainer) -> av.VideoStream | None:
    """Return the first video stream that is not a cover picture."""
    for stream in container.streams.video:
        if stream.codec_context and not stream.disposition & av.stream.Disposition.attached_pic:
            return stream
    return None


def _frame_rate(stream: av.VideoStream) -> float:
    return float(stream.guessed_rate or 25)


def _quarter_turns(frame: av.VideoFrame) -> int:
    """Return the frame's rotation in quarter turns, or 0 if its matrix is not a rotation."""
    try:
        return round(frame.rotation / 90) if abs(frame.rotation) <= 360 else 0
    except ValueError:  # what later releases of PyAV make of it
        return 0


def _stated_duration(container: av.container.InputContainer, stream: av.VideoStream) -> float:
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
