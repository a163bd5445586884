"""How the count error on one barn camera falls with corrected frames, from a model that never saw it.

DATA is `cattle_points`, imported with `--keep-split --boxes-from`; those boxes stand in for a person's.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from edge.core.console import table
from edge.report.files import review
from edge.teach.offering import FAINT_SHARE, doubt
from groundtruth.dataset import Sample
from groundtruth.evaluate import percent, predict, summarise
from groundtruth.formats.yolo import write_data_yaml, write_labels
from groundtruth.sources import read_source
from train.models.detectors import open_detector

CAMERA, STEPS, BATCH = "barn_aisle", 400, 8


def chosen_for_review(samples: list[Sample], model: str, frames: int, folder: Path) -> list[Sample]:
    detector = open_detector(model)
    threshold, kept = detector.card.score_threshold, review.Review(folder, 1e9)
    with patch.object(review, "MAX_FRAMES", frames):
        for sample in samples:
            found = detector.with_threshold(FAINT_SHARE * threshold).detect(picture := sample.read())
            found = found[found.classes == detector.card.classes.index("cattle")]
            kept.offer(
                sample.image.stem, picture, found, detector.card.classes, doubt(found.scores, threshold)
            )
    return [sample for sample in samples if (folder / f"{sample.image.stem}.jpg").exists()]


def fine_tuned(corrected: list[Sample], options: argparse.Namespace, folder: Path) -> Path:
    """A fifth of the frames are held out, to choose the threshold."""
    (pictures := folder / "corrected/images/train").mkdir(parents=True)
    for sample in corrected:
        write_labels(Path(shutil.copy(sample.image, pictures)), sample.boxes, sample.classes)
    write_data_yaml(folder / "corrected", ["cattle"], ["train"])
    epochs = STEPS // -(-round(0.8 * len(corrected)) // BATCH)
    for command in (
        "import corrected --split 8:2 --ignore-flights --out data",
        f"fit --data data --out run --model {options.preset} --start {options.model} --size 512 --lr 0.003 "
        f"--batch {BATCH} --epochs {epochs} --validations 1",
    ):
        subprocess.run(
            [sys.executable, "-m", "train.cli", *command.split()], cwd=folder, check=True, stdout=sys.stderr
        )
    return folder / "run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="parts")
    parser.add_argument("--preset", default="yolov5n-ema", help="that model's")
    options, rows = parser.parse_args(), []
    dataset = read_source(options.data)
    seen, unseen = (
        [s for s in dataset.split(split) if s.image.name.startswith(CAMERA)] for split in ("train", "val")
    )
    for frames in (0, 10, 30, 60):
        model, folder, corrected = options.model, options.out.absolute() / str(frames), []
        if frames:
            corrected = chosen_for_review(seen, model, frames, folder / "review")
            model = str(fine_tuned(corrected, options, folder))
        card = (detector := open_detector(model)).card
        report = summarise(predict(detector, unseen, dataset.classes), card.classes, card.score_threshold)
        count = report["count"]
        rows.append(
            (
                len(corrected),
                f"{count['found']} of {count['true']}",
                percent(count["error"]),
                percent(report["f1"]),
            )
        )
    print(table(("corrected frames", "counted", "count error %", "F1"), rows))


if __name__ == "__main__":
    main()
