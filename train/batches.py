"""Training batches. Each is a function of the seed and its step, so a resumed run sees the same ones."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from edge.detections import Detections
from train.data.augment import Augmenter
from train.data.dataset import Sample
from train.losses.common import Targets
from train.machine import Machine
from train.plan import Plan


class Batches(torch.utils.data.Dataset):
    def __init__(self, samples: Sequence[Sample], plan: Plan, machine: Machine):
        self._augmenter = Augmenter(samples, plan.recipe, machine.cache_bytes, plan.shares)
        if machine.loader_processes:
            self._augmenter.fill_cache()
        self._recipe, self._seed, self._rank = plan.recipe, plan.seed, machine.rank
        self._pictures = max(plan.recipe.batch // machine.ranks, 1)

    def __getitem__(self, key: tuple[int, bool]) -> tuple[Tensor, Targets]:
        step, mosaic = key
        recipe, side, count = self._recipe, self._recipe.crop, self._pictures
        if recipe.full_size_every and step % recipe.full_size_every == recipe.full_size_every - 1:
            side, count = recipe.size, max(round(count * (side / recipe.size) ** 2), 1)
        rng = np.random.default_rng((self._seed, self._rank, step))
        pictures, truths = zip(
            *(self._augmenter.picture(rng, side, mosaic) for _ in range(count)), strict=True
        )
        truth = Detections.joined(list(truths))
        owners = np.repeat(np.arange(count), [len(each) for each in truths])
        return torch.from_numpy(np.stack(pictures)), Targets(
            *map(torch.from_numpy, (owners, truth.classes, truth.boxes, truth.scores > 0))
        )
