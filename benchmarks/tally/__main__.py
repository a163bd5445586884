"""`edge-herd tally` on made videos with known counts, beside Ultralytics' ObjectCounter on the same model."""

import argparse
import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from statistics import mean

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from benchmarks.speed.__main__ import OFFLINE
from benchmarks.tally.cutouts import cutouts
from benchmarks.tally.videos import Scene, frames, scenes
from edge.core.console import table
from edge.core.disk.files import staged_file
from edge.detect.backend import BOXES, INPUT, SCORES
from edge.detect.models.model import open_model
from edge.detect.onnx.graph_builder import GraphBuilder
from edge.report.files.copies import video_writer
from tests.conftest import ROOT

OURS = sys.executable, "-c", "import sys, edge.cli; sys.exit(edge.cli.main())", "tally", "--json"


def video_of(scene: Scene, options: argparse.Namespace) -> Path:
    path = options.work / f"{scene.kind}-{scene.seed}-{scene.animals}-{scene.zoom}.mp4"
    if not path.exists():
        animals = cutouts(scene.kind, options.data, options.work, options.sam)
        grounds = sorted((options.data / "empty_ground/images/val").iterdir())
        with staged_file(path) as partial, video_writer(partial, "", "superfast", 23) as write:
            for number, picture in enumerate(frames(scene, animals, grounds)):
                write(picture, number / scene.fps)
    return path


def herd_for_peer(path: Path) -> Path:
    """Write `herd` with the input and output of an Ultralytics export, so that both sides use one network."""
    herd = open_model("herd")
    graph = herd.graph("int8", for_cpu=True)
    model = compose.add_prefix(
        onnx.load(graph) if isinstance(graph, Path) else onnx.load_from_string(graph), "h/"
    )
    build = GraphBuilder(model, "peer")
    add = build.add
    levels = add("Round", add("Mul", add("Transpose", "images", perm=[0, 2, 3, 1]), np.float32(255)))
    add("Cast", levels, to=TensorProto.UINT8, output=f"h/{INPUT}")
    nodes = [*build.take_nodes(), *model.graph.node]
    low, high = build.slice(f"h/{BOXES}", 0, 2), build.slice(f"h/{BOXES}", 2, 4)
    centres = add("Mul", add("Add", low, high), np.float32(0.5))
    rows = add("Concat", centres, add("Sub", high, low), f"h/{SCORES}", axis=2)
    add("Transpose", rows, perm=[0, 2, 1], output="output0")
    ends = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("images", [1, 3, 384, 640]), ("output0", None))
    ]
    model.graph.CopyFrom(
        helper.make_graph([*nodes, *build.take_nodes()], "herd", ends[:1], ends[1:], model.graph.initializer)
    )
    names = str(dict(enumerate(herd.card.classes)))
    helper.set_model_props(
        model, {"names": names, "imgsz": "[384, 640]", "task": "detect", "stride": "32", "batch": "1"}
    )
    onnx.save(model, path)
    return path


def result_of(*command: object) -> dict:
    """Run a counter, and return its JSON line with the CPU time that it took."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1]) | {
        "cpu": sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the public sets")
    parser.add_argument("--videos", type=int, default=20, metavar="N", help="run only the first N")
    parser.add_argument(
        "--seed", type=int, default=200, help="of the first video; those under 200 were for tuning"
    )
    parser.add_argument("--peer", help="the Python of an environment with ultralytics, lap and onnxruntime")
    parser.add_argument("--sam", default="facebook/sam2.1-hiera-tiny")
    parser.add_argument(
        "--work", type=Path, default=ROOT / "build/tally", help="keeps the cut-outs and videos"
    )
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    os.environ |= OFFLINE | {"YOLO_CONFIG_DIR": str(options.work.absolute())}
    peer = options.peer and (
        options.peer,
        Path(__file__).with_name("peer.py"),
        herd_for_peer(options.work / "herd.onnx"),
        0.1,
    )
    rows, errors = [], {}
    for scene in scenes(options.seed)[: options.videos]:
        ours = result_of(*OURS, video := video_of(scene, options))
        theirs = result_of(*peer, video)["net"] if peer else np.nan
        rows.append(
            (
                scene.kind,
                scene.net,
                ours["net"],
                ours["interval"],
                ours["counted_by"],
                theirs,
                f"{ours['cpu']:.0f}",
            )
        )
        errors.setdefault(scene.kind.split("-")[0], []).append(
            abs(np.array((ours["net"], theirs)) / scene.net - 1)
        )
        print(*rows[-1], file=sys.stderr, flush=True)
    print(table(("Video", "True net", "Ours", "Interval", "Counted by", "ObjectCounter", "Our CPU s"), rows))
    for view, each in errors.items():
        print("{}: mean error {:.1%}; ObjectCounter {:.1%}".format(view, *map(mean, zip(*each, strict=True))))


if __name__ == "__main__":
    main()
