"""Writes the proof of a tally: a marked video, a table of the crossings, and a page to check them on."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from PIL import Image

from edge.core.boxes import boxes_around, centres, sizes
from edge.core.disk.files import staged_file
from edge.core.disk.origins import digest_of, fingerprint, origin_of, stamp
from edge.core.disk.outputs import check_replaceable
from edge.core.errors import UserError
from edge.core.pictures import shrunk
from edge.herd.hindsight.trails import boxes_by_frame
from edge.passing.result import GateCount, interval_words
from edge.report.files.copies import Writer, video_writer
from edge.report.files.drawing import draw_label
from edge.report.files.spreadsheet import csv_lines, header_of

PAGE, VIDEO, TABLE = "tally.html", "tally.mp4", "tally.csv"
_COLUMNS = ["number", "time", "direction", "class", "doubt", "file", "file_time"]
_VIDEO_SIDE, _PICTURE_SIDE = 960, 240
_SURROUNDINGS = 2.5  # body lengths in the picture of a pass
_WHITE, _BLACK, _YELLOW = (255, 255, 255), (20, 20, 20), (255, 214, 0)
_COLOURS = {"in": (90, 235, 90), "out": (255, 140, 60)}


class ProofFolder:
    def __init__(self, folder: Path, videos: Sequence[Path], force: bool):
        """Raise, before the long work, if the folder holds the proof of other videos."""
        if folder.is_file():
            raise UserError(f"{folder}: is a file; give --out the name of a folder")
        self._folder, self._origin = folder, fingerprint(videos)
        for name in (PAGE, VIDEO, TABLE):
            check_replaceable(folder / name, self._objection, force, videos)
        folder.mkdir(parents=True, exist_ok=True)

    def write(self, count: GateCount) -> Path:
        """Write the three files, and return the page's path."""
        rows = count.rows()
        with ExitStack() as stack:  # so that a full disk leaves all three as they were
            page, video, table = (
                stack.enter_context(staged_file(self._folder / name)) for name in (PAGE, VIDEO, TABLE)
            )
            with video_writer(video, self._origin, "superfast", 25) as write:
                pictures = list(_mark_video(count, rows, write))
            cells = ([row[column] for column in _COLUMNS] for row in rows if row["number"])
            table.write_bytes(csv_lines([_COLUMNS, *cells]).encode(errors="replace"))
            text = _page(count, rows, pictures, self._origin) + f"\n<!-- {stamp(self._origin)} -->"
            page.write_text(text, encoding="utf-8", errors="replace")
        return self._folder / PAGE

    def _objection(self, path: Path) -> str | None:
        if path.name == TABLE and header_of(path) != _COLUMNS:
            return "exists, and is not as `tally` wrote it"
        stamped = self._folder / PAGE if path.name == TABLE else path
        return None if origin_of(stamped) == self._origin else "exists, and is not from these videos"


def _mark_video(count: GateCount, rows: Sequence[dict[str, Any]], write: Writer) -> Iterator[str]:
    """Write the marked video, and yield the picture of each pass."""
    camera, totals, done = count.camera, {"in": 0, "out": 0}, 0
    labels: dict[int, dict[str, Any]] = {}  # the latest counted pass of each trail
    animals = boxes_by_frame(count.trails, len(camera.times))
    for number, (frame, (owners, boxes)) in enumerate(
        zip(count.footage.frames("writing the proof"), animals, strict=True)
    ):
        canvas = shrunk(frame.picture, _VIDEO_SIDE).copy()
        scale = canvas.shape[1] / camera.size[0]
        _draw_gate(canvas, count, number, scale)
        while done < len(rows) and (each := count.passes[done]).frame == number:
            yield _picture_of(canvas, scale * camera.to_picture(each.box[None], number)[0])
            if each.counted:
                labels[each.trail] = rows[done]
                totals[rows[done]["direction"]] += 1
            done += 1
        corners = (scale * camera.to_picture(boxes, number)).round().astype(int).tolist()
        for owner, box in zip(owners.tolist(), corners, strict=True):
            _draw_animal(canvas, box, labels.get(owner))
        caption = f"in {totals['in']}  out {totals['out']}  {_clock(camera.times[number])}"
        draw_label(canvas, caption, (0, canvas.shape[0]), 0.7, _WHITE, _BLACK)
        write(canvas, frame.time)


def _draw_gate(canvas: np.ndarray, count: GateCount, frame: int, scale: float) -> None:
    line = count.line
    places = scale * count.camera.in_picture(np.array((line.start, line.end, line.middle)), frame)
    tip = places[2] + 30 * line.inwards * np.exp(-1j * np.angle(count.camera.turns[frame]))
    start, end, middle, tip = ((round(each.real), round(each.imag)) for each in (*places, tip))
    cv2.line(canvas, start, end, _YELLOW, 2, cv2.LINE_AA)
    cv2.arrowedLine(canvas, middle, tip, _YELLOW, 2, cv2.LINE_AA, tipLength=0.35)


def _draw_animal(canvas: np.ndarray, box: list[int], row: dict[str, Any] | None) -> None:
    colour = _COLOURS[row["direction"]] if row else _WHITE
    cv2.rectangle(canvas, box[:2], box[2:], colour, 2 if row else 1)
    if row:
        text = f"{'out ' * (row['direction'] == 'out')}{row['number']}{'?' * bool(row['doubt'])}"
        size = float(np.clip((box[2] - box[0]) / 150, 0.35, 1.2))
        draw_label(
            canvas, text, ((box[0] + box[2]) // 2 - 10, (box[1] + box[3]) // 2 + 10), size, _BLACK, colour
        )


def _picture_of(canvas: np.ndarray, box: np.ndarray) -> str:
    """Return a square JPEG around a box, in Base64."""
    extent = np.array(canvas.shape[1::-1])
    side = np.clip(_SURROUNDINGS * sizes(box).max(), 8, max(extent.min(), sizes(box).max(), 8))
    middle = np.minimum(np.maximum(centres(box), side / 2), np.maximum(extent - side / 2, extent / 2))
    window = boxes_around(middle, np.full(2, side))
    square = np.array(Image.fromarray(canvas).crop(tuple(window.tolist())).resize((_PICTURE_SIDE,) * 2))
    corners = ((box - np.tile(window[:2], 2)) * _PICTURE_SIDE / side).round().astype(int).tolist()
    cv2.rectangle(square, corners[:2], corners[2:], (0, 220, 255), 2)
    Image.fromarray(square).save(jpeg := io.BytesIO(), "JPEG", quality=75)
    return base64.b64encode(jpeg.getvalue()).decode()


def _page(count: GateCount, rows: Sequence[dict[str, Any]], pictures: Sequence[str], origin: str) -> str:
    cards = [
        row | {"picture": picture, "clock": _clock(row["time"])}
        for row, picture in zip(rows, pictures, strict=True)
    ]
    payload = count.payload()
    template = Path(__file__).with_suffix(".html").read_text(encoding="utf-8")
    return jinja2.Template(
        template, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    ).render(
        title=", ".join(file.name for file in count.footage.files),
        tally=payload,
        interval=interval_words(count.interval),
        doubtful=[card for card in cards if card["doubt"]],
        clear=[card for card in cards if not card["doubt"]],
        species=list(dict.fromkeys((*payload["counts"], *count.livestock.names))),
        seconds=round(float(count.camera.times[-1]), 2),
        video=VIDEO,
        # Corrections are kept in the browser under this name, so another result never inherits them.
        key=digest_of(repr((origin, rows)).encode(errors="replace")),
    )


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(seconds * 10), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
