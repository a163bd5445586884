"""`edge-herd tally` from video files to the proof, which a browser then corrects."""

import csv
import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edge import cli as edge_cli
from edge.capture.video import read_video
from edge.core.detections import Detections
from edge.detect.detector import Detector
from edge.detect.models.model import open_model
from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.herd.hindsight.trails import single_file_trails
from edge.herd.tally import Livestock
from edge.passing import counting
from edge.passing.footage import Footage
from edge.passing.race import detect_in_race
from edge.passing.scan import scan_footage
from edge.passing.spotter import NOBODY, Spotter
from tests.edge.page.test_page import browser  # noqa: F401
from tests.helpers import BlobBackend, write_video

RED, BLUE, GREEN = (255, 0, 0), (0, 0, 255), (0, 255, 0)
GROUND = cv2.resize(np.random.default_rng(0).integers(20, 110, (30, 70, 3), np.uint8), (560, 240))
HERD = "--model", "herd"


def scene(frame, colours=(RED, BLUE, RED), pan=0):
    """Three animals walk right, and the last turns back. A fourth stands. `pan` is in pixels a frame."""
    picture = GROUND.copy()
    xs = 8 * frame - 30, 8 * frame - 90, 240 - abs(8 * frame - 270)
    for x, y, colour in zip(xs, (40, 80, 120), colours, strict=True):
        cv2.rectangle(picture, (x, y), (x + 30, y + 16), colour, -1)
    cv2.rectangle(picture, (200, 155), (230, 171), BLUE, -1)
    return np.ascontiguousarray(picture[:180, pan * frame : pan * frame + 320])


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("clips"), [scene(n) for n in range(60)]
    for name, part in (("whole", frames), ("=<b>1", frames[:23]), ("2", frames[23:])):
        write_video(folder / f"{name}.mp4", part)
    return folder


@pytest.fixture(scope="module")
def proof(clips):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(OnnxRuntimeBackend, "run", lambda _, *arguments: BlobBackend().run(*arguments))
        patch.chdir(clips)
        assert not edge_cli.main(
            ["tally", "=<b>1.mp4", "2.mp4", *HERD, "--gate", ".5,0,.5,1", "--out", "proof"]
        )
    return clips / "proof"


@pytest.fixture
def tally(cli, blobs):
    return lambda *arguments, code=0: json.loads(
        cli("edge-herd", "tally", "--json", *arguments, code=code).out
    )


def test_it_finds_the_gate_and_in_is_where_most_go(tally, clips):
    result = tally(clips / "whole.mp4", *HERD)
    assert (result["net"], result["counts"]["cattle"]["net"], result["interval"]) == (2, 2, [2, 2])
    (x1, _), (x2, _) = result["gate"]["line"]
    assert 0.2 < x1 == pytest.approx(x2, abs=0.05) and result["gate"]["inside"][0] > x1


def test_the_line_stays_on_the_ground_as_the_camera_pans(tally, tmp_path):
    video = write_video(tmp_path / "pan.mp4", (scene(n, pan=2) for n in range(60)))
    result = tally(video, *HERD, "--gate", "0.5,0,0.5,1", "--inside", "0,0.5")
    assert (result["in"], result["out"], result["net"]) == (1, 3, -2)
    assert [each["time"] for each in result["crossings"]] == pytest.approx([2.2, 2.2, 3, 4.6], abs=0.15)


def test_motion_that_no_model_knows_gives_a_wide_interval(tally, monkeypatch, clips):
    monkeypatch.setattr(OnnxRuntimeBackend, "run", lambda _, pictures, _score: [NOBODY] * len(pictures))
    result = tally(clips / "whole.mp4", *HERD)
    assert result["net"] == 0 and result["interval"][1] >= 2 and "not recognised" in result["warnings"][0]


@pytest.mark.parametrize("first_is_blind", [True, False])
def test_a_second_model_takes_over_on_key_frames_or_strikes_a_dog(tmp_path, first_is_blind):
    class Sees(BlobBackend):
        def __init__(self, green_too):
            self.green_too, self.pictures = green_too, 0

        def run(self, pictures, min_score):
            self.pictures += len(pictures)
            if self.green_too:  # faintly, as a model sees a dog
                dogs = super().run(
                    [each[..., [1, 1, 1]] * np.uint8((1, 0, 0)) for each in pictures], min_score
                )
                found = super().run(pictures, min_score)
                dogs = [replace(each, scores=each.scores * 0.4) for each in dogs]
                return [
                    NOBODY if first_is_blind else Detections.joined(both)
                    for both in zip(found, dogs, strict=True)
                ]
            return super().run(pictures, min_score)

    def spotter(backend):
        card = open_model("herd").card.model_copy(update={"input_width": 320, "input_height": 320})
        return Spotter(Detector(card, backend), Livestock("test", card.classes))

    video = write_video(tmp_path / "dog.mp4", (scene(n, (RED, GREEN, RED)) for n in range(60)))
    first, second = Sees(True), Sees(False)
    result = counting.count_passing(Footage([video]), spotter(first), lambda: spotter(second)).payload()
    assert result["net"] == 1 and second.pictures < 35
    assert [row["doubt"] for row in result["not_counted"]] == ["does not look like livestock"] * (
        not first_is_blind
    )


