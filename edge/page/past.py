"""Has the stored history rendered for a browser."""

import os
import subprocess
import sys
import threading
from pathlib import Path

from edge.core.errors import UserError
from edge.report.history.site import ReportedSite

SPANS = ("7d", "4w", "1y")
RENDER_WAIT_S = 120
MOST_WAITING = 2  # of the server's four threads, so that the live counts are still served
_PACKAGES = Path(__file__).parents[2]


class HistoryRenderer:
    """Runs one process at a time. Reading a year takes memory and time that the cameras must not miss."""

    def __init__(self) -> None:
        self._places, self._running = threading.Semaphore(MOST_WAITING), threading.Lock()

    def render(self, site: ReportedSite | None, form: str, since: str) -> bytes:
        """Return the `report` or its `charts` as HTML. Raise KeyError if there is no such thing."""
        if not site or since not in SPANS:
            raise KeyError(since)
        if not self._places.acquire(blocking=False):
            raise UserError("The device is busy with another report. Try again in a moment.")
        try:
            with self._running:
                done = subprocess.run(
                    [sys.executable, "-m", "edge.report.history", form, since],
                    input=site.model_dump_json().encode(),
                    capture_output=True,
                    cwd=_PACKAGES,  # which Python searches first
                    env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                    timeout=RENDER_WAIT_S,
                )
        except subprocess.TimeoutExpired:
            raise UserError("The report took too long. Try a shorter period.") from None
        finally:
            self._places.release()
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise UserError(f"There is no report: {reason or 'it was stopped'}")
        return done.stdout
