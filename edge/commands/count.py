"""`edge-herd count`: counts in photos, folders and videos."""

import argparse
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import cache
from itertools import chain, groupby
from pathlib import Path

from edge.capture.frame import Frame
from edge.capture.photos import PHOTO_SUFFIXES
from edge.capture.sources import VIDEO_SUFFIXES, Recording, is_video, media_files
from edge.commands.options.model import class_aliases, load_model
from edge.core.console import progress
from edge.core.detections import Detections, Interval
from edge.core.disk.origins import without_marked_copies
from edge.core.errors import UserError
from edge.detect.detector import Detector
from edge.herd.tally import Livestock, Tally, typical
from edge.report.counts import describe, detections_line
from edge.report.files.copies import Copies
from edge.report.files.drawing import marked
from edge.report.files.spreadsheet import open_count_sheet

log = logging.getLogger(__name__)

Count = tuple[Tally, Interval | None]


def run(options: argparse.Namespace) -> int:
    """Count in the files; return 1 if any could not be read."""

    @cache
    def load(quick: bool) -> tuple[Detector, Livestock]:
        detector, livestock = load_model(options, quick)
        return detector.with_threshold(options.threshold) if options.threshold else detector, livestock

    def detect_all() -> Iterator[tuple[Frame, Detections, Livestock]]:
        for video, recording in recordings:
            detector, livestock = load(video and not options.model)
            yield from ((frame, found, livestock) for frame, found in detector.detect_frames(recording))

    class_aliases(options)  # a mistake there should not wait for a download
    if options.model:
        load(False)
    csv, force = options.csv, options.force
    if csv and csv.suffix.lower() in {*PHOTO_SUFFIXES, *VIDEO_SUFFIXES, ".onnx"}:  # its own name was left out
        raise UserError(f"{csv}: names an input, not a table; give --csv the name of a .csv file")
    files, all_found = _files(options.paths)
    recordings = [(video, Recording(list(some))) for video, some in groupby(files, is_video)]
    if (first := next(results := detect_all(), None)) is None:
        return 1  # with nothing counted, the outputs stay as they are
    with ExitStack() as stack:
        copies = Copies(options.save, force=force) if options.save else None
        sheet = stack.enter_context(open_count_sheet(csv, first[2].names, force, files)) if csv else None
        total = None if any(video for video, _ in recordings) else len(files)
        bar = stack.enter_context(progress(None, "counting", unit=" pictures", total=total))

        def counts_of(source: Path, results: Iterable[tuple[Frame, Detections, Livestock]]) -> list[Count]:
            counts = []
            with copies.writer(source, is_video(source)) if copies else nullcontext() as write_copy:
                for frame, found, livestock in results:
                    tally = livestock.tally(found)
                    counts.append((tally, interval := found.interval(tally.total)))
                    if options.json:
                        print(json.dumps(detections_line(frame, found, tally, livestock)), flush=True)
                    if sheet:
                        sheet.add(frame, tally, interval, livestock.counted_by)
                    if write_copy:
                        caption = describe(tally, interval)
                        write_copy(marked(frame.image, found, livestock.classes, caption), frame.time)
                    bar.update()
            return counts

        for source, group in groupby(chain([first], results), lambda result: result[0].source):
            counts = counts_of(Path(source), group)
            if not options.json:
                bar.write(f"{source}: {_summary(counts)}")
    return int(not all_found or any(recording.failures for _, recording in recordings))


def _files(paths: Sequence[Path]) -> tuple[list[Path], bool]:
    files, all_found = [], True
    for path in paths:
        try:
            files += media_files(path)
        except UserError as error:
            log.error("%s", error)
            all_found = False
    files = list(dict.fromkeys(files))
    # A shell's `photos/*` names the copies too. They are counted only when nothing else is named.
    return without_marked_copies(files) or files, all_found


def _summary(counts: Sequence[Count]) -> str:
    if len(counts) == 1:
        return describe(*counts[0])
    usual = typical([tally for tally, _ in counts])
    intervals = sorted(interval for tally, interval in counts if interval and tally == usual)
    totals = [tally.total for tally, _ in counts]
    spread = f"{min(totals)} to {max(totals)} over {len(totals)} frames"
    middle = intervals[len(intervals) // 2] if intervals else None
    return f"{describe(usual, middle)} in a typical frame; {spread}"
