"""One recording, which the camera may have split into several files."""

import logging
from collections.abc import Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from pathlib import Path

from edge.capture.frame import Frame
from edge.capture.sources import is_video, videos_under
from edge.capture.video import frame_count, frame_rate, read_video
from edge.core.console import progress
from edge.core.disk.folders import distinct_files
from edge.core.errors import UserError
from edge.core.pictures import size_of

log = logging.getLogger(__name__)

LEAST_FPS = 9.9  # frames are skipped down to this rate


class Footage:
    """Can be read any number of times, and gives the same frames each time."""

    def __init__(self, paths: Sequence[Path]):
        named = [file for path in paths for file in _videos_at(path)]
        self.files = distinct_files(named)
        if len(self.files) < len(named):
            log.warning("a video that is named twice is read once")
        self.size, *others = map(_picture_size, self.files)
        for file, size in zip(self.files[1:], others, strict=True):
            if size != self.size:
                raise UserError(
                    f"{file}: is {size[0]}x{size[1]}, but {self.files[0]} is {self.size[0]}x{self.size[1]}, "
                    "so they are not parts of one recording; tally each by itself"
                )
        self.rate = frame_rate(self.files[0])
        self.every = max(int(self.rate / LEAST_FPS), 1)
        self.starts: dict[Path, float] = {}  # when each file that has been read begins
        self.damage: dict[Path, str] = {}
        self._frames = sum(map(frame_count, self.files))

    def frames(self, task: str) -> Iterator[Frame]:
        """Yield the frames, timed from the start of the first file, under a progress bar named `task`."""
        total = -(-self._frames // self.every) or None
        with (
            closing(self._read()) as frames,
            ThreadPoolExecutor(1, "decoder") as decoder,
            progress(None, task, total=total, unit=" frames") as bar,
        ):
            coming = decoder.submit(next, frames, None)
            while frame := coming.result():
                coming = decoder.submit(next, frames, None)
                yield frame
                bar.update()

    def chosen_frames(self, numbers: Collection[int], task: str) -> Iterator[tuple[int, Frame]]:
        frames = enumerate(islice(self.frames(task), max(numbers, default=-1) + 1))
        return ((number, frame) for number, frame in frames if number in numbers)

    def file_at(self, time: float) -> tuple[Path, float]:
        """Return the file that holds a moment of the recording, and the time within that file."""
        file = [file for file, start in self.starts.items() if start <= time][-1]
        return file, time - self.starts[file]

    def _read(self) -> Generator[Frame, None, None]:
        time, count = -1 / self.rate, 0
        for file in self.files:
            start = self.starts[file] = time + 1 / self.rate
            try:
                for frame in read_video(file):
                    time = max(start + (frame.time or 0), time + 1e-4)  # a camera's clock may step back
                    if count % self.every == 0 and size_of(frame.picture) == self.size:
                        yield Frame(frame.picture, frame.source, time)
                    elif count % self.every == 0:
                        self.damage.setdefault(
                            file, f"{file}: changes size at {frame.time:.1f} s; cut it there"
                        )
                    count += 1
            except UserError as error:
                self.damage[file] = str(error)


def _videos_at(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path}: no such file or folder; check the path")
    if videos := videos_under(path) if path.is_dir() else [path] * is_video(path):
        return videos
    problem = "holds no videos" if path.is_dir() else "is not a video"
    raise UserError(f"{path}: {problem}; give a video of animals passing, or use `count` for photos")


def _picture_size(file: Path) -> tuple[int, int]:
    return size_of(next(read_video(file)).picture)
