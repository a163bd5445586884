"""A model's classes, input size and thresholds. Checkpoints and model folders both carry them."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from edge.detect.models.backbone import PublishedBackbone
from edge.detect.tiles import InputShape

Share = Annotated[float, Field(gt=0, le=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Side = Annotated[int, Field(ge=32, le=4096)]


class IntervalWeights(BaseModel):
    """What each reason for doubt adds to the two margins of a count, by the name of its signal."""

    model_config = ConfigDict(frozen=True)

    too_many: dict[str, Weight]
    too_few: dict[str, Weight]


class ModelCard(BaseModel):
    model_config = ConfigDict(frozen=True)

    network: str
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    input_width: Side = 640
    input_height: Side = 640
    input_multiple: Annotated[int, Field(gt=0)] | None = 32  # None: only the full input size is accepted
    takes_batches: bool = True
    score_threshold: Share = 0.25
    nms_iou: Share = 0.5
    row_limit: int | None = None  # a cap built into a foreign graph; ours have none
    # In input pixels. If animals are shorter than the first, the detector zooms until they reach the second.
    min_length: Annotated[float, Field(ge=0)] = 12
    best_length: Annotated[float, Field(gt=0)] = 24
    max_zoom: Annotated[float, Field(ge=1, le=4)] = 1  # above 1, it gains from enlarging a small picture
    crowd_weight: Annotated[float, Field(ge=0, le=1)] = 0  # 0: only boxes count; 1: only the crowd count
    backbone: PublishedBackbone | None = None  # published weights that the model needs besides its own
    interval: IntervalWeights | None = None  # None: not calibrated, so its counts have no interval

    @property
    def input_shape(self) -> InputShape:
        return InputShape(self.input_width, self.input_height, self.input_multiple)
