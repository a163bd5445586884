"""How often the daemon's total is `ok`, and how often it is then wrong, on real scenes as video.

python benchmarks/daemon/second_opinion.py ../shared/data --model HERD --check-with 'models/expert-no-{scene}'

Each validation picture of a scene is shown for some seconds, at a frame a second, and then cut to the next.
For a fair figure, give models that have not seen the scene; `{scene}` in a path stands for its name.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np

from edge.capture.settings import Fault
from edge.core.console import table
from edge.core.pictures import resized, size_of
from edge.detect.models.model import starter_names
from groundtruth.sources import read_for_scoring
from tests.helpers import write_video

SCENES = ("barn_aisle", "barn_fisheye", "yak_drone", "yak_pen")
WRONG = 0.35
COLUMNS = ("", "pictures", "checks", "alerts", "states", "ok", "ok, of the time", "by the checker")
COLUMNS += ("ok but wrong", "pictures with one", "error when ok")


def published(pictures: Sequence[np.ndarray], hold_s: int, models: dict[str, str]) -> dict[str, list[Any]]:
    """Run the daemon on the pictures as a video, and return its payloads by the last part of their topic."""
    width, height = (side // 2 * 2 for side in Counter(map(size_of, pictures)).most_common(1)[0][0])
    with tempfile.TemporaryDirectory() as folder:
        frames = (frame for each in pictures for frame in [resized(each, width, height)] * hold_s)
        video = write_video(Path(folder, "scene.mp4"), frames, rate=1)
        # The cuts would read as a camera that has been moved.
        camera = {"source": str(video), "skip_checks": get_args(Fault)} | models
        lines = [f"cameras.scene.{key} = {json.dumps(value)}" for key, value in camera.items()]
        (config := Path(folder, "site.toml")).write_text("\n".join(["page.enabled = false", *lines]))
        command = [Path(sys.executable).with_name("edge-herd"), "run", config, "--dry-run"]
        output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    payloads: dict[str, list[Any]] = {"event": []}
    for message in map(json.loads, output.splitlines()):
        payloads.setdefault(message["topic"].rpartition("/")[2], []).append(message["payload"])
    return payloads


def scores(payloads: dict[str, list[Any]], counts: np.ndarray, hold_s: int) -> tuple[object, ...]:
    """Score the states. A state stands until the next, so it is held against each picture that it spans."""
    states = payloads["state"]
    stamps = np.array([state["time"].rstrip("Z") for state in states], "datetime64[s]")
    seconds = np.arange(len(counts) * hold_s)
    standing = np.searchsorted((stamps - stamps[0]).astype(int), seconds, "right") - 1
    ok = np.array([state["status"] == "ok" for state in states])
    by_checker = np.array([state["counted_by"] == state["checked_by"] for state in states])
    truth, totals = counts.repeat(hold_s), np.array([state["total"] or 0 for state in states])
    misses, trusted = np.abs(totals[standing] - truth), ok[standing]
    wrong = trusted & (misses > WRONG * truth)
    return (
        len(counts),
        payloads["system"][-1]["cameras"]["scene"]["checks"],
        sum(each.get("flag") == "needs_teaching" and each["state"] == "raised" for each in payloads["event"]),
        len(states),
        f"{ok.mean():.0%}",
        f"{trusted.mean():.0%}",
        f"{by_checker[standing].mean():.0%}",
        len(set(standing[wrong])),
        len(set(seconds[wrong] // hold_s)),
        f"{misses[trusted].sum() / max(truth[trusted].sum(), 1):.0%}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="herd")
    parser.add_argument("--check-with", default="expert")
    parser.add_argument("--scenes", nargs="+", default=SCENES)
    parser.add_argument("--hold", type=int, default=30, metavar="SECONDS", help="(default: 30)")
    options = parser.parse_args()
    samples, rows = read_for_scoring([options.data / "cattle_points"]).samples, []
    for scene in options.scenes:
        chosen = [sample for sample in samples if sample.scene == scene]
        pictures = [sample.read() for sample in chosen]
        counts = np.array([len(each.truth(*size_of(p))) for each, p in zip(chosen, pictures, strict=True)])
        models = {
            key: name if name in starter_names() else str(Path(name.format(scene=scene)).absolute())
            for key, name in (("model", options.model), ("check_with", options.check_with))
        }
        rows.append((scene, *scores(published(pictures, options.hold, models), counts, options.hold)))
    print(table(COLUMNS, rows))


if __name__ == "__main__":
    main()
