"""Rewrites the float steps between ONNX Runtime's integer kernels, which work channels-last."""

import onnx
from onnx import helper

from edge.detect.graph_builder import GraphBuilder
from edge.detect.graphs import attribute, replace_nodes
from export.layers import Anatomy

_RUNTIME_DOMAIN = "com.microsoft"


def keep_channels_last(model: onnx.ModelProto) -> None:
    """Each rewritten step sits between two transposes, which cancel against its neighbours' own."""
    graph, build = Anatomy(model), GraphBuilder(model, "cpu")
    for node in graph.nodes:
        source = graph.producers.get(node.input[0])
        if (
            source is None
            or source.op_type != "DequantizeLinear"
            or not (_is_silu(graph, node) or _is_pointwise(graph, node))
        ):
            build.nodes.append(node)
            continue
        x = build.add("Transpose", node.input[0], perm=[0, 2, 3, 1])
        if node.op_type == "Conv":
            x = build.add(
                "Add", build.add("MatMul", x, graph.array(node.input[1])[:, :, 0, 0].T), node.input[2]
            )
        else:
            # With alpha 1 this is SiLU in one pass: faster and more exact than its two integer kernels.
            x = build.add("QuickGelu", x, alpha=1.0, domain=_RUNTIME_DOMAIN)
        build.add("Transpose", x, perm=[0, 3, 1, 2], output=node.output[0])
    replace_nodes(model, build.nodes)
    model.opset_import.append(helper.make_opsetid(_RUNTIME_DOMAIN, 1))


def _is_silu(graph: Anatomy, node: onnx.NodeProto) -> bool:
    gate = graph.producers.get(node.input[1]) if node.op_type == "Mul" else None
    return gate is not None and gate.op_type == "Sigmoid" and gate.input[0] == node.input[0]


def _is_pointwise(graph: Anatomy, node: onnx.NodeProto) -> bool:
    """A head's last convolution, or another 1 x 1 that stays in float."""
    if node.op_type != "Conv" or len(node.input) < 3 or node.input[1] not in graph.constants:
        return False
    return graph.constants[node.input[1]].dims[2:] == [1, 1] and attribute(node, "group", 1) == 1
