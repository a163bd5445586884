"""Finds the picture that a label file means, wherever its tool said it was."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath

from edge.capture.photos import PHOTO_SUFFIXES
from edge.errors import UserError


class PictureIndex:
    def __init__(self, pictures: Sequence[Path]):
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in pictures:
            self._by_stem[_folded(path.stem)].append(path)

    def has(self, stem: str) -> bool:
        return _folded(stem) in self._by_stem

    def find(self, label_file: Path, *names: object) -> Path:
        """By the first name that any picture has. Among namesakes: the best path, then the nearest."""
        for name in filter(None, names):
            stated = PureWindowsPath(_folded(str(name).strip()))  # reads both kinds of slash
            stem = stated.stem if stated.suffix in PHOTO_SUFFIXES else stated.name
            if options := self._by_stem.get(stem):
                ranks = [_closeness(path, stated, label_file) for path in options]
                if ranks.count(max(ranks)) > 1:
                    raise UserError(
                        f"{label_file}: several pictures are called {name}; "
                        "keep each beside its labels, or give it a name of its own"
                    )
                return options[ranks.index(max(ranks))]
        raise UserError(
            f"{label_file}: no picture called {next(filter(None, names), '')} in this folder; "
            "add it, or import the folder that holds both"
        )


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()  # a Mac stores accents apart from their letters


def _closeness(picture: Path, stated: PureWindowsPath, label_file: Path) -> tuple[int, int, int, int]:
    parts = [_folded(part) for part in picture.parts]
    same_ending = _shared_length(parts[::-1], stated.parts[::-1])
    same_start = _shared_length(picture.parts, label_file.parts)
    same_folders = len(
        set(picture.parent.parts) & {*label_file.parent.parts, label_file.stem.rpartition("_")[2]}
    )
    return same_start, same_ending, same_folders, -len(parts)


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))
