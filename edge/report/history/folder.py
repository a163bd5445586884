"""Writes a period's page and CSV files into a folder."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from edge.core.disk.files import staged_file
from edge.core.disk.origins import digest_of, origin_of, stamp
from edge.core.disk.outputs import check_replaceable
from edge.core.errors import UserError
from edge.report.files.spreadsheet import header_of
from edge.report.history.page import report_page
from edge.report.history.summary import PeriodReader
from edge.report.history.tables import COLUMNS, table_texts

PAGE_FILE = "report.html"


def write_report(folder: Path, summary: Mapping[str, Any], reader: PeriodReader, force: bool) -> None:
    """Replace the report of the same device and days, and refuse to replace anything else."""
    if folder.is_file():
        raise UserError(f"{folder}: is a file; give --out the name of a folder")
    origin = digest_of(f"{summary['device']}/{summary['since'][:10]}/{summary['until'][:10]}".encode())

    def objection(path: Path) -> str | None:
        found = origin_of(folder / PAGE_FILE)
        if not found or (path.name in COLUMNS and header_of(path) != [*COLUMNS[path.name]]):
            return "exists, and is not as `report` wrote it"
        return None if found == origin else "is the report of other days, or of another device"

    for name in (PAGE_FILE, *COLUMNS):
        check_replaceable(folder / name, objection, force)
    page = f"{report_page(summary, reader)}\n<!-- {stamp(origin)} -->\n"
    texts = {PAGE_FILE: [page], **dict(table_texts(summary, reader))}
    with ExitStack() as stack:  # so that a full disk leaves all the files as they were
        for name, pieces in texts.items():
            new = stack.enter_context(staged_file(folder / name))
            with new.open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.writelines(pieces)
    for name in COLUMNS.keys() - texts.keys():  # left by the report that this one replaces
        if (path := folder / name).is_file() and header_of(path) == [*COLUMNS[name]]:
            path.unlink()
