"""Everything a camera needs, loaded and checked before anything that runs is touched."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from edge.capture.address import is_live, login_of, with_password
from edge.capture.frame import Source
from edge.capture.replay import Replay, is_replay
from edge.capture.sources import Recording, media_files
from edge.core.disk.credentials import read_secret
from edge.core.errors import UserError
from edge.core.species import Meaning, meaning_of
from edge.daemon.cameras.tag_reader import TagSource, tag_source
from edge.daemon.cameras.views import CameraConfig
from edge.daemon.config import Config
from edge.detect.detector import Detector
from edge.detect.loading import load_detector
from edge.detect.models.backbone import BackboneMissing
from edge.detect.models.model import Precision, open_model
from edge.herd.opinion.agreement import NEEDS_TEACHING
from edge.herd.settings import GATE_FPS
from edge.herd.tally import Livestock
from edge.report.messages import CameraInfo

log = logging.getLogger(__name__)

# A recording of only these saw no livestock. Any other unknown name may be a species that wants mapping.
_BYSTANDERS = frozenset({"person", "dog", "cat", "bird", "horse", "car", "truck", "tractor", "other"})


Network = tuple[object, ...]  # equal for the same weights, run in the same way


@dataclass(frozen=True)
class LoadedModel:
    network: Network
    livestock: Livestock = field(compare=False)
    detector: Detector = field(compare=False)


@dataclass(frozen=True)
class CameraSetup:
    """A reload restarts a camera only if its new setup is not equal to the old one."""

    name: str
    settings: CameraConfig
    aliases: Mapping[str, str]
    network: Network
    file_content: bytes | None
    livestock: Livestock = field(compare=False)
    detector: Detector | None = field(compare=False)  # recorded detections need none
    recording: Source | Replay | None = field(compare=False)  # None for a live camera

    checker: LoadedModel | None = None  # gives a second opinion
    no_checker_because: str | None = field(default=None, compare=False)
    tags: TagSource | None = None

    def info(self) -> CameraInfo:
        stock, reported = self.livestock, self.settings.reports_on(self.livestock)
        names, reported["reads_tags"] = stock.names, bool(self.tags)
        if self.checker:
            names = list(dict.fromkeys([*names, *self.checker.livestock.names]))
            reported["flags"].append(NEEDS_TEACHING)
            reported["checked_by"] = self.checker.livestock.counted_by
        return CameraInfo(self.settings.view, names, stock.classes, stock.counted_by, **reported)

    def detectors(self) -> dict[Network, Detector]:
        """Return its own detector and its checker's."""
        own = {self.network: self.detector} if self.detector else {}
        return own | ({self.checker.network: self.checker.detector} if self.checker else {})

    def models_digest(self) -> str:
        """Return a hash that changes with either model, or with the threshold."""
        return hashlib.sha256(repr((list(self.detectors()), self.settings.threshold)).encode()).hexdigest()


class _Loader:
    """Loads each model once, and not at all if a running camera has it."""

    def __init__(self, config: Config, running: Iterable[CameraSetup]):
        self._config, self._open = config, cache(open_model)
        self._detectors = {network: each for setup in running for network, each in setup.detectors().items()}

    def load(self, name: str, precision: Precision | None, cpu: bool, threshold: float | None) -> LoadedModel:
        model = self._open(name)
        livestock = Livestock(name, model.card.classes, self._config.classes, model.name)
        network = (model.path, model.fingerprint(), precision, cpu)
        if network not in self._detectors:
            if model.card.backbone:  # a GPU would only miss it at the first frame
                model.card.backbone.ensure(download=False)
            self._detectors[network] = load_detector(model, precision, self._config.state_dir, cpu)
        detector = self._detectors[network].with_threshold(threshold or model.card.score_threshold)
        return LoadedModel(network, livestock, detector)


def set_up_cameras(
    config: Config, sources: Mapping[str, Source] | None = None, running: Iterable[CameraSetup] = ()
) -> dict[str, CameraSetup]:
    """Load what each camera needs. Cameras with the same model, `running` ones too, share one copy."""
    loader, setups = _Loader(config, running), {}
    for name, settings in config.cameras.items():
        recording = (sources or {}).get(name) or open_recording(settings.source, config.classes)
        tags = tag_source(config, name)
        network: Network = ()
        detector = checker = complaint = None
        if isinstance(recording, Replay):
            livestock = _recorded_livestock(settings.source, recording.classes, config.classes)
        else:
            settings = settings.model_copy(update={"model": settings.chosen_model()})
            own = loader.load(settings.model, settings.precision, settings.cpu, settings.threshold)
            network, livestock, detector = own.network, own.livestock, own.detector
            checker, complaint = _load_checker(settings, loader)
        if settings.too_slow():
            settings = settings.model_copy(update={"max_fps": GATE_FPS})
        parts = network, settings.file_content(), livestock, detector, recording, checker, complaint
        setups[name] = CameraSetup(name, logged_in(settings), config.classes, *parts, tags)
    return setups


def _load_checker(settings: CameraConfig, loader: _Loader) -> tuple[LoadedModel | None, str | None]:
    """Return the camera's checker if it has one, and otherwise why its default checker is missing."""
    if not (name := settings.chosen_checker()):
        return None, None
    try:
        return loader.load(name, None, settings.cpu, None), None
    except BackboneMissing as error:
        if settings.requires_checker:
            raise
        return None, f"nothing checks its count, which may be far out: {error}"


def open_recording(source: str, aliases: Mapping[str, str]) -> Recording | Replay | None:
    if is_live(source):
        return None
    if is_replay(source):
        return Replay(Path(source), aliases)
    return Recording(media_files(Path(source), videos=False))


def logged_in(settings: CameraConfig) -> CameraConfig:
    """Return the settings with the content of `password_file` put into the source's address."""
    if not settings.password_file or not settings.source.startswith(("rtsp:", "rtsps:", "http:", "https:")):
        return settings
    if not login_of(settings.source):
        raise UserError(f"{settings.password_file}: is nobody's; name the user, as in rtsp://admin@host/path")
    source = with_password(settings.source, read_secret(settings.password_file))
    return settings.model_copy(update={"source": source})


def _recorded_livestock(path: str, classes: Sequence[str], aliases: Mapping[str, str]) -> Livestock:
    named = [name for name in classes if aliases.get(name, name).lower() not in _BYSTANDERS]
    livestock = Livestock(path, classes if named else [*classes, "cattle"], aliases)
    if unknown := [name for name in named if meaning_of(name, aliases) == Meaning()]:
        log.warning("%s: not counted: %s; --class NAME=cattle would count one", path, ", ".join(unknown[:8]))
    return livestock
