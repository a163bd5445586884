import pytest

from tests.rigs.history import Homestead


@pytest.fixture
def farm(tmp_path, cli, set_clock, monkeypatch):
    return Homestead(tmp_path, cli, set_clock, monkeypatch)
