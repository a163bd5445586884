"""Crowds, seams and small animals, through the command line on default settings."""

from itertools import product

import numpy as np
import pytest

from edge.capture.photos import write_photo
from edge.sim.farm import Farm
from tests.helpers import boxes_at, paint, worst_corner_error, write_oracle

FLOCK = boxes_at([(16 + 32 * i, 16 + 32 * j) for i, j in product(range(40), range(25))], (16, 16))


def counted(cli, tmp_path, picture, **oracle):
    write_photo(tmp_path / "herd.png", picture)
    (line,) = cli(
        "edge-herd",
        "count",
        tmp_path / "herd.png",
        "--json",
        "--model",
        write_oracle(tmp_path / "m.onnx", **oracle),
    ).lines
    return line


@pytest.mark.parametrize("layout", ["v8", "v5"])
def test_a_flock_of_a_thousand_is_counted_and_published(cli, tmp_path, layout):
    line = counted(cli, tmp_path, paint((1280, 800), FLOCK), layout=layout)
    assert line["total"] == 1000
    assert worst_corner_error([row["box"] for row in line["detections"]], FLOCK) <= 2
    messages = cli(
        "edge-herd", "run", "--source", tmp_path / "herd.png", "--model", tmp_path / "m.onnx"
    ).lines
    assert [each["payload"]["total"] for each in messages if each["topic"].endswith("/state")] == [1000]


def test_a_model_capped_at_300_never_gives_a_plain_300(cli, tmp_path):
    assert counted(cli, tmp_path, paint((1280, 800), FLOCK), layout="end2end")["saturated"] is True
    messages = cli(
        "edge-herd", "run", "--source", tmp_path / "herd.png", "--model", tmp_path / "m.onnx"
    ).lines
    (state,) = (each["payload"] for each in messages if each["topic"].endswith("/state"))
    assert (state["status"], state["total"], state["at_least"]) == ("saturated", None, 300)
    assert "saturated" not in counted(cli, tmp_path, paint((1280, 800), FLOCK[:299]), layout="end2end")


def test_animals_on_seams_count_once(cli, tmp_path):
    truth = boxes_at([(512, 200), (576, 300), (640, 400), (200, 640), (640, 640), (546, 900), (606, 900)])
    line = counted(cli, tmp_path, paint((1152, 1152), truth))
    assert worst_corner_error([row["box"] for row in line["detections"]], truth) <= 2


def test_twelve_megapixels_of_animals_20_pixels_long(cli, tmp_path):
    grid = np.array(list(product(range(60, 3940, 140), range(60, 2940, 140))))
    truth = boxes_at(grid + np.random.default_rng(0).integers(-45, 45, grid.shape), (20, 10))
    line = counted(cli, tmp_path, paint((4000, 3000), truth))
    assert line["total"] == len(truth) > 500
    assert worst_corner_error([row["box"] for row in line["detections"]], truth) <= 2


def test_the_starter_counts_such_a_still_of_the_simulated_farm(cli, tmp_path):
    picture, truth = Farm(400, 0, seed=5, size=(4000, 3000), pixels_per_metre=8.4).observe()
    write_photo(tmp_path / "flight.jpg", picture)
    (line,) = cli("edge-herd", "count", tmp_path / "flight.jpg", "--json").lines
    assert line["total"] == pytest.approx(len(truth), rel=0.03)


def test_only_livestock_adds_to_a_total(cli, tmp_path):
    picture = paint((640, 360), boxes_at([(100, 100), (300, 200)]))
    assert counted(cli, tmp_path, picture, names=("cow", "dog"), scores=(0.5, 0.9))["total"] == 0
    assert counted(cli, tmp_path, picture, names=("cow", "dog"), scores=(0.9, 0.5))["counts"] == {"cow": 2}
    arguments = (
        "count",
        tmp_path / "herd.png",
        "--model",
        write_oracle(tmp_path / "goats.onnx", names=("goat",)),
    )
    assert "--class" in cli("edge-herd", *arguments, code=1).err
    assert "2 goat" in cli("edge-herd", *arguments, "--class", "goat=sheep").out
