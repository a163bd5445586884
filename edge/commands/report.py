"""`edge-herd report`: the stored history, for a farmer or a vet."""

import argparse
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from edge.core.console import table
from edge.core.errors import UserError
from edge.daemon.device_folder import addressed_folder, device_of
from edge.daemon.installation import site_config
from edge.report.history.folder import PAGE_FILE, write_report
from edge.report.history.summary import open_history
from edge.report.messages import as_json
from edge.store.store_file import STORE_FILE

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> None:
    config = site_config(options.config)
    folder = addressed_folder(config)
    site = config.reported_site(folder)
    if not config.path:
        site.device = device_of(folder) or site.device
    if not site.history_file.exists():
        if not config.history.enabled:
            raise UserError(f"{config.path}: keeps no history; remove `history = false`, and reload")
        if not (folder / STORE_FILE).exists():
            raise UserError(
                f"{folder}: holds no history; give the daemon's configuration, and run as its user. "
                "A dry run, or a recording with no broker, stores nothing"
            )
        log.warning("%s: holds no history yet; it begins when this release of the daemon runs", folder)
    with open_history(site, options.since, options.until) as reader:
        summary, days = reader.summary(), reader.period.days
        out = options.out or Path(f"report-{days[0]}-to-{days[-1]}")
        if options.out or not options.json:
            write_report(out, summary, reader, options.force)
    for note in summary["notes"]:
        log.warning("%s", note)
    if options.json:
        print(as_json(summary))
    else:
        print(table(("Camera", "What", "Result", "Watched"), _overview(summary)))
        print(f"The report is {out / PAGE_FILE}, with its CSV files beside it.")


def _overview(summary: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    for name, camera in summary["cameras"].items():
        count = camera["count"]
        result = "unknown" if count["mean"] is None else f"{count['mean']:g} on average"
        yield name, "animals in view", result, _watched_text(count["watched_percent"], count["mean"])
        for gate, totals in camera["gates"].items():
            result = "unknown" if totals["in"] is None else f"{totals['in']} in, {totals['out']} out"
            yield name, f"gate {gate}", result, _watched_text(totals["watched_percent"], totals["in"])


def _watched_text(percent: float, result: float | None) -> str:
    return "under 0.1%" if not percent and result is not None else f"{percent:g}%"
