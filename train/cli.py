"""The `edge-train` command."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from edge.core.console import MANY_PATHS, PRECISIONS, name_pair, run_command, within
from edge.core.disk.outputs import add_force_option, output_folder
from train.commands import handlers
from train.recipes import RECIPES

SAM = "facebook/sam2.1-hiera-tiny"
_ANY_MODEL = "a starter, a model folder, a checkpoint, an Ultralytics .onnx file, or a Hugging Face detector"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "edge-train", description="From a farm's own footage to a trained detector."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_data_commands(subparsers)
    _add_training_commands(subparsers)
    _add_judging_commands(subparsers)
    parser.set_defaults(extra="train")
    return run_command(parser, arguments)


def _add_data_commands(subparsers: Any) -> None:
    frames = subparsers.add_parser("frames", help="take the frames worth labelling from videos")
    frames.add_argument("paths", metavar="VIDEO", help="videos, or folders of them", **MANY_PATHS)
    frames.add_argument("--out", type=output_folder, required=True, metavar="DIR")
    frames.add_argument("--every", type=within(int, 1), default=90, metavar="N", help="(default: 90)")
    frames.set_defaults(handler=handlers.frames)

    label = subparsers.add_parser("label", help="write pre-labels beside pictures, to correct in LabelMe")
    label.add_argument("paths", metavar="PATH", help="pictures, or folders of them", **MANY_PATHS)
    label.add_argument(
        "--model", default="herd", help=f"{_ANY_MODEL} such as facebook/detr-resnet-50 (default: herd)"
    )
    label.add_argument(
        "--classes", nargs="+", default=[], metavar="NAME", help="(default: livestock and body parts)"
    )
    label.add_argument("--threshold", type=within(float, 0.001, 1), help="(default: the model's own)")
    label.add_argument("--out", type=output_folder, metavar="DIR", help="label copies in this folder instead")
    label.set_defaults(handler=handlers.label)

    imports = subparsers.add_parser("import", help="labels in any format to a checked, split dataset")
    imports.add_argument(
        "sources",
        metavar="SOURCE",
        help="LabelMe, CVAT, Label Studio, Roboflow, VOC, COCO, VisDrone, YOLO or points",
        **MANY_PATHS,
    )
    imports.add_argument("--out", type=output_folder, required=True, metavar="DATASET")
    imports.add_argument(
        "--rename",
        type=name_pair,
        nargs="+",
        action="extend",
        default=[],
        metavar="OLD=NEW",
        help="OLD= drops the class",
    )
    choice = imports.add_mutually_exclusive_group()
    choice.add_argument(
        "--split",
        type=_shares,
        metavar="8:1:1",
        help="split afresh, such as 7:3 (default: the source's split made leak-free, else 8:1:1)",
    )
    choice.add_argument("--keep-split", action="store_true", help="keep the source's split even if it leaks")
    imports.add_argument("--ignore-flights", action="store_true", help="keep only near-duplicates together")
    imports.add_argument(
        "--tile", type=_side, default=640, metavar="PIXELS", help="for pictures over 1080p (default: 640)"
    )
    imports.add_argument(
        "--boxes-from", metavar="MODEL", help=f"give training points boxes now, from {SAM} or any detector"
    )
    imports.add_argument(
        "--parts-from", metavar="MODEL", help="give training animals heads and legs from this model"
    )
    imports.add_argument("--seed", type=within(int, 0), default=0)
    imports.set_defaults(handler=handlers.import_)

    simulate = subparsers.add_parser("simulate", help="draw labelled pictures of the simulated farm")
    simulate.set_defaults(handler=handlers.simulate)

    paste = subparsers.add_parser("paste", help="make dense herds from the animals of training pictures")
    paste.add_argument("data", metavar="D", help="datasets with boxes", **MANY_PATHS)
    paste.add_argument("--cut-with", default=SAM, metavar="MODEL", help=f"a SAM 2 model (default: {SAM})")
    paste.set_defaults(handler=handlers.paste, extra="label")

    add_force_option(imports, simulate, paste)
    for command in (simulate, paste):
        command.add_argument("--out", type=output_folder, required=True, metavar="DATASET")
        command.add_argument(
            "--pictures", type=within(int, 1), default=300, metavar="N", help="(default: 300)"
        )


def _add_training_commands(subparsers: Any) -> None:
    fit = subparsers.add_parser("fit", help="train; the same command resumes a run that was stopped")
    fit.add_argument("--model", default="ccs-yolov8n", metavar="NAME", help="a preset (default: ccs-yolov8n)")
    fit.add_argument(
        "--start",
        metavar="WEIGHTS",
        help="scratch, a starter, a checkpoint or an Ultralytics .pt file (default: the starter that fits)",
    )
    fit.set_defaults(handler=handlers.fit)

    distil = subparsers.add_parser(
        "distil", help="from a site's unlabelled footage to an INT8 model; the same command resumes"
    )
    distil.add_argument("footage", metavar="FOOTAGE", help="videos, photos, or folders of them", **MANY_PATHS)
    distil.add_argument("--out", type=output_folder, required=True, metavar="MODEL")
    distil.add_argument(
        "--teacher", default="expert", metavar="M", help="the model that labels the footage (default: expert)"
    )
    distil.add_argument(
        "--start", default="herd", metavar="M", help="the model that learns from it (default: herd)"
    )
    distil.add_argument(
        "--minutes",
        type=within(float, 0.01, 1440),
        default=15,
        metavar="N",
        help="about how long the whole command takes (default: 15)",
    )
    distil.set_defaults(handler=handlers.distil)

    compare = subparsers.add_parser(
        "compare", help="train several presets under one budget, over several seeds"
    )
    compare.add_argument("--models", nargs="+", action="extend", required=True, metavar="NAME")
    compare.add_argument("--seeds", type=within(int, 1, 100), default=3, metavar="N", help="(default: 3)")
    compare.add_argument("--start", default="scratch", metavar="WEIGHTS", help="(default: scratch)")
    compare.add_argument("--json", action="store_true", help="print every run's figures as JSON")
    compare.set_defaults(handler=handlers.compare)

    add_force_option(fit, distil, compare)
    for command in (fit, compare):
        command.add_argument(
            "--data", required=True, metavar="D", help="datasets, merged by class name", **MANY_PATHS
        )
        command.add_argument("--out", type=output_folder, required=True, metavar="RUN")
        text = "how often each set is drawn, such as 3 1 (default: by their sizes)"
        command.add_argument("--shares", type=within(float, 0.001), nargs="+", metavar="X", help=text)
        command.add_argument("--recipe", choices=RECIPES, help="(default: default; for expert, expert)")
        for flag, kind, metavar, text in (
            ("--epochs", within(int, 1), "N", "(default: the recipe's, unless --minutes)"),
            ("--minutes", within(float, 0.01), "M", "a time budget; the schedule fits itself to it"),
            ("--batch", within(int, 1, 4096), "N", "pictures a step, over all processes (default: 16)"),
            ("--size", _side, "PIXELS", "the model's input (default: 640)"),
            ("--crop", _side, "PIXELS", "a training picture's side (default recipe: half the size)"),
            ("--lr", within(float, 1e-7, 1), "RATE", "(default: the recipe's)"),
            ("--teacher", str, "WEIGHTS", "distil from a checkpoint or an Ultralytics .pt file"),
        ):
            command.add_argument(flag, type=kind, metavar=metavar, help=text)
        command.add_argument("--seed", type=within(int, 0, 2**31), default=0)
        command.add_argument(
            "--validations", type=within(int, 1), metavar="N", help="evenly spaced over the run (default: 4)"
        )
        command.add_argument("--fp32", action="store_true", help="no mixed precision")
        command.add_argument(
            "--compile",
            action="store_true",
            help="for long GPU runs: use torch.compile; not exactly repeatable",
        )


def _add_judging_commands(subparsers: Any) -> None:
    score = subparsers.add_parser("eval", help="score a model, and find the threshold that counts best")
    score.add_argument("model", metavar="MODEL", help=_ANY_MODEL)
    score.add_argument("--data", required=True, metavar="D", **MANY_PATHS)
    score.add_argument("--split", choices=("train", "val", "test", "all"), help="(default: val)")
    score.add_argument("--precision", choices=PRECISIONS, help="of a model folder (default: the fastest)")
    score.add_argument("--threshold", type=within(float, 0.001, 1), help="score at this one")
    threshold = score.add_mutually_exclusive_group()
    threshold.add_argument("--keep-threshold", action="store_true", help="score at the model's own (default)")
    threshold.add_argument(
        "--store-threshold",
        action="store_true",
        help="score at the one that counts best, and store it in the model",
    )
    score.set_defaults(handler=handlers.evaluate)

    models = subparsers.add_parser("models", help="list the presets with their parameters and GFLOPs")
    models.add_argument("--classes", type=within(int, 1, 10_000), default=6, metavar="N", help="(default: 6)")
    models.set_defaults(handler=handlers.models)

    explain = subparsers.add_parser("explain", help="draw Grad-CAM: what the network looked at")
    explain.add_argument("model", metavar="MODEL", help="a starter, a checkpoint or a model folder")
    explain.add_argument("paths", metavar="PATH", help="pictures, or folders of them", **MANY_PATHS)
    explain.add_argument(
        "--class", dest="class_name", metavar="NAME", help="(default: each class that is found)"
    )
    explain.add_argument("--out", type=output_folder, required=True, metavar="DIR")
    add_force_option(explain)
    explain.set_defaults(handler=handlers.explain)

    for command in (score, models):
        command.add_argument("--json", action="store_true", help="print the figures as JSON")


def _side(text: str) -> int:
    if not text.isdecimal() or int(text) % 32 or not 64 <= int(text) <= 4096:
        raise argparse.ArgumentTypeError(f"must be a multiple of 32 from 64 to 4096, not {text}")
    return int(text)


def _shares(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(":")]
    if len(parts) not in (2, 3) or not all(part.isdecimal() for part in parts) or not int(parts[0]):
        raise argparse.ArgumentTypeError(
            f"must be train:val or train:val:test, such as 7:3 or 8:1:1, not {text}"
        )
    return [int(part) for part in parts]


if __name__ == "__main__":  # torchrun starts a module
    sys.exit(main())
