"""No command of `edge-export` or `edge-train` destroys the result of other input."""

import shutil
from pathlib import Path

import pytest

from edge.detect.models.model import open_model
from tests.conftest import needs_torch
from tests.edge.commands.test_outputs import contents
from tests.helpers import write_oracle


@needs_torch
@pytest.mark.slow
def test_exporting_the_same_checkpoint_again_keeps_int8(cli, small_model, farm_data, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")
    counting = ("edge-herd", "count", farm_data / "images/val", "--model", model, "--precision", "int8")
    before = cli(*counting).out
    assert "int8" in cli("edge-export", "onnx", small_model.parent, "--out", model).out
    assert open_model(str(model)).manifest == open_model(str(small_model)).manifest
    assert cli(*counting).out == before


@needs_torch
@pytest.mark.slow
@pytest.mark.usefixtures("reuse_small_graph")
def test_another_model_threshold_or_calibration_is_kept(cli, small_model, timid_model, farm_data, tmp_path):
    model, timid = (shutil.copytree(each, tmp_path / each.parent.name) for each in (small_model, timid_model))
    other = write_oracle(tmp_path / "other.onnx")
    (tmp_path / "web").mkdir()
    (tmp_path / "web/model.json").write_text('{"modelTopology": {}}')
    before = contents(tmp_path)
    for words, *arguments in (
        ("another model", "onnx", other, "--out", model),
        ("score_threshold 0.99", "onnx", small_model.parent, "--out", timid),
        ("holds no model", "onnx", other, "--out", tmp_path / "web"),
        ("other pictures", "calibrate", small_model, "--images", farm_data, "--out", model),
    ):
        assert words in cli("edge-export", *arguments, code=1).err
    assert contents(tmp_path) == before


def test_force_replaces_a_dataset_but_not_its_source_or_other_files(cli, tmp_path):
    data = tmp_path / "data"
    cli("edge-train", "simulate", "--out", data, "--pictures", 3)
    (data / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert "--force" in cli("edge-train", "simulate", "--out", data, "--pictures", 1, code=1).err
    assert "overlaps" in cli("edge-train", "import", data, "--out", data, "--force", code=1).err
    assert contents(tmp_path) == before
    cli("edge-train", "simulate", "--out", data, "--pictures", 1, "--force")
    assert len(list(data.glob("images/*/*"))) == len(list(data.glob("labels/*/*"))) == 1
    assert (data / "notes.txt").read_text() == "mine"


@needs_torch
def test_explain_keeps_the_map_of_another_picture(cli, small_model, farm_data, tmp_path):
    def explain(picture, *options):
        shutil.copy(farm_data / "images/val" / picture, tmp_path / "a.png")
        arguments = small_model, tmp_path / "a.png", "--class", "cattle", "--out", tmp_path / "maps"
        return Path(cli("edge-train", "explain", *arguments, *options).out.strip()).name

    assert explain("50x.png") == explain("50x.png") == "a_cattle_gradcam.jpg"
    assert explain("51x.png") == "a_cattle_2_gradcam.jpg"
    assert explain("52x.png", "--force") == "a_cattle_gradcam.jpg"
