"""Finds files that have the same bytes as others, and reads as little as it can."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from pathlib import Path

from augfeed_server.datasets import limits
from augfeed_server.datasets.decode.headers import CHECKED_BYTES
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault

# Uncompressed images that start with a black border all look alike, and reading them all would take hours.
_MOST_READ_WHOLE = 20_000


def find_copies(files: Sequence[str], originals: Sequence[str], disk: Disk) -> dict[str, str]:
    """Those of the files that are copies, each with its original."""

    def length(file: str) -> Hashable:
        return disk.require(file, limits.SAMPLE_FILE_BYTES)

    def start(file: str) -> Hashable:
        return hash(disk.head(Path(file), CHECKED_BYTES))

    def whole(file: str) -> Hashable:
        return hashlib.sha256(disk.read(Path(file), limits.SAMPLE_FILE_BYTES)).digest()

    ours = set(files)
    groups = [[*ours, *(file for file in originals if file not in ours)]]
    for key in (length, start, whole):
        if key is whole:
            groups = _smallest(groups)
        groups = [group for group in _split(groups, key, disk) if group[0] in ours and group[-1] not in ours]
    copies = {file: group[-1] for group in groups for file in group if file in ours}
    return {file: copies[file] for file in files if file in copies}


def _split(groups: list[list[str]], key: Callable[[str], Hashable], disk: Disk) -> list[list[str]]:
    """Each group's files by their key, in their order. One that cannot be read is in no group."""

    def key_or_none(file: str) -> Hashable:
        try:
            return key(file)
        except Fault:
            return None

    members = [(number, file) for number, group in enumerate(groups) for file in group]
    keys = disk.reads.map("images compared with training's", key_or_none, [file for _, file in members])
    parts = defaultdict(list)
    for (number, file), own in zip(members, keys, strict=True):
        if own is not None:
            parts[number, own].append(file)
    return list(parts.values())


def _smallest(groups: list[list[str]]) -> list[list[str]]:
    groups = sorted(groups, key=len)
    totals = accumulate(map(len, groups))
    return [group for group, total in zip(groups, totals, strict=True) if total <= _MOST_READ_WHOLE]
