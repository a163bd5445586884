"""Trains the small model on the teacher's labels, and keeps it from forgetting its other classes."""

from dataclasses import replace
from pathlib import Path

from edge.detect.models.model import Model
from groundtruth.classes import in_classes
from groundtruth.dataset import Dataset, merge
from groundtruth.formats.yolo import read_yolo
from train.data.simulated import write_simulated
from train.fitting.fit import TrainingRun
from train.fitting.plan import TrainingPlan
from train.machine import training_machine
from train.models.checkpoint import BEST, Checkpoint
from train.recipes import adjusted_recipe

# Simulated cattle and sheep are mixed in, since a species that is never seen is soon never found.
SIMULATED_PICTURES, SIMULATED_SHARE = 30, 0.15


def train_student(site: Dataset, start: Model, minutes: float, folder: Path) -> Checkpoint:
    """Train on the site's training split. A run that was stopped resumes from `folder`."""
    if not (simulated := folder / "simulated").exists():
        write_simulated(simulated, SIMULATED_PICTURES)
    data = merge([site, in_classes(read_yolo(simulated / "data.yaml"), site.classes)])
    card = start.card.model_copy(update={"classes": tuple(data.classes)})
    plan = TrainingPlan(
        card.network,
        adjusted_recipe("site", None, True, None, card.input_width, None, None),
        minutes=minutes,
        start=str(start.path.resolve()),
        shares=(1 - SIMULATED_SHARE, SIMULATED_SHARE),
    )
    with training_machine() as machine:
        run = TrainingRun(
            plan, replace(data, samples=data.split("train")), folder / "run", machine, force=True
        )
        run.train()
    return Checkpoint(Checkpoint.load(run.out / BEST).network, card)
