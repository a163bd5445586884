"""The daemon's watch for a drone: it logs each flight as it goes, and counts it on a thread of its own."""

import logging
import shutil
import tempfile
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from edge.capture.address import is_live
from edge.capture.drone.autopilot import Autopilot
from edge.capture.drone.boundary import read_boundary
from edge.capture.drone.telemetry_link import TelemetryLink
from edge.capture.replay import is_replay
from edge.capture.sources import is_video
from edge.core.errors import UserError
from edge.core.pictures import Picture, size_of
from edge.core.pose import Pose
from edge.device.clock import date
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame, Memory, Size, WatchEvent
from edge.report.messages import survey_payload
from edge.survey.flags import FlightFlags
from edge.survey.flight import Intake, SurveyFlight
from edge.survey.flight_log import FlightLog
from edge.survey.outcome import Outcome, conclude, failed_fields
from edge.survey.report.files import write_survey
from edge.survey.selection import MIN_HEIGHT_M
from edge.survey.settings import SurveySettings

log = logging.getLogger(__name__)

INTERIM_S, INTERIM_GROWTH = 10, 0.25  # growing steps keep the work in proportion to the flight
LANDED_S = 3  # on the ground
LOST_S = 120  # without a usable frame
OUTAGE_S = 3  # a shorter one is made up for by the overlap
KEPT_FLIGHTS = 20
_LOG = "flight.log"


class _Flights:
    """Keeps flights in numbered folders, as a drone's clock is often wrong. A log stays until reported."""

    def __init__(self, folder: Path | None, live: bool, reported: list[str]):
        self.scratch = tempfile.TemporaryDirectory(prefix="survey-")
        self._folder, self.stored = folder or Path(self.scratch.name), folder is not None
        self._live = live  # a recording can be read again, so its log need not last
        self.unfinished: list[SurveyFlight] = []
        for path in sorted(self._folder.glob(f"*/{_LOG}")):
            try:
                flight = SurveyFlight(FlightLog(path))
            except UserError as error:
                log.error("%s", error)
                continue
            if flight.log.header["flight"] in reported or not flight.log.shots:
                path.unlink()
            else:
                flight.note("Finished from the log on disk, after a restart.")
                self.unfinished.append(flight)

    def begin(self, livestock: Livestock, started: str | None) -> tuple[SurveyFlight, Path]:
        """Delete the oldest flights, and return a new one with the folder for its report."""
        earlier = sorted(self._folder.glob("[0-9]" * 6))
        waiting = [flight.log.path.parent for flight in self.unfinished]
        for old in set(earlier[: 1 - KEPT_FLIGHTS]).difference(waiting):
            shutil.rmtree(old, ignore_errors=True)
        folder = self._folder / f"{int(earlier[-1].name) + 1 if earlier else 1:06}"
        path = folder / _LOG if self._live else Path(self.scratch.name, f"{folder.name}.log")
        return SurveyFlight.begin(path, livestock, started, durable=self.stored and self._live), folder


class _Count(NamedTuple):
    flight: SurveyFlight
    folder: Path
    final: bool
    result: Future[Outcome]


