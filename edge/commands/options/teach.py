"""The options of `edge-herd teach`."""

import argparse
from pathlib import Path

from edge.commands.options.model import add_class_option
from edge.core.console import within
from edge.core.disk.outputs import add_force_option, output_folder


def add_teach_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    teach = commands.add_parser("teach", help="fit expert to a site from about five marked pictures")
    teach.epilog = (
        "First get pictures with --offer, and correct them in LabelMe. Then learn from them with --out."
    )
    teach.add_argument(
        "path",
        type=Path,
        metavar="PATH",
        help="pictures with LabelMe files or a points.csv; with --offer, a video or a folder of frames",
    )
    step = teach.add_mutually_exclusive_group(required=True)
    step.add_argument("--out", type=output_folder, metavar="MODEL", help="learn, and write this model folder")
    step.add_argument(
        "--offer",
        type=output_folder,
        metavar="DIR",
        help="write the frames that would teach most here, with the model's guess marked",
    )
    teach.add_argument(
        "--frames", type=within(int, 3, 30), default=5, metavar="N", help="how many to offer (default: 5)"
    )
    teach.add_argument(
        "--model", default="expert", help="expert, or a model folder made from it (default: expert)"
    )
    add_class_option(teach, "learn a label as a known class, as in goat=sheep; dog=other leaves it out")
    teach.add_argument(
        "--trust-guesses",
        action="store_true",
        help="also learn from the model's guesses that nobody has changed",
    )
    teach.add_argument("--json", action="store_true", help="print the result as one JSON line")
    add_force_option(teach)
