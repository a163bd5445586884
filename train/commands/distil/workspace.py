"""The folder in which `distil` keeps its unfinished work, and the time that it has spent."""

import logging
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel

from edge.core.disk.files import locked_folder, write_atomically
from edge.core.errors import UserError
from train.commands.distil.footage import SiteFrame
from train.commands.distil.report import DistilInputs

log = logging.getLogger(__name__)


class DistilProgress(BaseModel):
    inputs: DistilInputs
    seconds: float = 0  # spent in earlier runs
    frames: list[SiteFrame] = []
    training_minutes: float | None = None  # set once the labelling has ended


class Workspace:
    def __init__(self, path: Path, progress: DistilProgress):
        self.path, self.progress = path, progress
        self._started = time.monotonic() - progress.seconds

    @property
    def minutes_spent(self) -> float:
        return (time.monotonic() - self._started) / 60

    def save(self) -> None:
        self.progress.seconds = 60 * self.minutes_spent
        write_atomically(self.path / "progress.json", self.progress.model_dump_json().encode())


@contextmanager
def open_workspace(out: Path, inputs: DistilInputs, force: bool) -> Iterator[Workspace]:
    """Yield the workspace for a model. It stays only if the block fails with work worth resuming."""
    # Hidden, so that its frames are never taken for footage.
    home = out.resolve().with_name(f".{out.resolve().name}.distil")
    with locked_folder(home):
        folder, saved = home / "work", None
        with suppress(FileNotFoundError, ValueError):
            saved = DistilProgress.model_validate_json((folder / "progress.json").read_bytes())
        if saved and saved.inputs == inputs:
            log.info("resuming from %s", home)
        elif saved and not force:
            changed = next(key for key, value in inputs if getattr(saved.inputs, key) != value)
            raise UserError(
                f"{home}: holds an unfinished run that differs in its {changed}; "
                "repeat its command to resume it, or add --force to start afresh"
            )
        else:
            shutil.rmtree(folder, ignore_errors=True)
            saved = DistilProgress(inputs=inputs)
            log.info("working in %s; if this stops, the same command resumes it", home)
        workspace = Workspace(folder, saved)
        try:
            yield workspace
        except UserError:
            if saved.training_minutes is None:  # the footage was refused, so the next command will differ
                shutil.rmtree(home)
            raise
        except KeyboardInterrupt:
            workspace.save()
            raise
        shutil.rmtree(home)
