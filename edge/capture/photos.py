"""Photos as cameras and phones save them, read as upright RGB arrays."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edge.errors import UserError

PHOTO_SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".heic",
        ".heif",
        ".jfif",
        ".jpe",
        ".jpeg",
        ".jpg",
        ".mpo",
        ".png",
        ".tif",
        ".tiff",
        ".webp",
    }
)
MAX_MEGAPIXELS = 250  # the largest phone sensors give 200
_SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)

pi_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # our own limit below has the clearer message
warnings.filterwarnings("ignore", module="PIL")  # damaged EXIF does not spoil the pixels


def read_photo(path: Path) -> np.ndarray:
    with opened_photo(path) as photo:
        ImageOps.exif_transpose(photo, in_place=True)
        if photo.mode.startswith(("I", "F")):
            return _stretched_to_bytes(np.asarray(photo, np.float32))
        return np.asarray(photo if photo.mode == "RGB" else photo.convert("RGB"))


def photo_shape(path: Path) -> tuple[tuple[int, int], int]:
    """Upright width and height, and the EXIF orientation, from the header alone."""
    with opened_photo(path) as photo:
        orientation = photo.getexif().get(ExifTags.Base.Orientation, 1)
        return (
            photo.height,
            photo.width,
        ) if orientation in _SIDEWAYS_ORIENTATIONS else photo.size, orientation


def time_taken(path: Path) -> float | None:
    """Seconds on the camera's own clock, if the photo says."""
    with opened_photo(path) as photo:
        tags = photo.getexif().get_ifd(ExifTags.IFD.Exif)
    try:
        moment = datetime.strptime(str(tags.get(ExifTags.Base.DateTimeOriginal))[:19], "%Y:%m:%d %H:%M:%S")
    except ValueError:
        return None
    decimals = str(tags.get(ExifTags.Base.SubsecTimeOriginal)).strip(" \0")
    return (moment - datetime.min).total_seconds() + (float(f"0.{decimals}") if decimals.isdecimal() else 0)


def write_photo(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=92)


@contextmanager
def opened_photo(path: Path) -> Iterator[Image.Image]:
    try:
        if path.stat().st_size == 0:
            raise UserError(f"{path}: the file is empty; copy it from the camera again")
        with Image.open(path) as photo:
            if photo.width * photo.height > MAX_MEGAPIXELS * 1e6:
                raise UserError(
                    f"{path}: {photo.width}x{photo.height} is over the limit of {MAX_MEGAPIXELS} "
                    "megapixels; cut it into smaller pictures"
                )
            yield photo
    except UnidentifiedImageError:
        raise UserError(f"{path}: not a picture; save it as JPEG, PNG, WebP, TIFF or HEIC") from None
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"{path}: {error.strerror}; check the path and its permissions") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{path}: damaged or cut short ({reason}); copy it from the camera again") from None


def _stretched_to_bytes(levels: np.ndarray) -> np.ndarray:
    """Thermal and 16-bit cameras use a narrow part of their range, which clipping would turn white."""
    low, high = np.nanmin(levels), np.nanmax(levels)
    grey = np.nan_to_num((levels - low) * (255 / max(high - low, 1e-6))).round().astype(np.uint8)
    return np.dstack([grey] * 3)
