"""The weights that a run starts from."""

import logging
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from edge.detect.model import model_path, starter_names
from edge.errors import UserError
from edge.species import meaning_of
from train.checkpoint import Checkpoint
from train.data.dataset import find_class
from train.distillation import Teacher
from train.foreign_weights import read_ultralytics
from train.networks.heads import AnchorHead
from train.networks.network import Network, TransformerBackbone
from train.networks.vision_transformer import VisionTransformer

log = logging.getLogger(__name__)

SCRATCH = "scratch"
DINOV2, _PUBLISHED_FILE = "facebook/dinov2-small", "model.safetensors"


def read_network(name: str) -> tuple[Network, Sequence[str]]:
    """A starter, a checkpoint, a model folder or an Ultralytics .pt file, with its classes."""
    path = model_path(name)
    if path.suffix.lower() == ".pt":
        return read_ultralytics(path)
    checkpoint = Checkpoint.load(path)
    return checkpoint.network, checkpoint.card.classes


def read_teacher(name: str) -> Teacher:
    """What `read_network` reads, or DINOv2 as it is published."""
    if name != DINOV2 and not (model_path(name) / "config.json").exists():
        return read_network(name)[0]
    _load_dinov2(transformer := VisionTransformer(), name)
    return transformer


def load_starting_weights(network: Network, classes: Sequence[str], start: str | None) -> bool:
    """With no `start`, takes the starter that fits, if one does. Gives whether any weights were loaded."""
    wanted = network.architecture
    if isinstance(network.backbone, TransformerBackbone) and start != SCRATCH and not _is_ours(start):
        if start is None:
            raise UserError(f"this network needs pre-trained weights; add --start {DINOV2} to download them")
        _load_dinov2(network.backbone.transformer, start)
        return False  # the neck and head are new
    for name in [] if start == SCRATCH else [start] if start else starter_names():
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


def _is_ours(start: str | None) -> bool:
    return start is not None and (path := model_path(start)).exists() and not (path / "config.json").exists()


def _load_dinov2(transformer: VisionTransformer, start: str) -> None:
    from huggingface_hub import hf_hub_download

    try:
        local = Path(start, _PUBLISHED_FILE)
        file = local if local.exists() else hf_hub_download(start, _PUBLISHED_FILE)
        transformer.load_published(safetensors.torch.load_file(file))
    except (OSError, ValueError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
        reason = " ".join(str(error).split())[:200]
        raise UserError(f"{start}: gives no DINOv2-small weights ({reason}); use {DINOV2}") from None


def _transfer(
    source: Network, source_classes: Sequence[str], target: Network, classes: Sequence[str]
) -> float:
    theirs, ours = source.state_dict(), target.state_dict()
    anchored = isinstance(target.head, AnchorHead)
    kinds = [_nearest_class(name, source_classes) for name in classes]
    # A head's last convolution has a row for each class: with anchors, after five others, for each anchor.
    rows = [*range(5), *(None if kind is None else 5 + kind for kind in kinds)] if anchored else kinds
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


def _nearest_class(name: str, classes: Sequence[str]) -> int | None:
    """The same class, else its species, so that `calf` and `yak` start as `cattle`."""
    if (kind := find_class(name, classes)) is not None:
        return kind
    species = meaning_of(name).species
    return find_class("cattle" if species == "yak" else species, classes) if species else None


@torch.no_grad()
def _copy_rows(source: Tensor, target: Tensor, rows: Sequence[int | None], groups: int) -> int:
    source, target = source.unflatten(0, (groups, -1)), target.unflatten(0, (groups, -1))
    return sum(
        target[:, row].copy_(source[:, old]).numel() for row, old in enumerate(rows) if old is not None
    )
