"""What values each activation takes, and the range that quantises them best."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from edge.detect.backend import INPUT
from edge.detect.graphs import copied
from edge.detect.onnx_runtime import cpu_session
from export.carafe import with_standard_operators

# A bin is the top 16 bits of a float: within 0.4% at any size, so one pass needs no range first.
_BIN_VALUES = ((np.arange(2**16, dtype=np.uint32) << 16) + 2**15).view(np.float32)
_SAMPLES_PER_PICTURE = 100_000


@dataclass(frozen=True)
class Histogram:
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Histogram"]) -> "Histogram":
        values, bins = np.unique(np.concatenate([part.values for part in parts]), return_inverse=True)
        return cls(values, np.bincount(bins, np.concatenate([part.counts for part in parts])))


@dataclass(frozen=True)
class Grid:
    """The values that eight bits can hold: (code - zero) * step."""

    step: float
    zero: int
    signed: bool

    @classmethod
    def spanning(cls, low: float, high: float, signed: bool) -> "Grid":
        low, high = min(low, 0), max(high, 0)
        if signed:
            return cls(max(-low, high, 0.01) / 127, 0, True)
        step = max(high - low, 0.01) / 255
        return cls(step, round(-low / step), False)


GridChooser = Callable[[Histogram, bool], Grid]


def percentile_grid(histogram: Histogram, signed: bool, clipped: float = 1e-6) -> Grid:
    """`clipped` is the share of the values that is given up at each end."""
    order = np.argsort(histogram.values)
    shares = histogram.counts[order].cumsum() / histogram.counts.sum()
    low, high = histogram.values[order][np.searchsorted(shares[:-1], (clipped, 1 - clipped))]
    return Grid.spanning(float(low), float(high), signed)


def weight_steps(kernel: np.ndarray) -> np.ndarray:
    """One step for each output channel, never so small that FP16 would round it to zero."""
    return np.maximum(np.abs(kernel).max((1, 2, 3)) / 127, 1e-6).astype(np.float32)


def collect_histograms(
    model: onnx.ModelProto, names: Sequence[str], pictures: Iterable[np.ndarray]
) -> dict[str, Histogram]:
    tapped = copied(with_standard_operators(model))
    tapped.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    session = cpu_session(tapped.SerializeToString())
    counts = np.zeros((len(names), len(_BIN_VALUES)))
    for picture in pictures:
        for row, activation in zip(counts, session.run(list(names), {INPUT: picture[None]}), strict=True):
            values = activation.astype(np.float32, copy=False).ravel()
            stride = values.size // _SAMPLES_PER_PICTURE | 1  # odd, so that it visits every column
            row += stride * np.bincount(values[::stride].view(np.uint32) >> 16, minlength=len(row))
            row[np.array([values.min(), values.max()]).view(np.uint32) >> 16] += 1
    usable = np.isfinite(_BIN_VALUES)
    return {
        name: Histogram(_BIN_VALUES[usable & (row > 0)], row[usable & (row > 0)])
        for name, row in zip(names, counts, strict=True)
    }
