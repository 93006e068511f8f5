"""Patterns of shards, such as train-{000..127}.tar, {train,val}.zip and data/*.parquet."""

import errno
import itertools
import math
import re
from collections.abc import Callable, Sequence

from augfeed_server.storage.store import StorageError
from augfeed_server.storage.urls import ARCHIVE

MOST_FILES = 100_000

_BRACES = re.compile(r"\{(\d{1,9}\.\.\d{1,9}|[^{}/,]*,[^{}/]*)\}")
_WILD = re.compile(rf"\*|{_BRACES.pattern}")


def pattern_in(path: str) -> str:
    """The path without what it names inside the archives that match; "" if it is no pattern."""
    if not (wild := list(_WILD.finditer(path))):
        return ""
    archive = ARCHIVE.search(path, wild[-1].end())
    return path[: archive.end()] if archive else path


def base_of(pattern: str) -> str:
    """The folder that all matches are under, with its slash."""
    return pattern[: _WILD.split(pattern)[0].rfind("/") + 1]


def expand(pattern: str) -> list[str]:
    """With its braces spelled out."""
    pieces = _BRACES.split(pattern)
    choices = [_choices(piece) if at % 2 else [piece] for at, piece in enumerate(pieces)]
    if not 0 < math.prod(map(len, choices)) <= MOST_FILES:
        raise StorageError(errno.EINVAL, f"a pattern must name from 1 to {MOST_FILES:,} files", pattern)
    return list(dict.fromkeys(map("".join, itertools.product(*choices))))


def _choices(braced: str) -> Sequence[str]:
    if "," in braced:
        return braced.split(",")
    first, last = braced.split("..")
    width = len(first) if first.startswith("0") else 0
    return [f"{number:0{width}}" for number in range(int(first), int(last) + 1)[: MOST_FILES + 1]]


def starred(pattern: str, names_in: Callable[[str], list[str]]) -> list[str]:
    """The paths that its stars lead to, sorted. As in a shell, a star passes over hidden names."""
    paths = [""]
    for part in pattern.split("/")[1:]:
        if "*" in part:
            fits = re.compile(r"(?!\.)" + ".*".join(map(re.escape, re.split(r"\*+", part)))).fullmatch
            paths = [f"{path}/{name}" for path in paths for name in sorted(names_in(path)) if fits(name)]
        else:
            paths = [f"{path}/{part}" for path in paths]
    return paths
