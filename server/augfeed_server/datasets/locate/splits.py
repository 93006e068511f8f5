"""Which of a dataset's splits to take."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Request

from .split_lists import groups_by_lists

_KINDS = {"training": "train", "valid": "val", "validation": "val", "testing": "test", "eval": "val"}
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|training|train|validation|valid|val|eval|testing|test)(?![a-z])"
)
_CONTENT = "(?:obj|data|set|images?|imgs?|labels?|annotations?|anns?|xmls?)"
_SPLIT_FOLDER = re.compile(rf"({_CONTENT}[-_ ])?{_SPLIT_WORD.pattern}([-_ ]{_CONTENT}|[-_]?\d*)")


def split_kind(name: str) -> str | None:
    """train, trainval, val or test, for names such as "valid" and "train2017"."""
    match = _SPLIT_WORD.search(name.lower())
    return _KINDS.get(match[1], match[1]) if match else None


def renamed_split(name: str, word: str) -> str:
    """The name of a validation or test split with another word for that: val2017 and train give train2017."""
    match = _SPLIT_WORD.search(name.lower())
    if match is None or match[1].startswith("train"):
        return name
    old = name[match.start() : match.end()]
    new = word.upper() if old.isupper() else word.title() if old.istitle() else word
    return name[: match.start()] + new + name[match.end() :]


def split_folder(parts: Iterable[str]) -> str:
    """The last of these folder names that is a split's, or ""."""
    return next((part for part in reversed(list(parts)) if _SPLIT_FOLDER.fullmatch(part.lower())), "")


def pick_split(request: Request, available: Collection[str], natural: Sequence[str] = ()) -> str:
    """The split that was named, the only one, or the first of the `natural` kinds. "" is an unnamed split."""
    split = _picked(request, available, natural)
    request.splits[:] = [split, *(name for name in available if name != split)]
    alike = [name for name in request.splits[1:] if split_kind(name) == split_kind(split) is not None]
    if alike and request.split is None:
        message = f"only the split {split} is served, and not {some(alike)}; --split takes another"
        request.note(request.labels or request.path, message, Code.SPLIT)
    return split


def _picked(request: Request, available: Collection[str], natural: Sequence[str]) -> str:
    named = sorted(filter(None, available))
    if request.split is not None:
        wanted = request.split.lower()
        fitting = [name for name in named if name.lower() == wanted]
        fitting = fitting or [name for name in named if split_kind(name) == _KINDS.get(wanted, wanted)]
        if len(fitting) != 1:
            choices = f"it has {some(fitting or named, 12)}" if named else "it has no splits"
            raise Fault(request.labels or request.path, f"no split {quoted(request.split)}; {choices}")
        return fitting[0]
    if len(available) <= 1:
        return next(iter(available), "")
    for kind in natural or (("train", "trainval") if request.training else ("val", "test")):
        fitting = [name for name in named if split_kind(name) == kind]
        fitting = [name for name in fitting if name.lower() == kind] or fitting
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            break
    else:
        if "" in available and request.training:  # all but what is set aside for testing
            return ""
    raise Fault(request.labels or request.path, f"choose a split with --split: {some(named, 12)}")


def among_recorded(recorded: set[str], split: str, request: Request) -> tuple[str, set[str], set[str]]:
    """Of the splits that a file's samples name: the one that is taken, its names, and the others."""
    if len(request.splits) > 1:  # the files are sorted, but training must still get no held-out sample
        is_trained = split_kind(split) in ("train", "trainval")
        others = {name for name in recorded if is_trained and split_kind(name) in ("val", "test")}
        return split, recorded - others, others
    if any(map(split_kind, recorded)) and (len(recorded) > 1 or not split):
        split = pick_split(request, recorded)
        return split, {split}, recorded - {split, ""}
    return pick_split(request, [split]), recorded, set()


def in_chosen_split(
    request: Request, files: Iterable[Path], root: Path, partners_split: Callable[[Path], str] | None = None
) -> tuple[str, list[Path]]:
    """For files that are sorted by folders such as train/ and val/, by lists, by their partners, or not."""
    groups = _grouped(files, lambda file: split_folder(file.parts[len(root.parts) : -1]))
    if list(groups) == [""] and not request.has_include:
        by_partner = _grouped(groups[""], partners_split) if partners_split else {}
        is_sorted = "" not in by_partner and len(set(map(split_kind, by_partner))) > 1
        groups = by_partner if is_sorted else groups_by_lists(request, groups[""]) or groups
    split = pick_split(request, groups)
    request.set_aside += (file for name, own in groups.items() if name not in ("", split) for file in own)
    return split, groups.get(split, [])


def _grouped(files: Iterable[Path], split_of: Callable[[Path], str]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[split_of(file)].append(file)
    return groups


def split_details(split: str) -> list[str]:
    return [f"split {split}"] if split else []
