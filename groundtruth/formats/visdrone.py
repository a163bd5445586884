"""VisDrone: a text file for each picture, or for each video's folder of frames."""

import re
from collections import defaultdict
from pathlib import Path

from edge.teach.labels.collecting import LabelSource

CLASSES = (
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus", "motor"
)  # fmt: skip
_NAMES = {str(number): name for number, name in enumerate(CLASSES, 1)}
_IGNORED, _OTHER = "0", "11"
_ROW = re.compile(r"^\s*(-?\d+ *, *){7}-?\d", re.MULTILINE)


def is_visdrone(text: str) -> bool:
    return bool(_ROW.search(text))


def read_visdrone(source: LabelSource, path: Path, text: str) -> None:
    frames: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
    for line_number, line in enumerate(text.splitlines(), 1):
        fields = re.findall(r"[^\s,;]+", line)
        if len(fields) == 10:  # a video's rows start with the frame and the target
            frames[f"{path.stem}/{fields[0].zfill(7)}.jpg"].append((f"{path}:{line_number}", fields[2:]))
        elif len(fields) == 8:
            frames[path.stem].append((f"{path}:{line_number}", fields))
        elif fields:
            source.dataset.problems.append(
                f"{path}:{line_number}: has {len(fields)} values; a VisDrone row has 8, or 10 in a video"
            )
    for name, rows in frames.items():
        labels = source.labels_in_pixels(path, source.pictures.find(path, name))
        for place, (*box, score, category, _truncation, _occlusion) in rows:
            if category == _OTHER or not (corners := labels.corners_of(place, box)):
                continue
            if _IGNORED in (score, category):
                labels.ignore(place, corners)
            elif category in _NAMES:
                labels.add(place, _NAMES[category], corners)
            else:
                labels.reject(place, f"category {category} is not one of VisDrone's 0 to 11")
        labels.finish(source.split_of(path))
