"""Boxes of animals that go through a gate, and what a detector makes of them."""

from collections.abc import Iterator

import numpy as np

from edge.core.boxes import boxes_around, centres, clipped, sizes
from edge.core.detections import Detections
from edge.core.pairing import as_xy, near_pairs

SIZE = 1280, 720
SHEEP = 48, 22  # length and width in pixels
STEP_S = 1 / 30


def detected(
    boxes: np.ndarray, rng: np.random.Generator, missed: float = 0.1, jitter: float = 0.03
) -> Detections:
    """Loses a share of the boxes, and moves each edge by a deviation of `jitter` of the box's size."""
    boxes = boxes[rng.permutation(np.flatnonzero(rng.random(len(boxes)) >= missed))]
    boxes = boxes + rng.normal(0, jitter, boxes.shape) * np.tile(sizes(boxes), 2)
    return Detections(boxes, rng.uniform(0.5, 0.95, len(boxes)), np.zeros(len(boxes), int))


def flock_through_gate(animals: int, seed: int, speed: float = 1.5) -> Iterator[np.ndarray]:
    """The boxes, each `STEP_S`, of a flock that shoves to the right at `speed` body lengths a second.

    It narrows to five abreast at the middle of the picture, and surges and slows, until the last has left.
    """
    rng = np.random.default_rng(seed)
    (length, width), middle, view = SHEEP, complex(*SIZE) / 2, np.array([0, 0, *SIZE])
    rank, file = np.divmod(np.arange(animals), 7)
    places = -length * (1 + rank + rng.random(animals)) + 1j * (middle.imag + 1.3 * width * (file - 3))
    scale = rng.uniform(0.9, 1.1, (animals, 1))
    pace, velocities, time = rng.uniform(0.85, 1.15, animals), np.zeros(animals, complex), 0.0
    while (places.real < SIZE[0] + length).any():
        time += STEP_S
        wanted = speed * length * pace * (1 + 0.4 * np.sin(time + places.real / 300))
        whim = rng.normal(0, 0.8 * length, (2, animals))
        velocities += (wanted + whim[0] + 1j * whim[1] - velocities) * STEP_S / 0.3
        places += velocities * STEP_S
        places = _pushed_apart(places, length, width)
        room = 2 * width + 0.3 * abs(places.real - middle.real)
        places = places.real + 1j * places.imag.clip(middle.imag - room, middle.imag + room)
        heading = np.angle(velocities + length)
        along, across = abs(np.cos(heading)), abs(np.sin(heading))
        extents = np.hypot(np.outer(along, (length, width)), np.outer(across, (width, length))) * scale
        boxes = boxes_around(as_xy(places), extents)
        yield clipped(boxes[((centres(boxes) > 0) & (centres(boxes) < SIZE)).all(1)], view)


def _pushed_apart(places: np.ndarray, length: float, width: float) -> np.ndarray:
    round_ = places.real / length + 1j * places.imag / width  # where every animal is a unit circle
    rows, others = near_pairs(round_, np.ones(len(places)), round_)
    apart = round_[rows] - round_[others]
    np.add.at(round_, rows, 0.3 * apart * (1 / np.maximum(abs(apart), 1e-6) - 1))
    return round_.real * length + 1j * round_.imag * width


def drove(
    animals: int, returning: int, seed: int, reach: float, rate: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The places and headings, by frame, of animals that crowd through a gate at 0, four abreast.

    Places are in body lengths, and the view spans `reach` to each side. The drove halts now and then.
    Of those that are through, `returning` turn and go back along its side.
    """
    rng = np.random.default_rng(seed)
    rank, file = np.divmod(np.arange(animals), 4)
    places = -reach - 1.4 * (rank + rng.random(animals)) + 0.8j * (file - 1.5)
    pace, velocities = rng.uniform(1.3, 1.8) * rng.uniform(0.85, 1.15, animals), np.zeros(animals, complex)
    turns_at, ways = np.full(animals, np.inf), np.ones(animals)
    turns_at[rng.choice(animals, returning, replace=False)] = rng.uniform(1, 3, returning)
    angles, halt_s, step = np.zeros(animals), rng.uniform(5, 9), 0
    while (ways * places.real < reach).any():
        step += 1
        halted = (step * STEP_S - halt_s) % 17 < 2
        ways[places.real > turns_at] = -1
        whim = rng.normal(0, 0.8, (2, animals))
        aside = np.where(ways < 0, 0.7j * np.sign(places.imag), -0.1j * places.imag * (places.real < 0))
        wanted = (ways * pace + aside + whim[0] + 1j * whim[1]) * (not halted)
        velocities += (wanted - velocities) * STEP_S / 0.3
        places = _pushed_apart(places + velocities * STEP_S, 1.05, 0.48)
        room = np.minimum(0.8 + 0.25 * abs(places.real), 2.2)
        places = places.real + 1j * places.imag.clip(-room, room)
        angles += np.angle((velocities + 0.5 * ways) * np.exp(-1j * angles)) * STEP_S / 0.4
        if step % round(1 / rate / STEP_S) == 0:
            yield places, np.exp(1j * angles)


def cattle_in_race(
    animals: int, seed: int, length: float, gap: float, bar: float | None = None, split: bool = False
) -> Iterator[np.ndarray]:
    """The boxes, each `STEP_S`, of cattle that walk to the right in single file, and stop now and then.

    `length` is in widths of the view, and `gap`, from tail to nose, in body lengths. A `bar` crosses the view
    at that share of its width. With `split`, each side of it gets a box; otherwise only the longer part does.
    """
    rng, width = np.random.default_rng(seed), SIZE[0]
    lengths = length * width * rng.uniform(0.85, 1.15, animals)
    noses = lengths[0] - np.cumsum(lengths * (1 + gap)) + np.append(0, np.diff(lengths)).cumsum() - width / 2
    windows = [(0, width)] if bar is None else [(0, bar * width - 25), (bar * width + 25, width)]
    time, phase = 0.0, rng.uniform(0, 7)
    while (noses - lengths < width).any():
        time += STEP_S
        noses = noses + STEP_S * length * width * max(0.45 + 0.55 * np.sin(0.9 * time + phase), 0)
        whole = np.column_stack((noses - lengths, np.full(animals, 160), noses, np.full(animals, 560)))
        parts = np.array([clipped(whole, np.array((left, 0, right, SIZE[1]))) for left, right in windows])
        if not split:
            parts = parts[sizes(parts)[..., 0].argmax(0), np.arange(animals)]
        yield parts[sizes(parts)[..., 0] > 0.08 * width]
