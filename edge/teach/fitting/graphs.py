"""Finds the neck and head in `expert`'s ONNX graphs, cuts a graph there, and puts in new weights."""

from collections.abc import Mapping
from copy import deepcopy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from edge.detect.backend import SCORES
from edge.detect.onnx.graph_builder import GraphBuilder, ints
from edge.detect.onnx.graphs import replace_nodes

TOKENS = "tokens"  # the backbone's output, as N x rows x columns x channels in FP16
PREFIX = "network."  # before the name that a tensor has in the weights file
FIRST_LAYER = "network.neck.narrow.conv.weight"

Weights = dict[str, np.ndarray]  # by their names in the graph


def first_layer(graph: onnx.ModelProto) -> onnx.NodeProto:
    """Return the convolution that reads the backbone's tokens, in an FP32 graph."""
    return next(node for node in graph.graph.node if FIRST_LAYER in node.input)


def head_weights(graph: onnx.ModelProto) -> Weights:
    """Return the kernels and biases of the neck and head."""
    return {
        tensor.name: numpy_helper.to_array(tensor)
        for tensor in graph.graph.initializer
        if tensor.name.startswith((f"{PREFIX}neck.", f"{PREFIX}head."))
    }


def cut_at_tokens(graph: onnx.ModelProto) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """Return the backbone, and the rest as a graph that takes the picture and its tokens."""
    joint = first_layer(graph).input[0]
    described = helper.make_tensor_value_info(TOKENS, TensorProto.FLOAT16, None)

    backbone = deepcopy(graph)
    build = GraphBuilder(backbone, "cut")
    build.add("Cast", build.add("Transpose", joint, perm=[0, 2, 3, 1]), to=TensorProto.FLOAT16, output=TOKENS)
    del backbone.graph.output[:]
    backbone.graph.output.append(described)
    replace_nodes(backbone, [*backbone.graph.node, *build.take_nodes()])

    head = deepcopy(graph)
    build = GraphBuilder(head, "cut")
    widened = build.add("Cast", TOKENS, to=TensorProto.FLOAT)
    first_layer(head).input[0] = build.add("Transpose", widened, perm=[0, 3, 1, 2])
    head.graph.input.append(described)
    replace_nodes(head, [*build.take_nodes(), *head.graph.node])
    return backbone, onnx.load_from_string(head.SerializeToString())  # frees the backbone's copy


def with_weights(graph: onnx.ModelProto, weights: Mapping[str, np.ndarray], classes: int) -> onnx.ModelProto:
    """Return a copy that has these weights, and scores for this many classes."""
    graph = deepcopy(graph)
    for tensor in graph.graph.initializer:
        if tensor.name in weights:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    scores = next(output for output in graph.graph.output if output.name == SCORES)
    if (last_axis := scores.type.tensor_type.shape.dim[-1]).dim_value != classes:
        last_axis.dim_value = classes
        producers = {node.output[0]: node for node in graph.graph.node}
        width = GraphBuilder(graph, f"classes{classes}").constant(ints(classes))
        for level in producers[SCORES].input:  # a Reshape, to a shape that ends with the classes
            producers[producers[level].input[1]].input[-1] = width
        replace_nodes(graph, graph.graph.node)
    return graph
