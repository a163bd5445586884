"""The options that choose a model, which `count`, `run` and `survey` share."""

import argparse
from typing import TYPE_CHECKING

from edge.core.console import MODEL_HELP, PRECISIONS, name_pair
from edge.core.errors import UserError
from edge.core.species import check_alias

if TYPE_CHECKING:
    from edge.detect.detector import Detector
    from edge.herd.tally import Livestock


def add_model_arguments(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--model", help=f"{MODEL_HELP} (default: {default})")
    parser.add_argument(
        "--precision", choices=PRECISIONS, help="(default: the fastest that passed its check)"
    )
    parser.add_argument("--cpu", action="store_true", help="leave the GPU alone")
    add_class_option(parser, "count a model's class as a known one, as in goat=sheep")


def add_class_option(parser: argparse.ArgumentParser, text: str) -> None:
    parser.add_argument(
        "--class",
        dest="aliases",
        type=name_pair,
        action="append",
        default=[],
        metavar="NAME=KNOWN",
        help=text,
    )


def class_aliases(options: argparse.Namespace) -> dict[str, str]:
    try:
        return {name: check_alias(target) for name, target in options.aliases}
    except ValueError as error:
        raise UserError(f"--class: {error}") from None


def load_model(options: argparse.Namespace, quick: bool = False) -> tuple["Detector", "Livestock"]:
    """Load the model that the user named, or else the quick starter or the most accurate one."""
    from edge.detect.loading import load_detector
    from edge.detect.models.defaults import HERD, most_accurate
    from edge.detect.models.model import fetch_model
    from edge.herd.tally import Livestock

    name = options.model or (HERD if quick else most_accurate(options.precision, download=True))
    model = fetch_model(name)
    livestock = Livestock(name, model.card.classes, class_aliases(options), model.name)
    return load_detector(model, options.precision, cpu=options.cpu), livestock
