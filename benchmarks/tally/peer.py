"""Ultralytics' ObjectCounter on a video. It runs in an environment of its own, and prints one JSON line."""

import json
import sys

import cv2
from ultralytics.solutions import ObjectCounter


def count(model: str, threshold: str, video: str) -> None:
    capture = cv2.VideoCapture(video)
    width, height = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    counter = ObjectCounter(
        model=model,
        region=[(width // 2, 0), (width // 2, height)],
        tracker="bytetrack.yaml",
        imgsz=(384, 640),
        conf=float(threshold),
        iou=0.5,
        show_labels=False,
        show_conf=False,
        verbose=False,
    )
    while (frame := capture.read()[1]) is not None:
        counter.process(frame)
    print(json.dumps({"net": abs(counter.in_count - counter.out_count)}))


if __name__ == "__main__":
    count(*sys.argv[1:])
