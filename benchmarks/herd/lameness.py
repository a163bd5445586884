"""Lameness scores against people's gait scores: real keypoints, as boxes, through `edge-herd run`."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from edge.core.boxes import clipped, sizes
from edge.herd.flags.measures.lameness import FEWEST_WALKS, LamenessScorer, LamenessSettings
from edge.herd.passage.animals import AnimalGaits
from edge.herd.passage.gait import Gait

RATE, WIDTH, HEIGHT = 30, 1920, 1080
SLOT_S = 12  # one walk, and the empty passage after it
FOLDS = 5
MOST_SOUND_FLAGGED = 0.02
PARTS = [("cattle", slice(0, 17)), ("head", slice(12, 14)), *(("leg", slice(n, n + 3)) for n in (0, 3, 6, 9))]


def read_walks(folder):
    """Each walk's cow, gait score and keypoints."""
    table = np.loadtxt(folder / "keypoints.csv.gz", delimiter=",", skiprows=1)
    rows = csv.DictReader((folder / "walks.csv").read_text().splitlines())
    return [
        (int(row["cow"]), int(row["score"]), table[table[:, 0] == int(row["walk"]), 2:].reshape(-1, 17, 2))
        for row in rows
    ]


def held_out_cows(folder):
    """The cows of the `val` split, on which nothing about the score by cow was chosen."""
    rows = csv.DictReader((folder / "walks.csv").read_text().splitlines())
    return sorted({int(row["cow"]) for row in rows if row["split"] == "val"})


def tag_of(cow):
    return f"982{cow:012}"


