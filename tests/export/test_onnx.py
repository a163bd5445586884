import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from edge.capture.photos import write_photo
from edge.core.detections import Detections
from edge.detect.backend import INPUT
from edge.detect.models.card import ModelCard
from edge.detect.models.model import model_path, open_model
from edge.detect.models.reference import exact_backend, reference_of
from edge.detect.onnx_runtime import OnnxRuntimeBackend, cpu_session
from edge.detect.shapes import engine_shapes
from export.graphs.carafe import with_standard_operators
from export.graphs.half import in_half_precision
from tests.export.networks import MIXED, lively, network_and_graph
from tests.helpers import boxes_at, paint, write_oracle
from train.models.checkpoint import Checkpoint
from train.networks.network import Network, network_input
from train.networks.presets import preset

# Between them these hold every block, attention, position and head.
PRESETS = ["ccs-yolov8n", "yolov8n", "yolov5n-ema", MIXED]


@pytest.mark.parametrize("name", PRESETS)
def test_onnx_matches_pytorch_at_other_sizes_and_batches(name, built_once):
    network, graph = network_and_graph(name, built_once)
    pictures = torch.randint(256, (2, 96, 160, 3), dtype=torch.uint8)
    (boxes, scores), (half_boxes, _) = (
        cpu_session(with_standard_operators(each).SerializeToString()).run(None, {INPUT: pictures.numpy()})
        for each in (graph, in_half_precision(graph))
    )
    with torch.no_grad():
        wanted_boxes, wanted_scores = network.head.decode(network(network_input(pictures)))
    assert np.abs(boxes[0] - boxes[1]).max() > 1
    np.testing.assert_allclose(boxes, wanted_boxes, atol=0.05, rtol=1e-3)
    np.testing.assert_allclose(scores, wanted_scores, rtol=2e-3, atol=3e-7)
    assert np.median(np.abs(half_boxes - boxes)) < 2
    assert (graph.ir_version, graph.opset_import[0].version) == (9, 19)  # TensorRT 10.3 reads these
    assert torch.__path__[0].encode() not in graph.SerializeToString()
    names = [node.name for node in graph.graph.node]
    assert len(set(names)) == len(names)
    assert "/network/backbone/s2/down/conv/Conv" in names


def test_yolov3_exports_and_counts(cli, tmp_path):
    network = lively(Network(replace(preset("yolov3-ema"), width=32), 1))
    Checkpoint(
        network, ModelCard(network="yolov3-ema", classes=("cow",), input_width=64, input_height=64)
    ).save(tmp_path / "run/best.safetensors")
    assert "fp16" in cli("edge-export", "onnx", tmp_path / "run", "--out", tmp_path / "model").out
    assert (
        cli(
            "edge-herd",
            "count",
            tmp_path / "model/reference.png",
            "--model",
            tmp_path / "model",
            "--json",
            "--threshold",
            0.001,
        ).lines[0]["total"]
        > 0
    )


def test_a_folder_is_portable_and_its_graphs_share_their_weights(small_model, tmp_path):
    moved = shutil.copytree(small_model, tmp_path / "moved")
    for name in ("fp32", "fp16", "int8"):
        assert (moved / f"{name}.onnx").stat().st_size < 10**6
        onnx.checker.check_model(moved / f"{name}.onnx", full_check=True)
    ours, original = (Checkpoint.load(path).network.state_dict() for path in (moved, model_path("herd")))
    torch.testing.assert_close(ours, original)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_the_shipped_starter_matches_its_reference(precision):
    model = open_model("herd")
    assert (
        reference_of(model, precision, engine_shapes(model.card)["wide"]).mismatch(
            exact_backend(model, precision).run
        )
        is None
    )


@pytest.fixture(scope="module")
def reference_and_rows():
    model = open_model("herd")
    reference = reference_of(model, "int8", engine_shapes(model.card)["wide"])
    return reference, exact_backend(model, "int8").run([reference.picture], 0)[0]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda rows: Detections(rows.boxes, rows.scores * 0, rows.classes), "scores are off"),
        (lambda rows: Detections(rows.boxes, rows.scores * 0.7, rows.classes), "scores are off"),
        (lambda rows: Detections(rows.boxes + 3, rows.scores, rows.classes), "boxes or classes"),
        (lambda rows: Detections(rows.boxes * np.nan, rows.scores, rows.classes), "boxes or classes"),
        (lambda rows: Detections(rows.boxes, rows.scores, 1 - rows.classes), "boxes or classes"),
        (
            lambda rows: Detections(
                rows.boxes, np.where(rows.scores < 1e-3, 0.99, rows.scores), rows.classes
            ),
            "not there",
        ),
        (lambda rows: rows[np.arange(300)], "300 rows"),
    ],
)
def test_the_reference_catches_a_broken_engine(reference_and_rows, spoil, words):
    reference, rows = reference_and_rows
    assert words in reference.mismatch(lambda *_: [spoil(rows)])


@pytest.mark.usefixtures("reuse_small_graph")
def test_a_forced_export_drops_the_old_int8_and_never_takes_a_foreign_folder(cli, small_model, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")
    (model / "notes.txt").write_text("mine")
    cli("edge-export", "onnx", small_model, "--out", model, "--force")
    assert list(open_model(str(model)).manifest.graphs) == ["fp32", "fp16"]
    assert not list(model.glob("int8*"))
    assert (model / "notes.txt").read_text() == "mine"
    write_photo(tmp_path / "photos/a.png", np.zeros((9, 9, 3), np.uint8))
    assert "not empty" in cli("edge-export", "onnx", small_model, "--out", tmp_path / "photos", code=1).err
    assert "starter" in cli("edge-export", "calibrate", "herd", "--images", tmp_path / "photos", code=1).err


@pytest.mark.parametrize("layout", ["v8", "v5", "end2end"])
def test_a_foreign_graph_gives_the_same_rows_as_it_is_and_adapted(tmp_path, layout):
    path = write_oracle(tmp_path / "model.onnx", layout, ("cattle", "sheep"), (0.9, 0.4))
    model, picture = open_model(str(path)), paint((640, 640), boxes_at([(100, 90), (400, 300)]))
    adapted = OnnxRuntimeBackend(model.graph("fp32"), "fp32", path)
    for direct, through_graph in zip(model.foreign.outputs(picture), adapted.outputs(picture), strict=True):
        assert direct == pytest.approx(through_graph)
    assert len(adapted.run([picture], 0.5)[0]) == 2
