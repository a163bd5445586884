"""The daemon's configuration file."""

import logging
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import tomli
from pydantic import AfterValidator, BeforeValidator, Field, PrivateAttr, ValidationError

from edge.capture.address import is_live
from edge.core.disk.files import read_text
from edge.core.errors import UserError
from edge.core.species import check_alias
from edge.core.validation import FilePath, Name, Section, first_problem
from edge.daemon.cameras.views import BarnConfig, CameraConfig, config_for_view
from edge.page.settings import PageSettings
from edge.report.history.site import ReportedCamera, ReportedSite
from edge.report.mqtt.broker import MqttSettings
from edge.store.history.history_file import HISTORY_FILE
from edge.store.history.settings import HistorySettings

log = logging.getLogger(__name__)

MAX_CAMERAS = 64
Settings = TypeVar("Settings", bound=Section)
AnyCamera = Annotated[CameraConfig, BeforeValidator(config_for_view)]


class Config(Section):
    device: Name = Field(
        default_factory=socket.gethostname, description="Its name in every topic; by default the host name"
    )
    state_dir: FilePath | None = Field(
        None,
        description="Holds all that is stored; by default systemd's, else `~/.local/state/livestock-edge`",
    )
    reset_hour: int | None = Field(None, ge=0, le=23, description="The local hour at which totals are zeroed")
    mqtt: MqttSettings | None = Field(None, description="Without a broker, messages are printed")
    page: PageSettings = Field(default_factory=PageSettings, description="The set-up page")
    history: HistorySettings = Field(
        default_factory=HistorySettings, description="The year of history that reports are made from"
    )
    classes: dict[str, Annotated[str, AfterValidator(check_alias)]] = Field(
        {},
        description="Maps other class names to cattle, calf, sheep, lamb, yak, yak_calf, head, leg or other",
    )
    cameras: dict[Name, AnyCamera] = Field({}, max_length=MAX_CAMERAS, description=f"Up to {MAX_CAMERAS}")

    _path: Path | None = PrivateAttr(None)
    _trial: bool = PrivateAttr(False)

    @property
    def path(self) -> Path | None:
        """The file that the settings were read from."""
        return self._path

    @property
    def trial(self) -> bool:
        """True if the command line has replaced its camera with a recording, or its broker with another."""
        return self._trial

    def reported_site(self, folder: Path) -> ReportedSite:
        """Describe the device for a report. `folder` holds its state."""
        cameras = {
            name: ReportedCamera(gates=list(camera.gates), looks_lame=camera.flags.lameness.looks_lame)
            for name, camera in self.cameras.items()
            if isinstance(camera, BarnConfig)
        }
        return ReportedSite(
            device=self.device, history_file=folder.absolute() / HISTORY_FILE, cameras=cameras
        )


def read_config(path: Path) -> Config:
    try:
        content = tomli.loads(read_text(path, max_megabytes=1))
        config = Config.model_validate(content, context={"folder": path.absolute().parent})
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"{path}: not valid TOML: {error}; text needs quotes, and a path needs / for \\"
        ) from None
    config._path = path.resolve()
    for name, camera in config.cameras.items():
        if complaint := camera.too_slow():
            log.warning("%s: cameras.%s: %s", path, name, complaint)
        for key in sorted(content["cameras"][name].keys() - type(camera).model_fields.keys()):
            log.warning("%s: cameras.%s: `%s` has no effect when `view` is %s", path, name, key, camera.view)
    return config


def load_config(
    path: Path | None,
    source: str | None = None,
    broker: str | None = None,
    classes: Mapping[str, str] | None = None,
    **camera_options: object,
) -> Config:
    """Return the file's settings, with the command line's laid over them."""
    # These come first, as the rest of a password with a space in it would be quoted as the file's name.
    given_camera = _validated(BarnConfig, "source", source, "--source") if source is not None else None
    given_mqtt = _validated(MqttSettings, "url", broker, "--broker") if broker is not None else None
    config = read_config(path) if path else Config.model_validate({})
    config.classes |= classes or {}
    real_broker = config.mqtt and config.mqtt.url.address
    if given_mqtt:
        config.mqtt = config.mqtt.redirected(given_mqtt.url) if config.mqtt else given_mqtt
        config._trial = bool(real_broker) and given_mqtt.url.address != real_broker
    if given_camera:
        if len(config.cameras) > 1:
            raise UserError(
                f"{path}: has several cameras, so --source is ambiguous; set `source` in the file"
            )
        config._trial |= bool(config.cameras) and not is_live(given_camera.source)
        redirected = {name: each.redirected(given_camera.source) for name, each in config.cameras.items()}
        config.cameras = redirected or {"camera": given_camera}
    if config.trial and config.mqtt and config.mqtt.url.address == real_broker:
        config.mqtt = None
    if not config.cameras:
        raise UserError(
            f"{f'{path}: ' if path else ''}no camera; give --source, or a configuration with [cameras.NAME]"
        )
    chosen = {key: value for key, value in camera_options.items() if value}
    config.cameras = {name: camera.model_copy(update=chosen) for name, camera in config.cameras.items()}
    return config


def _validated(kind: type[Settings], key: str, value: str, option: str) -> Settings:
    try:
        return kind.model_validate({key: value})
    except ValidationError as error:
        raise UserError(f"{option}: {first_problem(error).removeprefix(f'{key}: ')}") from None
