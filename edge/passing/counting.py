"""The steps of a tally: watch, decide whom to trust, follow the animals, count, and check."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from edge.core.boxes import sizes
from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.line import GateLine, find_line
from edge.herd.hindsight.margins import net_interval, net_of
from edge.herd.hindsight.passes import find_passes
from edge.herd.hindsight.trails import Trail, find_trails
from edge.passing.blind_spots import blind_spots
from edge.passing.footage import Footage
from edge.passing.key_frames import detect_on_key_frames
from edge.passing.race import detect_in_race
from edge.passing.result import GateCount
from edge.passing.scan import Scan, scan_footage
from edge.passing.second_opinion import audit, review_doubts, review_race
from edge.passing.spotter import Spotter

log = logging.getLogger(__name__)

TRUSTED_AGREEMENT = 0.7  # between the two models
TRUSTED_UNEXPLAINED = 0.4  # the share of all motion that may lie away from the quick model's animals
LONGEST_STEP = 0.3  # body lengths between the frames that are used


def count_passing(
    footage: Footage,
    spotter: Spotter,
    second_model: Callable[[], Spotter | None],
    posts: GateLine | None = None,
    inside: complex | None = None,
) -> GateCount:
    """Count the animals that pass between the posts, or wherever they pass if none are given.

    `second_model` is loaded only if something moves. `inside` is a point on the "in" side.
    """
    scan, trails = _watch(footage, spotter)
    camera, bodies_passed, check = scan.camera, None, None
    expert = spotter if spotter.slow else second_model() if scan.samples else None
    if expert:
        check = audit(scan, expert, _body_length(trails, camera))
        trusted = check.agreement >= TRUSTED_AGREEMENT and _unexplained(scan) <= TRUSTED_UNEXPLAINED
        if spotter.slow or (not trusted and (check.second or check.single_file)):
            if check.single_file and camera.steady:
                log.info("this is a race seen close up, so animals are found against its floor")
                found, bodies_passed = detect_in_race(footage, scan)
            else:
                log.info("counting with `%s` on key frames, which is slow", expert.livestock.counted_by)
                found = detect_on_key_frames(footage, scan, expert, check.side)
            spotter, trails = expert, find_trails(found, camera, len(expert.livestock.classes))

    line = posts or find_line(trails) or _middle_line(camera)
    if inside is not None and line.depths(inside) < 0:
        line = line.reversed()
    passes = find_passes(trails, line, camera)
    if expert and bodies_passed is not None:
        passes, trails = review_race(footage, camera, expert, trails, passes)
    elif expert and expert is not spotter:
        passes = review_doubts(footage, camera, expert, trails, passes)
    if inside is None and net_of(passes) < 0:
        line, passes = line.reversed(), [replace(each, way=-each.way) for each in passes]

    spots = blind_spots(scan, trails, line, passes, check, bodies_passed)
    interval = net_interval(passes, trails, line, spots.too_many, spots.too_few)
    warnings = [*footage.damage.values(), *spots.reasons]
    if spotter.saturated:
        warnings.append("some frames hold more animals than the model can report; film from closer")
    known = not footage.damage and not spotter.saturated
    return GateCount(
        footage, camera, spotter.livestock, trails, line, passes, interval if known else None, warnings
    )


def _watch(footage: Footage, spotter: Spotter) -> tuple[Scan, list[Trail]]:
    """Scan the recording, and again with more of its frames if the animals run."""
    scan = scan_footage(footage, None if spotter.slow else spotter)
    trails = find_trails(scan.found, scan.camera, len(spotter.livestock.classes))
    steps = [abs(np.diff(trail.points)) / trail.length for trail in trails]
    if footage.every > 1 and steps and (step := np.quantile(np.concatenate(steps), 0.75)) > LONGEST_STEP:
        footage.every = max(int(footage.every * LONGEST_STEP / step), 1)
        return _watch(footage, spotter)
    return scan, trails


def _unexplained(scan: Scan) -> float:
    left = scan.unexplained(found.boxes[found.scores >= 1] for found in scan.found)
    return float(left.sum() / max(scan.activity.sum(), 1e-9))


def _body_length(trails: list[Trail], camera: CameraPath) -> float | None:
    """Return the median length in the picture of the animals that walk, or None if none does."""
    walkers = [trail for trail in trails if abs(trail.points[-1] - trail.points[0]) > trail.length]
    lengths = [sizes(camera.to_picture(trail.boxes, trail.frames)).max(1) for trail in walkers]
    return float(np.median(np.concatenate(lengths))) if lengths else None


def _middle_line(camera: CameraPath) -> GateLine:
    width, height = camera.size
    return GateLine(complex(width / 2, height), complex(width / 2, 0))
