"""Finds the ISO 11784 number in what a reader sends."""

import json
import re
from contextlib import suppress

TAG_COLUMNS = ("tag", "eid", "rfid")
_ID_BITS = 38  # of the animal's own number; the country's or maker's code has 10 more

_GAP = r"[ \t,;_.-]"
# The flags are the retagging counter and the reserved and data-block fields.
_FLAGS = rf"(?:\d{{5}}{_GAP}\d{_GAP}|\d{_GAP})"
_KIND = rf"(?:[#LXG]?A|[#LXG]|FDX(?:-?B)?|HDX)?{_GAP}?"
_DATE = r"(?:[ \t,;]+\d{1,4}[-/.:]\d[\d\s,;:./TZ+-]*)?"
_DECIMAL = (
    re.compile(rf"{_KIND}{_FLAGS}?0?(\d{{3}}){_GAP}?(\d{{12}}|\d{{3}} \d{{3}} \d{{3}} \d{{3}}){_DATE}"),
    re.compile(r"[#LXG]?A\d{6,7}(\d{3})(\d{12})"),
    re.compile(r"1\d{6}(\d{3})(\d{12})(?:\d{12})?"),  # ISO 24631-6, which may end in a date and a time
    re.compile(r"10{6}0(\d{3})(\d{12})"),
)
# With neither a dot nor a letter, it could be a decimal number that has lost two digits.
_TWO_PART_HEX = re.compile(
    rf"{_KIND}(?:[\dA-F]{{4}}{_GAP}\d{_GAP})?(?=.*[A-F.])([\dA-F]{{3}}){_GAP}([\dA-F]{{10}})"
)
_WHOLE_HEX = re.compile(r"[89A-F][\dA-F]{15}")  # the first bit marks an animal's tag


def tag_number(text: str) -> str | None:
    """Return the 15 digits of the animal's tag in one line, or None if it holds none.

    The whole line must match, so that a garbled one does not become another animal's number.
    """
    text = " ".join(text.upper().split())
    if not text.isascii():
        return None
    if found := next(filter(None, (form.fullmatch(text) for form in _DECIMAL)), None):
        country, animal = int(found[1]), int(found[2].replace(" ", ""))
    elif _WHOLE_HEX.fullmatch(text):
        country, animal = divmod(int(text[4:], 16), 1 << _ID_BITS)
    elif found := _TWO_PART_HEX.fullmatch(text):
        country, animal = int(found[1], 16), int(found[2], 16)
    else:
        return None
    return f"{country:03}{animal:012}" if 0 < country < 1000 else None


def text_of_message(payload: bytes) -> bytes:
    """Return an MQTT message as a line. Of a JSON object, that is its `tag`, `eid` or `rfid`."""
    with suppress(ValueError, RecursionError):
        value = json.loads(payload)
        if isinstance(value, dict):
            value = next((each for key, each in value.items() if key.lower() in TAG_COLUMNS), None)
        if isinstance(value, str):
            payload = value.encode()
        elif isinstance(value, int):
            payload = b"%d" % value
    return payload + b"\n"
