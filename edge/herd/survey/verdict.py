"""The two flags that a finished flight can raise."""

from typing import Any

from edge.herd.flags.flag import Finding, Flag
from edge.herd.flags.missing import allowance, missing_flag
from edge.herd.survey.settings import SurveySettings
from edge.herd.survey.stocking import UNIT_NAMES
from edge.herd.watch import Event


class Verdict:
    """A flag is raised or cleared only if the whole of the count's interval agrees."""

    def __init__(self, settings: SurveySettings, memory: dict[str, Any]):
        self._settings = settings
        self._missing = missing_flag(memory.get("missing"))
        self._overstocked = Flag(
            "overstocked",
            "% over capacity",
            "The pasture is within its capacity again.",
            memory=memory.get("overstocked"),
        )
        self._flags = self._missing, self._overstocked
        for flag in self._flags:
            flag.unknown("no_flight")

    def judge(self, time: float, survey: dict[str, Any]) -> list[Event]:
        """`survey` is an outcome's fields."""
        if not survey["pasture"]:
            for flag in self._flags:
                flag.unknown("unplaced" if self._settings.pasture else "no_pasture")
            return []
        return self._judge_missing(time, survey) + self._judge_stocking(time, survey)

    def state(self) -> dict[str, Any]:
        return {flag.name: flag.state() for flag in self._flags}

    def memory(self) -> dict[str, Any]:
        return {flag.name: flag.memory() for flag in self._flags}

    def _judge_missing(self, time: float, survey: dict[str, Any]) -> list[Event]:
        flag, expected, pasture = self._missing, self._settings.expected, survey["pasture"]
        if not expected:
            return flag.unknown("not_configured")
        if survey["status"] != "ok":
            return flag.unknown(survey["status"])
        short, allowed = expected - pasture["inside"], allowance(expected)
        if short <= allowed:
            return flag.judge(time, {})
        if short - (survey["interval"][1] - survey["total"]) <= allowed:
            return flag.unknown("uncertain")
        message = f"The flight found {pasture['inside']} of {expected} animals in the pasture"
        message += f", and {pasture['outside']} outside it." if pasture["outside"] else "."
        return flag.judge(time, {"herd": Finding(short, allowed, message, animals=short)})

    def _judge_stocking(self, time: float, survey: dict[str, Any]) -> list[Event]:
        flag, pasture = self._overstocked, survey["pasture"]
        if not pasture["capacity"]:
            return flag.unknown("not_configured")
        overload = pasture["overload"]
        if overload is None or overload <= 0:
            return flag.judge(time, {}) if survey["status"] == "ok" else flag.unknown(survey["status"])
        if (1 + overload) * survey["interval"][0] <= survey["total"]:
            return flag.unknown("uncertain")
        message = (
            f"The pasture carries {'' if pasture['complete'] else 'at least '}{pasture['livestock_units']:g} "
            f"{UNIT_NAMES[survey['scheme']]}, {overload:.0%} over its capacity of {pasture['capacity']:g}."
        )
        return flag.judge(time, {"herd": Finding(100 * overload, 0, message, animals=pasture["inside"])})
