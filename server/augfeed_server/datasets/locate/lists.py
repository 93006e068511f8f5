"""List files: a sample to a line, as paths."""

import csv
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Request

from .finding import forward_slashes
from .splits import split_kind

_LABEL_SUFFIXES = (".pfm", ".flo", ".npy", ".xml", ".json", ".txt")
_SUFFIXES = "|".join(suffix[1:] for suffix in (*IMAGE_SUFFIXES, *_LABEL_SUFFIXES))
# A path may hold spaces, so a field runs on to a known suffix if one follows.
_FIELD = re.compile(rf'"([^"]+)"|(\S.{{0,4096}}?\.(?:{_SUFFIXES}))(?=\s|$)|(\S+)', re.IGNORECASE)
_SEPARATOR = re.compile(rf'\.(?:{_SUFFIXES})"?\s*([,;|])', re.IGNORECASE)
_INDEX = re.compile(r"|id|index|no|#|name|scene")
_ANY_FILE = re.compile(r"\.[a-z]", re.IGNORECASE)
_NOT_LISTS = (
    *(".json", ".jsonl", ".yaml", ".yml", ".data", ".xml"),
    *(".mdb", ".parquet", ".zip", ".tar", ".gz", *IMAGE_SUFFIXES),
)
ARCHIVE_START = re.compile(rb"PK\x03\x04|\x1f\x8b\x08|.{257}ustar[\0 ][0 ]", re.DOTALL)
_LONGEST_LINE = 1 << 14
_HEADING_LINES = 5


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def is_number(field: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", field, re.IGNORECASE))


def list_rows(request: Request) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and paths. A spreadsheet's title, heading and empty rows name no file."""
    begun, heading = False, ""
    for number, line in request.disk.lines(request.path):
        if len(line) > _LONGEST_LINE:
            raise Fault(request.path, f"line {number} is over the limit of {_LONGEST_LINE:,} characters")
        begun = begun or number > _HEADING_LINES or bool(_ANY_FILE.search(line))
        if begun and line.strip(',;|" \t'):
            fields = [forward_slashes(field) for field in _paths(line)]
            columns = _columns(heading, len(fields)) if heading else None
            yield number, [fields[column] for column in columns] if columns else fields
        elif not begun and line.strip(',;|" \t'):
            heading = line


@lru_cache(8)
def _columns(heading: str, count: int) -> list[int] | None:
    """Those of the left view, the right view and the rest, if a heading names them."""
    cells = re.split(r"[,;|]" if re.search(r"[,;|]", heading) else r"\s+", heading.lower().rstrip(",;| \t"))
    truths = [at for at, cell in enumerate(cells) if re.search("disp|flow|truth|gt|occ", cell)]
    views = [
        [at for at, cell in enumerate(cells) if side in cell and at not in truths]
        for side in ("left", "right")
    ]
    if len(cells) != count or list(map(len, views)) != [1, 1]:
        return None
    rest = [
        at for at, cell in enumerate(cells) if [at] not in views and not _INDEX.fullmatch(cell.strip('" '))
    ]
    return [*views[0], *views[1], *sorted(rest, key=lambda at: "occ" in cells[at] or "right" in cells[at])]


def _paths(line: str) -> list[str]:
    if separator := _SEPARATOR.search(line):
        cells = next(csv.reader([line.rstrip(",;| \t")], delimiter=separator[1], skipinitialspace=True))
        return [cell.strip() for cell in cells]
    return ["".join(groups) for groups in _FIELD.findall(line)]


def first_fields(request: Request) -> list[str]:
    """The paths on the first line; none if the dataset is not a list file."""
    if not request.disk.is_file(request.path) or request.path.name.lower().endswith(_NOT_LISTS):
        return []
    if ARCHIVE_START.match(request.disk.head(request.path)):
        return []
    return next((fields for _, fields in list_rows(request)), [])


class ListRoot:
    """What a list's paths are relative to: the option root, or the list's folder or one above it."""

    def __init__(self, request: Request, rows: Iterable[tuple[int, list[str]]] | None = None) -> None:
        self._request = request
        given = request.options.path("root")
        places = [given] if given else [*request.path.parents[:4], Path.cwd()]
        firsts = [name for _, fields in islice(rows or list_rows(request), 20) for name in fields[:1]]
        having = (place for place in places if any(request.disk.is_file(place / name) for name in firsts))
        self.path = next(having, places[0])

    def find(self, listed: str, line_number: int, *, is_label: bool) -> Path:
        """Under --labels, truth may have the very path that its image has under the root."""
        places = [self._request.labels, self.path] if self._request.labels and is_label else [self.path]
        if not listed:
            raise Fault(self._request.path, f"line {line_number}: a field is empty")
        if found := self._request.disk.first_file(
            place / own for own in (listed, listed.lstrip("/")) for place in places
        ):
            return found
        cause = f"no file {listed[:200]} under {self.path}; the option root says where the paths start"
        raise Fault(self._request.path, f"line {line_number}: {cause}")


def other_splits(request: Request) -> Iterator[Request]:
    """A request for each list beside this one, such as val.txt beside train.txt."""
    if not request.skimming and split_kind(request.path.stem):
        for name in request.disk.folder(request.root).with_suffix(request.path.suffix.lower()):
            if name != request.path.name and split_kind(stem(name)):
                yield request.afresh(path=request.root / name)
