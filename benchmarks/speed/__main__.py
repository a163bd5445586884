"""Runs us and the peers side by side, on the same files and cores, and writes the table in the docs."""

import argparse
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.speed.inputs import FARM_LONG, LONG, SHORT, prepare
from benchmarks.speed.measure import EDGE_HERD, Cost, measure, measure_daemon
from edge.boxes import iou, match_in_order
from edge.console import table
from edge.detect.model import open_model
from tests.conftest import ROOT, Mosquitto

DOCS = ROOT / "docs/benchmarks.md"
FORMS = {"PyTorch": "{}.pt", "ONNX": "{}.onnx", "OpenVINO INT8": "{}-int8_openvino_model"}
Row = tuple[str, str, str, str, str]


@dataclass
class Rate:
    """For each frame: a long run less a short one, which takes out the start."""

    cpu_ms: float
    wall_ms: float
    long: Cost

    @classmethod
    def of(cls, run: Callable[[int], Cost], short: int, long: int) -> "Rate":
        run(short)  # fills the disk's cache
        few, many = run(short), run(long)
        return cls(
            *(1000 * gap / (long - short) for gap in (many.cpu_s - few.cpu_s, many.wall_s - few.wall_s)), many
        )

    def counted(self) -> str:
        return "{total} in view, {crossings} crossings".format(**self.long.result)


def row(job: str, unit: str, ours: float, theirs: float, note: str = "") -> Row:
    digits = 2 if ours < 10 else 0 if ours > 100 else 1
    return job, f"{ours:.{digits}f} {unit}", f"{theirs:.{digits}f} {unit}", f"{theirs / ours:.1f}", note


class Jobs:
    def __init__(self, work: Path, peer: list[str], port: int):
        self._work, self._media, self._peer, self._port = work, work / "media", peer, port

    def host(self) -> Iterator[Row]:
        network, ours = self._media / "rectangles.onnx", {}
        for crowd in (30, 300):
            we, they = ours[crowd], _ = self._ours(network, crowd, LONG), self._theirs(network, crowd, LONG)
            counted = f"{we.counted()}; {they.counted()}"
            yield row(f"CPU a frame, {crowd} animals", "ms", we.cpu_ms, they.cpu_ms, counted)
            if crowd == 30:
                yield row("Start to first result", "s", we.long.first_result_s, they.long.first_result_s)
                yield row("Peak memory", "MB", we.long.peak_mb, they.long.peak_mb)
        for job, crowd, cameras, base in (("1,000 animals", 1000, 1, 300), ("four cameras of 30", 30, 4, 30)):
            we = self._ours(network, crowd, LONG, cameras)
            note = f"{we.cpu_ms / ours[base].cpu_ms:.1f} times one camera of {base}; {we.counted()}"
            yield f"CPU a frame, {job}", f"{we.cpu_ms:.2f} ms", "", "", note

    def video(self) -> Iterator[Row]:
        plain, starter = (
            self._ours(model, "farm", FARM_LONG) for model in (self._work / "ours/model", "herd")
        )
        for form, file in FORMS.items():
            they = self._theirs(self._work / "theirs" / file.format("video"), "farm", FARM_LONG)
            counted = f"{plain.counted()}; {they.counted()}"
            yield row(f"A frame with YOLOv8n, against {form}", "ms", plain.wall_ms, they.wall_ms, counted)
            if form != "ONNX":
                job = f"A frame with `herd`, against YOLOv8n in {form}"
                yield row(job, "ms", starter.wall_ms, they.wall_ms, starter.counted())

    def still(self) -> Iterator[Row]:
        model, truth = self._work / "ours/model", np.load(self._media / "still.npy")
        threshold, photos = (
            open_model(str(model)).card.score_threshold,
            sorted(self._media.glob("still*.jpg")),
        )

        def rate(*command: object) -> tuple[float, str]:
            each = Rate.of(lambda count: measure([*command, *photos[:count]]), 1, len(photos))
            boxes = np.array([found["box"] for found in each.long.result["detections"]])
            right = (match_in_order(iou(boxes[:, None], truth), 0.5) >= 0).sum()
            return each.wall_ms / 1000, f"{right} of {len(truth)} found, {len(boxes) - right} false"

        seconds, found = rate(EDGE_HERD, "count", "--json", "--model", model)
        for form, file in FORMS.items():
            their_seconds, their_found = rate(
                *self._peer, "stills", self._work / "theirs" / file.format("tiles"), threshold
            )
            yield row(
                f"A 12 MP still, against SAHI with {form}",
                "s",
                seconds,
                their_seconds,
                f"{found}; {their_found}",
            )

    def _ours(self, model: object, scene: object, frames: int, cameras: int = 1) -> Rate:
        run = partial(measure_daemon, self._port, model, cameras=cameras)
        return Rate.of(lambda count: run(self._media / f"{scene}-{count}.mp4"), SHORT, frames)

    def _theirs(self, model: Path, scene: object, frames: int) -> Rate:
        command = [*self._peer, "count", model]
        return Rate.of(lambda count: measure([*command, self._media / f"{scene}-{count}.mp4"]), SHORT, frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="the Python of an environment with the peers")
    parser.add_argument("--work", type=Path, default=ROOT / "build/speed", help="keeps the inputs")
    parser.add_argument("--only", choices=("host", "video", "still"), help="and leave the docs alone")
    options, rows = parser.parse_args(), []
    work, peer = options.work.absolute(), [options.peer, str(Path(__file__).with_name("peer.py"))]
    # The peers install and report nothing. OpenVINO sends no usage figures where it sees CI.
    os.environ |= {
        "YOLO_OFFLINE": "true",
        "YOLO_AUTOINSTALL": "false",
        "YOLO_CONFIG_DIR": str(work),
        "CI": "true",
    }
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or both sides would compile at each start
    work.mkdir(parents=True, exist_ok=True)
    prepare(work, peer)
    with tempfile.TemporaryDirectory() as folder:
        (broker := Mosquitto(Path(folder))).start()
        try:
            for job in [options.only] if options.only else ["host", "video", "still"]:
                rows += getattr(Jobs(work, peer, broker.port), job)()
        finally:
            broker.stop()
    print(text := table(("Job", "Ours", "Peer", "Ratio", "Counted (ours; the peer's)"), rows))
    if not options.only:
        DOCS.write_text(
            re.sub(r"(?s)(<!-- speed -->\n).*?(\n<!-- end -->)", rf"\1{text}\2", DOCS.read_text())
        )


if __name__ == "__main__":
    main()
