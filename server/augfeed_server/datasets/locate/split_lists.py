"""Files such as train.txt and val.txt, beside a dataset whose layout has no splits of its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Request

_LIST = re.compile(
    r"(?:(?:auto)?split_|list_)?(trainval|train(?:ing)?|val(?:id|idation)?|test(?:ing)?)"
    r"(?:[-_]?(?:list|files|ids|split|set))?\.(?:txt|lst|list)",
    re.IGNORECASE,
)
_SUFFIXED = re.compile(r"([^/\\]*?)\.(?:jpe?g|png|bmp|webp|tiff?|ppm|xml)(?=[\s,;\"]|$)", re.IGNORECASE)
_COVERED = 0.9  # lists that name fewer of the samples are of something else


def groups_by_lists(request: Request, files: Sequence[Path]) -> dict[str, list[Path]]:
    """The files of each split, and under "" those of none. Empty if there are no such lists."""
    by_stem = {stem(file.name): file for file in files}
    for folder in request.nearby if request.disk.is_folder(request.path) else ():
        lists = {match[1]: folder.path / match[0] for match in map(_LIST.fullmatch, folder.files) if match}
        named = {split: _named(request, file, by_stem) for split, file in lists.items()}
        groups = {split: [file for file in files if file in own] for split, own in named.items() if own}
        if not groups or not _has_both(lists):
            continue
        listed = set[Path]().union(*named.values())
        if _has_both(groups) and len(by_stem) == len(files) and len(listed) >= _COVERED * len(files):
            unlisted = [file for file in files if file not in listed]
            return groups | ({"": unlisted} if unlisted else {})
        cause = f"they do not sort all samples, but --include takes one: {some(map(str, lists.values()))}"
        request.note(folder.path, f"lists of splits left unused: {cause}", Code.SPLIT)
    return {}


def names_in_other_lists(request: Request) -> Iterator[str]:
    """The stems that the lists of other splits than the served one name, whatever the layout."""
    own = (request.splits[:1] or [""])[0].lower()
    for folder in request.nearby:
        for match in filter(None, map(_LIST.fullmatch, folder.with_suffix(".txt", ".lst", ".list"))):
            word = match[1].lower()
            is_own = word.startswith(own[:3] or "train") or (word == "trainval" and own.startswith("val"))
            with suppress(Fault):
                for _, line in () if is_own else request.disk.lines(folder.path / match[0]):
                    yield from _stems_in(line)


def _stems_in(line: str) -> tuple[str, ...]:
    bare = line.replace("\\", "/").rpartition("/")[2]
    return bare, match[1] if (match := _SUFFIXED.search(line)) else "", re.split(r"[\s,;]", bare)[0]


def _has_both(splits: Iterable[str]) -> bool:
    """One for training, and another."""
    return len({split.lower().startswith("train") for split in splits}) == 2


def _named(request: Request, file: Path, by_stem: dict[str, Path]) -> set[Path]:
    found = set()
    with suppress(Fault):
        for _, line in request.disk.lines(file):
            found.update([by_stem[key] for key in _stems_in(line) if key in by_stem][:1])
    return found
