"""A simulated year of twelve cameras: history's size, and the time that the installed command takes."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from edge.store.history.history_file import HISTORY_FILE, open_to_write, write
from edge.store.history.records import HistoryBatch, PastEvent, Series
from tests.rigs.delivery import written
from tests.simulation.past import write_past


def written_bytes(path: Path, cameras: int, with_crossing: bool) -> float:
    """Return what one commit writes, journal included."""
    readings = {Series(str(camera), str(kind)): 1.0 for camera in range(cameras) for kind in range(7)}
    fields = {"gate": "door", "direction": "in", "class": "cattle", "tag": None}
    with closing(open_to_write(path)) as database:
        before, start = written(), int(time.time())
        for now in range(start, start + 200 * 60, 60):
            batch = HistoryBatch([PastEvent("crossing", now, "0" * 32, "0", True, fields)] * with_crossing)
            batch.add_readings(readings, now, now + 60)
            write(database, batch)
        return (written() - before) / 200


def main(folder: Path, cameras: int) -> None:
    if not (folder / "state").exists():
        names = write_past(folder / "state", time.time(), 400, cameras, cows=300)
        tables = "".join(f'[cameras."{name}"]\nsource = "rtsp://192.0.2.10"\n' for name in names)
        (folder / "site.toml").write_text(f'device = "north-farm"\nstate_dir = "state"\n{tables}')
    print(f"history: {(folder / 'state' / HISTORY_FILE).stat().st_size / 1e6:.0f} MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name, with_crossing in (("minute", False), ("event", True)):
            kilobytes = written_bytes(Path(scratch, name), cameras, with_crossing) / 1e3
            print(f"written each {name}: {kilobytes:.0f} kB")
    for since in ("7d", "1y"):
        command = [Path(sys.executable).with_name("edge-herd"), "report", folder / "site.toml"]
        started = time.monotonic()
        process = subprocess.Popen(
            [*command, "--since", since, "--out", folder / since, "--force"], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        figures = {
            "cpu_s": usage.ru_utime + usage.ru_stime,
            "wall_s": time.monotonic() - started,
            "page_mb": (folder / since / "report.html").stat().st_size / 1e6,
        }
        print(since, json.dumps({name: round(value, 1) for name, value in figures.items()}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=12)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the history and the reports here")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(options.keep or Path(scratch), options.cameras)
