"""The training loop."""

import csv
import io
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from edge.core.console import progress
from edge.core.disk.files import write_atomically
from edge.core.errors import UserError
from edge.detect.detector import Detector
from edge.detect.models.card import ModelCard
from edge.detect.models.model import MANIFEST
from groundtruth.dataset import Dataset
from groundtruth.evaluate import percent, predict, summarise
from train.data.preparing import training_samples
from train.fitting.batches import Batches
from train.fitting.objective import LOSS_NAMES, Objective
from train.fitting.optimiser import Optimiser, WeightAverage
from train.fitting.plan import TrainingPlan
from train.fitting.plots import plot_batch, plot_confusion, plot_curves, plot_log
from train.fitting.starting import load_starting_weights, read_teacher
from train.losses.common import Targets
from train.machine import Machine
from train.models.checkpoint import BEST, LAST, Checkpoint
from train.models.detectors import open_detector
from train.models.torch_backend import TorchBackend
from train.networks import presets
from train.networks.network import Network

log = logging.getLogger(__name__)

SAVE_EVERY_S = 60
MIN_WARMUP_STEPS = 50
SCORE_NAMES = ("map50", "map50_95", "f1", "count_error")


@dataclass
class RunProgress:
    """All that a resumed run needs besides tensors."""

    fine_tuning: bool = False
    step: int = 0
    updates: int = 0
    seconds: float = 0
    validations: int = 0
    best_fitness: float | None = None
    loss_sums: list[float] = field(default_factory=lambda: [0.0] * len(LOSS_NAMES))
    summed_steps: int = 0
    log: list[dict[str, Any]] = field(default_factory=list)


