"""The peers' side. It runs in their own environment, and prints JSON lines."""

import json
import shutil
import sys
import time
from pathlib import Path


def report(**result: object) -> None:
    print(json.dumps(result | {"cpu": time.process_time(), "wall": time.monotonic()}), flush=True)


def count(model: str, video: str) -> None:
    import cv2
    from ultralytics.solutions import ObjectCounter

    capture = cv2.VideoCapture(video)
    width, height = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    counter = ObjectCounter(
        model=model,
        region=[(width // 2, 0), (width // 2, height)],
        tracker="bytetrack.yaml",
        imgsz=(384, 640),
        max_det=2000,
        show_labels=False,
        show_conf=False,
        verbose=False,
    )
    while (frame := capture.read()[1]) is not None:
        result = counter.process(frame)
        report(total=result.total_tracks, crossings=result.in_count + result.out_count)


def stills(model: str, threshold: str, *photos: str) -> None:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    network = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=model, confidence_threshold=float(threshold), device="cpu", image_size=640
    )
    for photo in photos:
        found = get_sliced_prediction(
            photo, network, slice_height=640, slice_width=640, postprocess_class_agnostic=True, verbose=0
        ).object_prediction_list
        report(detections=[{"box": list(map(float, each.bbox.to_xyxy()))} for each in found])


def export(weights: str, data: str) -> None:
    """Puts our YOLOv8n's tensors, which come in the same order, into theirs; then makes its other forms."""
    import numpy as np
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolov8n.yaml", nc=2, verbose=False)
    network.names = {0: "cattle", 1: "sheep"}
    learnt = [
        t for name, t in network.state_dict().items() if not name.endswith(("tracked", "dfl.conv.weight"))
    ]
    for target, source in zip(learnt, np.load(weights).values(), strict=True):
        target.copy_(torch.from_numpy(source))
    for job, size in (("video", (384, 640)), ("tiles", 640)):
        torch.save({"model": network}, path := Path(weights).with_name(f"{job}.pt"))
        YOLO(path).export(format="onnx", imgsz=size)
        made = YOLO(path).export(format="openvino", imgsz=size, quantize=8, data=data)
        shutil.move(made, path.with_name(f"{job}-int8_openvino_model"))


if __name__ == "__main__":
    {"count": count, "stills": stills, "export": export}[sys.argv[1]](*sys.argv[2:])
