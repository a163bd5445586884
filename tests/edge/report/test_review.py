"""The frames that are kept for a person to correct."""

import json
import shutil

import numpy as np
import pytest

from edge.core.detections import Detections
from edge.report.files.review import Review
from edge.teach.offering import doubt
from tests.conftest import STORED
from tests.helpers import boxes_at, paint, write_oracle, write_video
from tests.rigs.site import GRASS, herd_of


def offer(review, name, scene, how_unsure):
    boxes = boxes_at(np.random.default_rng(scene).uniform(40, (600, 320), (8, 2)))
    picture = paint((640, 360), boxes, GRASS)
    review.offer(name, picture, Detections.certain(boxes, np.zeros(8, int)), ["cattle"], how_unsure)


def kept(folder):
    names = sorted(path.stem for path in folder.glob("*.jpg"))
    assert names == sorted(path.stem for path in folder.glob("*.json"))
    return names


def used(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def test_doubt_comes_from_scores_near_the_threshold_on_either_side():
    sure, above, below = (doubt(np.array([0.9, 0.9, score]), 0.3) for score in (0.9, 0.32, 0.28))
    assert doubt(np.zeros(0), 0.3) == 0 < sure < 0.1 * min(above, below)


def test_of_one_view_only_the_most_doubtful_frame_stays_also_after_a_restart(tmp_path):
    for name, scene, how_unsure in (("a", 1, 0.2), ("b", 1, 0.6), ("c", 1, 0.4), ("d", 2, 0), ("e", 2, 0)):
        offer(Review(tmp_path, 1e6), name, scene, how_unsure)
    assert kept(tmp_path) == ["b", "d"]


@pytest.mark.parametrize("seed", range(3))
def test_the_quota_holds_and_goes_to_the_doubtful(tmp_path, seed):
    review, doubts = Review(tmp_path, 100_000), np.random.default_rng(seed).random(40)
    for scene, how_unsure in enumerate(doubts):
        offer(review, str(scene), scene, how_unsure)
        assert used(tmp_path) <= 100_000
    chosen = doubts[list(map(int, kept(tmp_path)))]
    assert (used(tmp_path) > 80_000, chosen.min() > np.median(doubts)) == (True, True)


def test_corrections_and_other_files_are_never_deleted_and_people_may_take_frames_away(tmp_path):
    offer(review := Review(tmp_path, 60_000), "corrected", 0, 0)
    offer(review, "taken", 1, 9)
    (tmp_path / "corrected.json").write_text("{}")
    for name in ("taken.jpg", "taken.json"):
        (tmp_path / name).unlink()
    for name in ("mine.jpg", "mine.json"):
        (tmp_path / name).write_text("notes")
    for scene in range(10):
        offer(review if scene < 5 else Review(tmp_path, 60_000), "mine", scene, 1 + scene)
    assert {"corrected", "mine"} < set(kept(tmp_path))
    assert ((tmp_path / "mine.jpg").read_text(), used(tmp_path) <= 60_000) == ("notes", True)


def test_a_folder_of_format_1_is_taken_up(tmp_path):
    shutil.copytree(STORED / "review-format-1", tmp_path, dirs_exist_ok=True)
    offer(Review(tmp_path, 1e6), "surer", 1, 0.4)
    assert kept(tmp_path) == ["20270104_120000"]
    offer(Review(tmp_path, 1e6), "less sure", 1, 0.6)
    assert kept(tmp_path) == ["less sure"]


def test_the_daemon_keeps_frames_only_when_asked_and_never_in_a_trial(site, cli):
    write_oracle(site.folder / "model.onnx", names=("cattle", "dog"), scores=(0.3, 0.1))
    write_video(site.folder / "day.mp4", [herd_of(2)] * 15 + [herd_of(7)] * 10, rate=1)
    camera = 'source = "day.mp4"\nmodel = "model.onnx"\n'
    site.configure(f"[cameras.barn]\n{camera}review_mb = 5\n[cameras.yard]\n{camera}")
    site.run_to_end(inference_s=0)
    (folder,) = (site.folder / "state/review").iterdir()
    labels = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    assert (folder.name, [len(each["shapes"]) for each in labels]) == ("barn", [2, 7])
    assert all((folder / each["imagePath"]).is_file() for each in labels)
    write_video(site.folder / "day.mp4", [herd_of(12)])
    assert "no frames are kept" in cli("edge-herd", "run", site.config, "--dry-run").err
    assert len(kept(folder)) == 2
