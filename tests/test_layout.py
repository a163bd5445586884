"""The design's rules for folders and imports."""

import ast
import re
import subprocess
import sys
from collections import Counter

import pytest

from edge import cli
from tests.conftest import ROOT

# A module belongs to the layer with the longest matching name. It may import that layer and earlier ones.
LAYERS = [
    "edge.core",
    "edge.device",
    "edge.capture",
    "edge.detect",
    "edge.herd",
    "edge.survey",
    "edge.teach",
    "edge.store",
    "edge.report",
    "edge.survey.report",
    "edge.passing",
    "edge.page",
    "edge.daemon",
    "edge.sim",
    "edge.commands",
    "edge.cli",
    "groundtruth",
    "train",
    "export",
    "train.commands",
    "train.cli",
]
PACKAGES = ("edge", "export", "groundtruth", "train")
MAX_MODULES = 13
INPUT_AND_OUTPUT = "edge.core.disk edge.device edge.capture time datetime os pathlib socket sqlite3"


def sources(*folders):
    return [path for folder in folders for path in sorted((ROOT / folder).rglob("*.py"))]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: a relative import would escape these rules"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


IMPORTS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): list(imports_of(path))
    for path in sources(*PACKAGES)
}


def within(name, packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def layer_of(name):
    return max((layer for layer in LAYERS if within(name, [layer])), key=len, default=None)


def test_every_module_is_in_a_layer():
    assert [module for module in IMPORTS if not layer_of(module)] == ["edge.__init__"]
    assert IMPORTS["edge.__init__"] == []


def test_no_layer_imports_a_later_one():
    backwards = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names
        if within(name, PACKAGES) and LAYERS.index(layer_of(name)) > LAYERS.index(layer_of(module))
    ]
    assert backwards == []


@pytest.mark.parametrize(
    ("packages", "forbidden", "exceptions"),
    [
        (" ".join(PACKAGES), "ultralytics tests benchmarks", ""),
        ("edge groundtruth", "torch", ""),
        ("edge.herd", INPUT_AND_OUTPUT, ""),
        ("edge.survey", INPUT_AND_OUTPUT, "edge.survey.flight edge.survey.flight_log edge.survey.report"),
        # The exceptions read checkpoints, which takes torch.
        (
            "export",
            "torch train",
            "export.graphs.trace export.graphs.published export.commands.convert export.commands.verify",
        ),
    ],
)
def test_no_forbidden_import(packages, forbidden, exceptions):
    modules = [
        each for each in IMPORTS if within(each, packages.split()) and not within(each, exceptions.split())
    ]
    assert modules
    assert [
        (each, name) for each in modules for name in IMPORTS[each] if within(name, forbidden.split())
    ] == []


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("edge.commands.run", "scipy bottle waitress"),
        ("edge.cli, export.cli, train.cli", "numpy"),
        (
            "export.commands.calibrate, export.commands.verify, export.commands.bench, "
            "export.commands.engine",
            "torch train",
        ),
        ("train.data.importing, train.commands.scoring", "torch"),
    ],
)
def test_light_commands_stay_light(modules, absent):
    program = f"import sys, {modules}; sys.exit(any(name in sys.modules for name in {absent.split()}))"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_no_folder_is_crowded():
    paths = sources(*PACKAGES, "tests", "benchmarks", "scripts")
    sizes = Counter(path.parent for path in paths if path.stem != "__init__")
    assert {folder: size for folder, size in sizes.items() if size > MAX_MODULES} == {}


def test_no_two_classes_share_a_name():
    nodes = (node for path in sources(*PACKAGES) for node in ast.walk(ast.parse(path.read_text())))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_tests_mirror_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (ROOT / folder).is_dir()] == []


def test_each_command_has_one_module(capsys):
    with pytest.raises(SystemExit):
        cli.main(["--help"])
    commands = re.findall(r"^    (\w+)", capsys.readouterr().out, re.MULTILINE)
    assert sorted(commands) == sorted(path.stem for path in ROOT.glob("edge/commands/[a-z]*.py"))
