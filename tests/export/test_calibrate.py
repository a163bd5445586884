import json
import re
import shutil

import numpy as np
import onnx
import pytest

from edge.capture.photos import write_photo
from edge.core.detections import Detections
from edge.detect.models.model import model_path, open_model
from edge.detect.onnx.graphs import load_graph
from edge.detect.tiles import InputShape
from export.budget import Budget, disagreement
from export.commands.calibrate import by_sensitivity
from export.commands.convert import float_graph
from export.folder import model_folder
from export.graphs.layers import GraphIndex
from export.int8.pictures import choose_pictures
from tests.conftest import HAS_TORCH, SMALL, small_farm
from tests.helpers import boxes_at, write_video


def noisy(picture, seed):
    return (picture + np.random.default_rng(seed).normal(0, 2, picture.shape)).clip(0, 255).astype(np.uint8)


FARM = small_farm(0).observe()[0]
BAD_SETS = {
    "holds no photos": [],
    "too few": [small_farm(seed).observe()[0] for seed in range(4)],
    "500 pictures are blank": [np.zeros((64, 64, 3), np.uint8)] * 500,
    "30 pictures are blank": [noisy(np.full((360, 640, 3), 5), seed) for seed in range(30)],
    "500 pictures are all alike": [FARM] * 500,
    "30 pictures are all alike": [noisy(FARM, seed) for seed in range(30)],
}


@pytest.mark.parametrize("words", BAD_SETS)
def test_a_bad_set_is_refused_and_nothing_is_written(cli, small_model, tmp_path, words):
    (tmp_path / "set").mkdir()
    for number, picture in enumerate(BAD_SETS[words]):
        write_photo(tmp_path / f"set/{number}.jpg", picture)
    assert (
        words
        in cli(
            "edge-export",
            "calibrate",
            small_model,
            "--images",
            tmp_path / "set",
            "--out",
            tmp_path / "out",
            code=1,
        ).err
    )
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


@pytest.mark.slow
def test_five_hundred_varied_frames_of_a_fixed_camera_pass(cli, small_model, tmp_path, monkeypatch):
    monkeypatch.setattr("export.int8.pictures.FOR_SCALES", 24)  # the check keeps all of its pictures
    farm = small_farm(1)
    video = write_video(tmp_path / "barn.mp4", (farm.step(1) or farm.observe()[0] for _ in range(500)))
    cli("edge-export", "calibrate", small_model, "--images", video, "--out", tmp_path / "out")
    entry = open_model(str(tmp_path / "out")).manifest.graphs["int8"]
    assert entry.usable
    assert entry.check["tensorrt"]["animals"] > 1000


def test_large_pictures_are_fed_as_tiles_and_never_to_both_lists(tmp_path):
    for seed in range(16):
        blocks = np.random.default_rng(seed).integers(0, 255, (12, 20, 3), np.uint8)
        blocks[..., 0] = 10 * seed
        write_photo(tmp_path / f"{seed}.bmp", blocks.repeat(100, 0).repeat(100, 1))
    pictures = choose_pictures(sorted(tmp_path.iterdir()), InputShape(640, 640, 32), "set")
    assert {view.shape[:2] for view in pictures.for_scales} == {(512, 608), (384, 640)}
    for_scales, for_check = (
        {view[0, 0, 0] for view in views} for views in (pictures.for_scales, pictures.for_check)
    )
    assert (len(for_scales), len(for_check), for_scales & for_check) == (8, 8, set())


@pytest.mark.parametrize(
    ("loss", "change", "animals", "passes"),
    [
        (0.9 - 0.8, 0, 1000, False),
        (0.9 - 0.88, 10, 1000, True),
        (0, -11, 1000, False),
        (0, 11, 1000, False),
        (-0.05, 1, 30, True),
    ],
)
def test_the_budget(loss, change, animals, passes):
    assert (Budget(map50=0.02).fault(loss, change, animals) is None) == passes


def test_animals_that_move_show_without_labels_although_the_count_holds():
    herd = Detections(boxes_at([(100 * n, 50) for n in range(50)]), np.full(50, 0.8), np.zeros(50, int))
    moved = Detections(herd.boxes + np.outer(np.arange(50) < 11, (0, 99, 0, 99)), herd.scores, herd.classes)
    assert disagreement([herd], [herd], 0.3) == 0
    assert disagreement([herd], [moved], 0.3) == pytest.approx(0.2)


