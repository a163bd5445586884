"""Writes the marked copies of photos and videos."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from edge.capture.photos import write_photo

MARK = "_counted"  # in every copy's name, so that a copy never replaces an original
_TICKS_PER_SECOND = 90_000

Writer = Callable[[np.ndarray, float | None], None]


class Copies:
    def __init__(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._taken: set[str] = set()

    def holds(self, path: Path) -> bool:
        return path.stem.endswith(MARK) and path.resolve().parent == self._folder.resolve()

    @contextmanager
    def writer(self, original: Path, video: bool) -> Iterator[Writer]:
        suffix, number = ".mp4" if video else ".jpg", 1
        name = original.stem + MARK + suffix
        while name.casefold() in self._taken:
            number += 1
            name = f"{original.stem}_{number}{MARK}{suffix}"
        self._taken.add(name.casefold())
        if video:
            yield from _video_writer(self._folder / name)
        else:
            yield lambda image, _time: write_photo(self._folder / name, image)


def _video_writer(path: Path) -> Iterator[Writer]:
    import av

    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21"})
        stream.codec_context.time_base = Fraction(1, _TICKS_PER_SECOND)
        last_tick = -1

        def write(image: np.ndarray, time: float | None) -> None:
            nonlocal last_tick
            if last_tick < 0:  # H.264 needs even sides
                stream.height, stream.width = (side + side % 2 for side in image.shape[:2])
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = last_tick = max(round((time or 0) * _TICKS_PER_SECOND), last_tick + 1)
            frame.time_base = Fraction(1, _TICKS_PER_SECOND)
            container.mux(stream.encode(frame))

        yield write
        container.mux(stream.encode())
