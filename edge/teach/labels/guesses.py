"""Tells a model's own guess, which nobody has checked, from a person's marks."""

import hashlib
import json
from pathlib import Path
from typing import Any

from PIL import Image

from edge.core.disk.origins import digest_of

CHECKED = "checked"  # LabelMe shows a file's flags as tick boxes
_GUESS = "guess"  # LabelMe keeps the keys that it does not know


def guess_fields(shapes: list[dict[str, Any]]) -> dict[str, Any]:
    """Return what to add to a LabelMe file whose shapes are a model's guess."""
    return {"flags": {CHECKED: False}, _GUESS: _digest_of_shapes(shapes)}


def is_unchecked_guess(path: Path, content: dict[str, Any]) -> bool:
    """Return True if a LabelMe file holds the shapes that a model wrote, and is not ticked as checked."""
    if isinstance(flags := content.get("flags"), dict) and flags.get(CHECKED):
        return False
    if _GUESS in content:
        return bool(content[_GUESS] == _digest_of_shapes(content["shapes"]))
    # A frame kept for review has the digest of its labels. Writing them anew undoes a change of line ends.
    as_written = json.dumps(content, indent=2).encode()
    return _digest_in_review_frame(path.with_suffix(".jpg")) == hashlib.sha256(as_written).hexdigest()


def _digest_of_shapes(shapes: list[Any]) -> str | None:
    try:
        rows = [
            (shape["label"], sorted(round(float(value), 1) for point in shape["points"] for value in point))
            for shape in shapes
        ]
        return digest_of(json.dumps(sorted(rows)).encode())
    except (KeyError, TypeError, ValueError):  # the reader names the bad shape
        return None


def _digest_in_review_frame(picture: Path) -> object:
    try:
        with Image.open(picture) as photo:
            return json.loads(photo.info["comment"])["digest"]
    except (OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError):
        return None
