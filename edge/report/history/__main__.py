"""Renders for the daemon's page, in a process of its own, so that no camera waits for Python's lock.

The arguments are the form and the span, and standard input has the site as JSON.
"""

import os
import sys

from edge.core.errors import UserError
from edge.report.history.page import charts_fragment, report_page
from edge.report.history.site import ReportedSite
from edge.report.history.summary import open_history


def main(form: str, since: str) -> None:
    os.nice(3)  # the cameras come first, but a device that they keep busy must still answer
    with open_history(ReportedSite.model_validate_json(sys.stdin.buffer.read()), since) as reader:
        summary = reader.summary()
        text = report_page(summary, reader) if form == "report" else charts_fragment(summary)
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (UserError, OSError) as error:
        sys.exit(str(error))
