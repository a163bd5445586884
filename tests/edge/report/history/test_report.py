"""From a camera's frames to `edge-herd report`."""

import json

import numpy as np
import pytest

from edge.herd.watch import WatchEvent
from edge.report.messages import CameraInfo
from edge.sim.broker import LOOPBACK
from edge.store.store import Store
from tests.helpers import boxes_at
from tests.rigs.delivery import SEEING, crossing, settings
from tests.rigs.history import BLIND, utc
from tests.rigs.site import eventually

HOUR, DAY = 3600, 86400
PICTURE, BOX = np.full((720, 1280, 3), 90, np.uint8), np.array([[100, 100, 300, 200]])


def column(part, name):
    return [day[name] for day in part["days"]]


def test_time_that_was_blind_in_doubt_or_not_recorded_is_a_gap_and_an_empty_barn_is_zero(farm):
    checked = SEEING | {"check": "agrees"}
    empty = SEEING | {"total": 0, "counts": {}, "check": "unchecked"}
    doubted = BLIND | {"status": "unsure", "estimate": 7, "gates_in_doubt": True}
    in_doubt = WatchEvent("crossing", 3.5 * DAY, crossing(0).fields | {"in_doubt": True})
    events = {HOUR: [crossing(HOUR), crossing(HOUR), crossing(HOUR, "out")], 3.5 * DAY: [in_doubt]}
    with farm.running("2027-03-01T00:00:00") as camera:
        for moment in (0, 20, 60, 180, 400, *range(900, 4 * DAY + 1, 900)):
            camera.update(
                moment, [checked, BLIND, empty, doubted, doubted][moment // DAY], events.get(moment, [])
            )
    barn = farm.report("2027-03-05T12:00:00", "--since", "2027-03-01")["cameras"]["barn"]
    assert column(barn["count"], "mean") == [3, None, 0, None, None]
    assert column(barn["count"], "watched_percent") == [100, 0, 100, 0, 0]
    assert barn["count"]["unchecked_percent"] == 50
    door = barn["gates"]["door"]
    assert (column(door, "in"), column(door, "out")) == ([2, None, 0, None, None], [1, None, 0, None, None])
    assert (door["in"], door["out"], door["in_doubt"]) == (3, 1, 1)
    assert barn["fault_seconds"] == pytest.approx(
        {"dark": DAY, "unsure": DAY, "not_recorded": DAY / 2}, abs=2
    )
    assert [row["in"] for row in farm.table("gates")] == ["2", "", "0", "", ""]
    assert [row["mean"] for row in farm.table("counts")] == ["3.0", "", "0.0", "", ""]
    outages = [(row["time"], row["status"], row["duration_s"]) for row in farm.table("outages")]
    assert outages == [("2027-03-02 00:00:00", "dark", "86400"), ("2027-03-04 00:00:00", "unsure", "86400")]
    assert "dark for 24 h from 2 Mar 2027, 00:00" in farm.page()


def test_a_day_with_a_count_is_never_shown_as_not_watched_at_all(farm, cli):
    with farm.running("2027-03-01T08:00:00") as camera:
        for moment in (0, 10, 20):
            camera.update(moment, SEEING, [crossing(moment)])
    farm.report("2027-03-01T20:00:00")
    assert "&lt;1%" in farm.page()
    assert (
        cli("edge-herd", "report", farm.config, "--out", farm.config.parent / "out").out.count("under 0.1%")
        == 2
    )


def test_a_camera_that_never_saw_anything_has_no_totals(farm):
    farm.watch("2027-03-01T08:00:00", [], BLIND)
    gate = "gates.door = {line = [[0.5, 0], [0.5, 1]], inside = [0.9, 0.5]}"
    farm.config.write_text(f'{farm.config.read_text()}[cameras.barn]\nsource = "a.mp4"\n{gate}')
    door = farm.door("2027-03-01T09:00:00")
    assert (door["in"], door["out"]) == (None, None)
    assert "Nothing was counted" in farm.page() and "No alerts" not in farm.page()


@pytest.mark.parametrize(
    ("zone", "start", "hours"),
    [
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2027-03-26T23:00:00", [24, 23, 24]),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "2027-10-29T22:00:00", [24, 25, 24]),
        ("ACST-9:30ACDT,M10.1.0,M4.1.0/3", "2027-04-02T13:30:00", [24, 25, 24]),
        ("<-04>4<-03>,M9.1.6/24,M4.1.6/24", "2027-09-04T04:00:00", [24, 23, 24]),  # it skips midnight
        ("NPT-5:45", "2027-03-01T18:15:00", [24, 24, 24]),
    ],
)
def test_days_follow_the_farms_clock(farm, zone, start, hours):
    farm.zone = zone
    with farm.running(start) as camera:
        for moment in (0, 20, 60, 180, 400, *range(900, sum(hours) * HOUR + 1, 900)):
            camera.update(moment, SEEING, [crossing(moment - 450)] * (moment >= 900))
    door = farm.door(start, "--since", "0d")  # a recording has run ahead of the clock
    assert column(door, "in")[:3] == [4 * each for each in hours]
    assert column(door, "watched_percent")[:3] == [100] * 3


@pytest.mark.parametrize(("appetite", "change"), [(1, 0), (0.5, -50)])
def test_feeding_is_compared_over_the_same_hours_of_earlier_weeks(farm, appetite, change):
    """In the last week the camera is blind at the meal, which alone must not read as a fall."""
    with farm.running("2027-03-01T00:00:00") as camera:
        for moment in (0, 20, 60, 180, 400, 1000, 2000, *range(HOUR, 21 * DAY + 1, HOUR)):
            is_meal, is_last_week = 6 <= moment % DAY // HOUR < 10, moment >= 14 * DAY
            feeding = {"zones": {"trough": 20 if is_meal else 4 * (appetite if is_last_week else 1)}}
            camera.update(moment, BLIND if is_meal and is_last_week else SEEING | feeding)
    (feed,) = farm.report("2027-03-23T00:00:00", "--since", "20d", "--until", "2027-03-21")["cameras"][
        "barn"
    ]["measures"]
    assert (feed["kind"], feed["usual"], feed["change_percent"]) == ("feed", 4, change)
    assert column(feed, "usual")[:3] == [None] * 3
    assert ("50% below usual" in farm.page()) == bool(change)


def test_the_daemon_records_activity_and_feeding_from_detections(cli, tmp_path, broker_port):
    """Three of four animals stand at the trough, and the other paces."""
    with (tmp_path / "barn.jsonl").open("w") as file:
        for second in range(700):
            places = [(100, 100), (100, 300), (100, 500), (600 + 15 * abs(second % 60 - 30), 400)]
            rows = [{"class": "cattle", "box": box} for box in boxes_at(places).tolist()]
            print(json.dumps({"time": second, "width": 1280, "height": 720, "detections": rows}), file=file)
    (config := tmp_path / "site.toml").write_text(
        f'state_dir = "state"\npage = false\nmqtt.url = "mqtt://{LOOPBACK}:{broker_port}"\n'
        '[cameras.barn]\nsource = "barn.jsonl"\n'
        'zones.trough = {polygon = [[0, 0], [0.3, 0], [0.3, 1], [0, 1]], role = "feed"}'
    )
    cli("edge-herd", "run", config)
    barn = cli("edge-herd", "report", config, "--json").lines[0]["cameras"]["barn"]
    assert barn["count"]["mean"] == 4
    means = {each["kind"]: each["mean"] for each in barn["measures"]}
    assert means == pytest.approx({"feed": 3, "activity": 25}, abs=0.05)


def test_cows_are_listed_by_score_and_by_change_with_their_pictures(farm):
    def walk(day, number, score, walks=8):
        fields = {"tag": number and f"0400000000000{number}", "animal_lameness": score, "animal_walks": walks}
        return WatchEvent("walk", day * DAY, fields, BOX if number and day == 9 else None, PICTURE)

    scores = {11: (0.9, 0.9, 0.92), 12: (0.4, 0.6, 0.7), 13: (0.5, 0.5, 0.45)}
    walks = [walk(day, cow, each[n]) for n, day in enumerate((1, 5, 9)) for cow, each in scores.items()]
    walks += [walk(9, 14, 0.99, walks=1), walk(9, None, None)]
    farm.watch("2027-03-01T08:00:00", walks, info=CameraInfo("passage"), mqtt=settings(1))
    report = farm.report("2027-03-10T12:00:00")
    facts = [
        (cow["tag"][-2:], cow["change"], cow["looks_lame"], cow["getting_worse"]) for cow in report["cows"]
    ]
    assert facts == [
        ("14", None, False, False),
        ("11", 0.02, True, False),
        ("12", 0.3, False, True),
        ("13", -0.05, False, False),
    ]
    assert report["cameras"]["barn"]["walks"]["total"] == len(farm.table("walks")) == 8
    assert farm.table("cows")[1]["ear_tag"] == "040 000000000011"
    assert farm.page().count("data:image/jpeg") == 2
    by_change = farm.page().partition("By change")[2]
    assert by_change.index("000000000012") < by_change.index("000000000011")
    store = Store(farm.state)
    assert {message.subtopic for _, message in store.messages_after(0, 99)} == {"barn/event"}
    store.close()


def test_alerts_keep_their_pictures_and_names_stay_text(farm):
    name, flag = "=<b>北", {"flag": "immobile", "message": "@<script>alert(1)"}
    events = [
        WatchEvent("flag", 1, flag | {"state": "raised"}, BOX, PICTURE),
        WatchEvent("flag", 2, flag | {"state": "cleared"}),
        crossing(3, kind='-a,"b"'),
    ]
    farm.watch("2027-03-01T08:00:00", events, camera=name)
    (alert,) = farm.report("2027-03-01T09:00:00")["alerts"]
    assert (alert["camera"], alert["time"]) == (name, "2027-03-01T08:00:01+00:00")
    assert farm.page().count("data:image/jpeg") == 1
    assert "<script" not in farm.page() and "<b>北" not in farm.page()
    assert farm.table("alerts")[0]["message"] == "'@<script>alert(1)"
    assert [(row["camera"], row["class"]) for row in farm.table("crossings")] == [(f"'{name}", '\'-a,"b"')]


def test_a_drone_has_its_finished_flights_and_no_daily_count(farm):
    survey = {"status": "ok", "total": 120, "interval": [115, 126], "area_ha": 4.2}
    events = [WatchEvent("survey", 1, survey | {"final": final}) for final in (False, True)]
    farm.watch("2027-03-01T08:00:00", events, info=CameraInfo("drone"))
    report = farm.report("2027-03-01T09:00:00")
    assert (report["cameras"], [flight["total"] for flight in report["flights"]]) == ({}, [120])
    assert "115 to 126" in farm.page() and farm.table("flights")[0]["high"] == "126"


def test_events_of_a_doubtful_clock_get_their_day_once_it_is_set(farm, set_clock):
    farm.watch("2027-03-01T08:00:00", [crossing(1)], mqtt=settings(1))
    farm.watch("1970-01-01T00:10:00", [crossing(1)])  # this run never learns the time
    with farm.running("1970-01-01T00:10:00") as camera:
        camera.update(1, SEEING, [crossing(1, "out")])
        farm.reporter.settle()
        set_clock(utc("2027-03-03T08:00:00"))
        eventually(lambda: camera.local_time(0))
        camera.update(20, SEEING)
    door = farm.door("2027-03-03T09:00:00", "--since", "2d")
    assert (column(door, "in"), column(door, "out")) == ([1, None, 0], [0, None, 1])
    assert (door["in"], door["out"], door["undated"]) == (2, 1, 1)
    assert "clock was not set: 1" in farm.page()


@pytest.mark.parametrize(
    ("arguments", "since", "until"),
    [
        ("", "2027-03-03T00", "2027-03-10T09"),
        ("--since 2Weeks", "2027-02-24T00", "2027-03-10T09"),
        ("--since 24h", "2027-03-09T09", "2027-03-10T09"),
        ("--since 2027/3/1 --until 2027-03-02", "2027-03-01T00", "2027-03-02T23"),
        ("--until 2027-03-07", "2027-03-01T00", "2027-03-07T23"),
    ],
)
def test_a_period_is_a_span_or_dates(farm, arguments, since, until):
    farm.watch("2027-03-01T08:00:00", [])
    report = farm.command("2027-03-10T09:30:00", "--json", *arguments.split()).lines[0]
    assert (report["since"][:13], report["until"][:13]) == (since, until)


def test_mistakes_are_named(farm):
    now = "2027-03-10T09:30:00"
    assert "holds no history; give the daemon's configuration" in farm.command(now, code=1).err
    farm.watch("2027-03-01T08:00:00", [])
    for arguments, cure in {
        "--since 01/02/2027": "give a span",
        "--since 2027-02-30": "give a span",
        "--since 2027-04-01": "give an earlier date",
        "--since 999999y": "try 1y",
        "--since 999999h": "try 1y",
        "--until friday": "year first",
        f"--out {farm.config}": "is a file",
    }.items():
        assert cure in farm.command(now, *arguments.split(), code=1).err


def test_only_the_report_of_the_same_days_is_replaced(farm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    farm.watch(now := "2027-03-08T08:00:00", [crossing(1)])
    for _ in range(2):
        assert "1 in, 0 out" in farm.command(now).out
    folder = tmp_path / "report-2027-03-01-to-2027-03-08"
    assert "other days" in farm.command(now, "--since", "4w", "--out", folder, code=1).err
    (folder / "cows.csv").write_text("name,born\n")
    assert "cows.csv: exists, and is not as" in farm.command(now, code=1).err
    assert (folder / "cows.csv").read_text() == "name,born\n"
    farm.command(now, "--since", "1y", "--out", folder, "--force")
    assert (folder / "cows.csv").read_text().startswith("ear_tag") and not (folder / "crossings.csv").exists()
