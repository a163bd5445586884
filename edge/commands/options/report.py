"""The options of `edge-herd report`."""

import argparse
from pathlib import Path

from edge.core.disk.outputs import add_force_option, output_folder


def add_report_command(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    report = commands.add_parser("report", help="the stored history, as a page and CSV files")
    add = report.add_argument
    add("config", nargs="?", type=Path, metavar="CONFIG", help="a TOML file (default: the service's)")
    add("--since", default="7d", metavar="WHEN", help="24h, 7d, 4w, 1y, or a date: 2027-03-01 (default: 7d)")
    add("--until", metavar="DATE", help="the last day (default: today)")
    add("--out", type=output_folder, metavar="DIR", help="(default: report-FIRST-to-LAST; none with --json)")
    add("--json", action="store_true", help="print the report as one line of JSON")
    add_force_option(report)
