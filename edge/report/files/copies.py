"""Writes the marked copies of photos and videos."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from edge.core.disk.files import staged_file
from edge.core.disk.origins import digest_of, fingerprint, origin_of, stamp
from edge.core.disk.outputs import free_path
from edge.core.errors import UserError

_TICKS_PER_SECOND = 90_000

Writer = Callable[[np.ndarray, float | None], object]


class Copies:
    def __init__(self, folder: Path, mark: str = "_counted", force: bool = False):
        """`mark` ends every copy's name. A name that another picture's copy has taken gets a number."""
        if folder.is_file():
            raise UserError(f"{folder}: is a file; give the name of a folder for the marked copies")
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._mark, self._force = folder, mark, force
        self._taken: set[str] = set()

    def write_still(self, stem: str, image: np.ndarray, original: Path | None = None) -> Path:
        """Write a JPEG and return its path. It replaces only a copy of the same original or image."""
        origin = fingerprint([original]) if original else digest_of(image.tobytes())
        with staged_file(path := self._free_path(stem, ".jpg", origin)) as partial:
            Image.fromarray(image).save(partial, "JPEG", quality=92, comment=stamp(origin))
        return path

    @contextmanager
    def writer(self, original: Path, video: bool) -> Iterator[Writer]:
        if not video:
            yield lambda image, _time: self.write_still(original.stem, image, original)
            return
        origin = fingerprint([original])
        path = self._free_path(original.stem, ".mp4", origin)
        with staged_file(path) as partial, video_writer(partial, origin) as write:
            yield write

    def _free_path(self, stem: str, suffix: str, origin: str) -> Path:
        names = (f"{stem}{f'_{number}' if number > 1 else ''}{self._mark}{suffix}" for number in count(1))
        candidates = (self._folder / name for name in names if name.casefold() not in self._taken)
        path = free_path(candidates, lambda path: origin_of(path) == origin, self._force)
        self._taken.add(path.name.casefold())
        return path


@contextmanager
def video_writer(path: Path, origin: str, preset: str = "veryfast", quality: int = 21) -> Iterator[Writer]:
    """Yield a function that adds an RGB frame and its time to an MP4. `preset` and `quality` are x264's."""
    import av

    with av.open(str(path.absolute()), "w", format="mp4") as container:
        container.metadata["comment"] = stamp(origin)
        stream = container.add_stream("libx264", options={"preset": preset, "crf": str(quality)})
        encoder = stream.codec_context
        encoder.time_base = Fraction(1, _TICKS_PER_SECOND)
        last_tick = -1

        def write(image: np.ndarray, time: float | None) -> None:
            nonlocal last_tick
            if last_tick < 0:  # H.264 needs even sides
                encoder.height, encoder.width = (side + side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = last_tick = max(round((time or 0) * _TICKS_PER_SECOND), last_tick + 1)
            frame.time_base = Fraction(1, _TICKS_PER_SECOND)
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
