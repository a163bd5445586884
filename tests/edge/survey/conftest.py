import pytest

from edge.detect.onnx_runtime import OnnxRuntimeBackend
from edge.sim.flight import Flight
from tests.edge.survey.flights import SMALL, painted, write_still
from tests.helpers import BlobBackend


@pytest.fixture
def blobs(monkeypatch):
    """Every model finds the painted animals, as its first class."""
    monkeypatch.setattr(OnnxRuntimeBackend, "run", lambda _, *arguments: BlobBackend().run(*arguments))


@pytest.fixture(scope="session")
def stills(tmp_path_factory):
    """The small flight, in a folder that tests must not change."""
    folder, flight = tmp_path_factory.mktemp("flight") / "北 <b>pasture", Flight(SMALL, 1)
    for shot in flight:
        write_still(folder / f"=DJI_{shot.time:04.0f}.JPG", painted(flight, shot), shot.pose, shot.time)
    return folder
