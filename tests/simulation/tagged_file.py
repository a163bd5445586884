"""Cattle that walk nose to tail past a camera and a panel reader. Distances are in body lengths."""

from dataclasses import dataclass

import numpy as np

from edge.capture.tags.recorded import RecordedReads
from edge.core.detections import Detections
from edge.herd.barn import BarnWatch
from edge.herd.passage.watch import PassageWatch
from edge.herd.settings import WatchSettings
from edge.herd.tally import Livestock
from edge.herd.watch import DetectedFrame

WIDTH, HEIGHT, LENGTH, TALL = 1920, 1080, 480, 290
VIEW = WIDTH / LENGTH
EAR = 0.4  # ahead of the body's centre
GATE = {"line": [[0.5, 0], [0.5, 1]], "inside": [0.9, 0.5]}


@dataclass(frozen=True)
class Race:
    animals: int = 200
    antenna: float = 0.5  # as a fraction of the picture's width
    missed: float = 0.1  # the share of animals that are never read
    early: float = 0.15  # the share that is also read 0.3 to 1.1 lengths before the antenna
    repeat_s: float = 0.0  # a tag is not sent again so soon; if never, the one read may be an early one
    at_random: bool = False  # one read is sent, which is any of the animal's
    delay_s: float = 0.0  # of each read, on its way from the reader
    gaps: tuple[float, float] = (0.0, 0.3)  # from nose to tail
    file_sizes: tuple[int, int] = (8, 30)
    unevenness: float = 1.0  # of lengths and speeds
    stops: float = 0.0  # how often a file stands for 2 to 8 s, for each animal in it
    leftwards: float = 0.0  # the share of the files
    strays: float = 0.0  # reads of animals that are never seen, at any time, for each animal
    rate: int = 8


class TaggedFile:
    def __init__(self, race, seed):
        self.race, self._rng = race, np.random.default_rng(seed)
        self.tags = [f"982{number:012}" for number in self._rng.choice(10**9, race.animals, replace=False)]
        self.frames, self.reads = [], []  # each a time with boxes, or with a tag
        self.at_middle, self.left_at = [], []  # for each animal, the earliest and latest time of its event
        while (left := race.animals - len(self.left_at)) > 0:
            self._add_file(min(self._rng.integers(*race.file_sizes, endpoint=True), left))
        self.animals_read = len({tag for _, tag in self.reads})
        strays = self._rng.uniform(0, self.frames[-1][0], round(race.strays * race.animals))
        self.reads = sorted(self.reads + [(time, f"999{number:012}") for number, time in enumerate(strays)])

    def walks_named(self, memory=None):
        """How many animals' walks get the right tag, and how many walks a wrong one."""
        watch = PassageWatch(WatchSettings(), Livestock("test", ("cattle", "head")), memory)
        return self._score(self.play(watch), "walk", self.left_at)

    def crossings_named(self):
        watch = BarnWatch(WatchSettings(gates={"race": GATE}), Livestock("test", ("cattle",)))
        return self._score(self.play(watch), "crossing", self.at_middle)

    def play(self, watch):
        reads, events = RecordedReads(self.reads), []
        for time, boxes in self.frames:
            found = Detections.certain(boxes, np.zeros(len(boxes), int))
            events += watch.see(DetectedFrame(time, None, WIDTH, HEIGHT, found, reads=reads.take(time)))
        return events + watch.finish()

    def _score(self, events, kind, spans):
        """An event is that of the animal whose span is nearest. A span is long if the file stops."""
        starts, ends = np.transpose(spans)
        named = [
            (event.fields["tag"], self.tags[np.maximum(starts - event.time, event.time - ends).argmin()])
            for event in events
            if event.type == kind and event.fields["tag"]
        ]
        return len({tag for tag, true in named if tag == true}), sum(tag != true for tag, true in named)

    def _add_file(self, count):
        race, rng = self.race, self._rng
        lengths = 1 + race.unevenness * rng.normal(0, 0.06, count)
        spacing = np.r_[0, (lengths[1:] + lengths[:-1]) / 2 + rng.uniform(*race.gaps, count - 1)].cumsum()
        travel = self._travel(spacing[-1] + VIEW + 6, count)
        times = (len(self.frames) + np.arange(len(travel))) / race.rate
        sway = 0.04 * race.unevenness * np.sin(times[:, None] * rng.uniform(0.5, 1, count) + spacing)
        x = travel[:, None] - 3 - spacing + sway
        leftwards = rng.random() < race.leftwards
        antenna = VIEW * (1 - race.antenna if leftwards else race.antenna)
        for centre, length in zip(x.T, lengths, strict=True):
            tag, ear = self.tags[len(self.left_at)], centre + EAR * length - antenna
            self.reads += [(time, tag) for time in self._read_times(times, ear)]
            self.at_middle.append(times[[(centre > VIEW / 2 + past).argmax() for past in (0.1, 0.4)]])
            self.left_at.append(times[[(centre > VIEW + past).argmax() for past in (0, 0.4)]])
        for time, centres in zip(times, x, strict=True):
            self.frames.append((time, self._boxes(VIEW - centres if leftwards else centres, lengths)))

    def _travel(self, distance, count):
        """How far the file has come in each frame."""
        race, rng = self.race, self._rng
        times = np.arange(0, distance / 0.2, 1 / race.rate)
        change = rng.uniform(-0.12, 0.12) + 0.1 * np.sin(times / 3 + rng.uniform(0, 6))
        speed = 0.56 + race.unevenness * change
        travel = speed.cumsum() / race.rate
        travel = travel[travel < distance]
        waits = np.ones(len(travel), int)
        stops = rng.integers(len(travel), size=rng.poisson(race.stops * count))
        waits[stops] = rng.uniform(2, 8, len(stops)) * race.rate
        return travel.repeat(waits)

    def _read_times(self, times, ear):
        """A tag answers about three times a second while in range, which differs from tag to tag."""
        race, rng = self.race, self._rng
        if rng.random() < race.missed:
            return []
        in_range = times[abs(ear) < rng.uniform(0.1, 0.4)]
        found = list(in_range[rng.random(len(in_range)) < 3 / race.rate]) or [rng.choice(in_range)]
        if rng.random() < race.early:
            found.insert(0, times[(ear > -rng.uniform(0.3, 1.1)).argmax()])
        found = np.sort(np.sort(found) + rng.uniform(0, 0.1, len(found))) + race.delay_s
        sent = [rng.choice(found) if race.at_random else found[0]]
        for time in [] if race.at_random else found[1:]:
            if time - sent[-1] >= race.repeat_s:
                sent.append(time)
        return [float(time) for time in sent]

    def _boxes(self, centres, lengths):
        """Each edge has 2% jitter, and 3% of the boxes are missed."""
        extents = lengths[:, None] * (LENGTH, TALL)
        middles = np.c_[centres * LENGTH, 800 - extents[:, 1] / 2]
        boxes = np.c_[middles - extents / 2, middles + extents / 2]
        boxes = (boxes + self._rng.normal(0, 0.02, boxes.shape) * np.tile(extents, 2)).clip(
            0, (WIDTH, HEIGHT) * 2
        )
        return boxes[(boxes[:, 2] - boxes[:, 0] > LENGTH / 4) & (self._rng.random(len(boxes)) > 0.03)]
