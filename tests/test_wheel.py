"""The package as a device gets it: from its wheel, with no torch and none of the extras."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from edge.capture.photos import write_photo
from edge.sim.farm import Farm
from tests.conftest import ROOT

WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys(("torch", "onnxsim", "safetensors", "yaml", "matplotlib")))
from {package} import cli
assert cli.__file__.startswith(sys.argv[1])
sys.exit(cli.main(sys.argv[2:]))
"""


def test_the_wheel_holds_the_starter_and_the_kernels_and_runs_alone(tmp_path):
    builders = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert "edge/detect/gpu/carafe.cu" in archive.namelist()
        assert "edge/device/systemd/livestock-edge.service" in archive.namelist()
        assert sum(entry.file_size for entry in archive.infolist()) < 30e6
        archive.extractall(installed := tmp_path / "installed")
    write_photo(tmp_path / "farm.jpg", Farm(7, 0, seed=3).observe()[0])

    def run(package, *arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRAS.format(package=package), installed, *arguments]
        return subprocess.run(
            command,
            env=os.environ | {"PYTHONPATH": str(installed)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )

    process = run("edge", "run", "--source", "farm.jpg", "--cpu")
    last = {
        line["topic"].rpartition("/")[2]: line["payload"]
        for line in map(json.loads, process.stdout.splitlines())
    }
    assert (last["system"]["precision"], last["state"]["total"]) == ("int8", 7)
    assert "pip install '.[train]'" in run("train", "models").stderr
