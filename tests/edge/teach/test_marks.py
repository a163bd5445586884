"""Reading marks, telling them from guesses, and noticing careless ones."""

import json
import shutil

import numpy as np
import pytest

from edge.capture.frame import Frame
from edge.capture.photos import write_photo
from edge.core.detections import Detections
from edge.core.errors import UserError
from edge.detect.detector import Detector
from edge.detect.models.card import ModelCard
from edge.report.files.labelme import labelme_file
from edge.teach.checks import double_marks, half_marked_pictures, repeated_pictures
from edge.teach.classes import classes_with_marked
from edge.teach.marks import MarkedFrame, read_marks
from edge.teach.offering import offer_frames
from tests.conftest import STORED
from tests.helpers import BlobBackend, boxes_at, paint

SIZE = (320, 200)
BOXES = boxes_at([(50, 50), (150, 60), (250, 140)])


def cattle(boxes, score=1.0):
    return Detections(np.array(boxes, float), np.full(len(boxes), score), np.zeros(len(boxes), int))


@pytest.fixture
def guesses(tmp_path):
    for name in "abcd":
        write_photo(tmp_path / f"{name}.jpg", paint(SIZE, BOXES))
        labels = labelme_file(f"{name}.jpg", SIZE, cattle(BOXES), ["cattle"], as_guess=True)
        (tmp_path / f"{name}.json").write_bytes(labels)
    return tmp_path


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


def add_point(content, label="calf", point=(20, 180)):
    content["shapes"].append({"label": label, "points": [point], "shape_type": "point"})


def test_a_guess_counts_only_once_it_is_changed_or_ticked(guesses, caplog):
    with pytest.raises(UserError, match=r"has 0, beside 4 with the model's own guess.*--trust-guesses"):
        read_marks(guesses)
    assert len(read_marks(guesses, trust_guesses=True)) == 4
    edit(guesses / "a.json", add_point)
    edit(guesses / "b.json", lambda content: content["shapes"].pop())
    edit(guesses / "c.json", lambda content: content["flags"].update(checked=True))
    edit(guesses / "d.json", lambda content: content.update(version="5.8.1", shapes=content["shapes"][::-1]))
    frames = read_marks(guesses)
    assert [frame.labels for frame in frames] == [["cattle"] * 3 + ["calf"], ["cattle"] * 2, ["cattle"] * 3]
    assert frames[0].boxes == pytest.approx(np.array([*BOXES, (20, 180, 20, 180)]), abs=0.01)
    assert "d.json" in caplog.text


def test_a_released_review_frame_is_a_guess_until_it_is_corrected(tmp_path):
    copies = [shutil.copytree(STORED / "review-format-1", tmp_path / name) for name in "abc"]
    labels = [next(copy.glob("*.json")) for copy in copies]
    labels[0].write_bytes(labels[0].read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(UserError, match="3 with the model's own guess"):
        read_marks(tmp_path)
    for path in labels:
        edit(path, add_point)
    assert [len(frame.boxes) for frame in read_marks(tmp_path)] == [9, 9, 9]


@pytest.mark.parametrize(
    ("table", "box"),
    [
        ("Image;X;Y;Class\n{}.jpg;10,5;20;Goat", (10.5, 20, 10.5, 20)),
        ("filename,class,xmin,ymin,xmax,ymax\n{}.jpg,goat,1,2,30,40", (1, 2, 30, 40)),
    ],
)
def test_a_table_stands_in_for_the_guesses(guesses, table, box, caplog):
    header, row = table.split("\n")
    (guesses / "points.csv").write_text("\n".join([header, *map(row.format, "abcd")]))
    frames = read_marks(guesses, {"goat": "sheep"})
    assert [frame.labels for frame in frames] == [["sheep"]] * 4 and not caplog.text
    assert frames[0].boxes[0] == pytest.approx(box, abs=0.01)
    assert [frame.labels for frame in read_marks(guesses / "points.csv", {"goat": "other"})] == [[]] * 4


def test_one_bad_mark_stops_the_lesson(guesses):
    edit(guesses / "b.json", lambda content: add_point(content, point=(900, 20)))
    with pytest.raises(UserError, match=r"b\.json: shape 4: lies outside the picture"):
        read_marks(guesses, trust_guesses=True)


def test_new_classes_follow_the_known_ones():
    def classes(*labels):
        return classes_with_marked(("cattle", "sheep"), [MarkedFrame("a.jpg", None, None, labels)])

    assert classes("Cow", "Yak", "calf", "yak", "calves") == ("cattle", "sheep", "yak", "calf")
    with pytest.raises(UserError, match=r"a\.jpg: the class 'catle' is not known"):
        classes("catle")


def test_repeats_of_pictures_and_of_marks_are_found():
    first, moved = paint(SIZE, BOXES), paint(SIZE, BOXES + 8)
    assert repeated_pictures([first, moved, first // 4 * 4 + 1]) == {2: 0}
    points = [(51, 50), (75, 65), (200, 20), (200.1, 20)]  # the second is a calf beside her mother
    marks = cattle([*BOXES, BOXES[1] + 1, *np.tile(points, 2)])
    assert np.flatnonzero(double_marks(marks, SIZE)).tolist() == [3, 4, 7]


def test_a_half_marked_picture_is_told_from_a_hard_one():
    herd = boxes_at([(70 * column, 50) for column in range(1, 13)])
    whole = (cattle(herd, 0.8), cattle(herd))
    hard = (Detections.joined([cattle(herd[:6], 0.8), cattle(herd[6:], 0.5)]), cattle(herd[:6]))
    half, one_short = ((cattle(herd, 0.8), cattle(marked)) for marked in (herd[::2], herd[1:]))
    assert half_marked_pictures([whole, hard, half, one_short, whole]) == {2: 6}


def test_offered_frames_are_doubtful_and_differ():
    herds = [boxes_at([(40 + 12 * step, 50), (280 - 9 * step, 140)][: 1 + step % 2]) for step in range(8)]
    pictures = [paint(SIZE, []), *(paint(SIZE, herd) for herd in herds for _ in range(30))]
    frames = [Frame(picture, "barn.mp4", time) for time, picture in enumerate(pictures)]
    card = ModelCard(
        network="blobs", classes=("cattle",), input_width=320, input_height=320, score_threshold=0.8
    )
    offers = offer_frames(Detector(card, BlobBackend()), frames, 3)
    assert len({(offer.frame.time - 1) // 30 for offer in offers}) == 3
    (first,) = offer_frames(Detector(card, BlobBackend()), frames[:61], 1)
    assert len(first.guess) == 2, "two scores near the threshold beat one"
    assert offer_frames(Detector(card, BlobBackend()), frames[:1]) == []
