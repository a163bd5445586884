"""`edge-train paste`: herds made of real animals, cut out and crowded onto empty ground.

Public photos seldom hold a dense or distant flock with every animal boxed.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edge.boxes import areas, boxes_around, centres, clipped, sizes
from edge.capture.photos import write_photo
from edge.console import progress
from edge.errors import UserError
from edge.files import staged_folder
from edge.pictures import resized
from edge.species import meaning_of
from train.data.dataset import Dataset, Sample
from train.data.readers.yolo import write_description, write_labels

WIDTH, HEIGHT = 640, 480
_CUTOUT_SIDE = 96
_MAX_SOURCES = 600  # pictures for each class; cutting out is the slow part
_MIN_SHOWING = 0.45  # of an animal, once others stand in front of it


@dataclass(frozen=True)
class _Cutout:
    pixels: np.ndarray  # RGBA
    kind: int


def write_pasted(dataset: Dataset, out: Path, pictures: int) -> None:
    rng, samples = np.random.default_rng(0), dataset.split("train")
    livestock = np.flatnonzero([bool(meaning_of(name).species) for name in dataset.classes])
    chosen = set[int]()
    for kind in livestock:
        holding = [index for index, sample in enumerate(samples) if kind in sample.classes]
        chosen.update(rng.permutation(holding)[:_MAX_SOURCES].tolist())
    sources = [samples[index] for index in sorted(chosen)]
    with staged_folder(out) as folder, ThreadPoolExecutor() as pool:
        cut = list(progress(pool.map(_cut_up, sources), "cutting out", total=len(sources)))
        herds = [[each for cutouts, _ in cut for each in cutouts if each.kind == kind] for kind in livestock]
        herds, grounds = [herd for herd in herds if herd], [ground for _, ground in cut if ground is not None]
        if not herds or not grounds:
            raise UserError("the training pictures show no free-standing animal or no empty ground; add more")
        drawn = pool.map(partial(_write_picture, folder, herds, grounds), range(pictures))
        list(progress(drawn, "pasting", total=pictures))
        write_description(folder, dataset.classes, ["train"])


def _cut_up(sample: Sample) -> tuple[list[_Cutout], np.ndarray | None]:
    """The animals that stand whole and alone, and a patch with none."""
    image = sample.read()
    extent = np.array(image.shape[1::-1])
    boxes = sample.truth(*extent).boxes
    touched = (areas(clipped(boxes[:, None], boxes)) > 0.03 * areas(boxes)[:, None]).sum(1) > 1
    whole = (boxes[:, :2] > 3).all(1) & (boxes[:, 2:] < extent - 3).all(1) & (sizes(boxes).min(1) >= 32)
    cutouts = [
        _Cutout(pixels, sample.classes[row])
        for row in np.flatnonzero(whole & ~touched)[:4]
        if (pixels := _cut_out(image, boxes[row])) is not None
    ]
    # Where the animals stand is ground; above them may be sky.
    rng, side = np.random.default_rng(len(boxes)), 0.4 * extent.min()
    corners = rng.uniform((0, min(boxes[:, 1].min(), extent[1] - side)), extent - side, (30, 2))
    patches = np.hstack((corners, corners + side))
    near_animals = boxes_around(centres(boxes), 1.2 * sizes(boxes))
    free = patches[~areas(clipped(near_animals[:, None], patches)).any(0)]
    if not len(free) or sample.points.any():
        return cutouts, None
    x1, y1, x2, y2 = free[0].astype(int)
    return cutouts, image[y1:y2, x1:x2].copy()


def _cut_out(image: np.ndarray, box: np.ndarray) -> np.ndarray | None:
    around = box + np.tile(sizes(box), 2) * (-0.15, -0.15, 0.15, 0.15)
    x1, y1, x2, y2 = clipped(around, np.array((0, 0, *image.shape[1::-1]))).astype(int)
    zoom = _CUTOUT_SIDE / sizes(box).max()
    crop = resized(image[y1:y2, x1:x2], round((x2 - x1) * zoom), round((y2 - y1) * zoom))
    inner = ((box - (x1, y1, x1, y1)) * zoom).round().astype(int)
    labels = np.zeros(crop.shape[:2], np.uint8)
    cv2.setRNGSeed(0)
    cv2.grabCut(crop, labels, (*inner[:2], *sizes(inner)), None, None, 3, cv2.GC_INIT_WITH_RECT)  # type: ignore[call-overload]
    mask = cv2.morphologyEx(labels & 1, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    x, y, width, height = cv2.boundingRect(mask)
    # A good cut reaches the box on all sides, yet leaves its corners.
    if (np.array((width, height)) < 0.85 * sizes(inner)).any() or not 0.42 < mask.sum() / areas(inner) < 0.8:
        return None
    return np.dstack((crop, cv2.blur(mask * 255, (3, 3))))[y : y + height, x : x + width]


def _write_picture(
    folder: Path, herds: Sequence[Sequence[_Cutout]], grounds: Sequence[np.ndarray], index: int
) -> None:
    rng = np.random.default_rng(index)
    canvas = _ground(rng, grounds[rng.choice(len(grounds))])
    herd = herds[index % len(herds)]
    if rng.random() < 0.5:  # one breed
        tones = np.array([cv2.mean(each.pixels, each.pixels[..., 3] // 128)[:3] for each in herd])
        herd = [herd[row] for row in np.abs(tones - rng.choice(tones)).sum(1).argsort()[:25]]
    from_above, length = rng.random() < 0.6, np.exp(rng.uniform(np.log(12), np.log(100)))
    places = _places(rng, length, 0.55 if from_above else 0.35)
    heading, unruliness = rng.uniform(0, 360), rng.choice((20, 180))
    shadow = (rng.normal(0, 0.12 * length, 2), rng.uniform(0.45, 1))

    def shaped(pixels: np.ndarray, y: float) -> np.ndarray:
        near = 1 if from_above else 0.5 + y / HEIGHT
        angle = rng.normal(heading, unruliness) if from_above else rng.normal(0, 5)
        slim = rng.uniform(0.55, 0.85) if from_above else 1
        return _turned(pixels[:, :: rng.choice((-1, 1))], length * near * rng.uniform(0.8, 1.2), slim, angle)

    # Scraps of other ground are pasted too, so that a pasted edge is no sign of an animal.
    for place in rng.random((rng.integers(12), 2)) * (WIDTH, HEIGHT):
        _paste(canvas, shaped(_scrap(rng, grounds[rng.choice(len(grounds))]), place[1]), place, shadow)
    owners, boxes, kinds = np.zeros((HEIGHT, WIDTH), int), [], []
    showing = full_areas = np.zeros(1, int)  # in pixels, by owner; the first is the ground
    for place in places[places[:, 1].argsort()]:
        animal = herd[rng.choice(len(herd))]
        pixels = shaped(animal.pixels, place[1])
        box = _box_at(pixels, place)
        x1, y1, x2, y2 = shown = clipped(box, np.array((0, 0, WIDTH, HEIGHT)))
        solid = pixels[y1 - box[1] : y2 - box[1], x1 - box[0] : x2 - box[0], 3] > 127
        left = showing - np.bincount(owners[y1:y2, x1:x2][solid], minlength=len(showing))
        if solid.sum() < 8 or (left < _MIN_SHOWING * full_areas)[1:].any():
            continue
        _paste(canvas, pixels, place, shadow)
        owners[y1:y2, x1:x2][solid] = len(full_areas)
        showing, full_areas = np.append(left, solid.sum()), np.append(full_areas, solid.sum())
        boxes.append(shown)
        kinds.append(animal.kind)
    write_photo(path := folder / "images/train" / f"pasted_{index:04}.jpg", canvas)
    write_labels(path, np.reshape(boxes, (-1, 4)) / ((WIDTH, HEIGHT) * 2), np.array(kinds, int))


def _ground(rng: np.random.Generator, patch: np.ndarray) -> np.ndarray:
    zoom = rng.uniform(200, 640) / len(patch)
    turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), zoom)
    return cv2.warpAffine(patch, turn, (WIDTH, HEIGHT), borderMode=cv2.BORDER_REFLECT)


def _places(rng: np.random.Generator, length: float, closest: float) -> np.ndarray:
    """A few groups, from loose to shoulder to shoulder. `closest` is in body lengths."""
    count = round(rng.uniform(0.15, 1) * min(6000 / length, 160))
    groups = rng.uniform(0.1, 0.9, (rng.integers(1, 4), 2)) * (WIDTH, HEIGHT)
    spread = length * np.sqrt(count / len(groups)) * rng.uniform(0.12, 0.6, 2)
    places = rng.normal(rng.choice(groups, count), spread)
    places = places[((places > 0) & (places < (WIDTH, HEIGHT))).all(1)]
    kept = np.ones(len(places), bool)
    for row, place in enumerate(places):
        kept[row] = not (np.hypot(*(places[:row][kept[:row]] - place).T) < closest * length).any()
    return places[kept]


def _scrap(rng: np.random.Generator, ground: np.ndarray) -> np.ndarray:
    alpha = np.zeros((48, 48), np.uint8)
    cv2.fillConvexPoly(alpha, cv2.convexHull(rng.integers(48, size=(9, 2), dtype=np.int32)), (255,))
    return np.dstack((resized(ground, 48, 48), cv2.blur(alpha, (3, 3))))


def _turned(pixels: np.ndarray, length: float, slim: float, angle: float) -> np.ndarray:
    zoom = length / max(pixels.shape[:2])
    width, height = (max(round(side * zoom), 3) for side in (pixels.shape[1], slim * pixels.shape[0]))
    side = int(np.hypot(width, height)) + 2
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
    turn[:, 2] = turn[:, 2] + (side - np.array((width, height))) / 2
    turned = cv2.warpAffine(resized(np.ascontiguousarray(pixels), width, height), turn, (side, side))
    x, y, width, height = cv2.boundingRect(turned[..., 3] // 64)
    return turned[y : y + height, x : x + width]


def _box_at(pixels: np.ndarray, place: np.ndarray) -> np.ndarray:
    corner = (place - np.array(pixels.shape[1::-1]) / 2).round().astype(int)
    return np.append(corner, corner + pixels.shape[1::-1])


def _paste(
    canvas: np.ndarray, pixels: np.ndarray, place: np.ndarray, shadow: tuple[np.ndarray, float]
) -> None:
    for offset, is_shadow in ((shadow[0], True), (0, False)):
        box = _box_at(pixels, place + offset)
        x1, y1, x2, y2 = clipped(box, np.array((0, 0, WIDTH, HEIGHT)))
        if x1 < x2 and y1 < y2:
            part, under = pixels[y1 - box[1] : y2 - box[1], x1 - box[0] : x2 - box[0]], canvas[y1:y2, x1:x2]
            over = under * shadow[1] if is_shadow else part[..., :3].astype(float)
            under[:] = under + (over - under) * (part[..., 3:] / 255)