def frames_of(points, rng, options):
    """What a detector would report. Half of the walks are mirrored."""
    if rng.random() < 0.5:
        points = points * (-1, 1) + (WIDTH, 0)
    margin = 0.035 * np.median(np.ptp(points[..., 0], axis=1))
    boxes = np.stack([np.c_[points[:, p].min(1) - margin, points[:, p].max(1) + margin] for _, p in PARTS], 1)
    boxes += rng.normal(0, options.jitter, boxes.shape) * np.tile(sizes(boxes), 2)
    boxes = clipped(boxes, np.array([0, 0, WIDTH, HEIGHT])).round(1).tolist()
    missed = [0.03, 0.1, *[options.missed_legs] * 4]
    for frame in range(0, len(points), RATE // options.rate):
        found = zip(PARTS, boxes[frame], rng.random(len(PARTS)) >= missed, strict=True)
        yield (
            frame / RATE,
            [{"class": name, "score": 0.9, "box": box} for (name, _), box, kept in found if kept],
        )


def run(walks, folder, rng, options):
    """The event of each walk, and the flags that were raised. A tag is read in the middle."""
    reads = ["time,tag"]
    with (folder / "walks.jsonl").open("w") as file:
        for slot, (cow, _, points) in enumerate(walks):
            frames = list(frames_of(points, rng, options))
            heads = [
                (time, each["box"]) for time, found in frames for each in found if each["class"] == "head"
            ]
            read_at, _ = min(heads, key=lambda head: abs(head[1][0] + head[1][2] - WIDTH))
            reads.append(f"{slot * SLOT_S + read_at},{tag_of(cow)}")
            frames += [(time, []) for time in np.arange(frames[-1][0] + 0.5, SLOT_S - 0.1, 0.5)]
            for time, found in frames:
                line = {"time": slot * SLOT_S + time, "width": WIDTH, "height": HEIGHT, "detections": found}
                print(json.dumps(line), file=file)
    (folder / "reads.csv").write_text("\n".join(reads))
    camera = 'source = "walks.jsonl"\nview = "passage"\ntag_reader = "reads.csv"'
    (folder / "farm.toml").write_text(f"[cameras.lane]\n{camera}\n")
    command = [Path(sys.executable).with_name("edge-herd"), "run", folder / "farm.toml", "--dry-run"]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    payloads = [json.loads(line)["payload"] for line in lines]
    payloads = [each for each in payloads if isinstance(each, dict)]
    events = [each for each in payloads if each.get("type") == "walk"]
    if len(events) != len(walks):
        raise SystemExit(f"{len(walks)} walks gave {len(events)} events")
    return events, [each for each in payloads if each.get("state") == "raised"]


def auc(scores, lame):
    return (np.sign(scores[lame, None] - scores[~lame]).mean() + 1) / 2


def accuracy_by_cow(scores, lame, cows, rng):
    """Each fold of cows is cut at the score that does best on the other folds."""
    folds, right = rng.permutation(cows.max() + 1)[cows] % FOLDS, 0
    for fold in range(FOLDS):
        rest, cuts = folds != fold, np.unique(scores[folds != fold])
        cut = cuts[((scores[rest] > cuts[:, None]) == lame[rest]).sum(1).argmax()]
        right += ((scores > cut) == lame)[~rest].sum()
    return right / len(scores)


def figures(walks, events, rng):
    judged = [row for row, event in enumerate(events) if event["lameness"] is not None]
    scores = np.array([events[row]["lameness"] for row in judged])
    cows, grades = np.array([walks[row][:2] for row in judged]).T
    lame, defaults = grades > 1, LamenessSettings()
    result = {
        "judged": len(judged) / len(walks),
        "AUC": auc(scores, lame),
        "AUC, 3 and 4 against the rest": auc(scores, grades > 2),
        "accuracy by cow": accuracy_by_cow(scores, lame, cows, rng),
        "accuracy at 0.5": np.mean((scores > 0.5) == lame),
    }
    for name in ("looks_lame", "threshold"):
        over = scores > getattr(defaults, name)
        result |= {f"{name}: precision": lame[over].mean(), f"{name}: recall": over[lame].mean()}
    return result | {"threshold: recall of 3 and 4": over[grades > 2].mean()}


def true_grades(walks):
    """Each cow's median gait score, rounded up."""
    grades = defaultdict(list)
    for cow, grade, _ in walks:
        grades[cow].append(grade)
    return {cow: int(np.ceil(np.median(grades[cow]))) for cow in sorted(grades)}


def highest_score(events):
    """The lowest `animal_threshold` at which these walks of one cow raise no flag."""
    if any((event["lameness"] or 0) > LamenessSettings().threshold for event in events):
        return np.inf
    return max(
        (each["animal_lameness"] for each in events if each["animal_walks"] >= FEWEST_WALKS), default=0
    )


def figures_by_cow(walks, events, flags, held_out, rng):
    """A cow counts as flagged if any flag ever named her. One without a score counts as 0.5."""
    truth = true_grades(walks)
    cows, grades = np.array(list(truth.items())).T
    hers = [[each for each in events if each["tag"] == tag_of(cow) and each["animal_walks"]] for cow in cows]
    scores = np.array([each[-1]["animal_lameness"] if each else 0.5 for each in hers])
    flagged = np.isin(list(map(tag_of, cows)), [flag["tag"] or "" for flag in flags])
    peaks, folds = np.array(list(map(highest_score, hers))), rng.permutation(len(cows)) % FOLDS
    crossed = np.zeros(len(cows), bool)
    for fold in range(FOLDS):
        sound = np.minimum(peaks[(folds != fold) & (grades == 1)], 1)
        crossed |= (folds == fold) & (peaks > np.quantile(sound, 1 - MOST_SOUND_FLAGGED))
    result = {
        "right tag": np.mean([each["tag"] == tag_of(w[0]) for each, w in zip(events, walks, strict=True)])
    }
    for name, rows, found in (
        ("all cows", cows >= 0, flagged),
        ("held-out cows", np.isin(cows, held_out), flagged),
        ("threshold from other folds", cows >= 0, crossed),
    ):
        if found is flagged:
            result[f"{name}: AUC by cow"] = auc(scores[rows], grades[rows] > 1)
        for group, members in (("3 and 4", grades > 2), ("2", grades == 2), ("sound", grades == 1)):
            result[f"{name}: flagged of {(rows & members).sum()} with {group}"] = found[rows & members].mean()
    return result


def sound_cows_alone(walks, events):
    """The share that is flagged in a herd of only the sound cows."""
    truth, scorer, animals = true_grades(walks), LamenessScorer(LamenessSettings(), {}), AnimalGaits({})
    hers = defaultdict(list)
    for (cow, _, _), event in zip(walks, events, strict=True):
        if truth[cow] == 1 and event["speed"]:
            gait = Gait._make(np.array([event[name] for name in Gait._fields], float))
            animals.add(tag_of(cow), gait)
            if result := scorer.score(gait):
                score, _, count = scorer.score_animal(animals.of(tag_of(cow)))
                hers[cow].append({"lameness": result.score, "animal_lameness": score, "animal_walks": count})
    flagged = [highest_score(each) > LamenessSettings().animal_threshold for each in hers.values()]
    return {"sound herd: cows flagged": np.mean(flagged)}


def other_herds(walks, events, rng):
    """The sound walks alone; then with a quarter of them made slower and shorter in stride."""
    sound = [each for each, walk in zip(events, walks, strict=True) if walk[1] == 1 and each["speed"]]
    gaits = np.array([[each[name] for name in Gait._fields] for each in sound], float)
    defaults, lame = LamenessSettings(), rng.random(len(gaits)) < 0.25
    slowed = np.where(lame[:, None], gaits * Gait(1, 1, 0.75, 0.88, 1, 1), gaits)

    def scores(gaits):
        verdicts = map(LamenessScorer(defaults, {}).score, map(Gait._make, gaits))
        return np.array([verdict.score for verdict in verdicts if verdict])

    return {
        "sound herd: looks lame": np.mean(scores(gaits) > defaults.looks_lame),
        "sound herd: flagged": np.mean(scores(gaits) > defaults.threshold),
        "only speed and stride tell: AUC": auc(scores(slowed), lame[defaults.baseline_walks :]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with keypoints.csv.gz and walks.csv")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(201, 206))
    parser.add_argument("--jitter", type=float, default=0.02, help="of each edge, as a share of the box")
    parser.add_argument("--missed-legs", type=float, default=0.2)
    parser.add_argument("--rate", type=int, default=RATE, choices=(5, 10, 15, 30))
    options = parser.parse_args()
    walks, results, reasons = read_walks(options.data), [], Counter()
    for seed in options.seeds:
        rng = np.random.default_rng(seed)
        shuffled = [walks[row] for row in rng.permutation(len(walks))]
        with tempfile.TemporaryDirectory() as folder:
            events, flags = run(shuffled, Path(folder), rng, options)
        results.append(figures(shuffled, events, rng) | other_herds(shuffled, events, rng))
        results[-1] |= figures_by_cow(shuffled, events, flags, held_out_cows(options.data), rng)
        results[-1] |= sound_cows_alone(shuffled, events)
        reasons.update(event["reason"] for event in events if event["reason"])
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"{name}: {np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})")
    print("not judged:", dict(reasons))


if __name__ == "__main__":
    main()
