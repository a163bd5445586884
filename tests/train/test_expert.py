"""The `expert` preset, on a tiny stand-in for the published backbone."""

import hashlib
import json
import shutil
from dataclasses import asdict, replace

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import transformers

from edge.core.boxes import centres, iou
from edge.detect.loading import cpu_backend
from edge.detect.models.backbone import PUBLISHED_FILE, user_folder
from edge.detect.models.card import ModelCard
from edge.detect.models.model import open_model
from edge.detect.models.reference import exact_backend
from edge.detect.onnx.graphs import PUBLISHED, load_graph
from export.cli import main as edge_export
from export.commands.calibrate import int8_targets
from export.commands.convert import float_graph
from export.int8.transformer import TransformerCalibration
from tests.conftest import small_farm
from train.cli import main as edge_train
from train.losses.centres import centre_loss
from train.losses.common import Targets
from train.models.checkpoint import Checkpoint
from train.models.torch_backend import TorchBackend
from train.networks import presets
from train.networks.centres import HEAT, SIDES, STRIDES, CentreHead
from train.networks.dinov2 import AdaptedDinov2, Dinov2
from train.networks.network import Network
from train.recipes import RECIPES

WIDTH, DEPTH = 128, 4


def published(kind, settings):
    torch.manual_seed(0)
    model = kind(
        settings(
            hidden_size=WIDTH, num_hidden_layers=DEPTH, num_attention_heads=2, image_size=518, patch_size=14
        )
    )
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return model.eval()


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """Makes the preset tiny, and gives the library's own model with its file."""
    folder = tmp_path_factory.mktemp("backbone")
    model = published(transformers.Dinov2WithRegistersModel, transformers.Dinov2WithRegistersConfig)
    model.save_pretrained(folder)
    content = (folder / PUBLISHED_FILE).read_bytes()
    pin = presets.EXPERT_CARD["backbone"].model_copy(
        update={"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
    )
    tiny = replace(presets.preset("expert"), width=48, transformer_width=WIDTH, transformer_depth=DEPTH)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(presets.EXPERT_CARD, "backbone", pin)
        patch.setitem(presets.PRESETS, "expert", tiny)
        patch.setitem(RECIPES, "expert", replace(RECIPES["expert"], optimiser="adamw"))  # quicker on a CPU
        pin.fetch(folder / PUBLISHED_FILE)
        yield model, content


@pytest.fixture(scope="module")
def run(backbone, farm_data, built_once):
    def fit(folder):
        options = "--model expert --start scratch --size 192 --crop 96 --batch 8 --epochs 30 --validations 1"
        assert edge_train(["fit", *options.split(), "--data", str(farm_data), "--out", str(folder)]) == 0

    return built_once("expert-run", fit)


@pytest.fixture(scope="module")
def model(run, built_once, tmp_path_factory):
    def export(folder):
        assert edge_export(["onnx", str(run), "--out", str(folder)]) == 0

    # A copy, because one test calibrates it while another worker may be reading.
    copy = shutil.copytree(built_once("expert-model", export), tmp_path_factory.mktemp("expert") / "model")
    return open_model(str(copy))


def test_the_published_weights_give_the_publishers_tokens(backbone):
    theirs, content = backbone
    (ours := AdaptedDinov2(WIDTH, DEPTH, rank=4)).load_published(content)
    images = torch.rand(1, 3, 518, 518)
    tokens = theirs.layernorm(Dinov2.forward(ours, images).flatten(2).mT)
    wanted = theirs((images - ours.mean) / ours.deviation).last_hidden_state[:, 5:]
    torch.testing.assert_close(tokens, wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("as_points", [False, True])
def test_the_loss_is_least_where_the_animals_are(as_points):
    boxes = torch.tensor([[10.0, 20, 40, 36], [10, 38, 40, 54], [100, 90, 210, 200]])
    labels = centres(boxes).repeat(1, 2) if as_points else boxes
    targets = Targets(torch.zeros(3, dtype=torch.long), torch.tensor([0, 1, 0]), labels)
    head = CentreHead(16, 2)
    maps = [torch.zeros(1, 7, 224 // stride, 224 // stride) for stride in STRIDES]
    maps = [level.requires_grad_() for level in (*maps, torch.full((1, 1, 16, 16), -6.0))]
    optimiser = torch.optim.Adam(maps, 0.1, (0.8, 0.9))
    for step in range(150):
        optimiser.param_groups[0]["lr"] = 0.2 * (1 - step / 150)
        optimiser.zero_grad()
        centre_loss(head, maps, targets).sum().backward()
        optimiser.step()
    found, scores = (each[0].detach().numpy() for each in head.decode(maps))
    found, kinds = found[scores.max(1) > 0.8], scores[scores.max(1) > 0.8].argmax(1)
    nearest = np.hypot(*(centres(found)[:, None] - centres(boxes.numpy())).T).argmin(0)
    assert set(nearest) == {0, 1, 2} and (kinds == targets.classes.numpy()[nearest]).all()
    assert head.crowd(maps).sum().item() == pytest.approx(3, abs=0.3)
    if as_points:
        assert not any(level[:, SIDES].any() for level in maps[:-1]), "a point says nothing about a box"
    else:
        assert iou(found, boxes.numpy()[nearest]).min() > 0.85


def test_pictures_with_no_animal_teach_that():
    maps = [torch.zeros(1, 7, 4, 4, requires_grad=True) for _ in range(5)]
    nothing = Targets(*(torch.zeros(shape, dtype=torch.long) for shape in (0, 0)), torch.zeros(0, 4))
    centre_loss(CentreHead(16, 2), maps, nothing).sum().backward()
    assert all((level.grad[:, HEAT] > 0).all() for level in maps)


def test_it_learns_and_keeps_only_its_own_weights(cli, run, farm_data, tmp_path):
    (report,) = cli("edge-train", "eval", run, "--data", farm_data, "--json").lines
    assert report["map50"] > 0.15  # from nothing, in 180 steps, on random features
    stored = safetensors.torch.load_file(run / "last.safetensors")
    assert {name.rpartition(".")[2] for name in stored if ".vit." in name} == {"up", "down"}
    picture = next((farm_data / "images/val").iterdir())
    assert cli("edge-train", "explain", run, picture, "--out", tmp_path).out.count("gradcam") >= 1
    teaching = ("--data", farm_data, "--teacher", run, "--out", tmp_path / "pupil")
    assert "edge-train label" in cli("edge-train", "fit", *teaching, code=1).err


@pytest.mark.parametrize("size", [(196, 112), (84, 168)])
def test_every_graph_gives_the_checkpoints_outputs(run, model, size):
    picture = np.ascontiguousarray(np.tile(small_farm(70).observe()[0], (2, 2, 1))[: size[1], : size[0]])
    (wanted,) = TorchBackend(Checkpoint.load(run).network).run([picture], 0)
    calibration = TransformerCalibration(float_graph(model), [picture])
    assert len(calibration.layer_names) == 4 * DEPTH
    backends = [
        (cpu_backend(model), 1e-3),
        (exact_backend(model, "fp32"), 1e-3),
        (exact_backend(model, "fp16"), 0.03),
    ]
    backends += [(form.backend(), 0.15) for form in int8_targets(calibration, model.path)]
    for backend, tolerance in backends:
        (found,) = backend.run([picture], 0)
        np.testing.assert_allclose(found.scores, wanted.scores, atol=tolerance)
        assert found.crowd.sum() == pytest.approx(wanted.crowd.sum(), rel=tolerance)
        assert np.median(iou(found.boxes, wanted.boxes)) > 1 - tolerance


def test_norms_and_softmax_stay_in_fp32(model):
    graph = load_graph(model.graph("fp16")).graph
    casts = {node.output[0]: node.attribute[0].i for node in graph.node if node.op_type == "Cast"}
    prone = [node for node in graph.node if node.op_type in ("LayerNormalization", "Softmax")]
    assert len(prone) > 3 * DEPTH
    assert {casts[name] for node in prone for name in node.input} == {onnx.TensorProto.FLOAT}


def test_its_folder_holds_none_of_the_backbone_and_passes_the_other_commands(
    cli, model, farm_data, monkeypatch
):
    monkeypatch.setattr("export.commands.calibrate.TRANSFORMER_PICTURES", 20)
    budgets = ("--budget", 0.1, "--count-budget", 0.1)
    cli("edge-export", "calibrate", model.path, "--images", farm_data / "images/train", *budgets)
    for file in model.path.glob("*.onnx"):
        tensors = onnx.load(file, load_external_data=False).graph.initializer
        assert sum(len(tensor.raw_data) for tensor in tensors if tensor.name.startswith(PUBLISHED)) == 0
        assert file.stat().st_size < 300_000
    (reports,) = cli("edge-export", "verify", model.path, "--data", farm_data, "--json", *budgets).lines
    assert [report["name"] for report in reports][:4] == ["checkpoint", "fp32", "fp16", "int8"]
    (report,) = cli("edge-export", "bench", model.path, "--seconds", 0.1, "--json").lines
    assert [each["precision"] for each in report["runs"]] == ["fp32", "int8"]

    monkeypatch.setenv("XDG_CACHE_HOME", str(user_folder() / "elsewhere"))
    picture = next((farm_data / "images/val").iterdir())
    assert (
        "edge-herd fetch" in cli("edge-herd", "run", "--source", picture, "--model", model.path, code=1).err
    )


def test_a_dinov2_teacher_of_format_1_opens_whole(cli, farm_data, tmp_path):
    theirs = published(transformers.Dinov2Model, transformers.Dinov2Config)
    architecture = presets.Architecture("dinov2", 24, transformer_width=WIDTH, transformer_depth=DEPTH)
    tensors = {
        name: each for name, each in Network(architecture, 2).state_dict().items() if ".vit." not in name
    }
    positions = theirs.embeddings.position_embeddings
    old = {
        "summary_token": theirs.embeddings.cls_token + positions[:, :1],
        "positions": positions[:, 1:].mT.unflatten(2, (37, 37)),
    }
    modules = {"patches": [theirs.embeddings.patch_embeddings.projection], "norm": [theirs.layernorm]}
    for index, layer in enumerate(theirs.encoder.layer):
        attention, block = layer.attention, f"blocks.{index}"
        old |= {f"{block}.gain1": layer.layer_scale1.lambda1, f"{block}.gain2": layer.layer_scale2.lambda1}
        parts = {"norm1": [layer.norm1], "norm2": [layer.norm2], "project": [attention.o_proj]}
        parts |= {"qkv": [attention.q_proj, attention.k_proj, attention.v_proj]}
        parts |= {"widen": [layer.mlp.fc1], "narrow": [layer.mlp.fc2]}
        modules |= {f"{block}.{name}": sources for name, sources in parts.items()}
    for name, sources in modules.items():
        old |= {
            f"{name}.{kind}": torch.cat([getattr(each, kind) for each in sources])
            for kind in ("weight", "bias")
        }
    tensors |= {f"backbone.transformer.{name}": each for name, each in old.items()}
    card = ModelCard(network="dinov2-teacher", classes=("cattle", "sheep"), input_width=64, input_height=64)
    description = {
        "format": 1,
        "architecture": asdict(architecture),
        "card": card.model_dump(),
        "folded": False,
    }
    safetensors.torch.save_file(
        {name: each.detach().contiguous() for name, each in tensors.items()},
        path := tmp_path / "teacher.safetensors",
        {"livestock-edge": json.dumps(description | {"notes": {}})},
    )

    ours, images = Checkpoint.load(path).network.backbone.transformer, torch.rand(1, 3, 56, 84)
    wanted = theirs((images - ours.mean) / ours.deviation).last_hidden_state[:, 1:]
    torch.testing.assert_close(ours(images).flatten(2).mT, wanted, atol=1e-4, rtol=1e-4)
    quick = ("--data", farm_data, "--epochs", 1, "--size", 64, "--validations", 1)
    cli("edge-train", "fit", "--teacher", path, "--out", tmp_path / "pupil", *quick)
    assert "--model expert" in cli("edge-export", "onnx", path, "--out", tmp_path / "model", code=1).err