class TrainingRun:
    def __init__(
        self, plan: TrainingPlan, dataset: Dataset, out: Path, machine: Machine, force: bool = False
    ):
        """With `force`, a run that cannot be resumed is replaced."""
        self.plan, self.dataset, self.out, self.machine = plan, dataset, out, machine
        recipe, samples = plan.recipe, dataset.split("train")
        if not any(len(sample.classes) for sample in samples):
            raise UserError("the training split has no labels; check the data with `edge-train import`")
        architecture = presets.preset(plan.model)
        is_expert = architecture.family == presets.EXPERT
        self.card = ModelCard(
            network=plan.model,
            classes=tuple(dataset.classes),
            input_width=recipe.size,
            input_height=recipe.size,
            input_multiple=architecture.input_multiple,
            **(presets.EXPERT_CARD if is_expert else {}),
        )
        self.identity = plan.identity(dataset)
        try:
            saved = self._saved_run()
        except UserError:
            if not force:
                raise
            saved = None

        torch.manual_seed(plan.seed)
        self.network = Network(architecture, len(dataset.classes))
        self.network.load_published(self.card.backbone)
        self.progress = RunProgress(**saved.notes["progress"]) if saved else RunProgress()
        if not saved:
            self.progress.fine_tuning = load_starting_weights(self.network, dataset.classes, plan.start)
        # Weights from scratch hold nothing to keep.
        self._frozen = recipe.frozen_backbone and self.progress.fine_tuning
        if self._frozen:
            self.network.backbone.requires_grad_(False)
        if machine.from_leader(self.progress.step) != self.progress.step:
            raise UserError(f"{out}: differs between the machines; give all of them the same shared folder")
        teacher = read_teacher(plan.teacher, self.network).to(machine.device) if plan.teacher else None
        self.objective = Objective(self.network, teacher, dataset.classes, recipe.counting_loss)
        self.objective.to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = Optimiser(self.objective, recipe, self.progress.fine_tuning)
        self.average = WeightAverage(self.network, recipe.average_ramp_steps)
        self.scaler = torch.amp.GradScaler(machine.device.type, enabled=machine.dtype == torch.float16)
        if saved:
            self._resume(saved)

        prepared = out / "prepared" / f"{self.identity['data']}-{recipe.size}"
        box_source = None if is_expert else lambda: open_detector("herd")  # `expert` learns from points
        samples = training_samples(dataset, prepared, recipe.size, box_source)
        self.steps_per_epoch = math.ceil(len(samples) / recipe.batch)
        self.batches = Batches(samples, plan, machine, architecture.input_multiple)

    def train(self) -> None:
        state, machine = self.progress, self.machine
        if state.validations == self.plan.recipe.validations:
            log.info("%s has already finished", self.out)
            return
        machine.wait_for_all()  # so that no process takes the leader's first save for a run to resume
        if machine.is_leader:
            self._save()
            pictures, targets = self.batches[0, True]
            plot_batch(self.out / "batch.jpg", pictures.numpy(), targets, self.card.classes)
        model: torch.nn.Module = self.objective.train()
        for module in model.modules() if self._frozen else ():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.eval()
        if self.plan.compiled:
            self.objective.compile_networks()
        if machine.ranks > 1:
            model = torch.nn.parallel.DistributedDataParallel(model)
        started, saved_at = None, state.seconds
        shape = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
        with (
            self.batches.loader(self._batch_keys(), self.out) as loader,
            progress(
                None,
                "training",
                total=1,
                initial=self._share_done(),
                bar_format=shape,
                disable=None if machine.is_leader else True,
            ) as bar,
        ):
            for pictures, targets in loader:
                updated = self._step(model, pictures, targets)
                started = started or time.monotonic() - state.seconds  # compiling is not training
                state.seconds = machine.from_leader(time.monotonic() - started)
                bar.update(self._share_done() - bar.n)
                marks = int(self._share_done() * self.plan.recipe.validations)
                validate = marks > state.validations
                state.validations = marks
                if machine.is_leader and (validate or state.step % self.steps_per_epoch == 0):
                    self._log(self._validate() if validate else {})
                finished = self._share_done() == 1
                if machine.is_leader and (finished or (updated and state.seconds - saved_at > SAVE_EVERY_S)):
                    self._save()
                    saved_at = state.seconds
                if finished:
                    break

    def _share_done(self, step: int | None = None) -> float:
        """Return the share of the run that is done, by epochs or by time, whichever is further on."""
        epochs, minutes = self.plan.recipe.epochs, self.plan.minutes
        by_steps = (
            (self.progress.step if step is None else step) / (epochs * self.steps_per_epoch) if epochs else 0
        )
        return min(max(by_steps, self.progress.seconds / (60 * minutes) if minutes else 0), 1)

    def _batch_keys(self) -> Iterator[tuple[int, bool]]:
        for step in count(self.progress.step):
            yield step, self._share_done(step) < 1 - self.plan.recipe.plain_last_share

    def _step(self, model: torch.nn.Module, pictures: Tensor, targets: Targets) -> bool:
        """Run one batch forward and backward. Return True if the weights were updated."""
        recipe, state, device = self.plan.recipe, self.progress, self.machine.device
        with self.machine.tuned_kernels(self.plan.compiled):
            with self.machine.autocast():
                losses = model(pictures.to(device, non_blocking=True), targets.to(device))
            self.scaler.scale(losses.sum() * recipe.batch).backward()
        done = self._share_done()
        state.step += 1
        state.summed_steps += 1
        state.loss_sums = [total + loss for total, loss in zip(state.loss_sums, losses.tolist(), strict=True)]
        warmup_steps = max(recipe.warmup_epochs * self.steps_per_epoch, MIN_WARMUP_STEPS)
        warmth = min(
            max(state.step / warmup_steps, 10 * self._share_done()), 1
        )  # a short run warms up sooner
        if state.step % max(round(warmth * recipe.accumulate_to / recipe.batch), 1):
            return False
        self.optimiser.step(done, warmth, self.scaler)
        state.updates += 1
        self.average.update(state.updates)
        return True

    def _validate(self) -> dict[str, Any]:
        """Score the averaged weights, and keeps them if they are the best so far."""
        state, network = self.progress, self.average.network
        if not (samples := self.dataset.split("val")):
            Checkpoint(network, self.card).save(self.out / BEST)
            return {}
        pairs = predict(Detector(self.card, TorchBackend(network)), samples, self.dataset.classes)
        report = summarise(pairs, self.card.classes, threshold=None)
        self.card = self.card.model_copy(update={"score_threshold": report["threshold"]})
        fitness = next((report[key] for key in ("map50_95", "f1") if report[key] is not None), 0.0)
        if state.best_fitness is None or fitness >= state.best_fitness:
            state.best_fitness = fitness
            Checkpoint(network, self.card).save(self.out / BEST)
            plot_curves(self.out / "pr_curves.png", pairs, self.card.classes)
            plot_confusion(self.out / "confusion.png", pairs, self.card.classes, report["threshold"])
        return {key: report[key] for key in ("map50", "map50_95", "f1")} | {
            "count_error": report["count"]["error"]
        }

    def _log(self, scores: dict[str, Any]) -> None:
        state = self.progress
        losses = {
            name: total / state.summed_steps for name, total in zip(LOSS_NAMES, state.loss_sums, strict=True)
        }
        state.loss_sums, state.summed_steps = [0.0] * len(LOSS_NAMES), 0
        epoch = state.step / self.steps_per_epoch
        row = {"epoch": epoch, "step": state.step, "seconds": state.seconds, **losses, **scores}
        state.log.append({key: round(value, 5) for key, value in row.items() if value is not None})
        if scores or self._share_done() == 1:
            plot_log(self.out / "losses.png", state.log, LOSS_NAMES, SCORE_NAMES)
        results = "".join(f", {key} {percent(value)}" for key, value in scores.items() if value is not None)
        loss = sum(losses.values())
        log.info("epoch %.1f, %.0f%% done: loss %.3f%s", epoch, 100 * self._share_done(), loss, results)

    def _save(self) -> None:
        extra = {f"live/{name}": tensor for name, tensor in self.objective.state_dict().items()}
        extra |= {f"optimiser/{name}": tensor for name, tensor in self.optimiser.state().items()}
        notes = {
            "identity": self.identity,
            "progress": asdict(self.progress),
            "scaler": self.scaler.state_dict(),
        }
        Checkpoint(self.average.network, self.card, notes, extra).save(self.out / LAST)
        text = io.StringIO()
        writer = csv.DictWriter(text, ("epoch", "step", "seconds", *LOSS_NAMES, *SCORE_NAMES))
        writer.writeheader()
        writer.writerows(self.progress.log)
        write_atomically(self.out / "log.csv", text.getvalue().encode())

    def _saved_run(self) -> Checkpoint | None:
        """Return the checkpoint to resume, or None. Raise if `out` holds a different run."""
        if not (self.out / LAST).exists():
            if any((self.out / name).exists() for name in (BEST, "log.csv", MANIFEST)):
                raise UserError(
                    f"{self.out}: holds results but no run to resume; choose a new --out, or add --force"
                )
            return None
        saved = Checkpoint.load(self.out / LAST)
        for key, before in saved.notes.get("identity", {"run": "another kind"}).items():
            if self.identity.get(key) != before:
                raise UserError(
                    f"{self.out}: holds a run whose {key} is {before}, not {self.identity.get(key)}; "
                    "repeat its command to resume it, choose a new --out folder, or add --force"
                )
        return saved

    def _resume(self, saved: Checkpoint) -> None:
        def tensors(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): t for name, t in saved.extra.items() if name.startswith(prefix)
            }

        if self.objective.load_state_dict(tensors("live/"), strict=False).unexpected_keys:
            raise UserError(
                f"{self.out}: this run learnt from a transformer's tokens, which is no longer done; "
                f"go on from its weights with --start {self.out} and a new --out folder"
            )
        self.average.network.load_state_dict(saved.network.state_dict())
        self.optimiser.restore(tensors("optimiser/"))
        if saved.notes["scaler"]:
            self.scaler.load_state_dict(saved.notes["scaler"])
        self.card = saved.card
        if self.machine.is_leader:
            log.info("resuming %s at step %d", self.out, self.progress.step)
