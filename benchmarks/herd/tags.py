"""Right and wrong ear tags for simulated cattle that walk nose to tail. Each run starts knowing nothing."""

import argparse
from dataclasses import replace
from math import inf

from tests.simulation.tagged_file import Race, TaggedFile

RACES = {
    "usual": Race(),
    "one read each": Race(repeat_s=inf),
    "one read each, never early": Race(repeat_s=inf, early=0),
    "one read each, at any moment": Race(at_random=True),
    "one read a second": Race(repeat_s=1),
    "reads come late": Race(delay_s=0.7),
    "files that stop": Race(stops=0.2),
    "both ways, antenna off the middle": Race(antenna=0.7, leftwards=0.5),
    "antenna one animal past the middle": Race(antenna=0.79),
    "antenna one animal before the middle": Race(antenna=0.21),
    "antenna near the edge": Race(antenna=0.15),
    "stray reads": Race(strays=0.1),
    "antenna out of sight": Race(antenna=-0.15),
    "antenna beyond the exit, files that stop": Race(antenna=1.15, stops=0.2),
    "antenna out of sight, files that stop": Race(antenna=-0.15, stops=0.2),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=f"any of: {'; '.join(RACES)}")
    parser.add_argument("--animals", type=int, default=400)
    parser.add_argument("--seeds", type=int, nargs="+", default=[101])
    parser.add_argument("--gate", action="store_true", help="score the crossings of a gate, not the walks")
    options = parser.parse_args()
    for name in options.races:
        right = wrong = read = 0
        for seed in options.seeds:
            file = TaggedFile(replace(RACES[name], animals=options.animals), seed)
            found = file.crossings_named() if options.gate else file.walks_named()
            right, wrong, read = right + found[0], wrong + found[1], read + file.animals_read
        total = options.animals * len(options.seeds)
        print(
            f"{name}: of {total}, {read / total:.1%} were read, {right / total:.1%} right, {wrong} wrong",
            flush=True,
        )


if __name__ == "__main__":
    main()
