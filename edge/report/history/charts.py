"""Lays out the charts as SVG paths. A day is one unit wide, and a chart is 100 high."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any

LABELLED_DAYS = 8  # a phone has room for the figures of this many
WELL_WATCHED_PERCENT = 95
Values = Sequence[float | None]
Days = Sequence[Mapping[str, Any]]

_TITLES = {
    "feed": "Feeding at {}",
    "water": "Drinking at {}",
    "zone": "Animals in {}",
    "activity": "Activity",
    "lameness": "Walks that look lame",
}
_UNITS = {"activity": "% of animals on the move", "lameness": "% of recent walks"}


@dataclass
class DayChart:
    title: str
    headline: str
    days: Days
    shown: Values  # a day without a value is a gap
    axis: tuple[str, str]  # the labels at the top and at the bottom
    paths: dict[str, str]  # by CSS class
    key: dict[str, str]  # what a CSS class stands for
    rows: dict[str, Values] = field(default_factory=dict)  # the figures under a short chart
    is_bad: bool = False
    adds_up: bool = False  # its figures are sums, which a gap makes too low

    @property
    def gaps(self) -> str:
        """A grey column for each day, as wide as the share of it that was not watched."""
        watched = zip(self.shown, _column(self.days, "watched_percent"), strict=True)
        widths = [1 if value is None else 1 - (percent or 0) / 100 for value, percent in watched]
        return "".join(
            f"M{day + (1 - width) / 2:.2f} 0h{width:.2f}V100h-{width:.2f}z"
            for day, width in enumerate(widths)
            if 100 * width > 100 - WELL_WATCHED_PERCENT
        )

    @property
    def figures(self) -> dict[str, list[str]]:
        """The rows of text under a short chart."""
        watched = [day["watched_percent"] for day in self.days]
        partly = [percent < WELL_WATCHED_PERCENT for percent in watched]
        figures = {
            label: [
                figure_text(value) + "+" * (self.adds_up and is_partial and value is not None)
                for value, is_partial in zip(values, partly, strict=True)
            ]
            for label, values in self.rows.items()
        }
        if any(partly):
            figures["watched"] = list(map(_watched_text, watched, self.shown))
        return figures

    @property
    def dates(self) -> list[date]:
        """The days that are named: all of a short period, else the first, the middle and the last."""
        days = self.days if self.is_short else [self.days[0], self.days[len(self.days) // 2], self.days[-1]]
        return [date.fromisoformat(day["date"]) for day in days]

    @property
    def is_short(self) -> bool:
        return len(self.days) <= LABELLED_DAYS


def camera_charts(camera: Mapping[str, Any]) -> Iterator[DayChart]:
    yield _count_chart(camera["count"])
    yield from (_gate_chart(name, gate) for name, gate in camera["gates"].items())
    if camera["walks"]:
        yield _walk_chart(camera["walks"])
    yield from map(_measure_chart, camera["measures"])


def measure_title(measure: Mapping[str, Any]) -> str:
    return _TITLES[measure["kind"]].format(measure["zone"])


def is_marked_change(measure: Mapping[str, Any]) -> bool:
    """Return True for a fall by a fifth in feeding, drinking or activity, or such a rise in lameness."""
    change = measure["change_percent"] or 0
    if measure["kind"] == "lameness":
        return change >= 20 and measure["recent"] - measure["usual"] >= 5  # points; a small share is noisy
    return measure["kind"] != "zone" and change <= -20


def change_text(measure: Mapping[str, Any]) -> str:
    if (change := measure["change_percent"]) is None:
        return "no earlier weeks to compare with" if measure["usual"] is None else "usually none"
    return f"{abs(change)}% {'above' if change > 0 else 'below'} usual" if change else "as usual"


def figure_text(value: float | None) -> str:
    if value is None:
        return "?"
    return f"{value:.0f}" if value >= 10 else f"{round(value, 1):g}"


def _watched_text(percent: float, value: float | None) -> str:
    """A day that has a value was watched, however briefly."""
    if percent >= 99.5:
        return "all"
    return "<1%" if percent < 1 and value is not None else f"{percent:.0f}%"


def _count_chart(count: Mapping[str, Any]) -> DayChart:
    days = count["days"]
    mean, low, high = (_column(days, name) for name in ("mean", "low", "high"))
    top = _round_top(high)
    headline = "not seen"
    if count["mean"] is not None:
        headline = f"{figure_text(count['mean'])} on average, {count['high']} at most"
    paths = {"range": _bands(low, high, top), "line": _steps(mean, top)}
    key = {"line": "average", "range": "fewest to most"}
    rows = {"average": mean, "most": high}
    return DayChart("Animals in view", headline, days, mean, (f"{top:g}", "0"), paths, key, rows)


def _gate_chart(name: str, gate: Mapping[str, Any]) -> DayChart:
    days = gate["days"]
    inward, outward = _column(days, "in"), _column(days, "out")
    top, headline = _round_top([*inward, *outward]), "not watched"
    if gate["in"] is not None:
        headline = f"{gate['in']:,} in, {gate['out']:,} out"
        if gate["watched_percent"] < WELL_WATCHED_PERCENT:
            headline += " while watched"
        headline += f", of which {gate['in_doubt']:,} in doubt" * bool(gate["in_doubt"])
    paths = {"in": _bars(inward, 2 * top, 50, True), "out": _bars(outward, -2 * top, 50, True)}
    axis, rows = (f"{top:g} in", f"{top:g} out"), {"in": inward, "out": outward}
    return DayChart(
        f"Gate {name}", headline, days, inward, axis, paths, {"in": "in", "out": "out"}, rows, adds_up=True
    )


def _walk_chart(walks: Mapping[str, Any]) -> DayChart:
    top = _round_top(counts := _column(walks["days"], "walks"))
    paths, headline = {"in": _bars(counts, top, spaced=True)}, f"{walks['total']:,} in all"
    return DayChart(
        "Walks",
        headline,
        walks["days"],
        counts,
        (f"{top:g}", "0"),
        paths,
        {},
        {"walks": counts},
        adds_up=True,
    )


def _measure_chart(measure: Mapping[str, Any]) -> DayChart:
    days = measure["days"]
    mean, usual = _column(days, "mean"), _column(days, "usual")
    top = _round_top([*mean, *usual])
    headline = change_text(measure)
    if measure["change_percent"] is not None and len(days) > LABELLED_DAYS:
        headline = f"last week {headline}"
    paths = {"usual": _steps(usual, top), "line": _steps(mean, top)}
    key = {"line": _UNITS.get(measure["kind"], "animals there, on average"), "usual": "usual"}
    axis, rows = (f"{top:g}", "0"), {"average": mean, "usual": usual}
    return DayChart(
        measure_title(measure), headline, days, mean, axis, paths, key, rows, is_marked_change(measure)
    )


def _column(days: Days, name: str) -> Values:
    return [day[name] for day in days]


def _round_top(values: Values) -> float:
    """Return a round number that is at least the highest value."""
    highest = max(filter(None, values), default=1)
    power = 10 ** math.floor(math.log10(highest))
    return next(top for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if (top := step * power) >= highest)


def _steps(values: Values, top: float) -> str:
    """Return a line that is level through each day, and breaks where there is no value."""
    parts = []
    for day, value in enumerate(values):
        if value is not None:
            start = "V" if day and values[day - 1] is not None else f"M{day} "
            parts.append(f"{start}{100 - 100 * value / top:.1f}h1")
    return "".join(parts)


def _bands(lows: Values, highs: Values, top: float) -> str:
    return "".join(
        f"M{day} {100 - 100 * low / top:.1f}h1V{100 - 100 * high / top:.1f}h-1z"
        for day, (low, high) in enumerate(zip(lows, highs, strict=True))
        if low is not None and high is not None
    )


def _bars(values: Values, top: float, base: float = 100, spaced: bool = False) -> str:
    """Return a bar for each day. They hang down from `base` if `top` is negative."""
    margin = 0.12 if spaced and len(values) <= 100 else 0
    return "".join(
        f"M{day + margin:g} {base}v{-100 * value / top:.1f}h{1 - 2 * margin:g}V{base}z"
        for day, value in enumerate(values)
        if value
    )
