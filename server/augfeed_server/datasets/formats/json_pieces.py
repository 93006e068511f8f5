"""A JSON object of any size, read as several small ones that each have a part of its lists."""

import codecs
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault

from .parsing import json_faults, not_unicode, read_blocks, read_text_blocks

Parsed = TypeVar("Parsed")

_OBJECT = re.compile(rb"\s*\{")
_BETWEEN_ITEMS = re.compile(rb'[ \t\r\n]*,(?=[ \t\r\n]*[\[{"])')
_IN_A_MEMBER = 2  # the depth between the items of a list that is a member of the outermost object
_CACHED_BYTES = 1 << 17  # a search within the processor's cache is twice as quick
_LATER_BYTES = bytes(range(0x80, 0xC0))  # of a character in UTF-8


class _Cut(NamedTuple):
    comma: int
    closing: bytes  # what ends the text before the comma
    opening: bytes  # what starts the text after it


def read_pieces(disk: Disk, path: Path, parse: Callable[[bytes], Parsed]) -> Iterator[Parsed]:
    """`{"a": [{}, {}], "b": 1}` may be parsed as `{"a": [{}]}` and `{"a": [{}], "b": 1}`, always in UTF-8.

    The errors of Python's parser get their position in the whole file.
    """
    for start, piece in _pieces(disk, path):
        with json_faults(path):
            try:
                parsed = parse(piece)
            except json.JSONDecodeError as error:
                at = start + len(error.doc[: error.pos].encode(errors="surrogatepass"))
                raise Fault(path, f"not valid JSON: {error.msg}: {_position(disk, path, at)}") from None
            except UnicodeDecodeError as error:
                raise not_unicode(path, start + error.start) from None
        yield parsed


def _pieces(disk: Disk, path: Path) -> Iterator[tuple[int, bytes]]:
    """Each with the place that its first byte would have in the text."""
    text, start, searched = bytearray(), 0, 0
    for block in _utf8_blocks(disk, path):
        # A long value is searched again only once the text has doubled, so that the time stays linear.
        if len(text) > 2 * searched:
            searched = len(text)
            if cut := _last_cut(text):
                yield start, b"".join((memoryview(text)[: cut.comma], cut.closing))
                text[: cut.comma + 1] = cut.opening
                start, searched = start + cut.comma + 1 - len(cut.opening), 0
        if len(text) > limits.JSON_VALUE_BYTES:
            cause = f"is over the limit of {limits.JSON_VALUE_BYTES // limits.MIB:,} MiB, or is not closed"
            raise Fault(path, f"a value after {_position(disk, path, start)} {cause}")
        text += block
    yield start, bytes(text)


def _last_cut(text: bytearray) -> _Cut | None:
    """The last comma between two items of a member."""
    if not _OBJECT.match(text):
        return None
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    brackets, opens = _brackets(np.frombuffer(plain, np.uint8))
    depths = 2 * np.cumsum(opens) - np.arange(1, len(opens) + 1)
    members, item_ends = (brackets[(depths == _IN_A_MEMBER) & side] for side in (opens, ~opens))
    for end in item_ends[:-3:-1].tolist():
        first = int(members[np.searchsorted(members, end) - 1])
        key = plain.rfind(b'"', 0, max(plain.rfind(b'"', 0, first), 0))
        if key >= 0 and (between := _BETWEEN_ITEMS.match(text, end + 1)):
            closing = b"]}" if text[first] == ord("[") else b"}}"
            return _Cut(between.end() - 1, closing, b"{" + text[key : first + 1])
    return None


def _brackets(codes: NDArray[np.uint8]) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """The places of the brackets and braces outside strings, and which of them open."""
    found, quotes_before = [], 0
    for start in range(0, len(codes), _CACHED_BYTES):
        part = codes[start : start + _CACHED_BYTES]
        quotes, as_braces = np.flatnonzero(part == ord('"')), part | 32
        places = np.flatnonzero((as_braces == ord("{")) | (as_braces == ord("}")))
        found.append(start + places[np.searchsorted(quotes, places) & 1 == quotes_before & 1])
        quotes_before += len(quotes)
    brackets = np.concatenate(found)
    return brackets, codes[brackets] | 32 == ord("{")


def _utf8_blocks(disk: Disk, path: Path) -> Iterator[bytes]:
    """UTF-8 is not checked, so that a stray byte in a field that is never read does no harm."""
    if json.detect_encoding(disk.head(path)).startswith("utf-8"):
        blocks = read_blocks(disk, path)
        return chain([next(blocks, b"").removeprefix(codecs.BOM_UTF8)], blocks)
    return (text.encode(errors="surrogatepass") for text in read_text_blocks(disk, path, "surrogatepass"))


def _position(disk: Disk, path: Path, at: int) -> str:
    """Of this byte of the text, in the words of Python's parser."""
    line, column, characters = 1, 1, 0
    for block in _utf8_blocks(disk, path):
        before = block[:at].translate(None, _LATER_BYTES)
        _, line_end, last_line = before.rpartition(b"\n")
        line, characters = line + before.count(b"\n"), characters + len(before)
        column = (1 if line_end else column) + len(last_line)
        if (at := at - len(block)) <= 0:
            break
    return f"line {line} column {column} (char {characters})"
