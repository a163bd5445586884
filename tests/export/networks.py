"""Untrained networks for the tests of the export."""

import onnx
import torch

from export.graphs.trace import trace
from train.networks.network import Network
from train.networks.presets import preset

# Tracing is slow, so one YOLOv5 takes each of these modules from the preset that has attention there.
MIXED = "yolov5n-mixed"
_DONORS = {
    "backbone.s8.mix": "yolov5n-se",
    "backbone.s16.mix": "yolov5n-ca",
    "backbone.s32.mix": "yolov5n-eca",
    "backbone.s32.attention": "yolov5n-ema1",
    "neck": "yolov5n-ema3",
}


def lively(network):
    """An untrained network's signal dies away, and then any export would match."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        network.train()(torch.rand(4, 3, 128, 128))
    return network.eval()


def network_and_graph(name, built_once):
    """Gives a preset with three classes, and its traced graph."""
    torch.manual_seed(0)
    network = Network(preset("yolov5n" if name == MIXED else name), 3)
    if name == MIXED:
        for path, donor in _DONORS.items():
            network.set_submodule(path, Network(preset(donor), 3).get_submodule(path), strict=True)
    lively(network)
    folder = built_once(name, lambda folder: onnx.save(trace(network), folder / "graph.onnx"))
    return network, onnx.load(folder / "graph.onnx")
