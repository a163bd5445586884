"""The steps of `edge-train distil`: choose frames, label them, train, export and calibrate."""

import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edge.capture.sources import media_files
from edge.core.disk.files import staged_folder, write_atomically
from edge.core.disk.folders import distinct_files
from edge.core.disk.origins import fingerprint
from edge.core.disk.outputs import check_replaceable
from edge.core.errors import UserError
from edge.core.species import meaning_of
from edge.detect.detector import Detector
from edge.detect.loading import load_detector
from edge.detect.models.model import MANIFEST, STARTERS, WEIGHTS, Model, fetch_model, open_model
from export.budget import Budget
from export.commands.calibrate import calibrate
from export.commands.convert import export_onnx
from train.commands.distil.agreement import TeacherAgreement, agreement_of, interval_weights
from train.commands.distil.footage import choose_frames
from train.commands.distil.labels import LabelledSite, label_frames, read_labels
from train.commands.distil.report import REPORT, DistilInputs, DistilReport
from train.commands.distil.student import train_student
from train.commands.distil.workspace import Workspace, open_workspace
from train.models.checkpoint import BEST, Checkpoint
from train.models.torch_backend import TorchBackend

log = logging.getLogger(__name__)

# Shares of the time budget. Training gets whatever the other steps leave.
LABELLING_SHARE, MIN_TRAINING_SHARE, FINISHING_SHARE = 0.3, 0.3, 0.15
MAX_FINISHING_MINUTES = 3
CALIBRATION_FRAMES, INT8_BUDGET = 80, Budget()


