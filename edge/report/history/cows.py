"""Each tagged cow's lameness score, and how it has changed."""

import sqlite3
from collections import defaultdict
from typing import Any

from edge.device.clock import local
from edge.herd.flags.measures.lameness import LamenessSettings
from edge.report.history.period import Period, local_time
from edge.report.history.site import ReportedSite
from edge.store.history.records import DAY_S

GONE_DAYS = 35  # a cow that has not been scored for so long is taken to be dry or sold
CHANGE_DAYS, LONGEST_CHANGE_DAYS = 7, 35
LEAST_WALKS = 3  # a score that rests on fewer is too rough to send anyone out for
WORSE_BY, HERD_MIDDLE = 0.2, 0.5


def read_cows(database: sqlite3.Connection, period: Period, site: ReportedSite) -> list[dict[str, Any]]:
    """Return the cows that were scored in the period's last weeks, lamest first, for each camera apart."""
    since = max(period.start, period.end - GONE_DAYS * DAY_S)
    first, last = (int(local(time) // DAY_S) for time in (since, period.end - 1))
    query = "SELECT * FROM cow_days WHERE day BETWEEN ? AND ? ORDER BY day"
    days = defaultdict(list)
    for day, camera, tag, *scored in database.execute(query, (first - LONGEST_CHANGE_DAYS, last)):
        days[camera, tag].append((day, *scored))
    cows = []
    for (camera, tag), scores in days.items():
        _, time, score, scored_walks = scores[-1]
        if time < since:
            continue
        settings = site.cameras.get(camera) or LamenessSettings()
        earlier_time, earlier = _earlier_score(scores)
        change = None if earlier is None else round(score - earlier, 2)
        is_sure = (scored_walks or LEAST_WALKS) >= LEAST_WALKS
        cows.append(
            {
                "tag": tag,
                "camera": camera,
                "score": score,
                "scored_walks": scored_walks,
                "last_walk": local_time(time),
                "earlier_score": earlier,
                "earlier_walk": earlier_time and local_time(earlier_time),
                "change": change,
                "looks_lame": is_sure and score > settings.looks_lame,
                "getting_worse": is_sure and score > HERD_MIDDLE and (change or 0) >= WORSE_BY,
            }
        )
    return sorted(cows, key=lambda cow: (-cow["score"], cow["tag"]))


def printed_tag(tag: str) -> str:
    """Return the number as it stands on an ear tag, with its country or maker apart."""
    return f"{tag[:3]} {tag[3:]}"


def _earlier_score(scores: list[tuple[Any, ...]]) -> tuple[int | None, float | None]:
    """Return the time and score of her last day that is a week older than her newest, else of her first."""
    newest = scores[-1][0]
    usable = [
        (day, time, score)
        for day, time, score, scored_walks in scores[:-1]
        if newest - day <= LONGEST_CHANGE_DAYS and (scored_walks or LEAST_WALKS) >= LEAST_WALKS
    ]
    old_enough = [each for each in usable if newest - each[0] >= CHANGE_DAYS] or usable[:1]
    return old_enough[-1][1:] if old_enough else (None, None)
