"""Trains the small model on the teacher's labels, without letting it forget its other classes."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from edge.detect.models.card import ModelCard
from groundtruth.dataset import Dataset, Sample, merge
from groundtruth.formats.yolo import read_yolo
from train.data.simulated import write_simulated
from train.fitting.fit import TrainingRun
from train.fitting.plan import TrainingPlan
from train.machine import training_machine
from train.models.checkpoint import BEST, Checkpoint
from train.recipes import adjusted_recipe

log = logging.getLogger(__name__)

REHEARSAL_PICTURES, REHEARSAL_SHARE = 19, 0.1


def train_student(site: Dataset, start: str, card: ModelCard, minutes: float, folder: Path) -> Checkpoint:
    """Train from `start`, whose card is `card`, on the site's training split. A stopped run resumes."""
    if not (simulated := folder / "simulated").exists():
        write_simulated(simulated, REHEARSAL_PICTURES)
    data = merge([replace(site, samples=site.split("train")), read_yolo(simulated / "data.yaml")])
    recipe = adjusted_recipe("site", None, True, None, card.input_width, None, None)
    shares = (1 - REHEARSAL_SHARE, REHEARSAL_SHARE)
    plan = TrainingPlan(card.network, recipe, minutes=minutes, start=start, shares=shares)
    with training_machine() as machine:
        TrainingRun(plan, data, folder / "run", machine).train()
    network = Checkpoint.load(folder / "run" / BEST).network
    return Checkpoint(network, card.model_copy(update={"classes": tuple(data.classes), "interval": None}))
