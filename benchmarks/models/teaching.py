"""Teaches each scene of `cattle_points` from five training frames, and scores on its validation split.

Give it a run of `expert` that was trained without those scenes.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.capture.photos import write_photo
from edge.core.console import table
from edge.core.detections import Detections
from edge.detect.detector import Detector
from edge.detect.models.model import fetch_model
from edge.teach.fitting.network import SplitNetwork
from edge.teach.labels.dataset import Sample
from edge.teach.learning import learn_with
from edge.teach.marks import MarkedFrame
from edge.teach.metrics import CountScores, Pair
from groundtruth.evaluate import percent
from groundtruth.sources import read_source

SCENES = ("barn_aisle", "barn_fisheye", "yak_drone", "yak_pen")
FRAMES, CHOICES = 5, 4


def marked_frame(sample: Sample) -> MarkedFrame:
    picture = sample.read()
    boxes = sample.truth(picture.shape[1], picture.shape[0]).boxes
    return MarkedFrame(sample.image.name, picture, boxes, ["cattle"] * len(boxes))


def chosen_frames(training: Sequence[Sample], choice: int) -> list[MarkedFrame]:
    """Return five frames spread over the training split. No two choices share a frame."""
    rows = np.linspace(0, len(training) - 1, FRAMES * CHOICES).round().astype(int)
    return [marked_frame(training[row]) for row in rows[choice::CHOICES]]


def counted(detector: Detector, frames: Sequence[MarkedFrame]) -> list[Pair]:
    truths = (Detections.certain(frame.boxes, np.zeros(len(frame.boxes), int)) for frame in frames)
    return [(detector.detect(frame.picture), truth) for frame, truth in zip(frames, truths, strict=True)]


def figures(pairs: Sequence[Pair]) -> tuple[str | None, ...]:
    """Return the count error, F1, the interval's coverage and its half-width over the true count."""
    scores, truth = CountScores.of(pairs), np.array([len(truth) for _, truth in pairs])
    coverage = half_width = None
    if intervals := [found.doubt.interval(len(found)) for found, _ in pairs if found.doubt]:
        low, high = np.array(intervals).T
        coverage, half_width = ((low <= truth) & (truth <= high)).mean(), (high - low).sum() / 2 / truth.sum()
    return percent(scores.count_error), f"{scores.f1:.2f}", percent(coverage), percent(half_width)


def time_command(model: str, frames: Sequence[MarkedFrame]) -> str:
    """Run the whole command with nothing cached, and return its times."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, lines = Path(scratch, "frames"), ["image,x,y"]
        for number, frame in enumerate(frames):
            write_photo(folder / f"{number}.png", frame.picture)
            lines += [f"{number}.png,{x},{y}" for x, y in frame.boxes[:, :2]]
        (folder / "points.csv").write_text("\n".join(lines))
        program = "import sys, edge.cli; sys.exit(edge.cli.main())"
        arguments = ["teach", str(folder), "--model", model, "--out", f"{scratch}/model"]
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        subprocess.run([sys.executable, "-c", program, *arguments], check=False)
        after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic() - started
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return f"{cpu:.0f} CPU seconds, {wall:.0f} s by the clock, {after.ru_maxrss / 1000:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds cattle_points")
    parser.add_argument("--model", required=True)
    parser.add_argument("--cache", type=Path, default=Path("build/tokens"), help="for the backbone's tokens")
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=SCENES)
    parser.add_argument("--choices", nargs="+", type=int, choices=range(CHOICES), default=[0, 1, 2])
    parser.add_argument("--time", action="store_true", help="only time the command, on the first choice")
    options = parser.parse_args()
    dataset, model = read_source(options.data / "cattle_points"), fetch_model(options.model)
    training = {name: [each for each in dataset.split("train") if each.scene == name] for name in SCENES}
    if options.time:
        for scene in options.scenes:
            print(scene, time_command(options.model, chosen_frames(training[scene], options.choices[0])))
        return

    network = SplitNetwork(model, options.cache)
    untaught = Detector(model.card, network.backend(network.weights, len(model.card.classes)))
    rows: list[tuple[object, ...]] = []
    all_taught: list[Pair] = []
    for scene in options.scenes:
        validation = [marked_frame(each) for each in dataset.split("val") if each.scene == scene]
        rows.append((scene, "untaught", None, *figures(before := counted(untaught, validation))))
        for choice in options.choices:
            lesson = learn_with(network, chosen_frames(training[scene], choice))
            taught = Detector(lesson.card, network.backend(lesson.weights, len(lesson.card.classes)))
            pairs = before if lesson.objection else counted(taught, validation)
            all_taught += pairs
            name = f"choice {choice}{', refused' if lesson.objection else ''}"
            rows.append((scene, name, percent(lesson.after.count_error), *figures(pairs)))
            print(*rows[-1], *lesson.warnings, file=sys.stderr, flush=True)
    rows.append(("all", "taught", None, *figures(all_taught)))
    print(table(("", "", "own estimate %", "count error %", "F1", "in interval %", "half-width %"), rows))


if __name__ == "__main__":
    main()
