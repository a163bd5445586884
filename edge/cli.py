"""The `edge-herd` command. A command's module is imported only when it runs, so `--help` is instant."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

from edge.commands.options.model import add_model_arguments
from edge.commands.options.report import add_report_command
from edge.commands.options.survey import add_survey_arguments
from edge.commands.options.tally import add_tally_command
from edge.commands.options.teach import add_teach_command
from edge.core.console import MODEL_HELP, run_command, within
from edge.core.disk.outputs import add_force_option, output_folder, output_table


def main(arguments: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are small, and its workers spin
    parser = argparse.ArgumentParser("edge-herd", description="Counts livestock and publishes the counts.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="run the daemon on a simulated farm, with its own broker")
    demo.add_argument("--seconds", type=within(float, 0.1), default=30, metavar="N", help="(default: 30)")
    demo.add_argument("--model", default="herd", help=f"{MODEL_HELP} (default: herd)")

    count = commands.add_parser("count", help="count in photos, folders and videos")
    count.add_argument("paths", nargs="+", type=Path, metavar="PATH")
    count.add_argument("--json", action="store_true", help="print one JSON line per photo or frame")
    count.add_argument("--csv", type=output_table, metavar="FILE", help="also write a row per picture")
    count.add_argument("--save", type=output_folder, metavar="DIR", help="write marked copies")
    count.add_argument(
        "--threshold", type=within(float, 0.001, 1), help="lowest score to count (default: the model's own)"
    )

    run = commands.add_parser("run", help="the daemon: count and publish over MQTT")
    run.add_argument("config", nargs="?", type=Path, metavar="CONFIG", help="a TOML file")
    run.add_argument("--source", help="rtsp://, http://, /dev/video0, csi://0, a video, a folder or a .jsonl")
    run.add_argument("--broker", metavar="URL", help="mqtt://host:1883; without one, messages are printed")
    run.epilog = "A recording or a broker in place of CONFIG's makes the run a trial, which stores nothing."
    run.add_argument("--dry-run", action="store_true", help="print the messages; send and store nothing")

    survey = commands.add_parser("survey", help="count each animal of one drone flight once")
    add_survey_arguments(survey)

    add_tally_command(commands)
    add_teach_command(commands)
    add_report_command(commands)

    fetch = commands.add_parser("fetch", help="get expert's backbone ahead of time; as root, for all users")
    fetch.add_argument("--from", dest="source", type=Path, metavar="FILE", help="take it from this file")

    defaults = {count: "expert for photos, herd for videos", run: "herd", survey: "expert"}
    for command, default in defaults.items():
        add_model_arguments(command, default)
    add_force_option(count, survey)
    _add_device_commands(commands)
    for name, command in commands.choices.items():
        command.set_defaults(handler=partial(_run_module, name))
    return run_command(parser, arguments)


def _add_device_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    doctor = commands.add_parser("doctor", help="check cameras, broker, model, GPU, clock and permissions")

    install = commands.add_parser("install", help="set up the systemd service; safe to run again")
    install.add_argument("--source", help="the camera, for the first configuration")
    install.add_argument("--broker", metavar="URL", help="the broker, for the first configuration")
    install.add_argument(
        "--page",
        action=argparse.BooleanOptionalAction,
        help="open the set-up page to the farm's network, with a password (default: ask, the first time)",
    )
    install.add_argument(
        "--root", type=Path, default=Path("/"), metavar="DIR", help="install into a mounted image instead"
    )

    reset = commands.add_parser("reset", help="zero the gate totals, also while the daemon runs")
    reset.add_argument("--camera", metavar="NAME", help="only this camera's")

    reload = commands.add_parser("reload", help="apply a changed configuration to the running daemon")

    config_help = "a TOML file (default: the service's)"
    for command in (doctor, reset, reload):
        command.add_argument("config", nargs="?", type=Path, metavar="CONFIG", help=config_help)

    schemas = commands.add_parser("schemas", help="write the JSON Schemas of the MQTT messages")
    schemas.add_argument("folder", type=Path, metavar="DIR")
    add_force_option(schemas)


def _run_module(name: str, options: argparse.Namespace) -> int | None:
    return import_module(f"edge.commands.{name}").run(options)
