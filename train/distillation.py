"""Learning from a teacher's features. Unlike detections, they suit any preset and any classes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from train.networks.network import Network, TransformerBackbone
from train.networks.vision_transformer import WIDTH, VisionTransformer

TOKENS_GAIN = 4.0
TRANSFORMER_SEES_ONE_IN = 4  # pictures, since it costs more than the student's whole step

Teacher = Network | VisionTransformer


class Distillation(nn.Module):
    """Matches the neck's maps to the teacher's at the strides that both have, and the backbone's to its
    tokens, if it has any."""

    def __init__(self, student: Network, teacher: Teacher):
        super().__init__()
        self._teacher = [teacher.eval().requires_grad_(False)]  # in a list, to stay out of the saved weights
        theirs = teacher.level_channels if isinstance(teacher, Network) else []
        coarsest_first = zip(reversed(student.level_channels), reversed(theirs), strict=False)
        self.adapters = nn.ModuleList(nn.Conv2d(*widths, 1) for widths in reversed(list(coarsest_first)))
        self.token_adapter = None
        if isinstance(teacher, VisionTransformer) or isinstance(teacher.backbone, TransformerBackbone):
            self.token_adapter = nn.Sequential(
                nn.Conv2d(sum(student.level_channels[-2:]), WIDTH, 1), nn.SiLU(), nn.Conv2d(WIDTH, WIDTH, 1)
            )

    def forward(self, images: Tensor, levels: dict[str, Tensor], features: list[Tensor]) -> Tensor:
        shown = len(images) if self.token_adapter is None else -(-len(images) // TRANSFORMER_SEES_ONE_IN)
        their_levels, their_features = self._taught(images[:shown])
        coarsest_first = zip(self.adapters[::-1], features[::-1], their_features[::-1], strict=False)
        distances = [_distance(adapter(ours[:shown]), theirs) for adapter, ours, theirs in coarsest_first]
        if self.token_adapter is not None:
            ours = torch.cat((levels["s16"][:shown], F.interpolate(levels["s32"][:shown], scale_factor=2)), 1)
            distances.append(TOKENS_GAIN * _distance(self.token_adapter(ours), their_levels["tokens"]))
        return torch.stack(distances).sum()

    @torch.no_grad()
    def _taught(self, images: Tensor) -> tuple[dict[str, Tensor], list[Tensor]]:
        (teacher,) = self._teacher
        if isinstance(teacher, VisionTransformer):
            return {"tokens": teacher(images)}, []
        levels = teacher.backbone(images)
        return levels, teacher.neck(levels)


def _distance(ours: Tensor, theirs: Tensor) -> Tensor:
    """Between maps whose channels are each standardised."""
    ours, theirs = (F.batch_norm(maps.float(), None, None, training=True) for maps in (ours, theirs))
    return F.mse_loss(ours, theirs)
