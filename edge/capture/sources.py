"""From what a user typed to frames."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from edge.capture.frame import Frame
from edge.capture.photos import PHOTO_SUFFIXES, read_photo
from edge.errors import UserError
from edge.files import files_under

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = frozenset(
    {
        ".3gp",
        ".avi",
        ".flv",
        ".h264",
        ".h265",
        ".m2ts",
        ".m4v",
        ".mkv",
        ".mov",
        ".mp4",
        ".mpeg",
        ".mpg",
        ".mts",
        ".ts",
        ".webm",
        ".wmv",
    }
)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def media_files(path: Path, videos: bool = True) -> list[Path]:
    """The file itself, or the photos and videos in a folder."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise UserError(f"{path}: no such file or folder; check the path")
    if files := files_under(path, PHOTO_SUFFIXES | VIDEO_SUFFIXES if videos else PHOTO_SUFFIXES):
        return files
    raise UserError(
        f"{path}: holds no photos{' or videos' if videos else ''}; check that this is the right folder"
    )


def read_file(path: Path, every: int = 1) -> Iterator[Frame]:
    if is_video(path):
        from edge.capture.video import read_video

        yield from read_video(path, every)
    else:
        yield Frame(read_photo(path), str(path))


class Recording:
    """The frames of some files. A bad file is reported and passed over."""

    def __init__(self, files: Sequence[Path], every: int = 1):
        self.files, self._every = files, every
        self.failures = 0

    def __iter__(self) -> Iterator[Frame]:
        for path in self.files:
            try:
                yield from read_file(path, self._every)
            except UserError as error:
                log.error("%s", error)
                self.failures += 1
