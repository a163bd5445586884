"""Renders a period as one HTML file that needs no network, or as the charts of the daemon's page."""

import base64
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

import jinja2

from edge.herd.flags.words import duration_text
from edge.report.history import charts
from edge.report.history.cows import printed_tag
from edge.report.history.period import local_time
from edge.report.history.summary import PeriodReader
from edge.store.history.records import DAY_S, cow_picture_key

MOST_ALERTS, MOST_COWS, MOST_RANKED, MOST_OUTAGES, MOST_FLIGHTS = 24, 18, 15, 3, 24  # the tables have all
_CAUSES = {
    "not_recorded": "not recorded",
    "checking": "waiting for a check",
    "unsure": "unsure of its count",
    "saturated": "too many to count",
    "fouled": "dirty lens",
}


def report_page(summary: Mapping[str, Any], reader: PeriodReader) -> str:
    def picture(key: str) -> dict[str, str] | None:
        found = reader.picture(key)
        return found and {"time": local_time(found[0]), "jpeg": base64.b64encode(found[1]).decode()}

    cows, alerts = summary["cows"], summary["alerts"]
    to_look_at = [cow for cow in cows if cow["looks_lame"] or cow["getting_worse"]]
    worse = sorted((cow for cow in cows if (cow["change"] or 0) > 0), key=lambda cow: -cow["change"])
    return _render(
        "report.html",
        summary,
        to_look_at=len(to_look_at),
        pictured_cows=[
            cow | {"picture": picture(cow_picture_key(cow["camera"], cow["tag"]))}
            for cow in _lamest_and_most_changed(to_look_at)
        ],
        rankings={"By score": cows[:MOST_RANKED], "By change": worse[:MOST_RANKED]},
        alert_counts=Counter(alert["flag"] for alert in alerts).most_common(),
        pictured_alerts=[alert | {"picture": picture(alert["id"])} for alert in alerts[:MOST_ALERTS]],
        changes=[
            (name, charts.measure_title(measure), charts.change_text(measure))
            for name, camera in summary["cameras"].items()
            for measure in filter(charts.is_marked_change, camera["measures"])
        ],
        flights=summary["flights"][:MOST_FLIGHTS],
    )


def charts_fragment(summary: Mapping[str, Any]) -> str:
    return _render("charts.html", summary)


def _lamest_and_most_changed(cows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Choose the cows that get a picture. A third of the places go first to those that are getting worse."""
    worse = sorted((cow for cow in cows if cow["getting_worse"]), key=lambda cow: -cow["change"])
    chosen = worse[: MOST_COWS // 3]
    chosen += [cow for cow in cows if cow not in chosen][: MOST_COWS - len(chosen)]
    return sorted(chosen, key=lambda cow: -cow["score"])


def _render(template: str, summary: Mapping[str, Any], **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "day": _day_text,
        "moment": _moment_text,
        "duration": _long_duration_text,
        "figure": charts.figure_text,
        "printed_tag": printed_tag,
        "cause": lambda status: _CAUSES.get(status, status.replace("_", " ")),
    }
    longest = sorted(summary["outages"], key=lambda outage: -outage["duration_s"])
    outages = {
        name: [each for each in longest if each["camera"] == name][:MOST_OUTAGES]
        for name in summary["cameras"]
    }
    shared = {"report": summary, "charts_of": charts.camera_charts, "longest_outages": outages}
    return environment.get_template(template).render(shared | values)


def _day_text(day: date | str, year: bool = True) -> str:
    day = datetime.fromisoformat(day) if isinstance(day, str) else day
    return f"{day.day} {day:%b %Y}" if year else f"{day.day} {day:%b}"


def _moment_text(time: str | None) -> str:
    return f"{_day_text(time)}, {time[11:16]}" if time else "time unknown"


def _long_duration_text(seconds: float) -> str:
    return f"{seconds / DAY_S:.1f} days" if seconds >= 2 * DAY_S else duration_text(seconds)
