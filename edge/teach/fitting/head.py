"""Runs the layers of the neck and head in NumPy, forwards and backwards, as the ONNX graph lists them.

Every map is rows x columns x channels, for one picture.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

from edge.teach.fitting.graphs import PREFIX, Weights, first_layer

STRIDES = (7, 14, 28, 56)  # of the levels, in pixels
PATCH = STRIDES[1]
HEAT, SIDES, KINDS = 0, slice(1, 5), slice(5, None)  # a level's channels
LEVEL_LAYERS = tuple(f"{PREFIX}head.predict.{level}" for level in range(len(STRIDES)))
CROWD_LAYER = f"{PREFIX}head.density.1"
_PIXEL_LAYER = f"{PREFIX}neck.detail.conv"

# Takes the gradient of a layer's output, and returns those of its inputs.
Backward = Callable[[np.ndarray], Sequence[np.ndarray | None]]
Step = tuple[np.ndarray, Backward]


class TrainableHead:
    def __init__(self, graph: onnx.ModelProto):
        convolutions = {node.input[1]: node for node in graph.graph.node if node.op_type == "Conv"}
        self._tokens = first_layer(graph).input[0]
        self._pixels = convolutions[f"{_PIXEL_LAYER}.weight"].input[0]
        self._outputs = [convolutions[f"{name}.weight"].output[0] for name in (*LEVEL_LAYERS, CROWD_LAYER)]
        self._layers: list[tuple[Callable[..., Step], list[str], str]] = []
        needed = set(self._outputs)
        for node in reversed(graph.graph.node):
            if node.output[0] in needed - {self._tokens, self._pixels}:
                # The only product here is SiLU, written as x times the sigmoid of x.
                inputs = list(node.input[:1] if node.op_type == "Mul" else node.input)
                self._layers.insert(0, (self._function_of(node), inputs, node.output[0]))
                needed.update(inputs)

    def forward(
        self, weights: Weights, tokens: np.ndarray, pixels: np.ndarray
    ) -> tuple[list[np.ndarray], Callable[[Sequence[np.ndarray]], Weights]]:
        """Return the maps, with the crowd's last, and a function that backpropagates their gradients."""
        values = weights | {self._tokens: tokens.astype(np.float32), self._pixels: pixels / np.float32(255)}
        tape = []
        for function, inputs, output in self._layers:
            values[output], backward = function(*(values[name] for name in inputs))
            tape.append((backward, inputs, output))

        def weight_gradients(of_maps: Sequence[np.ndarray]) -> Weights:
            gradients = dict(zip(self._outputs, of_maps, strict=True))
            for backward, inputs, output in reversed(tape):
                for name, gradient in zip(inputs, backward(gradients.pop(output)), strict=True):
                    if gradient is not None:
                        gradients[name] = gradients[name] + gradient if name in gradients else gradient
            return gradients

        return [values[name] for name in self._outputs], weight_gradients

    def _function_of(self, node: onnx.NodeProto) -> Callable[..., Step]:
        if node.op_type != "Conv":
            return _WITHOUT_WEIGHTS[node.op_type]
        settings = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        return partial(
            _convolve,
            stride=settings.get("strides", [1])[0],
            pad=settings.get("pads", [0])[0],
            is_first=node.input[0] in (self._tokens, self._pixels),
        )


def sigmoid(x: np.ndarray) -> np.ndarray:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))  # several times faster than SciPy's expit


def _convolve(
    x: np.ndarray, kernel: np.ndarray, bias: np.ndarray, stride: int, pad: int, is_first: bool
) -> Step:
    outputs, channels, side, _ = kernel.shape
    padded = np.pad(x, ((pad, pad), (pad, pad), (0, 0))) if pad else x
    windows = sliding_window_view(padded, (side, side), (0, 1))[::stride, ::stride]
    rows, columns = windows.shape[:2]
    patches = windows.transpose(0, 1, 3, 4, 2).reshape(rows * columns, -1)
    matrix = kernel.transpose(0, 2, 3, 1).reshape(outputs, -1)

    def input_gradient(flat: np.ndarray) -> np.ndarray:
        of_patches = (flat @ matrix).reshape(rows, columns, side, side, channels)
        total = np.zeros_like(padded)
        for down, right in product(range(side), repeat=2):
            total[down::stride, right::stride][:rows, :columns] += of_patches[:, :, down, right]
        return total[pad : pad + x.shape[0], pad : pad + x.shape[1]]

    def backward(gradient: np.ndarray) -> Sequence[np.ndarray | None]:
        flat = gradient.reshape(-1, outputs)
        of_kernel = (flat.T @ patches).reshape(outputs, side, side, channels).transpose(0, 3, 1, 2)
        return None if is_first else input_gradient(flat), of_kernel, flat.sum(0)

    return (patches @ matrix.T + bias).reshape(rows, columns, outputs), backward


def _silu(x: np.ndarray) -> Step:
    gate = sigmoid(x)
    result = x * gate
    return result, lambda gradient: [gradient * (gate + result * (1 - gate))]


def _add(first: np.ndarray, second: np.ndarray) -> Step:
    return first + second, lambda gradient: [gradient, gradient]


def _concat(first: np.ndarray, second: np.ndarray) -> Step:
    return np.concatenate((first, second), 2), lambda gradient: np.split(gradient, [first.shape[2]], 2)


def _pixel_shuffle(x: np.ndarray) -> Step:
    rows, columns, _ = x.shape

    def backward(gradient: np.ndarray) -> Sequence[np.ndarray]:
        return [gradient.reshape(rows, 2, columns, 2, -1).transpose(0, 2, 4, 1, 3).reshape(x.shape)]

    finer = x.reshape(rows, columns, -1, 2, 2).transpose(0, 3, 1, 4, 2)
    return finer.reshape(2 * rows, 2 * columns, -1), backward


_WITHOUT_WEIGHTS: dict[str, Callable[..., Step]] = {
    "Mul": _silu,
    "Add": _add,
    "Concat": _concat,
    "DepthToSpace": _pixel_shuffle,
}
