"""Gates over a race, where only a part of each animal shows."""

import numpy as np
import pytest

from tests.edge.daemon.test_daemon import payloads
from tests.edge.herd.test_counting import counted
from tests.simulation.crowd import cattle_in_race, detected


@pytest.mark.parametrize(
    ("length", "gap", "bar"),
    [(1.5, 0.5, None), (0.6, 0, None), (1.5, 0, 0.5)],
    ids=["longer than the view", "nose to tail", "and cut in two by a bar"],
)
def test_cattle_in_single_file_count_once_each(length, gap, bar):
    rng, frames = np.random.default_rng(0), list(cattle_in_race(4, 1, length, gap, bar, split=True))[::2]
    gate = {"line": [[0.3, 0], [0.3, 1]], "inside": [1, 0.5]}
    assert counted((detected(boxes, rng, jitter=0.02) for boxes in frames), 15, gate) == (4, 0)


def test_the_daemon_counts_a_real_race_wherever_the_line_is(cli, real_data, tmp_path):
    gates = "".join(
        f"gates.at{y} = {{line = [[0, {y / 100}], [1, {y / 100}]], inside = [0.5, 0]}}\n"
        for y in range(10, 51, 5)
    )
    (config := tmp_path / "site.toml").write_text(
        f'[cameras.race]\nsource = "{real_data}/race/race.jsonl"\n{gates}'
    )
    totals = payloads(cli("edge-herd", "run", config))[-1]["gates"].values()
    assert [(gate["in"], gate["out"]) for gate in totals] == [(4, 0)] * 9
