"""Collects a histogram of each activation, and chooses the range that quantises it best."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import onnx

from edge.detect.backend import INPUT
from edge.detect.onnx_runtime import cpu_session
from export.graphs.carafe import with_standard_operators

# A bin is the top 16 bits of a float: within 0.4% at any size, so one pass needs no range first.
_BIN_VALUES = ((np.arange(2**16, dtype=np.uint32) << 16) + 2**15).view(np.float32)
_SAMPLES_PER_PICTURE = 100_000
_CLIPS = np.geomspace(1, 0.1, 30)


@dataclass(frozen=True)
class Histogram:
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Histogram"]) -> "Histogram":
        values, bins = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
        return cls(values, np.bincount(bins, np.concatenate([part.counts for part in parts])))


@dataclass(frozen=True)
class QuantParams:
    """A scale and a zero point. An 8-bit code stands for (code - zero) * step."""

    step: float
    zero: int
    signed: bool

    @classmethod
    def spanning(cls, low: float, high: float, signed: bool) -> "QuantParams":
        low, high = min(low, 0), max(high, 0)
        if signed:
            return cls(max(-low, high, 0.01) / 127, 0, True)
        step = max(high - low, 0.01) / 255
        return cls(step, round(-low / step), False)

    def nearest(self, values: np.ndarray) -> np.ndarray:
        codes = np.clip(np.round(values / self.step) + self.zero, *((-128, 127) if self.signed else (0, 255)))
        return (codes - self.zero) * self.step


Effect = Callable[[np.ndarray], np.ndarray]
ParamsChooser = Callable[[Histogram, bool, Effect], QuantParams]


def least_error_params(histogram: Histogram, signed: bool, effect: Effect, power: int = 4) -> QuantParams:
    """Return the parameters with the least error to that even `power`, after the next step, `effect`.

    The rare large activations are the animals. Squared error clips them to serve the background.
    """
    values = histogram.values
    wanted = effect(values)

    def error(span: tuple[float, float]) -> float:
        squares = (effect(QuantParams.spanning(*span, signed).nearest(values)) - wanted) ** 2
        return histogram.counts @ squares ** (power // 2)  # NumPy is quick only at squaring

    def best(ranges: Iterable[tuple[float, float]]) -> tuple[float, float]:
        return min(ranges, key=error)

    low, high = float(values.min()), float(values.max())
    if signed:
        return QuantParams.spanning(*best((low * clip, high * clip) for clip in _CLIPS), signed)
    low, _ = best((low * clip, high) for clip in _CLIPS)
    return QuantParams.spanning(*best((low, high * clip) for clip in _CLIPS), signed)


def weight_steps(kernel: np.ndarray) -> np.ndarray:
    """Return a step for each output channel, never so small that FP16 would round it to zero."""
    return np.maximum(np.abs(kernel).max((1, 2, 3)) / 127, 1e-6).astype(np.float32)


def collect_histograms(
    model: onnx.ModelProto, names: Sequence[str], pictures: Iterable[np.ndarray]
) -> dict[str, Histogram]:
    tapped = deepcopy(with_standard_operators(model))
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = cpu_session(tapped.SerializeToString())
    counts = np.zeros((len(names), len(_BIN_VALUES)))
    for picture in pictures:
        for row, activation in zip(counts, session.run(list(names), {INPUT: picture[None]}), strict=True):
            values = activation.astype(np.float32, copy=False).ravel()
            stride = values.size // _SAMPLES_PER_PICTURE | 1  # odd, so that it visits every column
            np.add.at(row, values[::stride].view(np.uint32) >> 16, float(stride))
            row[np.array([values.min(), values.max()]).view(np.uint32) >> 16] += 1
    usable = np.isfinite(_BIN_VALUES)
    return {
        name: Histogram(_BIN_VALUES[usable & (row > 0)], row[usable & (row > 0)])
        for name, row in zip(names, counts, strict=True)
    }
