"""A folder of frames for a person to correct: those that the model was least sure of, and no two alike.

Each picture carries its own record in its JPEG comment, so people may move or delete files at will.
"""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edge.core.detections import Detections
from edge.core.disk.files import write_atomically
from edge.core.errors import UserError
from edge.core.pictures import Picture, size_of
from edge.core.versions import check_format
from edge.herd.opinion.scene import changed_share, normalised_thumbnail
from edge.report.files.labelme import labelme_file

FORMAT = 1
MAX_FRAMES = 200  # more than anyone will correct
ALIKE = 0.004  # of the picture has changed


@dataclass(frozen=True)
class _KeptFrame:
    path: Path
    doubt: float
    thumbnail: np.ndarray
    digest: str  # of its labels as they were written
    size: int

    def untouched(self) -> bool:
        labels = self.path.with_suffix(".json")
        return not labels.exists() or _digest(labels.read_bytes()) == self.digest


class Review:
    def __init__(self, folder: Path, quota_bytes: float):
        self._folder, self._quota_bytes = folder, quota_bytes
        self._kept = list(filter(None, map(_read, sorted(folder.glob("*.jpg")))))
        self._differences = np.array([self._differences_from(kept.thumbnail) for kept in self._kept])

    def offer(
        self,
        name: str,
        picture: Picture,
        found: Detections,
        classes: Sequence[str],
        doubt: float,
        marked_by: str | None = None,
    ) -> None:
        """Keep the frame if it is useful. When the folder is full, the least useful frame is deleted.

        `marked_by` names the model that made `found`.
        """
        self._keep_only([kept.path.exists() for kept in self._kept])
        small = normalised_thumbnail(picture)
        differences = self._differences_from(small)
        alike = (kept for kept, gap in zip(self._kept, differences, strict=True) if gap < ALIKE)
        if any(kept.doubt >= doubt for kept in alike):
            return
        path = self._free_path(name)
        marks, author = labelme_file(path.name, size_of(picture), found, classes), {"marked_by": marked_by}
        labels = json.dumps(author | json.loads(marks), indent=2).encode()
        record, jpeg = {"format": FORMAT, "doubt": doubt, "digest": _digest(labels)} | author, io.BytesIO()
        Image.fromarray(np.asarray(picture)).save(jpeg, "JPEG", quality=92, comment=json.dumps(record))
        new = _KeptFrame(path, doubt, small, _digest(labels), jpeg.tell() + len(labels))
        table = np.zeros((len(self._kept) + 1,) * 2)
        table[:-1, :-1], table[-1, :-1], table[:-1, -1] = self._differences, differences, differences
        staying = self._staying([*self._kept, new], table)
        if not staying[-1]:
            return
        for kept in (kept for kept, stays in zip(self._kept, staying, strict=False) if not stays):
            kept.path.with_suffix(".json").unlink(missing_ok=True)
            kept.path.unlink(missing_ok=True)
        self._kept, self._differences = [*self._kept, new], table
        self._keep_only(staying)
        write_atomically(path, jpeg.getvalue())
        write_atomically(path.with_suffix(".json"), labels)

    def _staying(self, frames: list[_KeptFrame], differences: np.ndarray) -> np.ndarray:
        """Return a mask of the frames to keep. A useful frame is doubtful, and unlike the others."""
        doubts, staying = np.array([each.doubt for each in frames]), np.ones(len(frames), bool)
        corrected = np.zeros(len(frames), bool)  # somebody's work, which is never deleted
        used = frames[-1].size + sum(path.stat().st_size for path in self._folder.glob("*"))
        while staying[-1]:
            nearest = np.where((doubts > doubts[:, None]) & staying, differences, 1).min(1)
            value = np.where(staying & ~corrected, (doubts + 0.1) * nearest * (nearest >= ALIKE), np.inf)
            row = len(value) - 1 - int(value[::-1].argmin())  # in a tie the newer goes, which saves a write
            if value[row] > 0 and used <= self._quota_bytes and staying.sum() <= MAX_FRAMES:
                break
            if frames[row].untouched():
                staying[row], used = False, used - frames[row].size
            else:
                corrected[row] = True
        return staying

    def _differences_from(self, small: np.ndarray) -> list[float]:
        """Return, for each kept frame, the share of the picture that differs from this one."""
        return [changed_share(kept.thumbnail, small) for kept in self._kept]

    def _keep_only(self, staying: Sequence[bool] | np.ndarray) -> None:
        rows = np.flatnonzero(staying)
        self._differences = self._differences.reshape(len(self._kept), len(self._kept))[np.ix_(rows, rows)]
        self._kept = [self._kept[row] for row in rows]

    def _free_path(self, name: str) -> Path:
        while any((self._folder / name).with_suffix(suffix).exists() for suffix in (".jpg", ".json")):
            name += "b"
        return self._folder / f"{name}.jpg"


def _read(path: Path) -> _KeptFrame | None:
    """Read a kept frame. Return None if another program or a newer release wrote the picture."""
    try:
        with Image.open(path) as photo:
            record = json.loads(photo.info["comment"])
            check_format(path, record["format"], FORMAT)
            size = sum(each.stat().st_size for each in (path, path.with_suffix(".json")) if each.exists())
            small = normalised_thumbnail(np.asarray(photo))
            return _KeptFrame(path, record["doubt"], small, record["digest"], size)
    except (OSError, KeyError, TypeError, ValueError, UserError):
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
