import json
import logging
import os
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from edge.capture.photos import write_photo
from edge.core.disk.files import locked_folder
from edge.core.requirements import hide_torch_from_old_python
from edge.sim.broker import LOOPBACK, embedded_broker, free_port
from edge.sim.farm import Farm

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored"  # what releases have written; never changed
SMALL = 192  # an input size at which a whole export takes seconds

os.environ["HF_HUB_OFFLINE"] = "1"  # before any test imports the library, which reads it once
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every daemon that a test starts compiles afresh

# On JetPack's Python, only what runs on a device is tested.
hide_torch_from_old_python()
HAS_TORCH = find_spec("torch") is not None
collect_ignore = [] if HAS_TORCH else ["train", "export/test_onnx.py", "test_docs.py"]
needs_torch = pytest.mark.skipif(not HAS_TORCH, reason="needs torch")


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, caplog):
    """Runs a command in this process, so that an exception that would be a traceback fails the test."""

    def run(command, *arguments, code=0):
        package = {"edge-herd": "edge", "edge-export": "export", "edge-train": "train"}[command]
        caplog.clear()
        with caplog.at_level(logging.INFO):
            actual = import_module(f"{package}.cli").main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        outcome = Outcome(actual, out, "".join(f"{message}\n" for message in caplog.messages) + err)
        assert actual == code, outcome
        return outcome

    return run


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state"))


@pytest.fixture(scope="session", autouse=True)
def no_downloads(tmp_path_factory):
    """No test finds a backbone that it did not ask for. Gives the folders in which the real one may lie."""
    from edge.detect.models import backbone

    real, cache = (backbone.user_folder(), backbone.SYSTEM_FOLDER), tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", os.environ.get("HF_HOME", str(real[0].with_name("huggingface"))))
        patch.setenv("XDG_CACHE_HOME", str(cache))
        patch.setattr(backbone, "SYSTEM_FOLDER", cache / "system")
        yield real


@pytest.fixture
def real_backbone(no_downloads, tmp_path, monkeypatch):
    files = [file for folder in no_downloads for file in folder.glob("dinov2-*.safetensors")]
    if not files:
        pytest.skip("needs `edge-herd fetch`")
    (folder := tmp_path / "cache/livestock-edge").mkdir(parents=True)
    (folder / files[0].name).symlink_to(files[0])
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder.parent))
    return files[0]


@pytest.fixture
def real_data():
    if not (path := ROOT.parent / "shared/data").is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return path


class Mosquitto:
    def __init__(self, folder):
        self.port, self._settings = free_port(), folder / "mosquitto.conf"
        self._settings.write_text(f"listener {self.port} {LOOPBACK}\nallow_anonymous true\n")

    def start(self):
        self._process = subprocess.Popen(
            [mosquitto_program(), "-c", self._settings], stderr=subprocess.DEVNULL
        )
        for _ in range(200):
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, self.port)) == 0:
                    return
            time.sleep(0.05)
        raise TimeoutError("Mosquitto did not start")

    def stop(self):
        self._process.kill()
        self._process.wait()


def mosquitto_program():
    return shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin")


@pytest.fixture
def mosquitto(tmp_path):
    if not mosquitto_program():
        pytest.skip("needs Mosquitto")
    (broker := Mosquitto(tmp_path)).start()
    yield broker
    broker.stop()


@pytest.fixture
def broker_port(request):
    """Mosquitto where it is installed, else the demo's broker."""
    if mosquitto_program():
        yield request.getfixturevalue("mosquitto").port
    else:
        with embedded_broker() as port:
            yield port


@pytest.fixture
def site(tmp_path, broker_port):
    from tests.rigs.site import Site

    site = Site(tmp_path, broker_port)
    yield site
    site.heard.close()


def small_farm(seed):
    return Farm(5, 5, seed=seed, size=(SMALL, 160), pixels_per_metre=14)


@pytest.fixture(scope="session")
def built_once(tmp_path_factory, pytestconfig):
    """Gives a folder that `build` has filled. xdist's workers share it, so only the first one pays."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if hasattr(pytestconfig, "workerinput") else own

    def folder_of(name, build):
        folder, done = shared / name / name, shared / name / "done"
        with locked_folder(folder.parent):
            if not done.exists():
                shutil.rmtree(folder, ignore_errors=True)  # what a failed build left
                folder.mkdir()
                build(folder)
                done.touch()
        return folder

    return folder_of


@pytest.fixture(scope="session")
def farm_data(built_once):
    """A labelled YOLO set of small simulated pictures."""
    from groundtruth.formats.yolo import write_data_yaml, write_labels

    def build(folder):
        for seed in range(64):
            picture, truth = small_farm(seed).observe()
            path = folder / "images" / ("train" if seed < 48 else "val") / f"{seed}x.png"
            write_photo(path, picture)
            write_labels(path, truth.boxes / (SMALL, 160, SMALL, 160), truth.classes)
        write_data_yaml(folder, ("cattle", "sheep"), ("train", "val"))

    return built_once("farm", build)


@pytest.fixture(scope="session")
def small_model(built_once, farm_data):
    """The herd starter at a small input size, exported and calibrated. Tests must not change it."""
    from edge.detect.models.model import open_model
    from export.cli import main
    from export.commands.convert import copy_float_graphs, float_graph
    from export.folder import model_folder

    def build(folder):
        herd, model = open_model("herd"), str(folder / "model")
        card = herd.card.model_copy(update={"input_width": SMALL, "input_height": SMALL})
        if HAS_TORCH:
            from train.models.checkpoint import Checkpoint

            Checkpoint(Checkpoint.load(herd.path).network, card).save(folder / "best.safetensors")
            assert main(["onnx", str(folder), "--out", model]) == 0
        else:  # the starter's own graph takes any size
            with model_folder(Path(model), card) as writer:
                copy_float_graphs(herd, float_graph(herd), writer)
        images = str(farm_data / "images/train")
        assert main(["calibrate", model, "--images", images, "--count-budget", "0.03"]) == 0

    return built_once("small", build) / "model"


@pytest.fixture
def reuse_small_graph(small_model, monkeypatch):
    """Saves tracing the small model again, in a test that exports no other checkpoint."""
    from edge.detect.models.model import open_model
    from export.commands.convert import float_graph

    monkeypatch.setattr("export.graphs.trace.trace", lambda *_: float_graph(open_model(str(small_model))))


@pytest.fixture(scope="session")
def timid_model(tmp_path_factory, small_model):
    """The small model with a threshold at which it misses nearly every animal."""
    folder = shutil.copytree(small_model, tmp_path_factory.mktemp("timid") / "model")
    manifest = json.loads((folder / "model.json").read_text())
    manifest["card"]["score_threshold"] = 0.99
    (folder / "model.json").write_text(json.dumps(manifest))
    return folder
