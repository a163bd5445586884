"""The second opinion and a camera's threshold, through the daemon."""

import json
import shutil
import threading
from dataclasses import replace

import pytest
from jinja2 import Environment
from PIL import Image

from edge.capture.photos import write_photo
from edge.daemon.cameras.checker import CheckQueue
from edge.daemon.cameras.setup import set_up_cameras
from edge.daemon.config import load_config
from edge.daemon.fleet import Fleet
from edge.daemon.reporter import Reporter
from edge.detect.models.model import STARTERS
from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.report.schemas import BY_TOPIC
from tests.edge.daemon.test_daemon import DOOR, THREE, changes, payloads
from tests.helpers import BlobBackend, paint, recorded_line, write_oracle, write_video
from tests.rigs.site import GRASS, HttpCamera, eventually, herd_of

PAIR = 'model = "quick.onnx"\ncheck_with = "careful.onnx"\n'


@pytest.fixture
def models(tmp_path, monkeypatch):
    """`quick.onnx` finds only the first painted animal. `careful.onnx` finds all, once this event is set."""
    shutil.copy(write_oracle(tmp_path / "quick.onnx"), tmp_path / "careful.onnx")
    (may_answer := threading.Event()).set()

    def run(backend, pictures, min_score):
        found = BlobBackend().run(pictures, min_score)
        if backend._origin.name == "careful.onnx":
            assert may_answer.wait(60)
            return found
        return [each[slice(1)] for each in found]

    monkeypatch.setattr(OnnxRuntimeBackend, "run", run)
    return may_answer


def configured(folder, source, more):
    (path := folder / "site.toml").write_text(f'[cameras.barn]\nsource = "{source}"\n{more}')
    return path


def test_a_recording_is_checked_on_its_own_clock_and_its_disputed_frames_are_kept(cli, site, models):
    write_video(site.folder / "day.mp4", [herd_of(12)] * 5 + [herd_of(24)] * 60, rate=1)
    site.configure(
        f'[cameras.barn]\nsource = "day.mp4"\nreview_mb = 5\nskip_checks = ["moved"]\n{PAIR}{DOOR}'
    )
    cli("edge-herd", "run", site.config)
    site.heard.wait_until_offline()
    states, (alert, count) = site.heard.all("barn/state"), site.heard.all("barn/event")
    for topic in ("barn/state", "barn/event", "system"):
        for payload in site.heard.all(topic):
            BY_TOPIC[topic.rpartition("/")[2]].validate_python(payload, extra="forbid")
    assert changes(states) == [("ok", 12), ("checking", None), ("ok", 24)]
    assert (states[-1]["counted_by"], states[-1]["gates_doubt_s"]) == ("careful.onnx", 64)
    assert (alert["flag"], len(alert["boxes"]), len(site.heard.all("barn/snapshot"))) == (
        "needs_teaching",
        12,
        1,
    )
    assert (count["total"], count["check"], count["counted_by"]) == (24, "disagrees", "careful.onnx")
    assert site.heard.all("system")[-1]["cameras"]["barn"]["checks"] == 2
    kept = sorted((site.folder / "state/review/barn").glob("*.jpg"))
    labels = [json.loads(path.with_suffix(".json").read_text()) for path in kept]
    assert sorted((each["marked_by"], len(each["shapes"])) for each in labels) == [
        ("careful.onnx", 12),
        ("careful.onnx", 24),
    ]
    with Image.open(kept[0]) as picture:
        assert json.loads(picture.info["comment"])["marked_by"] == "careful.onnx"


def test_a_live_camera_goes_on_counting_while_it_is_checked(site, models):
    models.clear()
    with HttpCamera(herd_of(9), rate=20) as camera:
        site.configure(f'[cameras.barn]\nsource = "{camera.url}"\n{PAIR}')
        config = load_config(site.config)
        with Reporter("farm", config.mqtt, None) as reporter:
            fleet = Fleet(reporter, None)
            (worker,) = fleet.change_to(set_up_cameras(config), None)
            worker.start()
            try:
                site.heard.wait_for("barn/state", status="checking", total=None, estimate=1)
                eventually(lambda: worker.speeds()["frames"] > 10)
                models.set()
                site.heard.wait_for("barn/state", status="ok", total=9, check="disagrees")
            finally:
                models.set()
                fleet.stop([worker])


def test_cameras_take_turns_within_a_tenth_of_the_time(monkeypatch):
    now, queue, checked = [0.0], CheckQueue(), []
    monkeypatch.setattr("edge.daemon.cameras.checker.time", type("Time", (), {"monotonic": lambda: now[0]}))

    def check():
        now[0] += 1.5

    while now[0] < 600:
        for camera in "abc":
            if result := queue.start(camera, check, camera not in dict(checked), 99):
                result.result()
                checked.append((camera, now[0]))
        now[0] += 0.5
    assert checked[:3] == [("a", 1.5), ("b", 3), ("c", 4.5)]
    assert [camera for camera, _ in checked] == [*"abc" * 14][: len(checked)]
    assert 0.095 <= 1.5 * len(checked) / 600 <= 0.1 + 1.5 / 600


