"""`verify --against` approves only on enough evidence."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.detect.loading import load_detector
from edge.detect.models.model import Model, open_model
from export.comparison import ErrorChange, ModelComparison
from groundtruth.dataset import merge
from groundtruth.evaluate import predict
from groundtruth.sources import read_for_scoring
from tests.conftest import SMALL

CATTLE = 0


@pytest.fixture(scope="module")
def labelled(farm_data):
    dataset = read_for_scoring([farm_data])
    return replace(dataset, samples=dataset.samples[:11])


@pytest.fixture(scope="module")
def model(small_model):
    """The small model in FP32 alone, which is quick to load."""
    model = open_model(str(small_model))
    model.manifest.graphs = {"fp32": model.manifest.graphs["fp32"]}
    return model


@pytest.fixture(scope="module")
def pairs(model, labelled):
    return predict(load_detector(model, cpu=True), labelled.samples, labelled.classes)


def with_card(model, **changes):
    return Model(
        model.path, model.manifest.model_copy(update={"card": model.card.model_copy(update=changes)})
    )


@pytest.fixture(scope="module")
def against_blind(model, labelled):
    """Nearly anything has a better total than a model that finds nothing."""
    return ModelComparison(with_card(model, score_threshold=1), model, labelled, ())


@pytest.fixture(scope="module")
def against_itself(model, labelled):
    return ModelComparison(model, model, labelled, ())


def test_a_clear_gain_is_approved_and_so_is_no_change(against_blind, against_itself, pairs):
    assert against_blind.fault(pairs) is None
    assert against_itself.fault(pairs) is None


def test_a_right_total_does_not_hide_lost_sheep(against_itself, pairs):
    all_cattle = [(replace(truth, classes=0 * truth.classes), truth) for _, truth in pairs]
    assert against_itself.fault(all_cattle) == "counts cattle worse than the old model"


def test_a_right_total_does_not_hide_boxes_on_nothing(against_itself, pairs):
    elsewhere = [(replace(truth, boxes=truth.boxes + 1000), truth) for _, truth in pairs]
    assert against_itself.fault(elsewhere) == "misses or invents more animals than the old model"


def test_a_gain_within_chance_is_not_approved(against_blind, pairs):
    def guess(number, truth):
        nothing = truth[:0]
        too_many = Detections.joined([truth, truth, truth[:1]])
        return {0: truth[:2], 1: too_many}.get(number, nothing)

    lucky = [(guess(number, truth), truth) for number, (_, truth) in enumerate(pairs)]
    assert "within chance" in against_blind.fault(lucky)


def test_equal_models_are_seldom_told_apart_even_on_repeated_frames():
    rng = np.random.default_rng(0)
    changes = (np.repeat(rng.poisson(2, 20) - rng.poisson(2, 20), 10) for _ in range(400))
    assert 0.02 < np.mean([ErrorChange.of(each).high < 0 for each in changes]) < 0.08


@pytest.mark.parametrize(
    ("choose", "gap"),
    [
        (lambda samples: samples[:1], "too few different pictures show animals (1); label at least 10"),
        (lambda samples: samples[:2] * 6, "too few different pictures show animals (2)"),
        (
            lambda samples: [replace(s, boxes=s.boxes[:2], classes=s.classes[:2]) for s in samples[:10]],
            "the labels have 20 animals; label at least 50",
        ),
    ],
)
def test_too_few_labels_approve_nothing(model, labelled, caplog, choose, gap):
    few = replace(labelled, samples=choose(labelled.samples))
    comparison = ModelComparison(with_card(model, score_threshold=1), model, few, ())
    truths = [sample.truth(SMALL, 160) for sample in few.samples]
    assert comparison.fault([(truth, truth) for truth in truths]) == "too little evidence"
    assert gap in caplog.text


def test_a_class_with_no_labels_must_be_waived(model, labelled, pairs, caplog):
    cattle_only, blind = merge([labelled], {"sheep": ""}), with_card(model, score_threshold=1)
    perfect = [(truth[truth.classes == CATTLE],) * 2 for _, truth in pairs]
    assert ModelComparison(blind, model, cattle_only, ()).fault(perfect) == "too little evidence"
    assert "show sheep (0)" in caplog.text and "--classes" in caplog.text
    assert ModelComparison(blind, model, cattle_only, ["Cow"]).fault(perfect) is None
    with pytest.raises(UserError, match="neither model has the class 'shep'"):
        ModelComparison(blind, model, cattle_only, ["shep"])


def test_a_new_class_is_compared_as_its_species(model, labelled, pairs):
    with_calves, new = merge([labelled], {"cattle": "calf"}), with_card(model, classes=("calf", "sheep"))
    assert ModelComparison(model, new, with_calves, ()).fault(pairs) is None


def test_verify_refuses_a_model_that_has_lost_its_sheep(cli, small_model, farm_data, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")
    (model / "model.json").write_text((model / "model.json").read_text().replace('"sheep"', '"other"'))
    refusal = cli("edge-export", "verify", model, "--data", farm_data, "--against", small_model, code=1).err
    assert "cannot count sheep" in refusal


def test_verify_takes_the_split_that_it_advises_and_refuses_one_picture(cli, model, farm_data, tmp_path):
    for folder, name in (("images", "0x.png"), ("labels", "0x.txt")):
        (tmp_path / folder / "train").mkdir(parents=True)
        shutil.copy(farm_data / folder / "train" / name, tmp_path / folder / "train")
    (tmp_path / "data.yaml").write_text("train: images/train\nnames: [cattle, sheep]\n")
    Model(copy := shutil.copytree(model.path, tmp_path / ".model"), model.manifest).save_manifest()
    command = "edge-export", "verify", copy, "--data", tmp_path, "--against", copy
    assert "--split" in cli(*command, code=1).err
    outcome = cli(*command, "--split", "train", "--json", code=1)
    assert {row["fault"] for row in json.loads(outcome.out)[:-1]} == {"too little evidence"}
    assert "training split" in outcome.err
