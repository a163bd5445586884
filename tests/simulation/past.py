"""Writes the history of a simulated dairy farm, through the code that stores and thins it."""

import random
from contextlib import closing

from edge.report.snapshot import snapshot
from edge.sim.farm import Farm
from edge.store.history import history_file, thinning
from edge.store.history.records import (
    DAY_S,
    HOUR_S,
    HistoryBatch,
    Outage,
    PastEvent,
    Series,
    cow_picture_key,
    hour_of,
)

CROSSINGS_AN_HOUR, ALERTS_A_DAY = 20, 4
GAIT = {"speed": 0.612, "stride": 0.655, "head_drop": 0.121, "head_bob": 0.034, "leg_span": 0.571}


def write_past(folder, now, days, cameras, cows, size_mb=400, seed=0):
    """Camera 0 is a passage, which each cow walks twice a day. The others are barns with a gate and zones.

    Camera 1 is offline for 30 hours from four days ago, and its herd feeds a third less in the last week.
    Every twentieth cow goes lame in the last two weeks.
    """
    chance, names = random.Random(seed), ["race", *(f"barn {number}" for number in range(1, cameras))]
    scenes = [Farm(12, 4, seed=number).observe() for number in range(3)]
    pictures = [snapshot(picture, truth.boxes[:1]) for picture, truth in scenes]
    folder.mkdir(parents=True, exist_ok=True)
    with closing(history_file.open_to_write(folder / history_file.HISTORY_FILE)) as database:
        batch = HistoryBatch()
        for hour in range(hour_of(now - days * DAY_S), int(now) - HOUR_S, HOUR_S):
            days_ago = (now - hour) / DAY_S
            for name in names:
                if name == "barn 1" and 2.75 < days_ago <= 4:
                    start = hour_of(now - 4 * DAY_S) + HOUR_S
                    batch.add_readings({Series(name, "fault", "offline"): 1}, hour, hour + HOUR_S)
                    batch.outages[start, name] = Outage(start, name, "offline", hour + HOUR_S)
                elif name == "race":
                    _passage_hour(batch, hour, days_ago, cows, pictures, chance)
                else:
                    _barn_hour(batch, name, hour, days_ago, pictures, chance)
            if hour // HOUR_S % 120 == 0:
                history_file.write(database, batch)
                batch = HistoryBatch()
        history_file.write(database, batch)
        thinning.drop_old(database)
        thinning.shrink(database, size_mb * 1e6, size_mb * 1e6)
    return names


def _event(batch, kind, camera, hour, chance, **fields):
    event = PastEvent(kind, hour + chance.randrange(HOUR_S), chance.randbytes(16).hex(), camera, True, fields)
    batch.events.append(event)
    return event


def _barn_hour(batch, name, hour, days_ago, pictures, chance):
    appetite = (3 if hour // HOUR_S % 12 < 3 else 1) * (0.67 if name == "barn 1" and days_ago < 7 else 1)
    total = chance.randint(96, 118)
    readings = {
        ("count",): total,
        ("class", "cattle"): total - 9,
        ("class", "calf"): 9,
        ("feed", "trough"): 14 * appetite * chance.uniform(0.8, 1.2),
        ("water", "tank"): chance.uniform(1, 3),
        ("activity",): chance.uniform(20, 45),
        ("gate", "door"): 1,
    }
    batch.add_readings({Series(name, *key): value for key, value in readings.items()}, hour, hour + HOUR_S)
    for way in chance.choices(("in", "out"), k=CROSSINGS_AN_HOUR):
        if days_ago > thinning.DETAIL_DAYS + 1:  # it would be thinned to this
            batch.add_one(Series(name, way, "door"), hour)
        else:
            fields = {"gate": "door", "direction": way, "class": "cattle", "tag": None}
            _event(batch, "crossing", name, hour, chance, **fields)
    if chance.random() < ALERTS_A_DAY / 24:
        message = "A cow has not moved for 4 h 10 min, at the top left of the picture. Check her."
        fields = {"flag": "immobile", "message": message, "value": 15000, "threshold": 14400, "unit": "s"}
        fields |= {"duration_s": 15000, "animals": 1, "position": [0.2, 0.2], "boxes": [[0.1, 0.1, 0.3, 0.3]]}
        alert = _event(batch, "flag", name, hour, chance, state="raised", **fields)
        _event(batch, "flag", name, hour, chance, state="cleared", **fields)
        if days_ago < 3:  # shrinking a year's would take minutes, and the report shows only the newest
            batch.pictures[alert.id] = alert.time, chance.choice(pictures)


def _passage_hour(batch, hour, days_ago, cows, pictures, chance):
    readings = {
        Series("race", "count"): chance.randint(0, 2),
        Series("race", "lameness"): chance.uniform(8, 14),
    }
    batch.add_readings(readings, hour, hour + HOUR_S)
    for cow in range(cows if hour // HOUR_S % 12 == 5 else 0):
        score = 0.2 + 0.5 * (cow * 7 % 11) / 10 + chance.uniform(-0.04, 0.04)
        score = round(min(score + (cow % 20 == 3) * max(0.6 - 0.05 * days_ago, 0), 0.99), 4)
        fields = {
            "tag": f"982{1088420 + cow:012}",
            "lameness": score,
            "animal_lameness": score,
            "reason": None,
        }
        fields |= {"animal_walks": 8, "class": "cattle", "direction": "left", "duration_s": 4.2, **GAIT}
        walk = _event(batch, "walk", "race", hour, chance, **fields)
        if days_ago < 0.6:
            batch.pictures[cow_picture_key("race", fields["tag"])] = walk.time, chance.choice(pictures)
