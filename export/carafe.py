"""Spells each CARAFE node out in standard operators: the block form that training also uses."""

import json
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from edge.detect.graph_builder import GraphBuilder
from edge.detect.graphs import CARAFE, CARAFE_DOMAIN, CARAFE_SITES, copied, replace_nodes


def with_standard_operators(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copied(model)
    nodes, sites = [], list[dict[str, Any]]()
    for node in model.graph.node:
        if node.op_type != CARAFE:
            nodes.append(node)
            continue
        attributes = {entry.name: entry.i for entry in node.attribute}
        build = GraphBuilder(model, f"carafe{len(sites)}")
        _reassemble(build, node.input[0], node.input[1], node.output[0], **attributes)
        nodes += build.take_nodes()
        sites.append({"inputs": list(node.input), "output": node.output[0], "attributes": attributes})
    if sites:
        replace_nodes(model, nodes)
        model.metadata_props.add(key=CARAFE_SITES, value=json.dumps(sites))
        model.opset_import.remove(
            next(entry for entry in model.opset_import if entry.domain == CARAFE_DOMAIN)
        )
    return model


def _reassemble(
    build: GraphBuilder,
    x: str,
    logits: str,
    output: str,
    kernel: int,
    block: int,
    channels: int,
    half: int = 0,
) -> None:
    add, taps, border, window = build.add, kernel**2, kernel // 2, block + kernel - 1
    height, width = (add("Shape", x, start=axis, end=axis + 1) for axis in (2, 3))
    columns = add("Div", width, _ints([block]))

    def reshape(tensor: str, *sides: int | str) -> str:
        parts = [side if isinstance(side, str) else _ints([side]) for side in sides]
        fixed = all(isinstance(side, int) for side in sides)
        return add("Reshape", tensor, _ints(sides) if fixed else add("Concat", *parts, axis=0))

    # Each block's window of input pixels, by one gather of whole rows of channels.
    padded = add("Pad", add("Transpose", x, perm=[0, 2, 3, 1]), _ints([0, border, border, 0] * 2))
    pitch = add("Add", width, _ints([2 * border]))
    tops, lefts = (
        add("Range", np.int64(0), add("Squeeze", side), np.int64(block)) for side in (height, width)
    )
    ys = add("Add", reshape(tops, -1, 1, 1, 1), np.arange(window)[:, None])
    xs = add("Add", reshape(lefts, -1, 1, 1), np.arange(window))
    index = add("Add", add("Mul", ys, pitch), xs)
    windows = reshape(add("Gather", reshape(padded, 0, -1, channels), index, axis=1), -1, window**2, channels)

    logits = add("Transpose", logits, perm=[0, 2, 3, 1])
    if block == 1:
        matrices = add("Softmax", reshape(logits, -1, 4, taps), axis=-1)
    else:
        places = sliding_window_view(np.arange(window**2).reshape(window, window), (kernel, kernel))
        one_hot = np.eye(window**2, dtype=np.float16 if half else np.float32)[places.reshape(block**2, taps)]
        by_position = add(
            "Transpose", reshape(logits, -1, block, columns, block, 4 * taps), perm=[1, 3, 0, 2, 4]
        )
        spread = add("MatMul", add("Softmax", reshape(by_position, block**2, -1, taps), axis=-1), one_hot)
        by_block = add("Transpose", reshape(spread, block**2, -1, 4 * window**2), perm=[1, 0, 2])
        matrices = reshape(by_block, -1, 4 * block**2, window**2)

    mixed = reshape(add("MatMul", matrices, windows), -1, columns, block, block, 2, 2 * channels)
    doubled_sides = (add("Mul", side, _ints([2])) for side in (height, width))
    doubled = reshape(add("Transpose", mixed, perm=[0, 2, 4, 1, 3, 5]), -1, *doubled_sides, channels)
    add("Transpose", doubled, perm=[0, 3, 1, 2], output=output)


def _ints(values: Any) -> np.ndarray:
    return np.array(values, np.int64)
