import csv
import json
import os
import shutil
import subprocess
import sys
import types
from collections import OrderedDict

import numpy as np
import pytest
import torch

from edge.capture.photos import read_photo
from edge.core.boxes import iou
from edge.core.errors import UserError
from edge.detect.models.model import model_path, open_model
from edge.sim.broker import LOOPBACK, free_port
from tests.conftest import ROOT, SMALL, small_farm
from tests.helpers import paint, write_video
from train.commands.explain import grad_cam
from train.fitting.fit import TrainingRun
from train.fitting.objective import Objective
from train.fitting.optimiser import Optimiser
from train.fitting.starting import load_starting_weights
from train.losses.common import Targets
from train.models.checkpoint import Checkpoint
from train.models.foreign_weights import read_ultralytics
from train.networks.network import Network, network_input
from train.networks.presets import preset
from train.recipes import Recipe

QUICK = ("--size", SMALL, "--crop", 96, "--batch", 8, "--validations", 2)


def weights(run):
    return Checkpoint.load(run / "last.safetensors").network.state_dict()


def test_from_a_video_to_a_count(cli, small_model, tmp_path):
    for seed in range(5):
        farm = small_farm(seed)
        write_video(tmp_path / f"flight{seed}.mp4", (farm.step(3) or farm.observe()[0] for _ in range(16)))
    frames, data, run, model = (tmp_path / name for name in ("frames", "data", "run", "model"))
    cli("edge-train", "frames", tmp_path, "--out", frames, "--every", 2)
    cli("edge-train", "label", frames, "--model", small_model)
    cli("edge-train", "import", frames, "--out", data, "--rename", "cattle=yak")
    assert (
        "starting from herd"
        in cli("edge-train", "fit", "--data", data, "--out", run, "--epochs", 4, *QUICK).err
    )
    assert {"batch.jpg", "confusion.png", "log.csv", "losses.png", "pr_curves.png"} < {
        path.name for path in run.iterdir()
    }
    cli("edge-export", "onnx", run, "--out", model)
    cli("edge-export", "calibrate", model, "--images", frames, "--count-budget", 0.03)
    write_video(tmp_path / "new.mp4", [small_farm(77).observe()[0]])
    (line,) = cli(
        "edge-herd", "count", tmp_path / "new.mp4", "--model", model, "--precision", "int8", "--json"
    ).lines
    assert line["counts"] == pytest.approx({"yak": 5, "sheep": 5}, abs=1)


@pytest.mark.parametrize("name", ["yolov8n", "yolov5n-ema"])
def test_each_head_learns_one_picture_from_scratch(name):
    torch.manual_seed(0)
    boxes = np.float32([[8, 10, 48, 40], [60, 40, 84, 90]])
    picture, objective = paint((96, 96), boxes), Objective(Network(preset(name), 2))
    targets = Targets(torch.zeros(2, dtype=torch.long), torch.arange(2), torch.tensor(boxes))
    optimiser = Optimiser(objective, Recipe(optimiser="adamw"), fine_tuning=False)
    for step in range(80):
        (16 * objective(torch.tensor(picture[None]), targets).sum()).backward()
        optimiser.step(step / 80, min(step / 5, 1), torch.amp.GradScaler("cpu", enabled=False))
    network = objective.network
    found, scores = (
        rows[0].detach().numpy()
        for rows in network.head.decode(network(network_input(torch.tensor(picture[None]))))
    )
    assert iou(found[scores.argmax(0)], boxes).min() > 0.7


def test_a_stopped_run_resumes_to_the_same_weights_and_seeds_differ(cli, farm_data, tmp_path, monkeypatch):
    def fit(name, *more, code=0):
        return cli(
            "edge-train",
            "fit",
            "--model",
            "yolov5n",
            "--data",
            farm_data,
            "--out",
            tmp_path / name,
            "--epochs",
            1,
            *QUICK,
            *more,
            code=code,
        )

    fit("whole")
    fit("other", "--seed", 1)
    real_step = TrainingRun._step

    def stop_at_the_fourth(run, *arguments):
        if run.progress.step == 3:
            raise KeyboardInterrupt
        return real_step(run, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr("train.fitting.fit.SAVE_EVERY_S", 0)
        patch.setattr(TrainingRun, "_step", stop_at_the_fourth)
        fit("stopped", code=130)
    assert "whose seed is 0" in fit("stopped", "--seed", 1, code=1).err
    assert "at step 3" in fit("stopped").err
    whole, stopped, other = (weights(tmp_path / name) for name in ("whole", "stopped", "other"))
    torch.testing.assert_close(stopped, whole, rtol=0, atol=0)
    assert not torch.equal(other["head.predict.0.weight"], whole["head.predict.0.weight"])
    assert "already finished" in fit("stopped").err


def test_two_processes_reach_the_same_weights(farm_data, tmp_path):
    launch = [
        "--nnodes",
        "1",
        "--nproc-per-node",
        "2",
        "--master-addr",
        LOOPBACK,
        "--master-port",
        str(free_port()),
    ]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *launch,
        "-m",
        "tests.train.rank",
        farm_data,
        tmp_path,
    ]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}, check=True)
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in (0, 1))
    assert (first["trained"] == second["trained"]).all()
    assert (first["trained"] != first["untrained"]).mean() > 0.9
    assert (first["pictures"] != second["pictures"]).any()


