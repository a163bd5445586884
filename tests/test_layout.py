"""The import rules of the design."""

import ast
import subprocess
import sys

import pytest

from tests.conftest import ROOT


def imports_under(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path, f"{node.module}.{alias.name}") for alias in node.names)


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("edge", "train export torch ultralytics"),
        ("edge/capture", "edge.detect edge.herd edge.report edge.daemon edge.config"),
        ("edge/detect", "edge.herd edge.report edge.daemon edge.config"),
        ("edge/report", "edge.daemon edge.config"),
        (
            "edge/herd",
            "edge.report edge.daemon edge.config edge.files time datetime os pathlib socket sqlite3",
        ),
        ("train", "ultralytics"),
        ("export", "ultralytics"),
    ],
)
def test_no_forbidden_import(folder, forbidden):
    prefixes = tuple(f"{name}." for name in forbidden.split())
    found = list(imports_under(folder))
    assert found
    assert [(path, name) for path, name in found if f"{name}.".startswith(prefixes)] == []


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        ("edge.daemon", "scipy"),
        ("edge.cli, export.cli, train.cli", "numpy"),
        (
            (
                "export.calibrate, export.verify, export.bench, export.engine, train.data.importing, "
                "train.scoring"
            ),
            "torch",
        ),
    ],
)
def test_light_commands_stay_light(modules, absent):
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; sys.exit('{absent}' in sys.modules)"], check=True
    )