class DroneWatch:
    chooses_zoom = True

    def __init__(
        self, settings: SurveySettings, source: str, livestock: Livestock, memory: Memory, folder: Path | None
    ):
        """`folder` keeps each flight's log and report. Without one, nothing is stored."""
        self._settings, self._livestock = settings, livestock
        self._boundary = settings.pasture and read_boundary(settings.pasture)
        recording = None if is_live(source) else Path(source)
        names_link = settings.telemetry and not settings.telemetry.lower().endswith(".srt")
        if names_link and recording and (is_video(recording) or is_replay(source)):
            raise UserError(f"{source}: a recording has no live `telemetry`; name its SRT file, or nothing")
        self._intake = Intake(settings, livestock, recording)
        self._flights = _Flights(folder, not recording or recording.is_fifo(), memory.get("reported", []))
        self._counter, self._link = ThreadPoolExecutor(1, "survey"), None
        if settings.telemetry and not recording:
            fixed_pitch_deg = (settings.pitch_deg or -90) if settings.mount == "fixed" else None
            self._link = TelemetryLink(settings.telemetry, Autopilot(fixed_pitch_deg))
            self._link.start()
        self._flags = FlightFlags(settings, memory)
        self._reported = deque(memory.get("reported", []), KEPT_FLIGHTS)
        self._counts: deque[_Count] = deque()
        self._flying: tuple[SurveyFlight, Path] | None = None
        self._latest: dict[str, Any] = {}
        self._fault: str | None = None
        self._wanted: bool | None = None  # what `zoom_for` has decided about the coming frame
        self._time = self._began = self._seen_at = self._aloft_at = self._interim_due = 0.0
        for flight in self._flights.unfinished:
            self._note_unseen(flight, "The flight may have gone on after a restart")
            self._count(flight, flight.log.path.parent, final=True)

    def close(self) -> None:
        self._counter.shutdown(cancel_futures=True)
        self._flights.scratch.cleanup()
        if self._link:
            self._link.close()

    def zoom_for(self, time: float, picture: Picture, still: str | None = None) -> float | None:
        return self._choose(time, size_of(picture), picture, still)

    def see(self, frame: DetectedFrame) -> list[WatchEvent]:
        if self._wanted is None:  # recorded detections come without a call of `zoom_for`
            self._choose(frame.time, (frame.width, frame.height), frame.picture, frame.still)
        if self._wanted:
            self._intake.add(self._in_flight(frame), frame)
        return self._advance(frame.time)

    def miss(self, time: float, status: str) -> list[WatchEvent]:
        self._pose_aloft(time)
        self._fault = status
        return self._advance(time)

    def finish(self, complete: bool = True) -> list[WatchEvent]:
        if self._flying and self._link:
            self._note_unseen(self._flying[0], "The count was stopped before the drone had landed")
        elif self._flying and (self._intake.failures or not complete):
            self._flying[0].lose_part()
            self._fault = None  # the flight's own status says more
        self._land()
        return [event for _ in range(len(self._counts)) for event in self._publish(self._counts.popleft())]

    def state(self) -> dict[str, Any]:
        latest, flags = self._latest, self._flags.state()
        if self._fault:
            latest, flags = {}, {name: {"state": "unknown", "reason": self._fault} for name in flags}
        return {key: latest.get(key) for key in ("total", "interval", "area_ha", "livestock_units")} | {
            "status": self._fault or latest.get("status", "waiting"),
            "counts": latest.get("counts", {}),
            "flags": flags,
            "flying": self._flying is not None,
        }

    def memory(self) -> Memory:
        return self._flags.memory() | {"reported": list(self._reported)}

    def _choose(self, time: float, size: Size, picture: Picture | None, still: str | None) -> float | None:
        self._fault = zoom = None
        if (pose := self._pose_aloft(time)) or not self._link:
            zoom = self._intake.zoom_for(time, size, picture, still, pose)
        self._wanted = zoom is not None
        return zoom

    def _pose_aloft(self, moment: float) -> Pose | None:
        """Return the autopilot's pose, or None if there is no autopilot, it is silent, or it has landed."""
        if not self._link:
            return None
        if (pose := self._link.pose_at(moment - self._settings.camera_delay_s)) is None:
            self._fault = "no_telemetry"
        elif not self._is_aloft(pose, self._link.armed):
            return None
        self._aloft_at = moment
        return pose

    def _is_aloft(self, pose: Pose, armed: bool | None) -> bool:
        """Return True if it is flying. Down a slope its height may be zero or less, so `armed` counts too."""
        if self._settings.height_m and armed is not None:
            return armed
        height_m = pose.height_m or 0
        return height_m >= MIN_HEIGHT_M or bool(armed and (self._flying or height_m <= -MIN_HEIGHT_M))

    def _note_unseen(self, flight: SurveyFlight, cause: str) -> None:
        if not self._boundary:  # with a pasture, its coverage says whether anything was left out
            flight.lose_part(cause)

    def _in_flight(self, frame: DetectedFrame) -> SurveyFlight:
        if not self._flying:
            started = date(time.time()) if frame.local_time else None
            self._flying = self._flights.begin(self._livestock, started)
            self._began, self._interim_due, self._latest = frame.time, frame.time + INTERIM_S, {}
        self._seen_at = self._aloft_at = frame.time
        return self._flying[0]

    def _advance(self, time: float) -> list[WatchEvent]:
        """End the flight or start an interim count if either is due; return a finished count's events."""
        self._time, self._wanted = time, None
        if not self._link:  # only an autopilot can tell of a landing
            self._aloft_at = time
        if self._flying:
            blind_s = self._time - self._seen_at if self._fault else 0
            if blind_s > OUTAGE_S and self._aloft_at > self._seen_at + OUTAGE_S:
                self._note_unseen(self._flying[0], "The camera or the telemetry failed during the flight")
            lost = blind_s > LOST_S
            if lost or self._time - self._aloft_at > LANDED_S or self._flying[0].full:
                self._land()
            elif self._time >= self._interim_due and not self._counts:
                self._interim_due = self._time + max(INTERIM_S, INTERIM_GROWTH * (self._time - self._began))
                self._count(*self._flying, final=False)
        return self._publish(self._counts.popleft()) if self._counts and self._counts[0].result.done() else []

    def _land(self) -> None:
        if self._flying:
            self._count(*self._flying, final=True)
            self._flying = None

    def _count(self, flight: SurveyFlight, folder: Path, final: bool) -> None:
        arguments = list(flight.log.shots), flight.livestock, self._settings, self._boundary
        self._counts.append(_Count(flight, folder, final, self._counter.submit(conclude, *arguments)))

    def _publish(self, count: _Count) -> list[WatchEvent]:
        flight, outcome = count.flight, None
        try:
            counted = (outcome := count.result.result()).fields
        except Exception as error:  # a flight that cannot be counted must not hold up the next
            if count.final:
                expected = isinstance(error, UserError)
                log.error("a flight could not be counted: %s", error, exc_info=not expected)
            counted = failed_fields(str(error), flight.log.shots, self._settings)
        events = flight.events(self._time, counted, self._flags, count.final)
        self._latest = events[0].fields
        if count.final:
            self._reported.append(self._latest["flight"])
            if outcome and self._flights.stored:
                self._write_report(count, outcome)
        return events

    def _write_report(self, count: _Count, outcome: Outcome) -> None:
        title, payload = f"flight {int(count.folder.name)}", survey_payload(self._latest)
        try:
            write_survey(count.folder, title, outcome, payload, count.flight.livestock, count.flight.log)
        except OSError as error:
            log.error("%s: %s; free some space. The count goes out without its report.", count.folder, error)