class DistilJob:
    def __init__(self, footage: Sequence[Path], teacher: str, start: str, out: Path, minutes: float):
        self._out, self._minutes = out, minutes
        self._name = ", ".join(map(str, footage[:3]))
        files = distinct_files(file for path in footage for file in media_files(path))
        self._start = open_model(start)
        has_parts = any(meaning_of(name).part for name in self._start.card.classes)
        if has_parts or self._start.card.backbone or not (self._start.path / WEIGHTS).is_file():
            raise UserError(f"--start: {start} cannot learn here; give `herd`, or a model made from it")
        self._teacher = fetch_model(teacher)
        self._given = [*footage, self._start.path, self._teacher.path]
        # A model inside the footage's folder has a picture of its own.
        self._files = [file for file in files if not file.with_name(MANIFEST).exists()]
        if not self._files:
            raise UserError(f"{self._name}: is a model, not footage; give the site's videos or photos")
        self._inputs = DistilInputs(
            footage=fingerprint(self._files),
            teacher=self._teacher.fingerprint(),
            start=self._start.fingerprint(),
            minutes=minutes,
        )

    def run(self, force: bool = False) -> DistilReport:
        if not force and (report := self._earlier_report()):
            log.info("%s has already finished", self._out)
            return report
        self._check_out(force)
        with open_workspace(self._out, self._inputs, force) as work:
            site = self._label(work)
            report, model = self._make_model(site, work)
            self._check_out(force)
            with staged_folder(self._out, merge=True, last=MANIFEST) as stage:
                shutil.copytree(model.path, stage, dirs_exist_ok=True)
                write_atomically(stage / REPORT, report.model_dump_json(indent=1).encode() + b"\n")
        return report

    def _earlier_report(self) -> DistilReport | None:
        """Return the report in the output folder, if this very command made the model there."""
        with suppress(OSError, ValueError, UserError):
            report = DistilReport.model_validate_json((self._out / REPORT).read_bytes())
            graphs = open_model(str(self._out.absolute())).manifest.graphs
            if (report.inputs, report.network) == (self._inputs, graphs["fp32"].digest):
                return report.model_copy(update={"int8_fault": None}) if "int8" in graphs else report
        return None

    def _check_out(self, force: bool) -> None:
        out = self._out
        if out.is_file():
            raise UserError(f"{out}: is a file; give the name of a folder")
        if out.resolve().is_relative_to(STARTERS.resolve()):
            raise UserError(f"{out}: a starter is part of the installation; give --out a folder of your own")
        reason = "holds another model" if (out / MANIFEST).exists() else "is not empty"
        check_replaceable(out, lambda _: reason, force, self._given)

    def _label(self, work: Workspace) -> LabelledSite:
        progress, folder = work.progress, work.path / "frames"
        if not progress.frames:
            progress.frames = choose_frames(self._files, folder, self._name)
            work.save()
        if progress.training_minutes is None:
            log.info("labelling up to %d frames with %s", len(progress.frames), self._teacher.name)
            teacher, deadline = load_detector(self._teacher), LABELLING_SHARE * self._minutes
            label_frames(progress.frames, folder, teacher, lambda: work.minutes_spent > deadline)
        return read_labels(progress.frames, folder, self._start.card.classes, self._name)

    def _make_model(self, site: LabelledSite, work: Workspace) -> tuple[DistilReport, Model]:
        held_out = site.dataset.split("val")
        start = load_detector(self._start, cpu=True)
        before = agreement_of(start, held_out, start.card.score_threshold)
        checkpoint, trained = self._best_checkpoint(site, work)

        log.info("exporting, and calibrating INT8")
        checkpoint.save(work.path / BEST)
        shutil.rmtree(folder := work.path / "model", ignore_errors=True)
        int8_fault = self._add_int8(export_onnx(str(work.path / BEST), folder), work)
        model = open_model(str(folder))
        detector = load_detector(model, cpu=True)
        shape = self._start.card.interval or self._teacher.card.interval
        if shape and site.teacher_margins is not None:
            weights = interval_weights(detector, shape, held_out, site.teacher_margins)
            model.manifest.card = model.card.model_copy(update={"interval": weights})
            model.save_manifest()
        report = DistilReport(
            inputs=self._inputs,
            network=model.manifest.graphs["fp32"].digest,
            training_frames=len(site.dataset.split("train")),
            trained=trained,
            before=before,
            after=agreement_of(detector, held_out, model.card.score_threshold),
            has_interval=model.card.interval is not None,
            int8_fault=int8_fault,
        )
        return report, model

    def _best_checkpoint(self, site: LabelledSite, work: Workspace) -> tuple[Checkpoint, bool]:
        """Train, and return the student and True; or the start and False, if that agrees better."""

        def tuned(checkpoint: Checkpoint) -> TeacherAgreement:
            detector = Detector(checkpoint.card, TorchBackend(checkpoint.network))
            best = agreement_of(detector, site.dataset.split("val"), None)
            change = {"score_threshold": best.threshold, "interval": None}
            checkpoint.card = checkpoint.card.model_copy(update=change)
            return best

        if work.progress.training_minutes is None:
            left = self._minutes - work.minutes_spent
            left -= min(FINISHING_SHARE * self._minutes, MAX_FINISHING_MINUTES)
            work.progress.training_minutes = max(left, MIN_TRAINING_SHARE * self._minutes)
            work.save()
        minutes = work.progress.training_minutes
        log.info("training for %.1f minutes on %d frames", minutes, len(site.dataset.split("train")))
        student = train_student(site.dataset, self._start, minutes, work.path)
        start = Checkpoint.load(self._start.path)
        helped = tuned(student).shortfall < tuned(start).shortfall
        return (student, True) if helped or student.card.classes != start.card.classes else (start, False)

    def _add_int8(self, model: Model, work: Workspace) -> str | None:
        """Calibrate the model in place. Return why that failed, or None."""
        files = [work.path / "frames" / frame.name for frame in work.progress.frames[:CALIBRATION_FRAMES]]
        try:
            calibrate(model, files, self._name, model.path, INT8_BUDGET)
        except UserError as error:
            fault = str(error).removeprefix(f"{model.path}: ").removeprefix(f"{self._name}: ")
            return fault.rpartition(";")[0].removesuffix(", so nothing was written")
        return None
