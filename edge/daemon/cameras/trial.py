"""Tries a camera's source and model once, as `edge-herd run` would use them."""

import time
from contextlib import closing
from itertools import islice, pairwise
from statistics import median

from edge.capture.address import shown
from edge.capture.live.connection import connect
from edge.capture.replay import Replay
from edge.capture.sources import read_file
from edge.core.errors import UserError
from edge.core.pictures import Picture, size_of
from edge.daemon.cameras.setup import CameraSetup, logged_in, open_recording, set_up_cameras
from edge.daemon.cameras.views import CameraConfig
from edge.daemon.config import Config
from edge.detect.loading import check_files
from edge.detect.models.model import open_model

FRAMES_TIMED = 8


def try_source(camera: CameraConfig) -> str:
    """Read one frame, and return its size, as in `1280x720`."""
    recording = open_recording(camera.source, {})
    if isinstance(recording, Replay):
        line = next(iter(recording))
        return f"{line.width}x{line.height}"
    picture = next(read_file(recording.files[0])).picture if recording else _live_picture(camera)
    return "{}x{}".format(*size_of(picture))


def frame_rate(camera: CameraConfig) -> float | None:
    """Return the frames a second at the start of the source, or None if it gives only stills."""
    recording = open_recording(camera.source, {})
    if recording is None:
        with closing(connect(logged_in(camera))) as arrivals:
            stamps = (arrival.stamp for arrival in islice(arrivals, FRAMES_TIMED))
            moments = [time.monotonic() if stamp is None else stamp for stamp in stamps]
    else:
        times = (frame.time for frame in recording)
        moments = [moment for moment in islice(times, FRAMES_TIMED) if moment is not None]
    steps = [later - earlier for earlier, later in pairwise(moments) if later > earlier]
    return 1 / median(steps) if steps else None


def try_model(config: Config, name: str) -> str:
    """Load a camera's model, and describe what runs it."""
    setup = _set_up(config, name, check_with=False)
    setup.info()
    if not setup.detector:
        return "none needed for recorded detections"
    # A starter's files are checked too.
    check_files(open_model(setup.settings.model), setup.detector.backend, setup.settings.precision)
    return f"{setup.settings.model} on {setup.detector.backend.name} ({setup.detector.backend.precision})"


def try_checker(config: Config, name: str) -> tuple[bool, str]:
    """Load a camera's checker. Return whether there is one, and what runs it or why there is none."""
    setup = _set_up(config, name)
    if not (checker := setup.checker):
        return False, setup.no_checker_because or "recorded detections cannot be checked"
    model, backend = str(setup.settings.chosen_checker()), checker.detector.backend
    check_files(open_model(model), backend, None)
    return True, f"{model} on {backend.name} ({backend.precision})"


def _set_up(config: Config, name: str, **changes: object) -> CameraSetup:
    camera = config.cameras[name].model_copy(update={"password_file": None} | changes)
    return set_up_cameras(config.model_copy(update={"cameras": {name: camera}}))[name]


def _live_picture(camera: CameraConfig) -> Picture:
    with closing(connect(logged_in(camera))) as arrivals:
        for arrival in islice(arrivals, 10):
            if (picture := arrival.picture()) is not None:
                return picture
    raise UserError(f"{shown(camera.source)}: sends no picture; check the address in the camera's manual")
