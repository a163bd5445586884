"""The manual's examples work, its links lead somewhere, and its references are those of the code."""

import argparse
import json
import re
import shlex
import shutil
from importlib import import_module

import pytest
import tomli

from docs.generate import pages
from edge.capture.photos import write_photo
from edge.daemon.config import Config
from edge.report.files.labelme import labelme_file
from edge.report.schemas import BY_TOPIC
from edge.sim.farm import CLASSES, Farm
from tests.conftest import ROOT, SMALL, small_farm
from tests.helpers import write_video
from tests.simulation import flight_files as flights
from tests.simulation.flight import SimulatedFlight

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("edge/detect/starters/*/*.md")),
]
PACKAGES = {"edge-herd": "edge", "edge-export": "export", "edge-train": "train"}
# These need root, a GPU, a camera, a download, other people's data or hours.
ONLY_PARSED = re.compile(
    r"\b(install|doctor|engine|compare|fetch|paste|teach|expert)\b|rtsp://|facebook/|\$"
    r"|download/|extra/|MP4|kml|labelme/|labelimg/|VisDrone"
)
ONLY_PARSED_PAGES = {"expert", "herd", "parts"}
SHORTER = {
    "fit": f"--epochs 1 --size {SMALL} --lr 1e-6 --validations 1",
    "calibrate": "--budget 0.5 --count-budget 0.5",
    "verify": "--budget 0.5 --count-budget 0.5",
    "demo": "--seconds 1",
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}-{page.stem}")


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        line = re.sub(r"torchrun .* train\.cli", "edge-train", line)
        if found := re.search(r"edge-(herd|export|train) (?!/).*?(?= +#| &&|$)", line):
            yield found[0]


def headings(page):
    return {
        re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
        for text in re.findall(r"(?m)^#+ (.*)", page.read_text())
    }


@pytest.mark.parametrize(("name", "text"), pages().items(), ids=list(pages()))
def test_the_references_are_those_of_the_code(name, text):
    assert (ROOT / "docs" / name).read_text() == text, "run `make docs`"


@each_page
def test_links_configurations_and_messages_hold(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in headings(target)), f"{path}#{anchor}"
    for content in map(tomli.loads, blocks(page, "toml")):
        for camera in content.get("cameras", {}).values():
            camera.setdefault("source", "barn.mp4")
        Config.model_validate(content)
    for message in (json.loads(text) for text in blocks(page, "json") if text.startswith('{"schema"')):
        BY_TOPIC["event" if "type" in message else "state"].validate_python(message, extra="forbid")


@pytest.fixture(scope="module")
def readers_folder(built_once):
    return built_once("reader", write_readers_files)


def write_readers_files(folder):
    """What the examples take the reader to have."""
    for name in ("photos", "site-footage", "review"):
        (folder / name).mkdir()
    for seed in range(20):
        picture, truth = small_farm(seed).observe()
        write_photo(path := folder / f"review/20270104_{seed:02}0000.jpg", picture)
        path.with_suffix(".json").write_bytes(labelme_file(path.name, picture.shape[1::-1], truth, CLASSES))
        shutil.copy(path, folder / "site-footage")
    for name in ("photos/field.jpg", "photo.jpg"):
        write_photo(folder / name, Farm(5, 5, seed=0).observe()[0])
    for seed, name in enumerate(
        ("flight.mp4", "barn.mp4", "flights/a.mp4", "flights/b.mp4", "flights/c.mp4")
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        write_video(
            folder / name, [Farm(3, 1, seed=seed, size=(960, 640), pixels_per_metre=50).observe()[0]] * 3
        )
    (folder / "site.toml").write_text('[cameras.barn]\nsource = "barn.mp4"\n')
    flight = SimulatedFlight(flights.SMALL, 1)
    for shot in list(flight)[:3]:
        for name in ("flight", "DCIM/100MEDIA"):
            flights.write_still(
                folder / f"{name}/{shot.time:02.0f}.jpg", flight.picture(shot), shot.pose, shot.time
            )


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(commands(page))],
    ids=lambda page: f"{page.parent.name}-{page.stem}",
)
def test_the_examples_run(
    page, cli, readers_folder, farm_data, small_model, timid_model, tmp_path, monkeypatch, request
):
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "reader"))
    text = "\n".join(commands(page))
    for name, source in (("dataset", farm_data), ("run", small_model)):
        if f" {name}/" in text and text.index(f" {name}/") != text.find(f"--out {name}/") + len("--out"):
            shutil.copytree(source, name)
    if "edge-export onnx" in text and "edge-train fit" not in text:
        request.getfixturevalue("reuse_small_graph")
    for line in commands(page):
        line, _, out_file = line.partition(" > ")
        program, *arguments = shlex.split(line)
        if ONLY_PARSED.search(line) or page.parent.name in ONLY_PARSED_PAGES:
            with monkeypatch.context() as patch:
                module = import_module(f"{PACKAGES[program]}.cli")
                patch.setattr(module, "run_command", argparse.ArgumentParser.parse_args)
                assert module.main(arguments).handler
            continue
        arguments = [
            timid_model if argument == "herd" and "--against" in line else argument for argument in arguments
        ]
        outcome = cli(program, *arguments, *SHORTER.get(arguments[0], "").split())
        if out_file:
            (tmp_path / "reader" / out_file).write_text(outcome.out)
