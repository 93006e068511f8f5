"""The samples that an `include` file lists."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.problems import Fault, counted, quoted, some
from augfeed_server.datasets.reader import Entry, Faulty, Request


def included(entries: Sequence[Entry], include: Path, request: Request) -> list[Entry]:
    """A line is a sample's name, its source id, or its name with a suffix."""
    by_name: dict[str, set[int]] = defaultdict(set)
    by_id: dict[str, set[int]] = defaultdict(set)
    for at, entry in enumerate(entries):
        by_name[entry.name].add(at)
        if entry.source_id:
            by_id[entry.source_id].add(at)
        elif isinstance(entry, Faulty):  # its reader stopped before it gave the file's stem as the id
            by_id[entry.name.rpartition("/")[2]].add(at)
    kept: set[int] = set()
    absent = []
    for number, line in request.disk.lines(include):
        key = line if line in by_name or line in by_id else stem(line)
        named, identified = by_name.get(key, set()), by_id.get(key, set())
        if not named and not identified:
            absent.append(line)
        elif named <= identified:
            kept |= identified
        elif key != line or not identified:
            kept |= named
        else:
            cause = f"{quoted(line)} is one sample's name and another's id; list file names with their suffix"
            raise Fault(include, f"line {number}: {cause}")
    if absent:
        example = f"; its names are like {entries[0].name}" if entries else ""
        cause = f"lists {counted(len(absent), 'sample')} that the dataset lacks: {some(absent, 3)}{example}"
        raise Fault(include, cause)
    if not kept:
        raise Fault(include, "lists no samples")
    return [entries[at] for at in sorted(kept)]
