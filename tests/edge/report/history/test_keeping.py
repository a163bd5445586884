"""History through kills, upgrades, locks, damage and a disk that fills."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from edge.store.history import history_file, thinning
from edge.store.history.history_file import DAMAGED_FILE, HISTORY_FILE
from edge.store.history.settings import HistorySettings
from edge.store.store import Store
from edge.store.store_file import STORE_FILE
from tests.conftest import STORED
from tests.rigs.delivery import SEEING, crossing, settings
from tests.rigs.history import utc
from tests.rigs.site import eventually
from tests.simulation.past import write_past

START, NOW = "2027-03-01T08:00:00", "2027-03-01T09:00:00"


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    write_past(folder := tmp_path_factory.mktemp("past"), utc(START), 12, cameras=2, cows=5)
    return folder


@pytest.fixture
def old_farm(farm, past):
    shutil.copytree(past, farm.state, dirs_exist_ok=True)
    return farm


def kept(farm):
    """How many days have counts, and how many crossings there are in all, singly, and pictures."""
    barn = farm.report(NOW, "--since", "4w")["cameras"]["barn 1"]
    days = sum(day["mean"] is not None for day in barn["count"]["days"])
    door = barn["gates"]["door"]
    return days, door["in"] + door["out"], len(farm.table("crossings")), farm.page().count("data:image")


def set_free_space(monkeypatch, megabytes):
    monkeypatch.setattr("edge.store.history.writer.HistoryWriter._free_bytes", lambda _: megabytes * 1e6)


def test_a_released_store_opens_whole_and_its_waiting_events_join_history(farm):
    with closing(sqlite3.connect(farm.state / STORE_FILE)) as database:
        database.executescript((STORED / "store-format-1.sql").read_text())
    farm.config.write_text(f'{farm.config.read_text()}[cameras.barn]\nsource = "a.mp4"')
    assert "no history yet" in farm.command(NOW, "--json").err
    for _ in range(2):
        farm.watch(START, [crossing(1)], mqtt=settings(1))
    door = farm.door(NOW, "--since", "1y")
    assert (door["in"], door["out"]) == (4, 1)
    with closing(Store(farm.state)) as store:
        assert (store.depth(), store.recall("memory/barn/watch")) == (5, {"rests": [1.5]})
        assert store.recall("totals/barn")["gates"] == {"door": {"cattle": {"in": 4, "out": 1}}}


def test_a_locked_history_holds_up_nothing_and_the_next_start_catches_up_once(farm, monkeypatch):
    monkeypatch.setattr(history_file, "LOCK_WAIT_S", 0.01)
    monkeypatch.setattr("edge.report.history.summary.LOCK_WAIT_S", 0.01)
    farm.watch(START, [crossing(1)])
    with closing(sqlite3.connect(farm.state / HISTORY_FILE)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with farm.running(START) as camera:
            for moment in range(30):
                camera.update(moment, SEEING, [crossing(moment)])
                farm.reporter.settle()
            assert "is locked" in eventually(lambda: farm.reporter.display.history_problem)
        assert "is locked" in farm.command(NOW, code=1).err
    for _ in range(2):
        farm.watch(START, [])
        assert farm.door(NOW)["in"] == 31


def test_old_detail_is_thinned_and_a_wrong_year_erases_nothing(old_farm, monkeypatch):
    days, crossings, single, _ = before = kept(old_farm)
    assert crossings == single > 5000
    old_farm.watch("2031-01-01T00:00:00", [])
    assert kept(old_farm) == before
    monkeypatch.setattr(thinning, "DETAIL_DAYS", 5)
    old_farm.watch(START, [])
    assert kept(old_farm)[:2] == (days, crossings) and kept(old_farm)[2] < single / 2
    monkeypatch.setattr(thinning, "KEPT_DAYS", 8)
    old_farm.watch(START, [])
    assert kept(old_farm)[0] == days - 4


def test_within_its_size_pictures_go_first_and_totals_last(old_farm):
    days, crossings, single, pictures = kept(old_farm)
    path = old_farm.state / HISTORY_FILE
    for size_mb, thinned in ((path.stat().st_size / 1e6 - 0.01, False), (0.7, True)):
        old_farm.watch(START, [], history=HistorySettings.model_construct(size_mb=size_mb))
        now = kept(old_farm)
        assert path.stat().st_size <= size_mb * 1e6
        assert (now[:2], now[2] < single, now[3] < pictures) == ((days, crossings), thinned, True)
    old_farm.watch(START, [], history=HistorySettings.model_construct(size_mb=0.3))
    assert path.stat().st_size <= 0.3e6 and 0 < kept(old_farm)[0] < days


def test_history_leaves_the_outbox_its_room(old_farm, monkeypatch, caplog):
    before = kept(old_farm)
    set_free_space(monkeypatch, 100)
    old_farm.watch(START, [], mqtt=settings(1, outbox_mb=50))
    assert kept(old_farm) == before
    old_farm.watch(START, [], mqtt=settings(1, outbox_mb=256))
    assert "leave room for the outbox" in caplog.text
    days, crossings, single, pictures = kept(old_farm)
    assert (days, crossings, pictures) == (*before[:2], 0) and single < 1100
    set_free_space(monkeypatch, 10)
    content = (old_farm.state / HISTORY_FILE).read_bytes()
    old_farm.watch(START, [crossing(1)], mqtt=settings(1))
    assert (old_farm.state / HISTORY_FILE).read_bytes() == content
    set_free_space(monkeypatch, 1000)
    old_farm.watch(START, [])
    assert old_farm.door(NOW)["in"] == 1


@pytest.mark.parametrize("place", [0, 0.5])
def test_a_damaged_file_is_set_aside_and_what_can_be_read_is_kept(old_farm, place):
    before, path = kept(old_farm), old_farm.state / HISTORY_FILE
    with path.open("r+b") as file:
        file.seek(int(place * path.stat().st_size) // 4096 * 4096)
        file.write(b"\xff" * 4096)
    assert "restart the daemon" in old_farm.command(NOW, "--since", "4w", code=1).err
    with old_farm.running(START) as camera:
        camera.update(0, SEEING, [crossing(0)])
    assert old_farm.door(NOW)["in"] == 1 and (old_farm.state / DAMAGED_FILE).exists()
    assert not place or kept(old_farm)[2] > 0.95 * before[2]


def test_a_newer_format_is_left_alone(old_farm, caplog):
    with closing(sqlite3.connect(path := old_farm.state / HISTORY_FILE)) as database:
        database.execute("PRAGMA user_version = 2")
    content = path.read_bytes()
    old_farm.watch(START, [crossing(1)])
    assert "newer release" in caplog.text and path.read_bytes() == content
    assert "upgrade livestock-edge" in old_farm.command(NOW, code=1).err


def test_history_can_be_turned_off_and_on_while_running(farm):
    with farm.running(START, history=HistorySettings(enabled=False)) as camera:
        camera.update(0, SEEING, [crossing(0)])
        farm.reporter.settle()
        assert not (farm.state / HISTORY_FILE).exists()
        farm.reporter.keep_history(HistorySettings())
        camera.update(1, SEEING, [crossing(1, "out")])
    door = farm.door(NOW)
    assert (door["in"], door["out"]) == (0, 1)
