"""Makes videos of a drove at a gate: cut-outs of real animals on real ground, through a shaking camera."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edge.capture.photos import read_photo
from edge.passing.motion import affine
from tests.simulation.crowd import drove

SIZE, FPS, MARGIN = (960, 540), 10, 60
SLANT = 0.55  # the sine of the camera's angle down
PERSPECTIVE = 0.07  # the share by which an animal grows for each body length nearer
SHAKE_PIXELS, SHAKE_DEG = 14, 1.2
KINDS = "above-cattle", "slant-cattle", "above-cattle", "slant-sheep"


@dataclass(frozen=True)
class Scene:
    seed: int
    kind: str
    animals: int
    zoom: float = 1  # 2 gives 1080p
    fps: int = FPS

    @property
    def returning(self) -> int:
        """How many go through and then back for good."""
        return 1 + self.animals // 25

    @property
    def net(self) -> int:
        return self.animals - self.returning


def scenes(first_seed: int) -> list[Scene]:
    """Return twenty scenes, ordered so that the first few already differ in view and size."""
    sizes = np.geomspace(20, 300, 10).round().astype(int)[[0, 3, 6, 1, 4, 9, 2, 7, 5, 8]].repeat(2).tolist()
    return [Scene(first_seed + n, KINDS[n % 4], animals) for n, animals in enumerate(sizes)]


def frames(scene: Scene, cutouts: list[np.ndarray], grounds: list[Path]) -> Iterator[np.ndarray]:
    """Yield the pictures. The gate is upright, in the middle of the first one."""
    rng, above = np.random.default_rng(scene.seed), scene.kind.startswith("above")
    size, margin = np.multiply(SIZE, scene.zoom).astype(int), round(MARGIN * scene.zoom)
    ground = cv2.resize(read_photo(grounds[rng.integers(len(grounds))]), (size + 2 * margin).tolist())
    length, middle = (
        scene.zoom * rng.uniform(*(70, 100) if above else (100, 130)),
        complex(*size / 2 + margin),
    )
    sprites = [
        _scaled(cutouts[pick], length * rng.uniform(0.88, 1.1))
        for pick in rng.integers(len(cutouts), size=scene.animals)
    ]
    flip, rates, phases = rng.choice((1, -1)), rng.uniform(0.1, 1.5, (3, 5)), rng.uniform(0, 7, (3, 5))
    reach = size[0] / length / 2 + 2
    for number, (places, headings) in enumerate(
        drove(scene.animals, scene.returning, scene.seed, reach, scene.fps)
    ):
        picture = ground.copy()
        for row in places.imag.argsort():  # the nearest are drawn last
            if abs(places[row].real) < reach:
                x, y, heading = flip * places[row].real, places[row].imag, headings[row]
                if above:
                    turn = complex(flip * heading.real, heading.imag)
                    _paste(picture, sprites[row], middle + length * complex(x, y), affine(turn, 0j)[:, :2])
                else:
                    near = 1 / (1 - PERSPECTIVE * y)
                    facing = np.copysign(max(abs(heading.real), 0.5), flip * heading.real)
                    _paste(
                        picture,
                        sprites[row],
                        middle + length * near * complex(x, SLANT * y),
                        near * np.diag((facing, 1)),
                    )
        sway = (np.sin(2 * np.pi * rates * number / scene.fps + phases) - np.sin(phases)) / (1 + 3 * rates)
        x, y, roll = sway.sum(1) * (
            SHAKE_PIXELS * scene.zoom,
            SHAKE_PIXELS * scene.zoom,
            np.radians(SHAKE_DEG),
        )
        turn = np.exp(1j * roll)
        view = affine(turn, complex(*size / 2) - turn * middle + complex(x, y))
        yield cv2.warpAffine(picture, view, size.tolist(), borderMode=cv2.BORDER_REFLECT)


def _scaled(pixels: np.ndarray, length: float) -> np.ndarray:
    scale = length / pixels.shape[1]
    return cv2.resize(
        pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    )


def _paste(picture: np.ndarray, sprite: np.ndarray, place: complex, turn: np.ndarray) -> None:
    extent, centre = np.array(sprite.shape[1::-1]), np.array((place.real, place.imag))
    half = abs(turn) @ extent / 2 + 1
    low, high = (np.clip(centre + way * half, 0, picture.shape[1::-1]).astype(int) for way in (-1, 1))
    if (high > low).all():
        matrix = np.column_stack((turn, centre - low - turn @ extent / 2))
        animal, behind = (
            cv2.warpAffine(sprite, matrix, (high - low).tolist()),
            picture[low[1] : high[1], low[0] : high[0]],
        )
        alpha = animal[..., 3] / np.float32(255)
        behind[:] = cv2.blendLinear(animal[..., :3].copy(), behind.copy(), alpha, 1 - alpha)
