"""`edge-train models`: the size of each preset."""

from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from train.networks.network import Network
from train.networks.presets import preset


def describe_preset(name: str, classes: int) -> dict[str, Any]:
    """GFLOPs are twice the multiply-adds of convolutions and matrix products, at 640 x 640."""
    network = Network(preset(name), classes).eval()
    side = 128  # the work grows with the area, and this is the least at which CARAFE uses full blocks
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, side, side))
    return {
        "name": name,
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "gflops": round(counter.get_total_flops() * (640 / side) ** 2 / 1e9, 2),
    }
