"""`expert` in two parts, so that the slow backbone sees each tile once however often the head changes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edge.core.disk.files import staged_file
from edge.core.disk.origins import digest_of
from edge.core.errors import UserError
from edge.detect.backend import INPUT
from edge.detect.models.integrity import check_model
from edge.detect.models.model import STARTERS, Model
from edge.detect.onnx.graphs import load_graph
from edge.detect.onnx_runtime import CORES, OnnxRuntimeBackend, cpu_session, session_options
from edge.teach.fitting.graphs import TOKENS, Weights, cut_at_tokens, head_weights, with_weights
from edge.teach.fitting.head import TrainableHead

_PROBE = (np.arange(56 * 56 * 3) % 251).astype(np.uint8).reshape(56, 56, 3)


class SplitNetwork:
    def __init__(self, model: Model, cache: Path):
        """`cache` is a folder for the tokens. Models with the same backbone and adapters share its files."""
        if not model.card.backbone:
            raise UserError(
                f"{model.path}: only `expert` and models made from it can be taught; "
                "leave out --model, or train this one with `edge-train fit`"
            )
        graph = load_graph(model.graph("fp32", for_cpu=True))
        self.model, self.weights = model, head_weights(graph)
        backbone, self.head = cut_at_tokens(graph)
        self.layers = TrainableHead(self.head)
        self._backbone = cpu_session(backbone.SerializeToString(), session_options(CORES))
        self._cache = cache / digest_of(self._run_backbone(_PROBE).tobytes())
        if model.path.parent != STARTERS:  # or a damaged folder would come out with digests that hold
            check_model(model, self.backend(self.weights, len(model.card.classes)), ["fp32"])

    def tokens(self, pixels: np.ndarray) -> np.ndarray:
        """Return a tile's tokens, as rows x columns x channels. They stay on disk until they are read."""
        path = self._cache / f"{digest_of(str(pixels.shape).encode() + pixels.tobytes())}.npy"
        if not path.is_file():
            with staged_file(path) as partial, partial.open("wb") as file:
                np.save(file, self._run_backbone(pixels))
        return np.asarray(np.load(path, mmap_mode="r"))

    def backend(self, weights: Weights, classes: int) -> OnnxRuntimeBackend:
        """Return a back end that runs the network with these weights in its neck and head."""
        return _HeadBackend(self, with_weights(self.head, weights, classes).SerializeToString())

    def _run_backbone(self, pixels: np.ndarray) -> np.ndarray:
        return np.asarray(self._backbone.run(None, {INPUT: pixels[None]})[0][0])


class _HeadBackend(OnnxRuntimeBackend):
    def __init__(self, network: SplitNetwork, head: bytes):
        super().__init__(head, "fp32", network.model.path, session_options(CORES))
        self._network = network

    def _infer(self, picture: np.ndarray) -> Sequence[np.ndarray]:
        inputs = {INPUT: picture[None], TOKENS: self._network.tokens(picture)[None]}
        return [output[0] for output in self.session.run(None, inputs)]
