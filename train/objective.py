"""What a training step minimises: the head's own loss, and the distance to a teacher."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from train.losses.anchor_free import anchor_free_loss
from train.losses.anchors import anchor_loss
from train.losses.common import Targets
from train.networks.heads import AnchorFreeHead
from train.networks.network import Network, network_input

LOSS_NAMES = ("box", "class", "dfl_or_objectness", "distillation")


class Objective(nn.Module):
    def __init__(self, network: Network, teacher: Network | None = None):
        super().__init__()
        self.network = network
        self.distillation = None if teacher is None else Distillation(network, teacher)

    def forward(self, pictures: Tensor, targets: Targets) -> Tensor:
        """The losses named in LOSS_NAMES."""
        images, head = network_input(pictures), self.network.head
        features = self.network.features(images)
        maps = head(features)
        distance = self.distillation(images, features) if self.distillation else images.new_zeros(())
        with torch.autocast(images.device.type, enabled=False):
            if isinstance(head, AnchorFreeHead):
                return torch.cat((anchor_free_loss(head, maps, targets), distance[None]))
            # The anchor loss is about a thirtieth of the anchor-free one.
            return torch.cat((anchor_loss(head, maps, targets), distance[None] / 30))


class Distillation(nn.Module):
    """Matches the neck's maps to a teacher's, at the strides that both have.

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

    def forward(self, images: Tensor, features: list[Tensor]) -> Tensor:
        with torch.no_grad():
            wanted = self._teacher[0].features(images)[-self._levels :]
        distances = [
            F.mse_loss(_standardised(adapter(ours)), _standardised(theirs))
            for adapter, ours, theirs in zip(self.adapters, features[-self._levels :], wanted, strict=True)
        ]
        return torch.stack(distances).sum()


def _standardised(maps: Tensor) -> Tensor:
    return F.batch_norm(maps.float(), None, None, training=True)