@pytest.fixture(scope="module")
def fragile_model(small_model, built_once):
    """Counts as before in float, but an unused channel in each class branch takes all the bits."""

    def build(folder):
        model = open_model(str(small_model))
        graph = GraphIndex(float_graph(model))
        layers = {layer.output: layer.conv for layer in graph.layers}
        for last in (node for node in graph.nodes if node.op_type == "Conv" and "/head/" in node.name):
            if len(graph.array(last.input[1])) == len(model.card.classes):
                second = layers[last.input[0]]
                names = layers[second.input[0]].input[2], second.input[1]
                bias, weights = (graph.array(name).copy() for name in names)
                channel = np.abs(weights).sum((0, 2, 3)).argmin()
                bias[channel], weights[:, channel] = 3000, 0
                for name, values in zip(names, (bias, weights), strict=True):
                    graph.constants[name].CopyFrom(onnx.numpy_helper.from_array(values, name))
        with model_folder(folder / "model", model.card) as writer:
            writer.add_float_graphs(graph.model)

    return built_once("fragile", build) / "model"


@pytest.mark.slow
def test_the_most_sensitive_layers_stay_in_float(cli, fragile_model, farm_data, tmp_path, monkeypatch):
    def among_fewer(target, layers, *arguments):
        """Each layer takes a graph of its own, so of those before the head only every tenth is tried."""
        tried = [name for index, name in enumerate(layers) if "/head/" in name or index % 10 == 0]
        return by_sensitivity(target, tried, *arguments)

    monkeypatch.setattr("export.commands.calibrate.by_sensitivity", among_fewer)
    cli(
        "edge-export",
        "calibrate",
        fragile_model,
        "--images",
        farm_data,
        "--data",
        farm_data,
        "--out",
        tmp_path / "out",
        "--count-budget",
        0.03,
    )
    check = open_model(str(tmp_path / "out")).manifest.graphs["int8"].check
    assert check
    for figures in check.values():
        assert figures["measure"] == "mAP50"
        assert 0 < len(figures["float_layers"]) < 10
        assert all("/head/" in name for name in figures["float_layers"][:3])


@pytest.mark.slow
def test_a_model_over_budget_is_never_usable(cli, fragile_model, farm_data, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "export.commands.calibrate.by_sensitivity", lambda _form, layers, *_: list(layers)
    )  # the wrong half
    monkeypatch.setattr("export.commands.calibrate.FLOAT_SHARES", (0.5,))
    model = shutil.copytree(fragile_model, tmp_path / "model")
    assert (
        "nothing was written"
        in cli("edge-export", "calibrate", model, "--images", farm_data / "images/val", code=1).err
    )
    assert (
        "is not in this model"
        in cli("edge-herd", "count", farm_data, "--model", model, "--precision", "int8", code=1).err
    )


def test_the_tensorrt_graph_follows_the_placement_rules(small_model):
    model = load_graph(small_model / "int8.onnx")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    producers = {name: node for node in model.graph.node for name in node.output}
    quantisers = [node for node in model.graph.node if node.op_type == "QuantizeLinear"]
    assert len(quantisers) > 100
    for node in quantisers:
        scale, zero = constants[node.input[1]], constants[node.input[2]]
        assert (scale.dtype, zero.dtype, zero.any(), (scale > 0).all()) == (np.float16, np.int8, False, True)
        source = producers[node.input[0]]
        assert scale.ndim == (source.op_type == "Cast" and source.input[0] in constants), (
            "per channel for weights only"
        )
        assert source.op_type not in ("Conv", "Sigmoid", "Softmax")
    convs = [node for node in model.graph.node if node.op_type == "Conv"]
    assert not any(
        producers[node.input[2]].op_type == "DequantizeLinear" for node in convs if len(node.input) > 2
    )
    last_convs = [node for node in convs if re.search(r"/head/.*\b2(_1)?/Conv", node.name)]
    assert len(last_convs) == 8
    assert not any(
        producers[name].op_type == "DequantizeLinear" for node in last_convs for name in node.input
    )


