"""Finds the picture that a label file means, wherever its tool said it was."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote

from edge.capture.photos import PHOTO_SUFFIXES
from edge.core.errors import UserError

# Label Studio puts these before a picture's name when it is uploaded, and again when it is exported.
_UPLOAD_PREFIX, _EXPORT_PREFIX = re.compile(r"^[0-9a-f]{8}-"), re.compile(r"^[0-9a-f]{8}__")


class PictureIndex:
    def __init__(self, pictures: Sequence[Path]):
        self._pictures = pictures
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_uploaded_stem: dict[str, list[Path]] = defaultdict(list)
        for path in pictures:
            self._by_stem[_normalise_name(path.stem)].append(path)
            self._by_uploaded_stem[_as_uploaded(_normalise_name(unquote(path.stem)))].append(path)

    def has(self, name: str) -> bool:
        return bool(self._pictures_named(name)[1])

    def under(self, folder: Path) -> list[Path]:
        return [path for path in self._pictures if path.is_relative_to(folder)]

    def find(self, label_file: Path, *names: object) -> Path:
        """Return the picture with the first of `names` that any has; of several, the nearest one."""
        for name in filter(None, names):
            stated, options = self._pictures_named(str(name))
            if options:
                ranks = [_closeness(path, stated, label_file) for path in options]
                if ranks.count(max(ranks)) > 1:
                    raise UserError(
                        f"{label_file}: several pictures are called {name}; "
                        "keep each beside its labels, or give it a name of its own"
                    )
                return options[ranks.index(max(ranks))]
        wanted = _path_in_url(str(next(filter(None, names), "")))
        cure = "add it, or import the folder that holds both"
        raise UserError(f"{label_file}: no picture called {wanted} in this folder; {cure}")

    def _pictures_named(self, name: str) -> tuple[PureWindowsPath, list[Path]]:
        """Return the name as a path, and the pictures that have it, or else had it before an upload."""
        stated = PureWindowsPath(_normalise_name(name.strip()))  # reads both kinds of slash
        if exact := self._by_stem.get(_stem(stated)):
            return stated, exact
        stated = PureWindowsPath(_normalise_name(_path_in_url(name.strip())))
        stem, uploaded = _as_uploaded(_stem(stated)), self._by_uploaded_stem
        return stated, uploaded.get(stem) or uploaded.get(_UPLOAD_PREFIX.sub("", stem), [])


def name_with_stem(stated: object, label_file: Path) -> object:
    """Return the name that a label file states, unless the two were renamed since."""
    return stated if PureWindowsPath(str(stated)).stem == label_file.stem else None


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()  # a Mac stores accents apart from their letters


def _stem(stated: PureWindowsPath) -> str:
    return stated.stem if stated.suffix in PHOTO_SUFFIXES else stated.name


def _path_in_url(address: str) -> str:
    """Return the path in an address such as /data/local-files/?d=farm/cow%201.jpg, without a host's login."""
    path = re.sub(r"^.*[?&](d|filepath)=([^&]*).*", r"\2", address)
    return unquote(re.sub(r"^\w+://[^/]*|\?.*", "", path))


def _as_uploaded(stem: str) -> str:
    """Return the name as Label Studio stores it: with underscores for spaces, and no brackets."""
    return re.sub(r"[^-\w.]", "", _EXPORT_PREFIX.sub("", stem).replace(" ", "_"))


def _closeness(picture: Path, stated: PureWindowsPath, label_file: Path) -> tuple[int, ...]:
    """Return a sort key for how well a picture's path fits the label file and the path that it states."""
    parts = [_normalise_name(part) for part in picture.parts]
    same_start = _shared_length(picture.parts, label_file.parts)
    same_parents = _shared_length(parts[-2::-1], stated.parts[-2::-1])
    same_folders = len(
        set(picture.parent.parts) & {*label_file.parent.parts, label_file.stem.rpartition("_")[2]}
    )
    return same_start, same_parents, parts[-1] == stated.name, same_folders, -len(parts)


def _shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(eq, first, second)))
