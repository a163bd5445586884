"""What a training step minimises: the head's own loss, and the distance to a teacher."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from edge.species import meaning_of
from train.losses.anchor_free import anchor_free_loss
from train.losses.anchors import anchor_loss
from train.losses.common import Targets
from train.networks import vision_transformer
from train.networks.heads import AnchorFreeHead
from train.networks.network import Network, TransformerBackbone, network_input

LOSS_NAMES = ("box", "class", "dfl_or_objectness", "distillation")
TOKENS_GAIN = 4.0


class Objective(nn.Module):
    def __init__(self, network: Network, teacher: Network | None = None, classes: Sequence[str] = ()):
        super().__init__()
        self.network = network
        self.distillation = None if teacher is None else Distillation(network, teacher)
        self._part_classes = [kind for kind, name in enumerate(classes) if meaning_of(name).part]
        self._run_networks = self._maps_and_distance

    def compile_networks(self) -> None:
        """The losses stay as they are: their shapes change with every batch."""
        self._run_networks = torch.compile(self._maps_and_distance, dynamic=False)

    def forward(self, pictures: Tensor, targets: Targets) -> Tensor:
        """The losses named in LOSS_NAMES."""
        (maps, distance), head = self._run_networks(pictures), self.network.head
        with torch.autocast(pictures.device.type, enabled=False):
            if isinstance(head, AnchorFreeHead):
                return torch.cat((anchor_free_loss(head, maps, targets, self._part_classes), distance[None]))
            # The anchor loss is about a thirtieth of the anchor-free one.
            return torch.cat((anchor_loss(head, maps, targets), distance[None] / 30))

    def _maps_and_distance(self, pictures: Tensor) -> tuple[list[Tensor], Tensor]:
        images = network_input(pictures)
        levels = self.network.backbone(images)
        features = self.network.neck(levels)
        distance = self.distillation(images, levels, features) if self.distillation else images.new_zeros(())
        return self.network.head(features), distance


class Distillation(nn.Module):
    """Matches the neck's maps to a teacher's, at the strides that both have, and the backbone's to the
    teacher's tokens, if it has any.

    Comparing features, not detections, lets any preset teach any other, whatever their classes.
    """

    def __init__(self, student: Network, teacher: Network):
        super().__init__()
        self._teacher = [teacher.eval().requires_grad_(False)]  # in a list, to stay out of the saved weights
        self._levels = min(len(student.level_channels), len(teacher.level_channels))
        widths = (network.level_channels[-self._levels :] for network in (student, teacher))
        self.adapters = nn.ModuleList(
            nn.Conv2d(ours, theirs, 1) for ours, theirs in zip(*widths, strict=True)
        )
        self.token_adapter = None
        if isinstance(teacher.backbone, TransformerBackbone):
            width = vision_transformer.WIDTH
            self.token_adapter = nn.Sequential(
                nn.Conv2d(sum(student.level_channels[-2:]), width, 1), nn.SiLU(), nn.Conv2d(width, width, 1)
            )

    def forward(self, images: Tensor, levels: dict[str, Tensor], features: list[Tensor]) -> Tensor:
        # A transformer costs more than the student's whole step, so it sees half of each batch.
        shown = len(images) if self.token_adapter is None else -(-len(images) // 2)
        with torch.no_grad():
            their_levels = self._teacher[0].backbone(images[:shown])
            wanted = self._teacher[0].neck(their_levels)[-self._levels :]
        distances = [
            _distance(adapter(ours[:shown]), theirs)
            for adapter, ours, theirs in zip(self.adapters, features[-self._levels :], wanted, strict=True)
        ]
        if self.token_adapter is not None:
            ours = torch.cat((levels["s16"][:shown], F.interpolate(levels["s32"][:shown], scale_factor=2)), 1)
            distances.append(TOKENS_GAIN * _distance(self.token_adapter(ours), their_levels["tokens"]))
        return torch.stack(distances).sum()


def _distance(ours: Tensor, theirs: Tensor) -> Tensor:
    """Between maps whose channels are each standardised."""
    ours, theirs = (F.batch_norm(maps.float(), None, None, training=True) for maps in (ours, theirs))
    return F.mse_loss(ours, theirs)
