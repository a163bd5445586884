"""The daemon's configuration file."""

import logging
import socket
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import AfterValidator, Field, ValidationError, field_validator, model_validator

from edge.detect.model import Precision, starter_names
from edge.errors import UserError
from edge.files import read_text
from edge.report.mqtt import Broker
from edge.species import check_alias
from edge.validation import Name, Section, first_problem

log = logging.getLogger(__name__)


def _file_source(source: str) -> str:
    if "://" in source or not source.strip():
        raise ValueError("give a photo, a folder or a video file; this release cannot read live cameras")
    return source


class MqttConfig(Section):
    url: Broker

    @field_validator("url", mode="before")
    @classmethod
    def _parse(cls, url: Any) -> Broker:
        return Broker.from_url(str(url))


class CameraConfig(Section):
    source: Annotated[str, AfterValidator(_file_source)]
    model: str = "herd"
    precision: Precision | None = None
    cpu: bool = False
    view: Literal["barn", "passage", "drone"] = "barn"

    @model_validator(mode="before")
    @classmethod
    def _no_masks(cls, values: Any) -> Any:
        zones = values.get("zones") if isinstance(values, dict) else None
        if isinstance(zones, dict) and any(
            isinstance(zone, dict) and zone.get("role") == "ignore" for zone in zones.values()
        ):
            raise ValueError(
                "this release cannot mask a zone, and would count the animals in it; remove the `ignore` zone"
            )
        return values


class Config(Section):
    device: Name = Field(default_factory=socket.gethostname)
    state_dir: Path | None = None
    mqtt: MqttConfig | None = None
    classes: dict[str, Annotated[str, AfterValidator(check_alias)]] = {}
    cameras: dict[Name, CameraConfig] = {}


def load_config(
    path: Path | None, source: str | None = None, broker: str | None = None, **camera_options: object
) -> Config:
    """The file's settings, with the command line's laid over them."""
    config = _read(path) if path else Config()
    try:
        if broker:
            config.mqtt = MqttConfig.model_validate({"url": broker})
        if source:
            if len(config.cameras) > 1:
                raise UserError(
                    f"{path}: has several cameras, so --source is ambiguous; set `source` in the file"
                )
            name = next(iter(config.cameras), "camera")
            settings = config.cameras[name].model_dump() if config.cameras else {}
            config.cameras[name] = CameraConfig.model_validate(settings | {"source": source})
    except ValidationError as error:
        raise UserError("--" + first_problem(error).replace("url:", "broker:", 1)) from None
    if not config.cameras:
        raise UserError(
            f"{f'{path}: ' if path else ''}no camera; give --source, or a configuration with [cameras.NAME]"
        )
    chosen = {key: value for key, value in camera_options.items() if value}
    config.cameras = {name: camera.model_copy(update=chosen) for name, camera in config.cameras.items()}
    return config


def _read(path: Path) -> Config:
    try:
        config = Config.model_validate(tomli.loads(read_text(path, max_megabytes=1)))
    except ValidationError as error:
        raise UserError(f"{path}: {first_problem(error)}") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise UserError(
            f"{path}: not valid TOML: {error}; text needs quotes, and a path needs / for \\"
        ) from None

    def beside_file(name: str | Path) -> Path:
        return path.absolute().parent / Path(name).expanduser()

    config.state_dir = config.state_dir and beside_file(config.state_dir)
    for camera in config.cameras.values():
        camera.source = str(beside_file(camera.source))
        camera.model = camera.model if camera.model in starter_names() else str(beside_file(camera.model))
    return config
