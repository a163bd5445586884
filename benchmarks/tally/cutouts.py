"""Real animals from validation splits, cut out along SAM's outlines. They are kept in the work folder."""

from pathlib import Path

import cv2
import numpy as np

from edge.core.disk.files import staged_folder

# By view and species: the sets, and how many of their animals to try.
SOURCES = {
    "above-cattle": (["aerial_cattle"], 48),
    "slant-cattle": (["web_cattle", "coco_cattle"], 48),
    "slant-sheep": (["web_sheep", "openimages_sheep"], 48),
}
SIDE_ON = 1.1  # the least length over height


def cutouts(kind: str, data: Path, work: Path, sam: str) -> list[np.ndarray]:
    """Return RGBA pictures of animals that lie along the x axis."""
    if not (folder := work / "cutouts" / kind).exists():
        with staged_folder(folder) as stage:
            for number, pixels in enumerate(_cut(kind, data, sam)):
                cv2.imwrite(str(stage / f"{number:03}.png"), cv2.cvtColor(pixels, cv2.COLOR_RGBA2BGRA))
    stored = (cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in sorted(folder.iterdir()))
    return [cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA) for pixels in stored]


def _cut(kind: str, data: Path, sam: str) -> list[np.ndarray]:
    from groundtruth.sources import read_source
    from train.data.augmentation.cutouts import cut_out
    from train.data.segmenter import Segmenter

    sets, most = SOURCES[kind]
    samples = [sample for name in sets for sample in read_source(data / name).split("val")]
    found = [each.pixels for each in cut_out(samples, Segmenter(sam), most)]
    if kind.startswith("above"):
        found = list(map(_laid_along_x, found))
    return [pixels for pixels in found if pixels.shape[1] >= SIDE_ON * pixels.shape[0]]


def _laid_along_x(pixels: np.ndarray) -> np.ndarray:
    moments, side = cv2.moments(pixels[..., 3]), 2 * max(pixels.shape)
    degrees = np.degrees(np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"])) / 2
    turn = cv2.getRotationMatrix2D((pixels.shape[1] / 2, pixels.shape[0] / 2), degrees, 1)
    turn[:, 2] += side / 4
    turned = cv2.warpAffine(pixels, turn, (side, side), flags=cv2.INTER_CUBIC)
    x, y, width, height = cv2.boundingRect((turned[..., 3] > 30).astype(np.uint8))
    return turned[y : y + height, x : x + width]
