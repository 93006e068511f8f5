"""DOTA's label file: headings, then rows of four corners in pixels, a class and whether it is difficult."""

import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path

from augfeed_server.datasets.formats.parsing import fields_of, flag, number
from augfeed_server.datasets.labels.instances import Floats
from augfeed_server.datasets.labels.oriented import bounds_of
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Box

# A class may start with digits, but 1e-5 is a number.
DOTA_ROW = re.compile(rb"^\W*([-+\d.]+[ \t,]+){8}([^-+\d.\s,;]|\d+[a-df-zA-DF-Z])", re.MULTILINE)
_HEADING = re.compile(r"[a-z ]+:", re.IGNORECASE)
_DIFFICULTY = re.compile(r"\d(\.0*)?|true|false|yes|no", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]+")


def dota_objects(lines: Sequence[tuple[int, str]], file: Path) -> Iterator[tuple[Box, Floats]]:
    """Each one's box and corners, from the file's numbered lines."""
    for at, line in lines:
        if _HEADING.match(line):
            continue
        fields = fields_of(line)
        words, difficult = fields[8:], False
        if words[1:] and _DIFFICULTY.fullmatch(words[-1]):
            difficult = flag(words.pop(), file, f"line {at}: its difficulty")
        # A class may be several words, or a whole number. Any other number is a score, or a row of YOLO's.
        if not words or (any(map(_NUMBER.fullmatch, words)) and not " ".join(words).isdecimal()):
            expected = "DOTA's four corners, a class and perhaps a difficulty of 0 or 1"
            raise Fault(file, f"line {at}: expected {expected}, found {quoted(line)}")
        values = [number(field, file, f"line {at}: a corner") for field in fields[:8]]
        yield (" ".join(words), *bounds_of(values), difficult), array("f", values)
