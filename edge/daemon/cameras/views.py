"""A camera's settings, with one type for each view. All that differs between the views is decided here."""

from abc import abstractmethod
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import Field, ValidationInfo, field_validator

from edge.capture.address import has_password, is_live, login_of
from edge.capture.settings import CaptureSettings
from edge.capture.tags.address import READER_FORMS, reader_address
from edge.core.validation import beside_file
from edge.daemon.cameras.drone_model import default_drone_model
from edge.detect.models.defaults import EXPERT, HERD
from edge.detect.models.model import Precision, starter_names
from edge.herd.barn import BarnWatch
from edge.herd.fixed_camera import FixedCameraWatch
from edge.herd.opinion.watch import CheckedWatch, Checker
from edge.herd.passage.watch import PassageWatch
from edge.herd.settings import GATE_FPS, WatchSettings
from edge.herd.tally import Livestock
from edge.herd.watch import Memory, Watch
from edge.survey.flags import FlightFlags
from edge.survey.settings import SurveySettings

OpenWatch = AbstractContextManager[Watch]


def _located(model: str, info: ValidationInfo) -> str:
    return model if model in starter_names() else str(beside_file(model, info))


class CameraConfig(CaptureSettings):
    stop_wait_s: ClassVar[float] = 3
    unchecked_faults: ClassVar[frozenset[str]] = frozenset()

    view: Literal["barn", "passage", "drone"] = Field(
        "barn", description="Any fixed camera, the side view of a walkway, or a drone's"
    )
    model: str = Field(
        "herd", description="A starter, folder or .onnx file; for a passage `parts`, for a drone `expert`"
    )
    threshold: float | None = Field(
        None, ge=0.001, le=1, description="The lowest score to count; by default the model's own"
    )
    precision: Precision | None = Field(None, description="Otherwise the fastest that passed its check")
    cpu: bool = Field(False, description="Leave the GPU alone")
    review_mb: float = Field(0, ge=0, description="Disk space for the frames that the model is least sure of")

    @field_validator("model")
    @classmethod
    def _starter_or_path(cls, model: str, info: ValidationInfo) -> str:
        return _located(model, info)

    @abstractmethod
    def open_watch(self, livestock: Livestock, memory: Memory, flights: Path | None) -> OpenWatch: ...

    @abstractmethod
    def reports_on(self, livestock: Livestock) -> dict[str, Any]:
        """Return its gates, zones and flags, as fields of `CameraInfo`."""

    @property
    def follows_walks(self) -> bool:
        """True if it has gates or gaits to follow, which need `GATE_FPS` frames a second."""
        return False

    def chosen_model(self) -> str:
        return self.model

    def chosen_checker(self) -> str | None:
        """Return the model that is to give a second opinion, if any."""
        return None

    @property
    def requires_checker(self) -> bool:
        """True if the settings ask for the checker, so that it is an error if it cannot be loaded."""
        return False

    def checked(self, watch: Watch, livestock: Livestock, checker: Checker, memory: Memory) -> Watch:
        """Return the watch with a second opinion."""
        return watch

    def file_content(self) -> bytes | None:
        """Return the content of a file that the settings name, so that a reload notices a change in it."""
        return None

    def too_slow(self) -> str | None:
        """Return the complaint if `max_fps` is below what its gates or gaits need."""
        if not (self.follows_walks and self.max_fps and self.max_fps < GATE_FPS):
            return None
        need = f"gates and passages need {GATE_FPS} frames a second, which is used instead"
        return f"`max_fps` is {self.max_fps:g}, but {need}; raise it, or take it out"

    def redirected(self, source: str) -> "CameraConfig":
        """Return these settings for another source. The password stays with its own address and user."""
        same_login = login_of(source) and login_of(source) == login_of(self.source)
        password_file = self.password_file if same_login and not has_password(source) else None
        return self.model_copy(update={"source": source, "password_file": password_file})


class BarnConfig(CameraConfig, WatchSettings):
    video_watch: ClassVar[type[BarnWatch | PassageWatch]] = BarnWatch

    check_with: str | bool | None = Field(
        None, description="The model that checks `model`, or `false`; by default `expert` checks `herd`"
    )
    tag_reader: str | None = Field(None, description=f"Where ear tags are read: {READER_FORMS}")

    @field_validator("tag_reader")
    @classmethod
    def _reader_or_file(cls, reader: str, info: ValidationInfo) -> str:
        address = reader_address(reader)
        return str(beside_file(address, info).absolute()) if isinstance(address, Path) else reader

    @field_validator("check_with", mode="before")
    @classmethod
    def _checker_or_switch(cls, checker: object, info: ValidationInfo) -> str | bool | None:
        if checker is None or isinstance(checker, bool):
            return checker
        if not isinstance(checker, str) or checker.strip().lower() in ("", "none", "false", "off", "no"):
            raise ValueError("give a model in quotes, or false without quotes for no check")
        return _located(checker, info)

    def chosen_checker(self) -> str | None:
        wanted = self.model == HERD if self.check_with is None else self.check_with
        checker = EXPERT if wanted is True else wanted or None
        return None if checker == self.model else checker  # a model always agrees with itself

    @property
    def requires_checker(self) -> bool:
        return bool(self.check_with)

    def checked(self, watch: Watch, livestock: Livestock, checker: Checker, memory: Memory) -> Watch:
        return CheckedWatch(watch, self, livestock, checker, memory)

    @property
    def follows_walks(self) -> bool:
        return bool(self.gates)

    def open_watch(self, livestock: Livestock, memory: Memory, flights: Path | None) -> OpenWatch:
        return nullcontext(FixedCameraWatch(self.video_watch(self, livestock, memory), self, livestock))

    def reports_on(self, livestock: Livestock) -> dict[str, Any]:
        state = self.video_watch(self, livestock, {}).state()
        names = {"gates": list(self.gates), "zones": list(state["zones"]), "flags": list(state["flags"])}
        return names | {"shapes": self.model_dump(include={"gates", "zones"})}


class PassageConfig(BarnConfig):
    video_watch = PassageWatch
    model: str = "parts"

    @property
    def follows_walks(self) -> bool:
        return True


class DroneConfig(CameraConfig, SurveySettings):
    stop_wait_s = 25  # it first counts its flight
    unchecked_faults = frozenset({"frozen", "fouled", "resized", "moved"})  # these need a fixed camera

    def open_watch(self, livestock: Livestock, memory: Memory, flights: Path | None) -> OpenWatch:
        from edge.daemon.cameras.drone import DroneWatch  # slow to import

        return closing(DroneWatch(self, self.source, livestock, memory, flights))

    def reports_on(self, livestock: Livestock) -> dict[str, Any]:
        return {"flags": list(FlightFlags(self, {}).state())}

    def chosen_model(self) -> str:
        named = "model" in self.model_fields_set
        return self.model if named else default_drone_model(self.precision, is_live(self.source), self.cpu)

    def file_content(self) -> bytes | None:
        return self.pasture.read_bytes() if self.pasture and self.pasture.is_file() else None


def config_for_view(table: Any, info: ValidationInfo) -> CameraConfig:
    """Validate a camera's table as the type for its `view`, leaving out the keys of other views."""
    kind: Any = BarnConfig
    if isinstance(table, dict):
        kind = {"passage": PassageConfig, "drone": DroneConfig}.get(str(table.get("view")), kind)
        foreign = (BarnConfig.model_fields | DroneConfig.model_fields).keys() - kind.model_fields.keys()
        table = {key: value for key, value in table.items() if key not in foreign}
    return kind.model_validate(table, context=info.context)
