"""The steps of a tally: watch, decide whom to trust, follow the animals, count, and check."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace

from edge.herd.hindsight.camera import CameraPath
from edge.herd.hindsight.line import GateLine, find_line
from edge.herd.hindsight.margins import net_interval, net_of
from edge.herd.hindsight.passes import find_passes
from edge.herd.hindsight.trails import find_trails, single_file_trails
from edge.passing.audit import USUAL_SIDE, ModelTrial
from edge.passing.blind_spots import blind_spots
from edge.passing.detecting import detect_on_every_frame, detect_on_key_frames
from edge.passing.footage import Footage
from edge.passing.race import detect_in_race
from edge.passing.result import GateCount
from edge.passing.scan import Scan, scan_footage
from edge.passing.second_opinion import review_doubts, review_race
from edge.passing.spotter import Spotter

log = logging.getLogger(__name__)

TRUSTED_AGREEMENT = 0.7  # between the two models
TRUSTED_UNEXPLAINED = 0.25  # the share of the motion that only the second model may explain
RACE_FPS = 30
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
    scan = scan_footage(footage)
    expert = spotter if spotter.slow else second_model() if scan.samples else None
    method, trial, agreement = _choose_method(scan, spotter, expert)
    every = footage.every
    if method == "race":  # the gap between two animals may show only briefly
        footage.every = min(max(round(footage.rate / RACE_FPS), 1), every)
    elif trial.step > LONGEST_STEP:  # they run, so skip fewer frames
        footage.every = max(int(every * LONGEST_STEP / trial.step), 1)
    if footage.every < every:
        scan = scan_footage(footage)
    camera, bodies_passed = scan.camera, None
    if expert and method == "race":
        log.info("this is a race seen close up, so animals are found against its floor")
        spotter, (found, bodies_passed) = expert, detect_in_race(footage, scan)
    elif expert and method == "key frames":
        log.info("counting with `%s` on key frames, which is slow", expert.livestock.counted_by)
        spotter, found = expert, detect_on_key_frames(footage, scan, expert, trial.side(USUAL_SIDE))
    else:
        found = detect_on_every_frame(footage, scan, spotter, trial.side(math.inf))
    classes = len(spotter.livestock.classes)
    trails = single_file_trails(found, camera) if method == "race" else find_trails(found, camera, classes)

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

    spots = blind_spots(scan, trails, line, passes, agreement, bodies_passed)
    interval = net_interval(passes, trails, line, spots.too_many, spots.too_few)
    warnings = [*footage.damage.values(), *spots.reasons]
    if spotter.saturated:
        warnings.append("some frames hold more animals than the model can report; film from closer")
    known = not footage.damage and not spotter.saturated
    return GateCount(
        footage, camera, spotter.livestock, trails, line, passes, interval if known else None, warnings
    )


def _choose_method(
    scan: Scan, spotter: Spotter, expert: Spotter | None
) -> tuple[str, ModelTrial, float | None]:
    """Return how to find the animals, the trial of the model that will, and how far two models agree."""
    first = ModelTrial.of(scan, spotter, USUAL_SIDE if spotter.slow else math.inf)
    if not expert or not scan.samples:
        return "key frames" if spotter.slow else "every frame", first, None
    second, agreement = first, None
    if expert is not spotter:
        second = ModelTrial.of(scan, expert, first.side(USUAL_SIDE))
        agreement = first.agreement(second)
    sees_enough = first.unexplained <= second.unexplained + TRUSTED_UNEXPLAINED
    trusted = sees_enough and agreement is not None and agreement >= TRUSTED_AGREEMENT
    if second.single_file and scan.camera.steady and not trusted:
        return "race", second, None
    if expert is not spotter and (trusted or not second.animals):
        return "every frame", first, agreement if first.animals else None
    return "key frames", second, agreement


def _middle_line(camera: CameraPath) -> GateLine:
    width, height = camera.size
    return GateLine(complex(width / 2, height), complex(width / 2, 0))
