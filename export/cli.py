"""The `edge-export` command. Each handler imports what it needs, so `--help` is instant."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from edge.core.console import MANY_PATHS, MODEL_HELP, PRECISIONS, run_command, table, within
from edge.core.disk.outputs import add_force_option, output_folder
from edge.core.errors import UserError

log = logging.getLogger(__name__)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "edge-export", description="Makes deployable models, and checks that they still count."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    onnx = commands.add_parser("onnx", help="write a model folder with FP32 and FP16 graphs")
    onnx.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="a run's folder, a .safetensors file, or an .onnx file from Ultralytics",
    )
    onnx.add_argument("--out", type=output_folder, required=True, metavar="MODEL")
    onnx.set_defaults(handler=_onnx, extra="train")

    calibrate = commands.add_parser("calibrate", help="add INT8, if it stays within budget")
    calibrate.add_argument(
        "--images",
        required=True,
        metavar="PATH",
        help="photos, folders or videos from the site",
        **MANY_PATHS,
    )
    calibrate.add_argument(
        "--data", metavar="D", help="also check mAP50 on this dataset's validation split", **MANY_PATHS
    )
    calibrate.add_argument(
        "--out", type=output_folder, metavar="MODEL", help="(default: the model's own folder)"
    )
    calibrate.set_defaults(handler=_calibrate)

    engine = commands.add_parser("engine", help="build the TensorRT engine on this device")
    engine.add_argument("--precision", choices=PRECISIONS, help="(default: the fastest that works)")
    engine.add_argument(
        "--shape",
        choices=("wide", "full", "tiles"),
        nargs="+",
        default=["wide"],
        help="wide: 16:9 frames (default); full: other proportions; tiles: a closer look at small animals",
    )
    engine.set_defaults(handler=_engine)

    verify = commands.add_parser("verify", help="compare the checkpoint, each precision and each engine")
    verify.add_argument(
        "--data",
        required=True,
        metavar="D",
        help="labelled pictures; their validation split, if they have one",
        **MANY_PATHS,
    )
    verify.add_argument(
        "--against", metavar="OLD", help="also fail unless the labels show that it may replace this model"
    )
    verify.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        default=[],
        metavar="NAME",
        help="with --against: the classes that the site has (default: all of the old model's)",
    )
    verify.set_defaults(handler=_verify)

    bench = commands.add_parser("bench", help="time each precision on this machine")
    bench.add_argument(
        "--seconds", type=within(float, 0.1, 3600), default=6, metavar="N", help="for each (default: 6)"
    )
    bench.set_defaults(handler=_bench)

    for command in (calibrate, engine, verify, bench):
        command.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    for command in (calibrate, verify):
        command.add_argument(
            "--split", choices=("train", "val", "test", "all"), help="of --data (default: val)"
        )
        for flag, text in (
            ("--budget", "mAP50 that may be lost (default: 0.01, one point)"),
            ("--count-budget", "change in the total count (default: 0.01)"),
        ):
            command.add_argument(flag, type=within(float, 0, 0.5), default=0.01, metavar="SHARE", help=text)
    for command in (engine, verify, bench):
        command.add_argument(
            "--state-dir",
            type=Path,
            metavar="DIR",
            help="the daemon's state directory, which holds the engines",
        )
    for command in (verify, bench):
        command.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_force_option(onnx, calibrate)
    return run_command(parser, arguments)


def _onnx(options: argparse.Namespace) -> None:
    from export.commands.convert import export_onnx

    graphs = export_onnx(options.checkpoint, options.out, options.force).manifest.graphs
    if not graphs["fp16"].usable:
        log.warning("FP16 will not be used: %s", graphs["fp16"].check["fault"])
    print(f"{options.out}: {', '.join(name for name, graph in graphs.items() if graph.usable)}")
    if "int8" not in graphs:
        log.info("next, for INT8: edge-export calibrate %s --images PATH", options.out)


def _calibrate(options: argparse.Namespace) -> None:
    from edge.capture.sources import media_files
    from edge.detect.models.model import fetch_model
    from export.budget import Budget
    from export.commands.calibrate import calibrate
    from groundtruth.sources import read_for_scoring

    model = fetch_model(options.model)
    if model.foreign and not options.out:
        raise UserError(f"{options.model}: INT8 needs a model folder; name one with --out")
    files = [file for path in options.images for file in media_files(path)]
    labelled = read_for_scoring(options.data, options.split) if options.data else None
    out, name = options.out or model.path, ", ".join(map(str, options.images[:3]))
    budget = Budget(options.budget, options.count_budget)
    figures = calibrate(model, files, name, out, budget, labelled, options.force)
    rows = []
    for target, row in figures.items():
        changes = f"{0 - 100 * row['loss']:+.1f}", f"{row['count_change']:+.1%}"
        rows.append((target, row["pictures"], row["animals"], *changes, len(row["float_layers"])))
    measure = figures["cpu"]["measure"]
    print(table(("INT8 for", "pictures", "animals", f"{measure} points", "count", "float layers"), rows))
    print(f"\n{out}: INT8 is within budget")


def _engine(options: argparse.Namespace) -> None:
    from edge.detect.models.model import fetch_model
    from export.commands.engine import build_engines

    print(build_engines(fetch_model(options.model), options.precision, options.shape, options.state_dir))


def _verify(options: argparse.Namespace) -> int:
    from edge.detect.models.model import fetch_model
    from export.budget import Budget
    from export.commands.verify import verification_table, verify
    from groundtruth.sources import read_for_scoring

    budget = Budget(options.budget, options.count_budget)
    if options.classes and options.against is None:
        raise UserError("--classes: is for comparing two models; add --against OLD, or leave it out")
    model, labelled = fetch_model(options.model), read_for_scoring(options.data, options.split)
    old = None if options.against is None else fetch_model(options.against)
    reports = verify(model, labelled, budget, options.state_dir, old, options.classes)
    print(json.dumps(reports) if options.json else verification_table(reports))
    return 1 if any(report["fault"] for report in reports) else 0


def _bench(options: argparse.Namespace) -> None:
    from edge.detect.models.model import fetch_model
    from export.commands.bench import bench, bench_text

    report = bench(fetch_model(options.model), options.seconds, options.state_dir)
    print(json.dumps(report) if options.json else bench_text(report))
