"""The options of `edge-herd tally`."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from edge.commands.options.model import add_model_arguments
from edge.core.disk.outputs import add_force_option, output_folder


def add_tally_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    tally = commands.add_parser("tally", help="count the animals that go through a gate in a video")
    tally.epilog = "Positions are fractions of the first frame, from its top left corner."
    tally.add_argument(
        "videos",
        nargs="+",
        type=Path,
        metavar="VIDEO",
        help="several are the parts of one recording, in order",
    )
    for option, names, text in (
        ("--gate", "X1,Y1,X2,Y2", "the gate's two posts (default: where the animals pass)"),
        ("--inside", "X,Y", 'any point on the "in" side (default: where most animals go)'),
    ):
        tally.add_argument(option, type=_fractions(names), metavar=names, help=text)
    tally.add_argument(
        "--out", type=output_folder, metavar="DIR", help="write the proof: video, CSV and page"
    )
    tally.add_argument("--json", action="store_true", help="print the result as one JSON line")
    add_model_arguments(tally, "herd, checked by expert")
    add_force_option(tally)


def _fractions(names: str) -> Callable[[str], list[float]]:
    """Return an argparse type for as many fractions as there are names."""

    def parse(text: str) -> list[float]:
        try:
            numbers = [float(part) for part in re.findall(r"[^\s,;()\[\]]+", text)]
        except ValueError:
            numbers = []
        if len(numbers) != len(names.split(",")):
            raise argparse.ArgumentTypeError(f"needs the numbers {names}, each like 0.5, not {text!r}")
        if not all(0 <= number <= 1 for number in numbers):
            raise argparse.ArgumentTypeError(
                "takes fractions of the frame, from 0 to 1; divide pixels by its size"
            )
        return numbers

    return parse
