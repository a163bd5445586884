"""The handlers of `edge-train`. Each imports what it needs, so `--help` is instant."""

import json
import logging
from argparse import Namespace
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from edge.core.console import table
from edge.core.disk.files import staged_folder
from edge.core.disk.outputs import new_folder
from edge.core.errors import UserError

if TYPE_CHECKING:
    from groundtruth.dataset import Dataset
    from train.fitting.plan import TrainingPlan

log = logging.getLogger(__name__)


def frames(options: Namespace) -> int:
    from train.data.frames import extract_frames

    fates, whole = extract_frames(options.paths, options.out, options.every)
    print(f"{options.out}: {_counts_text(fates)}")
    return 0 if whole else 1


def label(options: Namespace) -> int:
    from train.commands.labelling import label_pictures
    from train.models.detectors import open_detector

    detector = open_detector(options.model)
    if options.threshold:
        detector = detector.with_threshold(options.threshold)
    counts, all_read = label_pictures(options.paths, detector, options.classes, options.out)
    print(_counts_text(counts))
    log.info("these are a model's guesses: correct them in LabelMe, then run `edge-train import`")
    return 0 if all_read else 1


def import_(options: Namespace) -> None:
    from train.data.importing import ImportOptions, import_dataset
    from train.models.detectors import open_box_source, open_detector

    settings = ImportOptions(
        dict(options.rename),
        options.split,
        options.keep_split,
        not options.ignore_flights,
        options.tile,
        options.seed,
    )
    models = (
        options.boxes_from and open_box_source(options.boxes_from),
        options.parts_from and open_detector(options.parts_from),
    )
    with new_folder(options.out, options.force, options.sources) as out:
        report = import_dataset(options.sources, out, settings, *models)
    print(report)


def simulate(options: Namespace) -> None:
    from train.data.simulated import write_simulated

    with new_folder(options.out, options.force) as out:
        write_simulated(out, options.pictures)
    print(f"{options.out}: {options.pictures} pictures")


def paste(options: Namespace) -> None:
    from train.data.augmentation.pasting import write_pasted
    from train.data.segmenter import Segmenter

    with new_folder(options.out, options.force, options.data) as out:
        write_pasted(_training_data(options), out, options.pictures, Segmenter(options.cut_with))
    print(f"{options.out}: {options.pictures} pictures")


def fit(options: Namespace) -> None:
    from train.fitting.fit import TrainingRun
    from train.machine import training_machine
    from train.models.checkpoint import BEST

    plan, dataset = _plan(options, options.model), _training_data(options)
    with training_machine(plan.mixed_precision, repeatable=not plan.compiled) as machine:
        TrainingRun(plan, dataset, options.out, machine, options.force).train()
        if machine.is_leader:
            print(options.out / BEST)
            log.info("next: edge-export onnx %s --out MODEL", options.out)


def distil(options: Namespace) -> int:
    from train.commands.distil.job import DistilJob
    from train.commands.distil.report import distil_text

    job = DistilJob(options.footage, options.teacher, options.start, options.out, options.minutes)
    report = job.run(options.force)
    print(distil_text(report, options.out))
    return 1 if report.int8_fault else 0


def compare(options: Namespace) -> None:
    from train.commands.compare import compare, comparison_table
    from train.machine import training_machine

    names = list(dict.fromkeys(name.lower() for entry in options.models for name in entry.split(",") if name))
    plan, dataset = _plan(options, names[0]), _training_data(options)
    with training_machine(plan.mixed_precision, repeatable=not plan.compiled) as machine:
        rows = compare(names, options.seeds, plan, dataset, options.out, machine, options.force)
        if machine.is_leader:
            print(json.dumps(rows) if options.json else comparison_table(rows))


def evaluate(options: Namespace) -> None:
    from groundtruth.evaluate import report_text
    from train.commands.scoring import score_model

    report = score_model(
        options.model,
        options.data,
        options.split,
        options.precision,
        options.threshold,
        options.store_threshold,
    )
    print(json.dumps(report) if options.json else report_text(report))


def models(options: Namespace) -> None:
    from train.commands.catalogue import describe_preset
    from train.networks.presets import PRESETS

    rows = [describe_preset(name, options.classes) for name in PRESETS]
    cells = ((row["name"], f"{row['parameters']:,}", f"{row['gflops']:.2f}") for row in rows)
    print(json.dumps(rows) if options.json else table(("preset", "parameters", "GFLOPs"), cells))


def explain(options: Namespace) -> None:
    from edge.capture.sources import media_files
    from edge.detect.models.model import model_path
    from train.commands.explain import explain
    from train.models.checkpoint import Checkpoint

    files = [file for path in options.paths for file in media_files(path, videos=False)]
    checkpoint = Checkpoint.load(model_path(options.model))
    # In an empty stage every picture gets its plain name, and so replaces the one that had it.
    with staged_folder(options.out, merge=True) if options.force else nullcontext(options.out) as out:
        for path in explain(checkpoint, files, options.class_name, out):
            print(options.out / path.name)


def _plan(options: Namespace, model: str) -> "TrainingPlan":
    from train.fitting.plan import TrainingPlan
    from train.networks.presets import EXPERT, preset
    from train.recipes import adjusted_recipe

    architecture = preset(model)  # a typo should not wait for the data to be read
    recipe = adjusted_recipe(
        options.recipe or (EXPERT if architecture.family == EXPERT else "default"),
        options.epochs,
        bool(options.minutes),
        options.batch,
        options.size,
        options.crop,
        options.lr,
        architecture.input_multiple,
    )
    recipe = replace(recipe, validations=options.validations or recipe.validations)
    if options.shares and len(options.shares) != len({path.resolve() for path in options.data}):
        raise UserError("--shares: give one number for each set of --data, and each set once")
    return TrainingPlan(
        model.lower(),
        recipe,
        options.seed,
        options.minutes,
        options.start,
        options.teacher,
        not options.fp32,
        options.shares and tuple(options.shares),
        options.compile,
    )


def _training_data(options: Namespace) -> "Dataset":
    from groundtruth.sources import read_sources, warn_of_problems
    from train.data.preparing import with_splits

    dataset = with_splits(read_sources(options.data))
    warn_of_problems(dataset)
    return dataset


def _counts_text(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts.items()) or "nothing"
