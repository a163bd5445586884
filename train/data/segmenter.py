"""SAM 2.1, which finds an animal's outline from a point on it or a box around it."""

import logging

import numpy as np
import torch
import transformers

from edge.core.errors import UserError
from edge.core.pictures import resized
from train.machine import best_device
from train.networks.dinov2 import IMAGENET_DEVIATION, IMAGENET_MEAN

log = logging.getLogger(__name__)

SIDE = 1024  # it sees every picture stretched to this square
_PROMPTS_AT_ONCE = 8


class Segmenter:
    def __init__(self, name: str):
        log.info("loading %s, which is downloaded from Hugging Face on first use", name)
        transformers.logging.set_verbosity_error()
        try:
            network = transformers.Sam2Model.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            reason = " ".join(str(error).split())[:200]
            raise UserError(f"{name}: does not load ({reason}); check the name and the network") from None
        self._network = network.to(best_device()).eval()

    def at_points(self, image: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return three masks for each point, such as a patch, the animal and its group, and their scores.

        A mask is a small square of logits that spans the whole picture.
        """
        return self._masks(image, "input_points", points[:, None] * SIDE / image.shape[1::-1], several=True)

    def in_boxes(self, image: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return one mask for each box, and its score."""
        prompts = boxes * SIDE / np.tile(image.shape[1::-1], 2)
        masks, scores = self._masks(image, "input_boxes", prompts, several=False)
        return masks[:, 0], scores[:, 0]

    @torch.inference_mode()
    def _masks(
        self, image: np.ndarray, kind: str, prompts: np.ndarray, several: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        device = self._network.device
        pixels = resized(image, SIDE, SIDE) / np.float32(255)
        pixels = (pixels - np.float32(IMAGENET_MEAN)) / np.float32(IMAGENET_DEVIATION)
        encoded = self._network.get_image_embeddings(
            torch.tensor(pixels, device=device).permute(2, 0, 1)[None]
        )
        outputs = [
            self._network(image_embeddings=encoded, multimask_output=several, **{kind: some[None]})
            for some in torch.tensor(prompts, dtype=torch.float32, device=device).split(_PROMPTS_AT_ONCE)
        ]
        masks, scores = (
            torch.cat([output[key][0] for output in outputs]).cpu().numpy()
            for key in ("pred_masks", "iou_scores")
        )
        return masks, scores
