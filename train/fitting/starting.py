"""Loads the weights that a run starts from, and its teacher."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor

from edge.core.errors import UserError
from edge.detect.models.model import model_path, starter_names
from edge.teach.labels.dataset import nearest_class
from train.models.checkpoint import Checkpoint
from train.models.foreign_weights import read_ultralytics
from train.networks.heads import AnchorFreeHead, AnchorHead
from train.networks.network import Network
from train.networks.presets import EXPERT

log = logging.getLogger(__name__)

SCRATCH = "scratch"


def read_network(name: str) -> tuple[Network, Sequence[str]]:
    """Return the network and classes of a starter, checkpoint, model folder or Ultralytics .pt file."""
    path = model_path(name)
    if path.suffix.lower() == ".pt":
        return read_ultralytics(path)
    checkpoint = Checkpoint.load(path)
    return checkpoint.network, checkpoint.card.classes


def read_teacher(name: str, student: Network) -> Network:
    teacher = read_network(name)[0]
    if EXPERT in (teacher.architecture.family, student.architecture.family):
        raise UserError(
            "--teacher: `expert` teaches and learns by labels, not by features; "
            "label more pictures with `edge-train label --model`, and train on those"
        )
    return teacher


def load_starting_weights(network: Network, classes: Sequence[str], start: str | None) -> bool:
    """Load `start`, or else the starter that fits. Return True if any weights were loaded."""
    wanted = network.architecture
    # Opening `expert` may download its backbone, which the small networks have no use for.
    starters = [name for name in starter_names() if (name == EXPERT) == (wanted.family == EXPERT)]
    for name in [] if start == SCRATCH else [start] if start else starters:
        source, source_classes = read_network(name)
        if (source.architecture.family, source.architecture.width) == (wanted.family, wanted.width):
            share = _transfer(source, source_classes, network, classes)
            log.info("starting from %s, which gives %.0f%% of the weights", name, 100 * share)
            return True
        if start:
            raise UserError(
                f"{start}: a network of another family or size; choose a --model like it, or --start scratch"
            )
    log.info("starting from scratch")
    return False


def _transfer(
    source: Network, source_classes: Sequence[str], target: Network, classes: Sequence[str]
) -> float:
    """Copy every tensor that fits, matching classes by name. Return the share of weights copied."""
    theirs, ours = source.state_dict(), target.state_dict()
    anchored = isinstance(target.head, AnchorHead)
    kinds = [nearest_class(name, source_classes) for name in classes]
    # A head's last convolution has a row for each class; in all but YOLOv8's, after five others.
    rows = [*range(5), *(None if kind is None else 5 + kind for kind in kinds)]
    rows = kinds if isinstance(target.head, AnchorFreeHead) else rows
    copied = 0
    for name, tensor in ours.items():
        module = name.rpartition(".")[0]
        by_class = module.startswith("head.predict.") or (
            module.startswith("head.scores.") and module.endswith(".2")
        )
        if name not in theirs:
            continue
        if by_class and theirs[f"{module}.weight"].shape[1] == ours[f"{module}.weight"].shape[1]:
            copied += _copy_rows(theirs[name], tensor, rows, groups=3 if anchored else 1)
        elif not by_class and theirs[name].shape == tensor.shape:
            copied += tensor.copy_(theirs[name]).numel()
    return copied / sum(tensor.numel() for tensor in ours.values())


@torch.no_grad()
def _copy_rows(source: Tensor, target: Tensor, rows: Sequence[int | None], groups: int) -> int:
    source, target = source.unflatten(0, (groups, -1)), target.unflatten(0, (groups, -1))
    return sum(
        target[:, row].copy_(source[:, old]).numel() for row, old in enumerate(rows) if old is not None
    )
