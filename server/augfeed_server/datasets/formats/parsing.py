"""XML, JSON and numbers, with failures as Faults."""

import codecs
import io
import json
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import TypeVar

from lxml import etree

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault, StrPath, quoted

Parsed = TypeVar("Parsed")

BLOCK_BYTES = 4 * limits.MIB  # each is a request to a bucket


def read_xml(disk: Disk, path: Path, limit: int = limits.LABEL_FILE_BYTES) -> etree._Element:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        root = etree.fromstring(disk.read(path, limit), parser)
    except etree.XMLSyntaxError as error:
        raise Fault(path, f"not well-formed XML: {error.msg}") from None
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        raise Fault(path, f"line {entity.sourceline}: XML entities such as {entity.text} are not resolved")
    return root


def read_json(
    disk: Disk, path: Path, parse: Callable[[bytes], Parsed], limit: int = limits.LABEL_FILE_BYTES
) -> Parsed:
    with json_faults(path):
        return parse(disk.read(path, limit))


@contextmanager
def json_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise not_unicode(path, error.start) from None
    except ValueError as error:
        raise Fault(path, f"not valid JSON: {error}") from None
    except RecursionError:
        raise Fault(path, "the JSON is nested too deeply") from None


def not_unicode(path: Path, at: int) -> Fault:
    return Fault(path, f"not Unicode text at byte {at}; save it as UTF-8")


def read_blocks(disk: Disk, path: Path) -> Iterator[bytes]:
    """A label file that may be larger than the memory."""
    disk.require(path, limits.STREAMED_FILE_BYTES)
    with disk.open(path) as stream:
        while block := disk.reads.call(lambda _: stream.read(BLOCK_BYTES), path):
            yield block


def read_text_blocks(disk: Disk, path: Path, errors: str = "strict") -> Iterator[str]:
    decoder, end = codecs.getincrementaldecoder(json.detect_encoding(disk.head(path)))(errors), 0
    for block in chain(read_blocks(disk, path), [b""]):
        end += len(block)
        try:
            yield decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            raise not_unicode(path, end - len(error.object) + error.start) from None


def read_lines(disk: Disk, path: Path) -> Iterator[str]:
    """Each with its own line end."""
    last = ""
    for text in read_text_blocks(disk, path):
        *lines, last = io.StringIO(last + text, newline="").readlines() or [""]
        yield from lines
        if len(last) > limits.LABEL_FILE_BYTES:
            raise Fault(path, f"a line is over the limit of {limits.LABEL_FILE_BYTES // limits.MIB} MiB")
    yield last


def fields_of(line: str) -> list[str]:
    """A row of values, split at spaces, semicolons or commas. A comma among spaces is a decimal point."""
    if ";" not in line and ("," not in line or re.search(r"[^\s,]\s+[^\s,]", line)):
        return line.split()
    return [field.strip() for field in line.rstrip(",; \t").split(";" if ";" in line else ",")]


def number(value: object, file: StrPath, what: str) -> float:
    try:
        parsed = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        parsed = math.nan
    if not math.isfinite(parsed):
        hint = "; write a decimal point, not a comma" if re.fullmatch(r"-?\d+,\d+", str(value)) else ""
        found = "missing" if value is None else f"{quoted(value)}, not a number{hint}"
        raise Fault(file, f"{what} is {found}")
    return parsed


def declared_size(height: object, width: object, file: StrPath) -> tuple[int, int] | None:
    """None for a size that is absent, empty or zero."""
    if not height or not width:
        return None
    size = round(number(height, file, "the height")), round(number(width, file, "the width"))
    if max(size) > limits.IMAGE_PIXELS:
        raise Fault(file, f"the declared size is over the limit of {limits.IMAGE_PIXELS:,} pixels")
    return size if min(size) > 0 else None


def flag(value: object, file: StrPath, what: str) -> bool:
    word = str(value).strip().lower()
    if word in ("0", "0.0", "false", "no", "none", "unspecified", ""):
        return False
    return word in ("true", "yes") or number(value, file, what) != 0
