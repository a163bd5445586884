"""Chooses the frames of a site's footage that the teacher will label."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from edge.capture.frame import Frame
from edge.capture.photos import write_photo
from edge.capture.sources import Recording, is_video
from edge.capture.video import frame_count, read_keyframes
from edge.core.console import progress
from edge.core.errors import UserError
from edge.core.likeness import is_blank, most_varied, thumbnail

MIN_FRAMES, MAX_CONSIDERED = 20, 400
MAX_DECODED = 15_000  # frames; of longer footage, only keyframes are decoded
HELD_OUT_EVERY, STRETCHES = 5, 20
_USUAL_FRAME_BYTES = 10_000  # for a recorder's raw stream, which states no length


class SiteFrame(BaseModel):
    name: str
    held_out: bool


def choose_frames(files: Sequence[Path], folder: Path, name: str) -> list[SiteFrame]:
    """Write frames into `folder`, and return the distinct ones, the most varied first.

    `name` names the footage in errors.
    """
    shutil.rmtree(folder, ignore_errors=True)
    paths, thumbnails = list[Path](), []
    for frame in progress(_evenly_spaced_frames(files), "looking", unit=" frames"):
        if is_blank(image := frame.image):
            continue
        paths.append(path := folder / f"{len(paths):04}.jpg")
        thumbnails.append(thumbnail(image))
        write_photo(path, image)
    order = most_varied(np.array(thumbnails), len(paths)) if paths else []
    if len(order) < MIN_FRAMES:
        raise UserError(
            f"{name}: has {len(order)} different frames, and at least {MIN_FRAMES} are needed; "
            "add footage from other hours, in which the animals have moved"
        )
    # Neighbouring frames are alike, so whole stretches of the footage are held out.
    stretches = np.argsort(np.argsort(order)) * STRETCHES // len(order)
    is_held_out = stretches % HELD_OUT_EVERY == HELD_OUT_EVERY // 2
    frames = [
        SiteFrame(name=paths[row].name, held_out=held)
        for row, held in zip(order, is_held_out.tolist(), strict=True)
    ]
    # Interleave the two sides, so that each has its share wherever the labelling stops.
    turns = np.where(is_held_out, is_held_out.cumsum() * (HELD_OUT_EVERY - 1), (~is_held_out).cumsum())
    return [frames[row] for row in np.argsort(turns, kind="stable")]


def _evenly_spaced_frames(files: Sequence[Path]) -> Iterator[Frame]:
    """Yield about MAX_CONSIDERED frames. Beside videos, photos make up at most half."""
    videos = list(filter(is_video, files))
    photos = _some_of(sorted({*files} - {*videos}), MAX_CONSIDERED // 2 if videos else MAX_CONSIDERED)
    yield from Recording(photos)
    if not videos:
        return
    wanted = MAX_CONSIDERED - len(photos)
    videos = _some_of(videos, wanted)
    total = sum(frame_count(path) or path.stat().st_size // _USUAL_FRAME_BYTES for path in videos)
    every = total // wanted + 1
    for path in videos:
        keyframes = read_keyframes(path, every)
        if total > MAX_DECODED and (first := next(keyframes, None)):
            yield first
            yield from keyframes
        else:  # this reader also reports a damaged video
            yield from Recording([path], every)


def _some_of(paths: list[Path], most: int) -> list[Path]:
    return [paths[row * len(paths) // most] for row in range(most)] if len(paths) > most else paths
