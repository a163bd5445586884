"""The options that define a network, and the papers' variants by name."""

from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal

from edge.errors import UserError

Attention = Literal["cbam", "se", "ca", "eca", "ema"]


@dataclass(frozen=True)
class Architecture:
    family: Literal["yolov8", "yolov5", "yolov3", "dinov2"]
    width: int = 16  # channels after the first stride; each later stride doubles them
    attention: Attention | None = None
    # Where YOLOv5 has it: 1 before SPPF, 2 to 4 before each head's C3, 5 in the backbone's C3s.
    attention_position: int = 5
    carafe: bool = False
    p2: bool = False
    cbam_ratio: int = 16
    carafe_width: int = 64
    carafe_kernel: int = 5


def _presets() -> dict[str, Architecture]:
    presets = {}
    for size, width in (("n", 16), ("s", 32)):
        for count in range(4):
            for parts in combinations(("cbam", "carafe", "p2"), count):
                name = f"ccs-yolov8{size}" if count == 3 else "-".join((f"yolov8{size}", *parts))
                attention: Attention | None = "cbam" if "cbam" in parts else None
                presets[name] = Architecture(
                    "yolov8", width, attention, carafe="carafe" in parts, p2="p2" in parts
                )
        plain = presets[f"yolov5{size}"] = Architecture("yolov5", width)
        for attention in ("ema", "cbam", "se", "ca", "eca"):
            presets[f"yolov5{size}-{attention}"] = replace(plain, attention=attention)
        for position in (1, 2, 3, 4):
            presets[f"yolov5{size}-ema{position}"] = replace(
                plain, attention="ema", attention_position=position
            )
    presets["yolov3"] = Architecture("yolov3", 64)
    presets["yolov3-ema"] = Architecture("yolov3", 64, "ema")
    return presets


PRESETS = _presets()
TEACHERS = {"dinov2-teacher": Architecture("dinov2", 24)}  # they train and label, but do not export


def preset(name: str) -> Architecture:
    known = PRESETS | TEACHERS
    if name.lower() not in known:
        raise UserError(f"no network is called {name!r}; `edge-train models` lists them")
    return known[name.lower()]
