"""Tag numbers as readers write them, a reader's address, and files of reads."""

from pathlib import Path

import numpy as np
import pytest

from edge.capture.tags.address import SerialAddress, TcpAddress, TopicAddress, reader_address
from edge.capture.tags.live import lines_of
from edge.capture.tags.numbers import tag_number, text_of_message
from edge.capture.tags.recorded import RecordedReads, read_tag_file
from edge.core.errors import UserError

TAG = "982000001088420"
SPELLINGS = [
    TAG,
    "982 000001088420",
    "LA 982 000001088420",
    "LA 00000 0 982 000001088420",
    "la,00000,0,982,000001088420",
    "LA000000982000001088420",
    "A 00000 0 0982 000001088420",
    "A0000000982000001088420",
    "10000000982000001088420",
    "1000000982000001088420",
    "1000000982000001088420260530101701",
    "0982000001088420",
    "982_000001088420",
    "982 000 001 088 420",
    "982 000001088420,2026-05-30 10:17:01",
    "8000F58000109BA4",
    "3D6.0000109BA4",
    "LA 0000 0 3D6 0000109BA4",
]


@pytest.mark.parametrize("text", SPELLINGS)
def test_each_makers_spelling_gives_the_same_number(text):
    assert tag_number(f" {text} ") == TAG


@pytest.mark.parametrize(
    "text",
    [
        "",
        "LR 0006 0000000018514243",  # an industrial tag
        "R00060000000000123456",
        "*Allflex Panel Reader",
        "FFFFFFFFFFFFFFFF",
        "000000000000000",
        "982 0000010884",
        "LA 982 0000010884",
        TAG + TAG,
        "9.82E+14",
        "982 00000108842\N{ARABIC-INDIC DIGIT ZERO}",
    ],
)
def test_other_text_is_no_tag(text):
    assert tag_number(text) is None


@pytest.mark.parametrize("text", SPELLINGS[:4])
def test_a_line_that_lost_up_to_three_characters_never_becomes_another_animal(text):
    for start in range(len(text)):
        for end in range(start + 1, start + 4):
            assert tag_number(text[:start] + text[end:]) in (None, TAG)


def test_lines_survive_any_cutting_of_the_stream():
    stream = (
        b"\x02\r\n" + b"\xff" * 500 + b"\r" + "".join(f"\x02{each}\x03\r\n" for each in SPELLINGS).encode()
    )
    rng = np.random.default_rng(0)
    for _ in range(20):
        cuts = [0, *sorted(rng.integers(len(stream), size=40)), len(stream)]
        chunks = (stream[start:end] for start, end in zip(cuts, cuts[1:], strict=False))  # noqa: RUF007
        tags = [tag_number(line) for lines in lines_of(chunks) for line in lines]
        assert list(filter(None, tags)) == [TAG] * len(SPELLINGS)


@pytest.mark.parametrize("payload", [TAG, f'"{TAG}"', f'{{"EID": {TAG}}}', '{"tag": "LA 982 000001088420"}'])
def test_a_message_may_be_text_or_json(payload):
    assert tag_number(text_of_message(payload.encode()).decode()) == TAG


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("/dev/ttyUSB0:19200", SerialAddress("/dev/ttyUSB0", 19200)),
        (
            "/dev/serial/by-path/usb-0:2.1:1.0-port0",
            SerialAddress("/dev/serial/by-path/usb-0:2.1:1.0-port0", 9600),
        ),
        ("TCP://reader.lan:4001/", TcpAddress("reader.lan", 4001)),
        ("tcp://[::1]:4001", TcpAddress("::1", 4001)),
        ("farm/+/tag", TopicAddress("farm/+/tag")),
        ("day one/Reads.CSV", Path("day one/Reads.CSV")),
    ],
)
def test_addresses(text, address):
    assert reader_address(text) == address


@pytest.mark.parametrize(
    "text",
    ["", "COM3", "ttyUSB0", "/dev/ttyUSB0:9601", "/dev/ttyUSB0:0", "tcp://reader", "tcp://a:70000",
     "reader:4001", "mqtt://farm:hunter2@broker/tags", "farm/#/tag", "reads.xlsx"],
)  # fmt: skip
def test_a_mistyped_address_is_not_taken_for_a_topic(text):
    with pytest.raises(ValueError, match="give") as refusal:
        reader_address(text)
    assert "hunter2" not in str(refusal.value)


def test_a_file_as_a_spreadsheet_saves_it_is_handed_out_in_order(tmp_path):
    text = f"\ufeffMonday\r\nEID;Weight;Time\r\n'040000000000007;600;2,5\r\n;;\r\n;;2\r\n{TAG};;1\r\n"
    (path := tmp_path / "reads.csv").write_text(text)
    reads = RecordedReads(read_tag_file(path))
    assert [reads.take(time) for time in (0, 1, 1, 9)] == [[], [(1, TAG)], [], [(2.5, "040000000000007")]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"1,{TAG}", "no header"),
        ("time,tag\n1,9.82E+14", "reads.csv:2: .* formatted as text"),
        (f"time,tag\n06:12:03,{TAG}", "reads.csv:2: .* seconds since the start"),
        (f"time,tag\n1799500000,{TAG}", "looks like a date"),
    ],
)
def test_a_bad_file_names_the_line_and_the_cure(tmp_path, text, words):
    (path := tmp_path / "reads.csv").write_text(text)
    with pytest.raises(UserError, match=words):
        read_tag_file(path)
