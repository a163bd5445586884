"""Teaching the real `expert`, at a small input size, on simulated pictures."""

import json
import shutil

import numpy as np
import pytest

from edge.capture.photos import read_photo, write_photo
from edge.core.errors import UserError
from edge.detect.detector import Detector
from edge.detect.loading import load_detector
from edge.detect.models import backbone
from edge.detect.models.card import IntervalWeights
from edge.detect.models.integrity import graph_digest
from edge.detect.models.model import STARTERS, Model, open_model
from edge.detect.models.reference import PICTURE, ReferenceWriter
from edge.sim.farm import Farm
from edge.teach.fitting import training
from edge.teach.fitting.network import SplitNetwork
from edge.teach.learning import Lesson, learn_with
from edge.teach.marks import MarkedFrame
from edge.teach.metrics import CountScores
from edge.teach.saving import save_model
from tests.conftest import HAS_TORCH, STORED
from tests.helpers import write_video

SIZE = (168, 112)
WIDE_MARGINS = IntervalWeights(too_many={"any": 50}, too_few={"any": 50})


def yak_pen(seed):
    return Farm(5, 0, seed=seed, size=SIZE, pixels_per_metre=14).observe()


def marked(seed, every=1):
    picture, truth = yak_pen(seed)
    return MarkedFrame(f"{seed}.png", picture, truth.boxes[::every], ["cattle"] * len(truth.boxes[::every]))


@pytest.fixture(scope="module")
def timid(no_downloads, tmp_path_factory):
    """A small `expert` that counts nothing at its threshold."""
    if not (found := [folder for folder in no_downloads if any(folder.glob("dinov2-*.safetensors"))]):
        pytest.skip("needs `edge-herd fetch`")
    folder = shutil.copytree(STARTERS / "expert", tmp_path_factory.mktemp("teach") / "timid")
    manifest = open_model("expert").manifest
    changes = {
        "input_width": SIZE[0],
        "input_height": SIZE[1],
        "score_threshold": 0.99,
        "interval": WIDE_MARGINS,
    }
    manifest.card = manifest.card.model_copy(update=changes)
    Model(folder, manifest).save_manifest()
    write_photo(folder / PICTURE, Farm(2, 3, seed=1, size=SIZE, pixels_per_metre=18).observe()[0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backbone, "SYSTEM_FOLDER", found[0])
        patch.setattr(training, "STEPS", 20)
        model = open_model(str(folder))
        fp32_only = manifest.model_copy(update={"graphs": {"fp32": manifest.graphs["fp32"]}})
        ReferenceWriter(Model(folder, fp32_only), read_photo(folder / PICTURE)).write()
        yield model


@pytest.fixture(scope="module")
def network(timid, tmp_path_factory):
    return SplitNetwork(timid, tmp_path_factory.mktemp("tokens"))


@pytest.mark.slow
def test_from_a_video_to_a_model_that_counts_a_new_class(cli, timid, tmp_path):
    video = write_video(tmp_path / "pen.mp4", [yak_pen(seed)[0] for seed in range(3)], rate=1)
    frames, out = tmp_path / "frames", tmp_path / "pen"
    cli("edge-herd", "teach", video, "--offer", frames, "--model", STORED / "model-format-1")
    teach = ("edge-herd", "teach", frames, "--model", timid.path, "--out", out)
    assert "own guess" in cli(*teach, code=1).err
    for seed, path in enumerate(sorted(frames.glob("*.json"))):
        middles = yak_pen(seed)[1].boxes.reshape(-1, 2, 2).mean(1, keepdims=True).tolist()
        shapes = [{"label": "yak", "points": point, "shape_type": "point"} for point in middles]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"shapes": shapes}))

    (result,) = cli(*teach, "--json").lines
    assert result["before"]["count_error"] == 1 and result["after"]["count_error"] <= 0.2
    taught = open_model(str(out))
    assert taught.card.classes == ("cattle", "sheep", "yak")
    for precision, graph in taught.manifest.graphs.items():
        assert graph.usable and graph.digest == graph_digest(taught, precision)
        assert graph.digest != timid.manifest.graphs[precision].digest
    detector = load_detector(taught, cpu=True)  # which checks the CPU's graph against the reference
    found = detector.detect(yak_pen(9)[0])
    low, high = found.doubt.interval(len(found))
    assert len(found) == 5 and low <= 5 <= high < 30
    mixed = detector.detect(read_photo(out / PICTURE))  # three sheep, and two animals like those taught
    assert sorted(mixed.classes) == [1, 1, 1, 2, 2]
    if HAS_TORCH:
        from train.models.checkpoint import Checkpoint
        from train.models.torch_backend import TorchBackend

        in_torch = Detector(taught.card, TorchBackend(Checkpoint.load(out).network)).detect(yak_pen(9)[0])
        assert in_torch.scores == pytest.approx(found.scores, abs=0.01)

    next(frames.glob("*.json")).write_text(path.read_text().replace("yak", "calf"))
    assert "holds another model" in cli(*teach, code=1).err


@pytest.mark.slow
def test_a_half_marked_picture_and_a_repeat_are_left_out(network):
    crowded, truth = Farm(8, 0, seed=7, size=SIZE, pixels_per_metre=14).observe()
    careless = MarkedFrame("half.png", crowded, truth.boxes[:4], ["cattle"] * 4)
    lesson = learn_with(network, [marked(0), marked(1), careless, marked(2), marked(0)])
    assert lesson.pictures == ["0.png", "1.png", "2.png"] and not lesson.objection
    assert "repeats 0.png" in lesson.warnings[0] and lesson.warnings[1].startswith("half.png: left out")


@pytest.mark.slow
def test_numpy_gives_the_graphs_outputs_and_true_gradients(network):
    pixels, head = yak_pen(0)[0], network.layers
    weights = {name: tensor.astype(float) for name, tensor in network.weights.items()}
    maps, backpropagate = head.forward(weights, network.tokens(pixels), pixels)
    crowd = network.backend(network.weights, 2).outputs(pixels)[2]
    assert np.logaddexp(0, maps[-1][..., 0]) == pytest.approx(crowd, abs=1e-4)

    random = np.random.default_rng(0)
    slopes = [random.normal(size=each.shape) for each in maps]
    nudges = {name: 1e-8 * random.normal(size=tensor.shape) for name, tensor in weights.items()}
    moved, _ = head.forward(
        {name: weights[name] + nudges[name] for name in weights}, network.tokens(pixels), pixels
    )
    gradients = backpropagate(slopes)
    change = sum((slope * (new - old)).sum() for slope, new, old in zip(slopes, moved, maps, strict=True))
    assert sum((gradients[name] * nudges[name]).sum() for name in weights) == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize(("error", "f1", "fault"), [(0.11, 0.9, "miscounts more"), (0.05, 0.7, "less well")])
def test_a_worse_model_is_not_written(tmp_path, error, f1, fault):
    expert, before, after = open_model("expert"), CountScores([], 0.1, 0.8, 1), CountScores([], error, f1, 1)
    with pytest.raises(UserError, match=fault):
        save_model(Lesson(expert, expert.card, {}, [], [], before, after, []), tmp_path / "model", "")
    assert not any(tmp_path.iterdir())


def test_only_expert_can_be_taught(tmp_path):
    with pytest.raises(UserError, match="only `expert`"):
        SplitNetwork(open_model("herd"), tmp_path)
