"""Named sets of hyper-parameters."""

import math
from dataclasses import dataclass, replace
from typing import Literal

_MIN_CROP = 160


@dataclass(frozen=True)
class Recipe:
    epochs: int | None = 100  # None: until the time is up
    validations: int = 4  # evenly spaced, the last at the end
    batch: int = 16  # pictures a step, over all processes
    accumulate_to: int = 16  # pictures between weight updates

    size: int = 640  # the long side of a picture as the model will see it in the field
    crop: int = 320  # the side of a training picture
    # Small crops never hold a near animal whole, so some steps take fewer pictures at full size.
    full_size_every: int = 4
    full_size_heights: tuple[float, ...] = (1.0,)  # as shares of their width

    counting_loss: bool = False  # scores say that an animal is there, not how well its box fits
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: float = 0.005
    fine_tuning_rate: float = 0.001  # when the run starts from trained weights
    adapter_rate_factor: float = 0.2  # for the adapters in a pretrained backbone
    frozen_backbone: bool = False  # with every BatchNorm's statistics, so that less is forgotten
    final_rate_factor: float = 0.01
    momentum: float = 0.937
    weight_decay: float = 0.05
    warmup_epochs: float = 1
    average_ramp_steps: float = 2000  # how soon the weight average becomes slow

    mosaic: float = 0.7  # probability
    plain_last_share: float = 0  # of the run, without mosaic
    scales: tuple[float, float] = (0.3, 1.4)
    cover: float = 0.0  # the least share of its window that a picture fills; padding teaches nothing
    min_animal: float = 0.0  # pixels below which a picture's usual animal is not shrunk
    aim: float = 0.8  # probability that a crop is placed on an animal
    stretch: float = 1.2
    flip_vertical: float = 0.0
    quarter_turn: float = 0.12  # stands in for views from above
    tilt: float = 0.0  # probability of a turn by up to 45 degrees
    grey: float = 0.08  # stands in for infrared
    negative: float = 0.0  # of the grey pictures; stands in for a thermal camera
    flaws: float = 0.0  # probability of each: bars, bad light, blur, noise
    hsv_gains: tuple[float, float, float] = (0.015, 0.6, 0.4)
    set_balance: float = 0.7  # a merged set is drawn in proportion to its size to this power


_PAPERS = Recipe(
    validations=20,
    accumulate_to=64,
    crop=640,
    optimiser="sgd",
    learning_rate=0.01,
    fine_tuning_rate=0.01,
    weight_decay=5e-4,
    warmup_epochs=3,
    mosaic=1.0,
    scales=(0.5, 1.5),
    aim=0.0,
    stretch=1.0,
    quarter_turn=0.0,
    grey=0.0,
    hsv_gains=(0.015, 0.7, 0.4),
    set_balance=1.0,
)

# For a model that must work on farms that it never saw. It needs a long run, so a GPU.
_STARTER = Recipe(
    epochs=200,
    validations=1,
    batch=64,
    accumulate_to=64,
    crop=640,
    fine_tuning_rate=0.003,
    average_ramp_steps=1500,
    mosaic=0.7,
    scales=(0.3, 1.6),
    cover=0.85,
    min_animal=9,
    aim=0.5,
    stretch=1.35,
    quarter_turn=0.2,
    tilt=0.25,
    grey=0.18,
    negative=0.15,
    flaws=0.15,
    hsv_gains=(0.03, 0.6, 0.4),
)

# The same for a CPU's hours, in which a network cannot learn so much variety.
_STARTER_CPU = replace(
    _STARTER,
    batch=16,
    accumulate_to=16,
    crop=320,
    counting_loss=True,
    fine_tuning_rate=0.004,
    warmup_epochs=0.5,
    scales=(0.5, 1.3),
    aim=0.65,
    stretch=1.25,
    quarter_turn=0.12,
    tilt=0.12,
    grey=0.15,
    flaws=0.08,
    hsv_gains=(0.02, 0.6, 0.4),
)

# For `expert`, whose backbone already knows animals, and which must meet them at any scale.
_EXPERT = replace(
    _STARTER,
    epochs=40,
    batch=32,
    accumulate_to=32,
    size=896,
    crop=448,
    full_size_every=2,
    full_size_heights=(9 / 16, 9 / 16, 3 / 4, 1.0),
    learning_rate=0.003,
    fine_tuning_rate=0.001,
    average_ramp_steps=800,
    mosaic=0.35,
    scales=(0.45, 1.6),
    min_animal=10,
    aim=0.4,
    stretch=1.3,
    flaws=0.18,
)

# For minutes on one site's frames, whose view and scale will not change.
_SITE = replace(
    _STARTER_CPU,
    batch=8,
    accumulate_to=8,
    full_size_heights=(9 / 16,),
    fine_tuning_rate=0.002,
    frozen_backbone=True,
    average_ramp_steps=300,
    mosaic=0.3,
    scales=(0.7, 1.3),
    aim=0.5,
    stretch=1.15,
    quarter_turn=0,
    tilt=0,
    grey=0.1,
    flaws=0.04,
)

RECIPES = {
    "expert": _EXPERT,
    "default": Recipe(),
    "starter": _STARTER,
    "starter-cpu": _STARTER_CPU,
    "site": _SITE,
    "starter-side": replace(_STARTER, scales=(0.2, 1.3), cover=0.7, quarter_turn=0, tilt=0.1, negative=0),
    "ccs-paper": replace(_PAPERS, epochs=300, plain_last_share=10 / 300),
    "ema-paper": replace(_PAPERS, epochs=100, flip_vertical=0.5),
}


def adjusted_recipe(
    name: str,
    epochs: int | None,
    timed: bool,
    batch: int | None,
    size: int | None,
    crop: int | None,
    learning_rate: float | None,
    multiple: int = 32,
) -> Recipe:
    """Return the named recipe with a user's changes. Sides are rounded up to the `multiple`."""
    recipe = RECIPES[name]
    size, batch = size or recipe.size, batch or recipe.batch
    usual_crop = max(size * recipe.crop // recipe.size // 32 * 32, min(size, _MIN_CROP))
    if learning_rate:
        recipe = replace(recipe, learning_rate=learning_rate, fine_tuning_rate=learning_rate)
    return replace(
        recipe,
        epochs=epochs or (None if timed else recipe.epochs),
        batch=batch,
        accumulate_to=batch if recipe.accumulate_to == recipe.batch else recipe.accumulate_to,
        size=math.ceil(size / multiple) * multiple,
        crop=math.ceil((crop or usual_crop) / multiple) * multiple,
    )