def test_points_a_teacher_and_a_time_budget(cli, farm_data, tmp_path):
    data = shutil.copytree(farm_data / "images/val", tmp_path / "points")
    rows = [
        f"{path.stem}.png,{float(row.split()[1]) * SMALL},{float(row.split()[2]) * 160}"
        for path in farm_data.glob("labels/val/*")
        for row in path.read_text().splitlines()
    ]
    (data / "points.csv").write_text("\n".join(["image,x,y", *rows]))
    err = cli(
        "edge-train",
        "fit",
        "--model",
        "yolov8n",
        "--data",
        data,
        "--out",
        tmp_path / "run",
        "--minutes",
        0.05,
        "--teacher",
        "herd",
        *QUICK,
    ).err
    assert "points given model-labelled boxes" in err
    last = list(csv.DictReader((tmp_path / "run/log.csv").read_text().splitlines()))[-1]
    assert float(last["seconds"]) >= 3
    assert float(last["distillation"]) > 0
    assert (last["map50"], bool(last["count_error"])) == ("", True)


def test_other_classes_start_from_the_rows_of_their_species():
    network, herd = Network(preset("ccs-yolov8n"), 4), Checkpoint.load(model_path("herd")).network
    assert load_starting_weights(network, ["lamb", "dog", "yak", "Cow"], None)
    ours, theirs = (each.head.scores["s8"][2].weight for each in (network, herd))
    torch.testing.assert_close(ours[[0, 2, 3]], theirs[[1, 0, 0]])
    assert not load_starting_weights(Network(preset("yolov8s"), 1), ["cow"], None)
    with pytest.raises(UserError, match="another family"):
        load_starting_weights(Network(preset("yolov5n"), 1), ["cow"], "herd")


@pytest.mark.parametrize("name", ["yolov8n", "yolov5n"])
def test_a_pickled_model_is_read_without_running_its_code(tmp_path, monkeypatch, name):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    foreign = types.ModuleType("foreign")
    foreign.Model = type("Model", (torch.nn.Sequential,), {"__module__": "foreign"})
    source = Network(preset(name), 2).half()
    head = source.head
    last = [torch.nn.ModuleList([head.boxes, head.scores])] if name == "yolov8n" else [head]
    model = foreign.Model(
        OrderedDict((str(index), part) for index, part in enumerate((source.backbone, source.neck, *last)))
    )
    model.names = {0: "cow", 1: "sheep"}
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "foreign", foreign)
        torch.save({"model": model, "ema": None, "train_args": Trap()}, tmp_path / "best.pt")
    network, classes = read_ultralytics(tmp_path / "best.pt")
    assert (classes, (tmp_path / "ran").exists()) == (["cow", "sheep"], False)
    torch.testing.assert_close(dict(network.named_parameters()), dict(source.float().named_parameters()))
    (tmp_path / "best.pt").write_bytes((tmp_path / "best.pt").read_bytes()[:9999])
    with pytest.raises(UserError, match="damaged"):
        read_ultralytics(tmp_path / "best.pt")


def test_eval_stores_the_best_threshold_only_when_asked(cli, small_model, farm_data, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["card"]["score_threshold"] = 0.99
    (model / "model.json").write_text(json.dumps(manifest))
    for options in ((), ("--keep-threshold",), ("--split", "all"), ("--threshold", 0.5)):
        assert "mAP50-95" in cli("edge-train", "eval", model, "--data", farm_data, *options).out
        assert open_model(str(model)).card.score_threshold == 0.99
    storing = ("--data", farm_data, "--store-threshold")
    assert "validation" in cli("edge-train", "eval", model, *storing, "--split", "all", code=1).err
    assert "starter" in cli("edge-train", "eval", "herd", *storing, code=1).err
    (report,) = cli("edge-train", "eval", model, *storing, "--json").lines
    assert open_model(str(model)).card.score_threshold == report["threshold"] < 0.9
    counted = cli("edge-herd", "count", farm_data / "images/val", "--model", model, "--json").lines
    assert sum(line["total"] for line in counted) == report["count"]["found"]


def test_compare_prints_the_spread_over_seeds(cli, farm_data, tmp_path):
    arguments = (
        "compare",
        "--models",
        "yolov5n",
        "yolov5n-ema",
        "--seeds",
        2,
        "--data",
        farm_data,
        "--out",
        tmp_path,
        "--epochs",
        1,
        "--size",
        64,
        "--batch",
        48,
    )
    lines = cli("edge-train", *arguments).out.splitlines()
    assert [(line.split()[1], line.count("±")) for line in lines[2:4]] == [("yolov5n", 7), ("yolov5n-ema", 7)]
    assert len(list(tmp_path.glob("*/best.safetensors"))) == 4


def test_grad_cam_falls_on_the_animals_of_its_class(cli, small_model, farm_data, tmp_path):
    picture, truth = small_farm(3).observe()
    heat, _ = grad_cam(Checkpoint.load(small_model).network, picture, 0, 0.3)
    on_cattle = paint((SMALL, 160), truth.boxes[truth.classes == 0]).any(2)
    assert heat[on_cattle].mean() > 2 * heat[~on_cattle].mean()
    out = cli("edge-train", "explain", small_model, farm_data / "images/val/50x.png", "--out", tmp_path).out
    assert [read_photo(tmp_path / name).shape for name in out.splitlines()] == [(160, SMALL, 3)] * 2
