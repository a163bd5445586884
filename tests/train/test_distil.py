"""`edge-train distil`, with the small model as both teacher and start."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edge.capture.photos import read_photo, write_photo
from edge.capture.sources import media_files
from edge.capture.video import read_keyframes, read_video
from edge.detect.detector import Detector
from edge.detect.loading import load_detector
from edge.detect.models.card import IntervalWeights
from edge.detect.models.model import open_model
from edge.sim.farm import Farm
from export.commands.convert import float_graph
from groundtruth.sources import read_for_scoring
from tests.conftest import SMALL, small_farm
from tests.helpers import write_video
from train.commands.distil import footage, job, labels, student
from train.commands.distil.agreement import interval_weights
from train.models.checkpoint import Checkpoint
from train.models.torch_backend import TorchBackend

WEIGHTS = IntervalWeights(too_many={"any": 1}, too_few={"any": 3})


def cattle_picture(seed):
    return Farm(7, 0, seed=seed, size=(SMALL, 160), pixels_per_metre=14).observe()[0]


@pytest.fixture(scope="module")
def site_footage(tmp_path_factory):
    """A video, and review frames whose label files are not to be read. It shows no sheep."""
    folder = tmp_path_factory.mktemp("footage")
    write_video(folder / "barn.mp4", map(cattle_picture, range(16)), g="4")
    for seed in range(16, 24):
        write_photo(path := folder / f"review/{seed}.jpg", cattle_picture(seed))
        path.with_suffix(".json").write_text("not labels")
    return folder


@pytest.fixture(scope="module")
def variant(tmp_path_factory, small_model):
    def make(**changes):
        """Return a copy of the small model with another card, in FP32 alone, which is quick to load."""
        model = open_model(str(shutil.copytree(small_model, tmp_path_factory.mktemp("variant") / "model")))
        model.manifest.card = model.card.model_copy(update={"interval": None} | changes)
        model.manifest.graphs = {"fp32": model.manifest.graphs["fp32"]}
        model.save_manifest()
        return model.path

    return make


@pytest.mark.slow
def test_a_stopped_run_resumes_and_gives_an_int8_model(cli, site_footage, variant, tmp_path, monkeypatch):
    out, teacher = tmp_path / "barn", variant(interval=WEIGHTS)
    command = "edge-train", "distil", site_footage, "--teacher", teacher, "--start", variant()
    command += "--out", out, "--minutes", 0.01
    labels_of, calls = labels._labels_of, []

    def stopped_once(*arguments):
        calls.append(None)
        if len(calls) == 10:
            raise KeyboardInterrupt
        return labels_of(*arguments)

    monkeypatch.setattr(labels, "_labels_of", stopped_once)
    monkeypatch.setattr(job, "INT8_BUDGET", job.Budget(0.5, 0.5))  # so few animals would make it luck
    monkeypatch.setattr(job, "CALIBRATION_FRAMES", 16)
    monkeypatch.setattr(student, "SIMULATED_PICTURES", 4)
    # Tracing takes half a minute and has its own tests, so the start's graph stands in for the student's.
    monkeypatch.setattr("export.graphs.trace.trace", lambda *_: float_graph(open_model(str(teacher))))
    cli(*command, code=130)
    assert not out.exists()
    assert "differs in its minutes" in cli(*command, "--minutes", 1, code=1).err

    printed = cli(*command).out
    report = json.loads((out / "distilled.json").read_text())
    assert len(calls) == report["training_frames"] + report["after"]["frames"] + 1
    assert "before" in printed and report["after"]["count_error"] < 0.3
    assert [path.name for path in tmp_path.iterdir()] == ["barn"]

    detector = load_detector(open_model(str(out)), cpu=True)
    assert (detector.backend.precision, detector.card.classes) == ("int8", ("cattle", "sheep"))
    assert detector.card.score_threshold == report["after"]["threshold"]
    assert detector.detect(cattle_picture(100)).doubt.too_few >= 3

    assert "already finished" in cli(*command).err
    assert "holds another model" in cli(*command, "--minutes", 1, code=1).err


def test_the_student_gains_the_teachers_class_and_keeps_its_sheep(site_footage, variant, tmp_path):
    start, teacher = (open_model(str(variant(classes=(name, "sheep")))) for name in ("cattle", "yak"))
    frames = footage.choose_frames(media_files(site_footage), folder := tmp_path / "frames", "barn")
    labels.label_frames(frames, folder, load_detector(teacher, cpu=True), is_late=lambda: True)
    site = labels.read_labels(frames, folder, start.card.classes, "barn")
    assert len(site.dataset.samples) == footage.MIN_FRAMES and site.teacher_margins is None

    trained = student.train_student(site.dataset, start, 0.005, tmp_path)
    assert trained.card.classes == ("cattle", "sheep", "yak")
    found = Detector(trained.card, TorchBackend(trained.network)).detect(small_farm(100).observe()[0])
    assert (found.classes == 1).sum() >= 3
    before, after = Checkpoint.load(start.path).network.state_dict(), trained.network.state_dict()
    changed = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    assert changed == {"neck", "head"}


def test_bad_input_is_refused_and_leaves_nothing(cli, site_footage, small_model, variant, tmp_path):
    def refusal(*arguments):
        options = "--teacher", small_model, "--start", small_model, "--out", tmp_path / "new"
        return cli("edge-train", "distil", *options, *arguments, code=1).err

    assert "has 8 different frames" in refusal(site_footage / "review")
    assert "finds 0 animals" in refusal(site_footage, "--teacher", variant(score_threshold=1))
    assert "no such file" in refusal(tmp_path / "missing.mp4")
    assert "cannot learn here" in refusal(site_footage, "--start", "parts")
    assert "is not empty" in refusal(site_footage, "--out", site_footage / "review")
    assert "is an input" in refusal(site_footage, "--out", small_model, "--force")
    assert not any(tmp_path.iterdir())


def test_whole_stretches_are_held_out_and_repeats_are_dropped(tmp_path):
    pictures = [cattle_picture(seed) for seed in range(40)]
    video = write_video(tmp_path / "barn.mp4", [*pictures, *pictures[:5], 0 * pictures[0]])
    frames = footage.choose_frames([video], tmp_path / "frames", "barn")
    assert len(frames) == 40
    assert [frame.held_out for frame in frames[:20]].count(True) == 4
    in_time = "".join("01"[frame.held_out] for frame in sorted(frames, key=lambda frame: frame.name))
    assert in_time == "0000110000" * 4


def test_long_footage_is_sampled_by_its_keyframes(tmp_path, monkeypatch):
    video = write_video(tmp_path / "barn.mp4", map(cattle_picture, range(44)), g="2", sc_threshold="0")
    frames = list(read_video(video))
    for keyframe, frame in zip(read_keyframes(video, 3), frames[::4], strict=True):
        assert keyframe.time == pytest.approx(frame.time) and np.array_equal(keyframe.image, frame.image)
    monkeypatch.setattr(footage, "MAX_DECODED", 40)
    (broken := tmp_path / "broken.mp4").write_bytes(b"x" * 100)
    assert len(footage.choose_frames([broken, video], tmp_path / "frames", "barn")) == 22
    assert np.abs(read_photo(tmp_path / "frames/0021.jpg") - frames[42].image.astype(int)).mean() < 5


def test_the_interval_is_wider_than_the_teachers_and_widens_with_disagreement(variant, farm_data):
    detector = load_detector(open_model(str(variant())), cpu=True)
    frames = read_for_scoring([farm_data]).samples[:10]
    counts = [len(detector.detect(frame.read())) for frame in frames]

    def margins(surplus):
        taught = [replace(f, classes=np.zeros(n + surplus)) for f, n in zip(frames, counts, strict=True)]
        weights = interval_weights(detector, WEIGHTS, taught, np.tile((2, 6), (len(frames), 1)))
        return weights.too_many["any"], weights.too_few["any"]

    too_many, too_few = margins(0)
    assert 2 <= too_many < 3 and 6 <= too_few < 7.5
    assert margins(4)[1] >= 6 + 4
