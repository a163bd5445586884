"""One picture's count, as a line of JSON or in words."""

from typing import Any

from edge.capture.frame import Frame
from edge.core.detections import Detections, Interval
from edge.herd.tally import Livestock, Tally


def detections_line(frame: Frame, found: Detections, tally: Tally, livestock: Livestock) -> dict[str, Any]:
    scores, boxes = found.scores.astype(float).round(3).tolist(), found.boxes.astype(float).round(1).tolist()
    names, rows = livestock.classes, zip(found.classes.tolist(), scores, boxes, strict=True)
    return {
        "source": frame.source,
        "time": None if frame.time is None else round(frame.time, 4),
        "width": frame.picture.shape[1],
        "height": frame.picture.shape[0],
        "total": tally.total,
        "interval": found.interval(tally.total),
        "counts": tally.counts,
        "counted_by": livestock.counted_by,
        **({"saturated": True} if tally.saturated else {}),
        "detections": [{"class": names[kind], "score": score, "box": box} for kind, score, box in rows],
    }


def describe(tally: Tally, interval: Interval | None = None) -> str:
    """Return words such as `12 cattle, likely 10 to 15` or `15 (12 cattle, 3 sheep)`."""
    parts = ", ".join(f"{count} {name}" for name, count in tally.by_class)
    text = parts if len(tally.by_class) == 1 else f"{tally.total} ({parts})" if parts else "0 animals"
    if tally.saturated:
        return f"at least {text}: saturated, too many or too dense to count"
    return f"{text}, likely {interval[0]} to {interval[1]}" if interval and len(set(interval)) > 1 else text
