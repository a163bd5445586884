"""INT8 against FP32 on this CPU, and the share of INT8's time that CARAFE's reassembly takes."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np

from edge.console import table
from edge.detect.model import Model, Precision, open_model
from edge.detect.onnx_runtime import OnnxRuntimeBackend, session_options
from edge.detect.views import views_of
from edge.sim.farm import Farm

ROUNDS, RUNS_PER_ROUND = 15, 4


def backend(
    model: Model, precision: Precision, threads: int, profile: Path | None = None
) -> OnnxRuntimeBackend:
    options = session_options(threads)
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, str(profile)
    return OnnxRuntimeBackend(model.graph(precision, for_cpu=True), precision, model.path, options)


def milliseconds(backends: list[OnnxRuntimeBackend], picture: np.ndarray) -> list[float]:
    """In turns, so that a busy neighbour slows all alike."""
    times: list[list[float]] = [[] for _ in backends]
    for _ in range(ROUNDS):
        for each, own in zip(backends, times, strict=True):
            for _ in range(RUNS_PER_ROUND):
                started = time.perf_counter()
                each.run([picture], 0.25)
                own.append(1000 * (time.perf_counter() - started))
    return [median(own) for own in times]


def carafe_share(model: Model, threads: int, picture: np.ndarray) -> float:
    with tempfile.TemporaryDirectory() as folder:
        profiled = backend(model, "int8", threads, Path(folder, "profile"))
        profiled.run([picture] * ROUNDS, 0.25)
        events = json.loads(Path(profiled.session.end_profiling()).read_text())
    nodes = [event for event in events if event["cat"] == "Node"]
    return sum(node["dur"] for node in nodes if "carafe" in node["name"]) / sum(node["dur"] for node in nodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="herd")
    model, rows = open_model(parser.parse_args().model), []
    for size in ((1920, 1080), (1080, 1080)):
        picture = views_of(Farm(15, 15, seed=2, size=size).observe()[0], model.card.input_shape)[0].pixels
        for threads in (1, 2):
            exact, rough = milliseconds(
                [backend(model, "fp32", threads), backend(model, "int8", threads)], picture
            )
            share = carafe_share(model, threads, picture)
            rows.append(
                (
                    "{1}x{0}".format(*picture.shape),
                    threads,
                    f"{exact:.1f}",
                    f"{rough:.1f}",
                    f"{exact / rough:.2f}",
                    f"{share:.1%}",
                )
            )
    print(table(("input", "threads", "FP32 ms", "INT8 ms", "ratio", "CARAFE's share"), rows))


if __name__ == "__main__":
    main()
