"""Writes the marked copies of photos and videos."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from edge.capture.photos import write_photo

_TICKS_PER_SECOND = 90_000

Writer = Callable[[np.ndarray, float | None], object]


class Copies:
    def __init__(self, folder: Path, mark: str = "_counted"):
        """`mark` is in every copy's name, so that a copy never replaces an original."""
        folder.mkdir(parents=True, exist_ok=True)
        self._folder, self._mark = folder, mark
        self._taken: set[str] = set()

    def holds(self, path: Path) -> bool:
        return path.stem.endswith(self._mark) and path.resolve().parent == self._folder.resolve()

    def write_still(self, stem: str, image: np.ndarray) -> Path:
        write_photo(path := self._free_path(stem, ".jpg"), image)
        return path

    @contextmanager
    def writer(self, original: Path, video: bool) -> Iterator[Writer]:
        if video:
            yield from _video_writer(self._free_path(original.stem, ".mp4"))
        else:
            yield lambda image, _time: self.write_still(original.stem, image)

    def _free_path(self, stem: str, suffix: str) -> Path:
        name, number = stem + self._mark + suffix, 1
        while name.casefold() in self._taken:
            number += 1
            name = f"{stem}_{number}{self._mark}{suffix}"
        self._taken.add(name.casefold())
        return self._folder / name


def _video_writer(path: Path) -> Iterator[Writer]:
    import av

    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", options={"preset": "veryfast", "crf": "21"})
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
