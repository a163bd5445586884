"""Detections as a LabelMe file, for a person to correct."""

import json
from collections.abc import Sequence

from edge.core.detections import Detections
from edge.teach.labels.guesses import guess_fields


def labelme_file(
    picture: str, size: tuple[int, int], found: Detections, classes: Sequence[str], as_guess: bool = False
) -> bytes:
    """`as_guess` marks the file, so that `teach` passes it over until a person has checked it."""
    rows = zip(found.boxes.astype(float).round(1).tolist(), found.scores, found.classes, strict=True)
    shapes: list[dict[str, object]] = [
        {
            "label": classes[kind],
            "points": [box[:2], box[2:]],
            "group_id": None,
            "description": f"model-labelled, score {score:.2f}",
            "shape_type": "rectangle",
            "flags": {},
        }
        for box, score, kind in rows
    ]
    image = {"imagePath": picture, "imageData": None, "imageHeight": size[1], "imageWidth": size[0]}
    content: dict[str, object] = {"version": "5.5.0", "flags": {}, "shapes": shapes, **image}
    return json.dumps(content | guess_fields(shapes) if as_guess else content, indent=2).encode()
