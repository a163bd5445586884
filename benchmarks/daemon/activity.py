"""The report's activity against the truth, for five simulated morning hours of 40 cows."""

import json

import numpy as np

from edge.report.history.chronicle import active_percent
from tests.simulation.days import Days
from tests.simulation.life import BARN, HOUR_S, PASTURE, Life
from tests.simulation.trial import Trial

COWS, STEP_S, MOVED_M = 40, 2, 0.6

for name, site in (("barn", BARN), ("pasture", PASTURE)):
    life, samples = Life(site, COWS, seed=2), []
    while life.time < 3 * HOUR_S:
        life.step(60)
    trial = Trial(Days(life, seed=2))
    for _ in range(60):
        trial.play(life.time + 240, STEP_S)
        start, furthest = life.positions.copy(), np.zeros(COWS)
        for _ in range(6):
            trial.play(life.time + 10, STEP_S)
            furthest = np.maximum(furthest, abs(life.positions - start))
        measured = active_percent(json.dumps(trial.watch.memory()["rests"]), trial.watch.state()["total"])
        samples.append((100 * (furthest > MOVED_M).mean(), measured))
    true, reported = np.reshape(samples, (5, 12, 2)).mean(1).T
    print(f"{name}, % by hour: true {true.round()}, reported {reported.round()}")