@pytest.mark.slow
def test_a_race_is_followed_against_its_floor_past_a_bar_and_a_long_halt(tmp_path):
    coat = cv2.resize(np.random.default_rng(1).integers(150, 255, (6, 100, 3), np.uint8), (900, 50))
    walked = np.cumsum([0 if 22 < n < 70 else 10 for n in range(150)])

    def picture(distance):
        frame, along = GROUND[:120, :160].copy(), distance - 20 - np.arange(160)
        body = (along > 0) & (along < 800) & (along % 280 < 200)  # three, each longer than the view
        frame[35:85, body] = coat[:, along[body]]
        frame[:, 70:80] = 128
        return frame

    footage = Footage([write_video(tmp_path / "race.mp4", map(picture, walked))])
    scan = scan_footage(footage)
    found, widths = detect_in_race(footage, scan)
    walks = [(trail.points[-1] - trail.points[0]).real for trail in single_file_trails(found, scan.camera)]
    assert len(walks) == 3 and min(walks) > 80 and widths == pytest.approx(12, rel=0.35)


def test_the_proof_of_a_split_recording(proof):
    rows = list(csv.DictReader((proof / "tally.csv").read_text().splitlines()))
    assert [(row["direction"], row["number"]) for row in rows] == [
        ("in", "1"),
        ("in", "2"),
        ("in", "3"),
        ("out", "1"),
    ]
    assert [row["file"] for row in rows] == ["'=<b>1.mp4"] * 2 + ["2.mp4"] * 2
    assert float(rows[2]["time"]) == pytest.approx(2.3 + float(rows[2]["file_time"]), abs=0.02)
    assert sum(1 for _ in read_video(proof / "tally.mp4")) == 60


@pytest.mark.slow
def test_a_person_corrects_the_page_on_a_phone_and_prints_it(proof, browser):  # noqa: F811
    page = browser.new_page(viewport={"width": 340, "height": 640}, has_touch=True)
    page.goto((proof / "tally.html").as_uri())
    assert page.inner_text("h1") == "Tally of =<b>1.mp4, 2.mp4" and page.inner_text("#net") == "2"
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    page.locator(".card[data-direction=out] button").tap()
    page.fill("[name=time]", "4.5")
    page.select_option("[name=class]", "sheep")
    page.tap("text=Add a crossing")
    page.reload()
    assert page.inner_text("#total") == "4 net: 4 in, 0 out (after 2 corrections)"
    assert " ".join(page.inner_text("#species").split()) == "cattle 3 0 3 sheep 1 0 1"
    with page.expect_download() as saved:
        page.tap("#save")
    assert saved.value.path().read_text().splitlines()[-1] == '4.5,in,"sheep"'
    page.emulate_media(media="print")
    assert page.is_hidden("#add") and page.is_visible("text=Struck by hand") and page.is_visible("text=Buyer")


def test_the_proof_of_other_videos_is_kept(cli, proof, clips):
    before = (proof / "tally.html").read_bytes()
    assert (
        "not from these videos" in cli("edge-herd", "tally", clips / "whole.mp4", "--out", proof, code=1).err
    )
    assert (proof / "tally.html").read_bytes() == before


def test_a_recording_that_is_cut_short_has_no_interval(tally, tmp_path):
    video = write_video(tmp_path / "cut.mkv", map(scene, range(60)))
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    result = tally(video, *HERD, code=1)
    assert result["interval"] is None and "cut short" in result["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("none.mp4", "no such file"),
        ("notes.txt", "is not a video"),
        ("whole.mp4 empty.mp4", "is empty"),
        ("whole.mp4 small.mp4", "not parts of one recording"),
        ("whole.mp4 --gate .5,.5,.5,.5", "same point"),
        ("whole.mp4 --gate .5,0,.5,1 --inside .5,.5", "in line with the gate"),
        ("whole.mp4 --out notes.txt", "is a file"),
    ],
)
def test_a_mistake_is_named(cli, clips, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    shutil.copy(clips / "whole.mp4", tmp_path)
    (tmp_path / "notes.txt").write_text("40 ewes")
    (tmp_path / "empty.mp4").touch()
    write_video(tmp_path / "small.mp4", [GROUND[:32, :32].copy()] * 2)
    assert words in cli("edge-herd", "tally", *arguments.split(), code=1).err


@pytest.mark.parametrize(
    ("gate", "words"), [("100,0,100,180", "divide pixels"), ("0.5,0,0.5", "needs the numbers")]
)
def test_a_gate_is_four_fractions(capsys, gate, words):
    with pytest.raises(SystemExit):
        edge_cli.main(["tally", "whole.mp4", "--gate", gate])
    assert words in capsys.readouterr().err