def test_stills_are_each_checked_and_a_users_model_only_when_asked(cli, tmp_path, models):
    for animals in (1, 9):
        write_photo(tmp_path / f"photos/{animals}.png", herd_of(animals))

    def said(settings):
        states = payloads(cli("edge-herd", "run", configured(tmp_path, "photos", settings)))
        return [(state["status"], state["total"], state["check"]) for state in states]

    assert said(PAIR) == [("ok", 1, "agrees"), ("ok", 9, "disagrees")]
    assert said('model = "quick.onnx"') == [("ok", 1, "unchecked")] * 2


def test_without_a_backbone_herd_counts_and_says_that_it_is_unchecked(cli, tmp_path, blobs):
    write_photo(tmp_path / "pen.png", herd_of(3))
    outcome = cli("edge-herd", "run", path := configured(tmp_path, "pen.png", ""))
    (state,), system = payloads(outcome), payloads(outcome, "system")[-1]
    assert (state["status"], state["total"], state["check"]) == ("ok", 3, "unchecked")
    for text in (
        outcome.err,
        system["cameras"]["barn"]["check_problem"],
        cli("edge-herd", "doctor", path).out,
    ):
        assert "nothing checks its count" in text
        assert "`edge-herd fetch`" in text
    assert "checks" not in cli("edge-herd", "run", configured(tmp_path, "pen.png", "check_with = false")).err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('check_with = "expert"', "run `edge-herd fetch`"),
        ('check_with = "exprt"', "exprt: no such model"),
        ('check_with = "none"', "check_with: give a model in quotes, or false"),
        ("threshold = 40", "threshold: Input should be less than or equal to 1"),
    ],
)
def test_a_checker_or_threshold_that_cannot_be_used_is_refused(cli, tmp_path, line, words):
    write_photo(tmp_path / "pen.png", herd_of(3))
    assert words in cli("edge-herd", "run", configured(tmp_path, "pen.png", line), code=1).err


def test_cameras_that_share_a_model_keep_their_own_thresholds_through_a_reload(tmp_path):
    write_oracle(tmp_path / "model.onnx", scores=(0.5,))
    camera = 'source = "rtsp://127.0.0.1:9/"\nmodel = "model.onnx"\n'
    (path := tmp_path / "site.toml").write_text(f"[cameras.a]\n{camera}[cameras.b]\n{camera}threshold = 0.6")
    first = set_up_cameras(load_config(path))
    second = set_up_cameras(load_config(path), running=first.values())
    assert [len(setup.detector.detect(herd_of(3))) for setup in second.values()] == [3, 0]
    assert (second, second["a"].detector.backend) == (first, first["b"].detector.backend)


def test_a_threshold_applies_to_recorded_detections(cli, tmp_path):
    (tmp_path / "barn.jsonl").write_text(recorded_line(0, THREE).replace("0.9", "0.4", 1))
    outcome = cli("edge-herd", "run", configured(tmp_path, "barn.jsonl", "threshold = 0.5"))
    assert changes(payloads(outcome)) == [("ok", 2)]


def test_the_interval_reaches_states_counts_and_home_assistant_without_extra_messages(cli, site, monkeypatch):
    folder = shutil.copytree(STARTERS / "herd", site.folder / "model")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["card"]["interval"] = {"too_many": {"any": 2}, "too_few": {"weak": 3}}
    (folder / "model.json").write_text(json.dumps(manifest))
    scores = iter([0.35] * 30 + [0.99] * 35)

    def run(_, pictures, min_score):
        (found,) = BlobBackend().run(pictures, min_score)
        return [replace(found, scores=0 * found.scores + next(scores))]

    monkeypatch.setattr(OnnxRuntimeBackend, "run", run)
    monkeypatch.setattr("edge.detect.loading.check_files", lambda *_: None)
    write_video(site.folder / "day.mp4", [herd_of(6)] * 65, rate=1)
    site.configure('[cameras.barn]\nsource = "day.mp4"\nmodel = "model"\nflags.running = false')
    outcome = cli("edge-herd", "run", site.config, "--dry-run")
    states, (count,) = payloads(outcome), payloads(outcome, "event")
    assert (states[0]["interval"], len(states) <= 10) == ([4, 20], True)
    assert count["interval"] == states[-1]["interval"] <= [4, 7]
    sensors = {each["name"]: each for each in payloads(outcome, "config")[0]["components"].values()}
    for state, expected in ((states[0], ["4", "20", "unchecked"]), ({}, ["None"] * 3)):
        templates = (
            sensors[f"barn {name}"]["value_template"] for name in ("total low", "total high", "check")
        )
        assert [Environment().from_string(each).render(value_json=state) for each in templates] == expected


@pytest.mark.slow
def test_expert_checks_herd_by_default(cli, tmp_path, real_backbone):
    write_photo(tmp_path / "empty.png", paint((224, 224), [], GRASS))
    (state,) = payloads(cli("edge-herd", "run", "--source", tmp_path / "empty.png"))
    assert (state["total"], state["check"], state["checked_by"]) == (0, "agrees", "expert")
