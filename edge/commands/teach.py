"""`edge-herd teach`: offers frames to mark, and fits `expert` to a site from marked ones."""

import argparse
import json
import logging
from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

from edge.capture.frame import Frame
from edge.capture.photos import write_photo
from edge.capture.sources import Recording, is_video, media_files
from edge.capture.video import frame_count, read_keyframes
from edge.commands.options.model import class_aliases
from edge.core.console import progress, table
from edge.core.disk.outputs import check_replaceable, new_folder
from edge.core.errors import UserError
from edge.core.pictures import size_of
from edge.detect.loading import load_detector
from edge.detect.models.model import fetch_model, open_model
from edge.report.files.labelme import labelme_file
from edge.teach.labels.guesses import CHECKED
from edge.teach.learning import Lesson, learn
from edge.teach.marks import read_marks
from edge.teach.offering import offer_frames
from edge.teach.saving import check_output, origin_of_lesson, save_model

log = logging.getLogger(__name__)

_LONG_VIDEO_FRAMES, _KEYFRAMES = 3000, 40


def run(options: argparse.Namespace) -> int:
    return _offer(options) if options.offer else _teach(options)


def _offer(options: argparse.Namespace) -> int:
    """Write the frames with their guesses; return 1 if a file could not be read."""
    files, folder = media_files(options.path), options.offer
    check_replaceable(folder, lambda _: "exists and is not empty", options.force, [options.path])
    detector = load_detector(fetch_model(options.model))
    recordings = [Recording([file]) for file in files]
    frames = chain.from_iterable(map(_frames_of, recordings))
    offers = offer_frames(detector, progress(frames, "reading", unit=" frames"), options.frames)
    if not offers:
        raise UserError(f"{options.path}: has no frame that shows anything; check the camera's picture")
    written: dict[str, int] = {}
    with new_folder(folder, options.force, [options.path]) as stage:
        for offer in offers:
            stem = _stem_of(offer.frame)
            name = next(name for n in count() if (name := f"{stem}{'b' * n}.jpg") not in written)
            write_photo(stage / name, offer.frame.image)
            labels = labelme_file(
                name, size_of(offer.frame.picture), offer.guess, detector.card.classes, as_guess=True
            )
            (stage / name).with_suffix(".json").write_bytes(labels)
            written[name] = len(offer.guess)
    if len(offers) < options.frames:
        log.warning("%s: only %d of its frames differ; give a longer recording", options.path, len(offers))
    if options.json:
        print(json.dumps({"folder": str(folder), "guesses": written}))
    else:
        print(table(("picture", "animals guessed"), written.items()))
        print(
            f"\nOpen {folder} in LabelMe and correct each picture, or tick `{CHECKED}` if it is right.\n"
            f"Then run: edge-herd teach {folder} --out MODEL"
        )
    return int(any(recording.failures for recording in recordings))


def _frames_of(recording: Recording) -> Iterable[Frame]:
    """Return a file's frames. Of a long video, keyframes are enough and far quicker to decode."""
    (path,) = recording.files
    if is_video(path) and (total := frame_count(path)) > _LONG_VIDEO_FRAMES:
        keyframes = list(read_keyframes(path, total // _KEYFRAMES))
        if len(keyframes) > _KEYFRAMES // 2:
            return keyframes
    return recording


def _stem_of(frame: Frame) -> str:
    return Path(frame.source).stem + ("" if frame.time is None else f"_{frame.time:06.0f}s")


def _teach(options: argparse.Namespace) -> int:
    if options.path.is_file() and is_video(options.path):
        raise UserError(
            f"{options.path}: a video has no marks; first get pictures to correct with --offer DIR"
        )
    frames = read_marks(options.path, class_aliases(options), options.trust_guesses)
    model = open_model(options.model)
    origin = origin_of_lesson(model, frames)
    check_output(options.out, origin, options.force, [options.path, model.path])
    lesson = learn(fetch_model(options.model), frames)
    for warning in lesson.warnings:
        log.warning("%s", warning)
    if options.json:
        verdict = {"pictures": lesson.pictures, "warnings": lesson.warnings, "objection": lesson.objection}
        print(json.dumps(lesson.summary() | verdict), flush=True)
    else:
        print(_report(lesson), flush=True)
    save_model(lesson, options.out, origin)
    log.info(
        "wrote %s, with threshold %.2f; use it with --model, or as a camera's `model`",
        options.out,
        lesson.card.score_threshold,
    )
    if "int8" in model.manifest.graphs:
        log.info("it has no INT8 form; `edge-export calibrate` makes one for the new weights")
    return 0


def _report(lesson: Lesson) -> str:
    both = lesson.before, lesson.after
    names = [Path(name).name for name in lesson.pictures]
    rows = [
        *zip(names, lesson.marked, lesson.before.counts, lesson.after.counts, strict=True),
        ("count error", "", *(f"{scores.count_error:.1%}" for scores in both)),
        ("F1", "", *(f"{scores.f1:.2f}" for scores in both)),
        ("right class", "", *(f"{scores.right_class:.0%}" for scores in both)),
    ]
    scores = table(("", "marked", "before", "after"), rows)
    return f"{scores}\n\nEach picture was counted by a run that did not learn from it."
