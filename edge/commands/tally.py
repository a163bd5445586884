"""`edge-herd tally`: how many animals went through a gate in a video."""

import argparse
import json
import logging

from edge.commands.options.model import class_aliases, load_model
from edge.core.errors import UserError
from edge.detect.models.defaults import EXPERT, most_accurate
from edge.herd.hindsight.line import GateLine
from edge.passing.counting import count_passing
from edge.passing.footage import Footage
from edge.passing.proof import ProofFolder
from edge.passing.spotter import Spotter

log = logging.getLogger(__name__)


def run(options: argparse.Namespace) -> int:
    """Count and print; return 1 if a part of the recording could not be read."""

    def expert() -> Spotter | None:
        if options.model or most_accurate(options.precision, download=True) != EXPERT:
            return None
        return Spotter(*load_model(options))

    class_aliases(options)
    footage = Footage(options.videos)
    posts, inside = _given_gate(options, footage.size)
    proof = ProofFolder(options.out, footage.files, options.force) if options.out else None
    count = count_passing(footage, Spotter(*load_model(options, quick=True)), expert, posts, inside)
    for warning in count.warnings:
        log.warning("%s", warning)
    print(json.dumps(count.payload()) if options.json else count.summary(), flush=True)
    if proof:
        log.info("the proof is in %s", proof.write(count))
    return int(bool(footage.damage))


def _given_gate(options: argparse.Namespace, size: tuple[int, int]) -> tuple[GateLine | None, complex | None]:
    """Return `--gate` and `--inside` in pixels of the first frame."""

    def point(x: float, y: float) -> complex:
        return complex(x * size[0], y * size[1])

    inside = point(*options.inside) if options.inside else None
    if not options.gate:
        return None, inside
    posts = GateLine(point(*options.gate[:2]), point(*options.gate[2:]))
    if abs(posts.end - posts.start) < 1:
        raise UserError("--gate: both ends are the same point; give the gate's two posts")
    if inside is not None and abs(posts.depths(inside)) < 1:
        raise UserError('--inside: is in line with the gate; give a point clearly on the "in" side')
    return posts, inside
