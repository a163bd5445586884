"""A PyTorch network as a simplified ONNX graph that takes bytes and gives boxes and scores."""

import copy
import io
import math
import warnings
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from edge.detect.backend import BOXES, INPUT, SCORES
from edge.detect.graphs import CARAFE, CARAFE_DOMAIN
from export.simplify import OPSET, simplified
from train.networks.blocks import Conv
from train.networks.carafe import Carafe
from train.networks.network import Network, network_input


def trace(network: Network) -> onnx.ModelProto:
    """Batch, height and width stay free. Each CARAFE is one node."""
    example = torch.zeros(1, 64, 96, 3, dtype=torch.uint8)
    file = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # notes on tracing that users can do nothing about
        torch.onnx.export(
            _Deployed(network).eval(),
            (example,),
            file,  # type: ignore[arg-type]
            input_names=[INPUT],
            output_names=[BOXES, SCORES],
            dynamic_axes={INPUT: {0: "batch", 1: "height", 2: "width"}},
            opset_version=OPSET,
            custom_opsets={CARAFE_DOMAIN: 1} if network.architecture.carafe else None,
            dynamo=False,
        )
    model = simplified(onnx.load_from_string(file.getvalue()))
    del model.graph.output[:]
    for name, values in ((BOXES, 4), (SCORES, network.head.classes)):
        model.graph.output.append(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", "rows", values])
        )
    return model


class _Deployed(nn.Module):
    def __init__(self, network: Network):
        super().__init__()
        self.network = copy.deepcopy(network).cpu().to(memory_format=torch.contiguous_format)  # type: ignore[call-overload]
        for module in list(self.network.modules()):
            if isinstance(module, Conv):
                _fold_norm(module)
        upsamplers = [module for module in self.network.modules() if isinstance(module, Carafe)]
        for level, module in enumerate(upsamplers):
            # Sides divide by 32, so the coarsest map may be odd, and each finer one divides by twice as much.
            module.reassemble = _CarafeNode(network.architecture.carafe_kernel, block=math.gcd(4, 2**level))

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        return self.network.head.decode(self.network(network_input(image)))


def _fold_norm(block: Conv) -> None:
    scale = block.kernel_scale()
    assert block.norm.running_mean is not None
    block.conv.weight = nn.Parameter(block.conv.weight * scale)
    block.conv.bias = nn.Parameter(block.norm.bias - block.norm.running_mean * scale.flatten())
    block.norm = nn.Identity()  # type: ignore[assignment]


class _CarafeNode(nn.Module):
    def __init__(self, kernel: int, block: int):
        super().__init__()
        self.kernel, self.block = kernel, block

    def forward(self, x: Tensor, logits: Tensor) -> Tensor:
        return _CarafeFunction.apply(x, logits, self.kernel, self.block)


class _CarafeFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, logits: Tensor, kernel: int, block: int) -> Tensor:
        return x.repeat_interleave(2, 2).repeat_interleave(2, 3)  # tracing needs only the shape

    @staticmethod
    def symbolic(graph: Any, x: Any, logits: Any, kernel: int, block: int) -> Any:
        channels = x.type().varyingSizes()[1]
        node = graph.op(
            f"{CARAFE_DOMAIN}::{CARAFE}", x, logits, kernel_i=kernel, block_i=block, channels_i=channels
        )
        return node.setType(x.type().with_sizes([None, channels, None, None]))
