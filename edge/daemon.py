"""Wires the stages together: capture, detect, herd, report."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from edge.capture.frame import Source
from edge.capture.sources import Recording, media_files
from edge.config import Config
from edge.detect.backend import PENDING
from edge.detect.detector import Detector
from edge.detect.loading import load_detector
from edge.detect.model import Model, Precision, open_model
from edge.errors import UserError
from edge.herd.tally import Livestock, SteadyTally
from edge.report import messages
from edge.report.mqtt import MqttPublisher
from edge.report.publisher import Printer, Publisher

log = logging.getLogger(__name__)

STATE_EVERY_S = 10


@dataclass(frozen=True)
class _Camera:
    name: str
    source: Source
    detector: Detector
    livestock: Livestock


class _SystemTopic:
    """What runs each camera's model. On a GPU that is known only once a frame has needed an engine."""

    def __init__(self, cameras: list[_Camera], publisher: Publisher):
        self._backends = {camera.name: camera.detector.backend for camera in cameras}
        self._publisher, self._lock = publisher, threading.Lock()
        self._published: object = None

    def refresh(self) -> None:
        with self._lock:
            current = [(each.name, each.precision, each.fallbacks) for each in self._backends.values()]
            if current != self._published:
                self._publisher.retain("system", messages.system(time.time(), self._backends))
                self._published = current


def run_daemon(config: Config, dry_run: bool = False, sources: Mapping[str, Source] | None = None) -> bool:
    """Runs until every source has ended or a signal arrives. Gives whether all could be read.

    `sources` takes the place of the configured ones, by camera name.
    """
    cameras = _open_cameras(config, sources or {})
    publisher: Publisher = Printer(config.device)
    if config.mqtt and not dry_run:
        publisher = MqttPublisher(config.device, config.mqtt.url)
    stop = threading.Event()
    handlers = {
        number: signal.signal(number, lambda *_: stop.set()) for number in (signal.SIGINT, signal.SIGTERM)
    }
    publisher.open()
    try:
        system = _SystemTopic(cameras, publisher)
        system.refresh()
        with ThreadPoolExecutor(len(cameras), "camera") as pool:
            return all(list(pool.map(lambda camera: _watch(camera, publisher, system, stop.is_set), cameras)))
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        publisher.close()


def _open_cameras(config: Config, sources: Mapping[str, Source]) -> list[_Camera]:
    model_named: Callable[[str], Model] = cache(open_model)

    @cache  # cameras with the same model share one copy of it
    def detector_for(model: str, precision: Precision | None, cpu: bool) -> Detector:
        return load_detector(model_named(model), precision, config.state_dir, cpu)

    cameras = []
    for name, settings in config.cameras.items():
        source = sources.get(name) or Recording(media_files(Path(settings.source), videos=False))
        livestock = Livestock(settings.model, model_named(settings.model).card.classes, config.classes)
        detector = detector_for(settings.model, settings.precision, settings.cpu)
        log.info(
            "%s: model %s on %s (%s)", name, settings.model, detector.backend.name, detector.backend.precision
        )
        cameras.append(_Camera(name, source, detector, livestock))
    return cameras


def _watch(camera: _Camera, publisher: Publisher, system: _SystemTopic, stopping: Callable[[], bool]) -> bool:
    """Publishes one camera's states. A failure is that camera's alone."""
    subtopic, started, steady = f"{camera.name}/state", time.time(), SteadyTally()
    published, published_at, unsent = None, -math.inf, None
    if camera.detector.backend.precision == PENDING:  # a build takes minutes, and the retained count is old
        publisher.retain(subtopic, messages.unknown_state(started, "starting"))
    try:
        for frame, found in camera.detector.detect_each(camera.source, lambda frame: frame.image):
            system.refresh()
            tally = camera.livestock.tally(found)
            if frame.time is None:
                published = tally
                publisher.retain(
                    subtopic, messages.state(time.time(), tally) | {"picture": Path(frame.source).name}
                )
            else:
                tally = steady.update(tally, frame.time)
                unsent = messages.state(started + frame.time, tally)
                if tally != published or frame.time - published_at >= STATE_EVERY_S:
                    publisher.retain(subtopic, unsent)
                    published, published_at, unsent = tally, frame.time, None
            if stopping():
                break
    except UserError as error:
        log.error("%s: %s", camera.name, error)
        system.refresh()
        publisher.retain(subtopic, messages.unknown_state(time.time(), "model_failed"))
        return False
    if unsent:
        publisher.retain(subtopic, unsent)
    failures = camera.source.failures if isinstance(camera.source, Recording) else 0
    if failures and published is None:
        publisher.retain(subtopic, messages.unknown_state(time.time(), "unreadable"))
    return not failures
