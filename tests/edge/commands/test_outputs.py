"""No command of `edge-herd` destroys a file that is not its own."""

import os
import shutil
import threading

import pytest

from edge.capture.photos import write_photo
from edge.capture.sources import media_files
from edge.report.files import spreadsheet
from tests.helpers import boxes_at, paint, write_oracle, write_recording, write_video

ONE, TWO = (paint((640, 360), boxes_at([(100, 80), (400, 250)][:animals])) for animals in (1, 2))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def count(cli, tmp_path_factory, tmp_path, monkeypatch):
    oracle = write_oracle(tmp_path_factory.mktemp("oracle") / "model.onnx")
    monkeypatch.chdir(tmp_path)
    write_photo(tmp_path / "monday/a.png", ONE)
    write_photo(tmp_path / "friday/a.png", TWO)
    return lambda line, **options: cli("edge-herd", "count", *line.split(), "--model", oracle, **options)


@pytest.mark.parametrize(
    "theirs",
    [b"image,x,y\na.png,1,2\n", b"source,time,total,cattle,status,checked by\n", b"\xff\xd8\x00" * 99],
    ids=["labels", "our table with their column", "not text"],
)
def test_a_table_replaces_only_its_own_kind(count, tmp_path, theirs):
    (table := tmp_path / "points.csv").write_bytes(theirs)
    assert "--force" in count("monday --csv points.csv", code=1).err
    assert table.read_bytes() == theirs
    count("monday --csv points.csv --force")
    count("friday --csv points.csv")
    assert table.read_text().splitlines()[1:] == ["friday/a.png,,2,2,ok,model.onnx,,"]


def test_not_even_force_writes_over_an_input(count, tmp_path):
    (tmp_path / "link.csv").symlink_to("monday/a.png")
    before = contents(tmp_path)
    assert "names an input" in count("--csv friday/a.png monday --force", code=1).err
    assert "is an input" in count("monday --csv link.csv --force", code=1).err
    assert contents(tmp_path) == before


def test_a_run_that_fails_or_is_stopped_leaves_the_outputs_as_they_were(count, tmp_path, monkeypatch):
    write_video(tmp_path / "walk.mp4", [ONE] * 3)
    (tmp_path / "bad.jpg").write_text("not a picture")
    count("walk.mp4 --csv counts.csv --save marked")
    before = contents(tmp_path)
    count("bad.jpg --csv counts.csv", code=1)
    count("bad.jpg --csv new.csv", code=1)

    def interrupt(_sheet, frame, *_):
        if frame.time:
            raise KeyboardInterrupt

    monkeypatch.setattr(spreadsheet.CountSheet, "add", interrupt)
    count("walk.mp4 --csv counts.csv --save marked", code=130)
    assert contents(tmp_path) == before


def test_a_table_goes_through_a_link_or_a_pipe(count, tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    count("monday --csv link.csv")
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600
    os.mkfifo(pipe := tmp_path / "pipe")
    heard = []
    (reader := threading.Thread(target=lambda: heard.append(pipe.read_text()), daemon=True)).start()
    count("monday --csv pipe")
    reader.join(10)
    assert heard == [(tmp_path / "real.csv").read_text()]


@pytest.mark.parametrize("suffix", ["jpg", "mp4"])
def test_a_copy_replaces_only_that_of_the_same_picture(count, tmp_path, suffix):
    monday, friday = "monday/a.png", "friday/a.png"
    if suffix == "mp4":
        monday, friday = write_video(tmp_path / "monday/a.mp4", [ONE]), write_video("friday/a.mp4", [TWO])
    count(f"{monday} --save marked")
    first = (copy := tmp_path / f"marked/a_counted.{suffix}").read_bytes()
    for source in (friday, friday, monday):
        count(f"{source} --save marked")
    assert sorted(path.name for path in copy.parent.iterdir()) == [f"a_2_counted.{suffix}", copy.name]
    assert copy.read_bytes() == first
    count(f"{friday} --save marked --force")
    assert copy.read_bytes() != first


def test_marked_copies_are_not_counted_again(count, tmp_path):
    write_video(tmp_path / "monday/walk.mp4", [ONE])
    write_photo(tmp_path / "monday/not_yet_counted.jpg", ONE)
    first = count("monday --save monday/marked").out
    count("friday --save monday")
    write_photo(tmp_path / "monday/old/a_counted.jpg", ONE)  # as the first release wrote it
    assert count("monday").out == first
    assert len(first.splitlines()) == len(media_files(tmp_path / "monday")) == 3
    assert count("monday/a.png monday/a_counted.jpg").out == "monday/a.png: 1 cattle\n"
    assert count("monday/a_counted.jpg").out


def test_a_report_replaces_only_that_of_the_same_flight(cli, tmp_path):
    def survey(name, *options, code=0):
        return cli("edge-herd", "survey", tmp_path / name, "--out", tmp_path / "report", *options, code=code)

    for name, animals in (("monday.jsonl", 3), ("friday.jsonl", 2)):
        write_recording(tmp_path / name, [boxes_at([(100, 80), (400, 250), (700, 90)][:animals])] * 20)
    survey("monday.jsonl")
    shutil.move(tmp_path / "monday.jsonl", tmp_path / "renamed.jsonl")
    survey("renamed.jsonl", "--scheme", "sheep")
    before = contents(tmp_path)
    assert "--force" in survey("friday.jsonl", code=1).err
    assert contents(tmp_path) == before
    survey("friday.jsonl", "--force")
    assert len((tmp_path / "report/survey.csv").read_text().splitlines()) == 1 + 2


def test_schemas_replace_only_our_own(cli, tmp_path):
    (theirs := tmp_path / "event.schema.json").write_text('{"title": "Event"}')
    cli("edge-herd", "schemas", tmp_path, code=1)
    assert contents(tmp_path) == {theirs: b'{"title": "Event"}'}
    cli("edge-herd", "schemas", tmp_path, "--force")
    cli("edge-herd", "schemas", tmp_path)


@pytest.mark.parametrize("output", [("--save", ""), ("--csv", ""), ("--csv", "new/"), ("--csv", "a.XLSX")])
def test_a_name_that_cannot_be_meant_is_refused(cli, count, tmp_path, output):
    before = contents(tmp_path)
    with pytest.raises(SystemExit):
        cli("edge-herd", "count", "monday", *output)
    assert contents(tmp_path) == before