@pytest.mark.slow
def test_a_foreign_graph_calibrates(cli, farm_data, tmp_path):
    """The starter's weights in plain YOLOv8's input and output layout."""
    torch = pytest.importorskip("torch")
    from train.models.checkpoint import Checkpoint

    class Foreign(torch.nn.Module):
        def __init__(self, network):
            super().__init__()
            self.network = network

        def forward(self, images):
            boxes, scores = self.network.head.decode(self.network(images))
            return torch.cat(
                ((boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2], scores), 2
            ).transpose(1, 2)

    network = Checkpoint.load(model_path("herd")).network
    path = tmp_path / "best.onnx"
    torch.onnx.export(
        Foreign(network).eval(),
        (torch.zeros(1, 3, SMALL, SMALL),),
        path,
        input_names=["images"],
        opset_version=18,
        external_data=False,
        verbose=False,
    )
    model = onnx.load(path)
    onnx.helper.set_model_props(model, {"names": "{0: 'cow', 1: 'sheep'}"})
    onnx.save(model, path)
    assert "--out" in cli("edge-export", "calibrate", path, "--images", farm_data, code=1).err
    cli(
        "edge-export",
        "calibrate",
        path,
        "--images",
        farm_data,
        "--out",
        tmp_path / "out",
        "--count-budget",
        0.03,
    )
    totals = [
        sum(line["total"] for line in cli("edge-herd", "count", farm_data, "--model", each, "--json").lines)
        for each in (path, tmp_path / "out")
    ]
    assert totals[1] == pytest.approx(totals[0], rel=0.03)
    assert totals[0] > 500


def test_verify_compares_every_precision_and_can_fail(cli, small_model, farm_data, tmp_path):
    rows = json.loads(
        cli("edge-export", "verify", small_model, "--data", farm_data, "--json", "--count-budget", 0.03).out
    )
    assert [row["name"] for row in rows] == [
        *["checkpoint"] * HAS_TORCH,
        "fp32",
        "fp16",
        "int8",
        "int8 for TensorRT, simulated",
    ]
    if HAS_TORCH:
        assert rows[0]["map50"] == pytest.approx(rows[1]["map50"], abs=1e-4)
    assert all(row["sizes"]["small"]["map50"] > 0.8 for row in rows)

    model = shutil.copytree(small_model, tmp_path / "model")
    graph = onnx.load(model / "int8-cpu.onnx", load_external_data=False)
    graph.graph.node[-1].op_type = "Mul"
    graph.graph.node[-1].input[1] = graph.graph.node[-1].input[0]  # squares the scores
    graph.graph.node.append(onnx.helper.make_node("Mul", ["squared", "squared"], ["scores"]))
    graph.graph.node[-2].output[0] = "squared"
    (model / "int8-cpu.onnx").write_bytes(graph.SerializeToString())
    lines = cli(
        "edge-export", "verify", model, "--data", farm_data, "--count-budget", 0.03, code=1
    ).out.splitlines()
    assert [line.split("|")[-2].strip() == "ok" for line in lines[2:]] == [
        row["name"] != "int8" for row in rows
    ]


def test_bench_reports_each_precision(cli, small_model):
    runs = json.loads(cli("edge-export", "bench", small_model, "--seconds", 0.2, "--json").out)["runs"]
    assert [run["precision"] for run in runs][:2] == ["fp32", "int8"]
    assert all(0 < run["p50_ms"] <= run["p90_ms"] <= run["p99_ms"] for run in runs)


@pytest.mark.slow
def test_verify_fails_a_model_that_counts_worse_than_the_old(cli, small_model, timid_model, farm_data):
    options = "--data", farm_data, "--against", small_model, "--budget", 0.5, "--count-budget", 0.5, "--json"
    (*new, old) = cli("edge-export", "verify", timid_model, *options, code=1).lines[0]
    assert {report["fault"] for report in new} == {"counts worse than the old model"}
    assert (old["name"], old["fault"]) == ("old model, int8", None)
    assert old["count"]["error"] < 0.3 < new[0]["count"]["error"]
