"""Which of the files that label many images, and which shards, a split consists of."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Request

from .finding import folders_below
from .splits import pick_split, split_folder, split_kind

_SHARD_SUFFIXES = (".tar", ".parquet")
_ONE_OF = re.compile(r"(.+)[-_.](\d{1,9})[-_]of[-_](\d{1,9})(-\w+)?")
# The number of a fold or a version belongs to the split's name.
_NUMBER = re.compile(r"(?<!\d)(?<!fold)(?<!fold[-_])(?<![-_]v)(?<!split)\d+", re.IGNORECASE)
_ATTACHED = re.compile(r"(?<=[a-z])\d+", re.IGNORECASE)
_MOST_SHARDS = 100_000
_YEARS = range(1990, 2100)


def files_on_offer(request: Request, *suffixes: str) -> list[Path]:
    """The file that was given, whatever its suffix, or those with these suffixes near the top."""
    given = request.labels or request.path
    if request.disk.is_file(given):
        return [given]
    return [f.path / name for f in request.nearby_labels for name in f.with_suffix(*suffixes)[:50]]


def choose_label_files(request: Request, files: Sequence[Path], what: str) -> tuple[str, list[Path]]:
    """The split and its files, which are named after it or lie in its folder.

    A split that is alone is not picked yet, since its records may name splits of their own.
    """
    if not files:
        raise Fault(request.labels or request.path, f"no {what} found")
    # In train2017.tar, digits are a year unless other shards go on with other numbers.
    attached = (number for file in files for number in _ATTACHED.findall(stem(file.name)))
    dated = all(map(_is_year, attached))
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, request, dated=dated)].append(file)
    split = pick_split(request, by_split) if len(by_split) > 1 else next(iter(by_split))
    request.drop(
        by_split.get("", []) if split else [], f"{what} of no split left unused", Code.OTHER_LABEL_FILE
    )
    others = [file for name, own in by_split.items() if name != split for file in own]
    _require_all_shards(by_split[split], others, request)
    return split, by_split[split]


def choose_label_file(request: Request, files: Sequence[Path], what: str) -> tuple[str, Path]:
    split, files = choose_label_files(request, files, what)
    return split if request.splits[1:] else pick_split(request, [split]), only_file(files, request)


def only_file(files: Sequence[Path], request: Request) -> Path:
    if files[1:]:
        raise Fault(request.path, f"choose one annotation file with --labels: {some(map(str, files), 4)}")
    return files[0]


def choose_shards(request: Request, files: Sequence[Path], what: str) -> tuple[str, list[Path]]:
    """As `choose_label_files`. A Hugging Face dataset may have several configurations, a folder for each."""
    split, files = choose_label_files(request, files, what)
    folders = sorted({str(file.parent) for file in files})
    has_namesakes = len({file.name for file in files}) < len(files)
    if folders[1:] and has_namesakes and not request.disk.matches(request.path):
        raise Fault(request.path, f"it holds several sets of shards, so give one: {some(folders, 4)}")
    return split, files


def _split_of(file: Path, request: Request, *, dated: bool) -> str:
    """train-00000-of-00002.parquet, train12.tar and train-3-0001.tar are shards of the split train."""
    name = stem(file.name)
    if shard := _ONE_OF.fullmatch(name):
        return shard[1]
    if request.split and re.match(rf"{re.escape(request.split)}(?!\w)", name) and request.split[-1].isdigit():
        return request.split
    if file.suffix.lower() in _SHARD_SUFFIXES:
        name = _NUMBER.sub(lambda at: at[0] * (dated and at.string[: at.start()][-1:].isalpha()), name)
        name = re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip("-_. ")
    folders = (request.root.name, *folders_below(file, request.root), file.parent.name)
    return name if split_kind(name) else split_folder(part.removeprefix("partial-") for part in folders)


def _require_all_shards(files: Sequence[Path], others: Sequence[Path], request: Request) -> None:
    """A user who gives a pattern or one shard has chosen them."""
    is_chosen = bool(request.disk.matches(request.labels or request.path))
    totals = {int(shard[3]) for file in files if (shard := _ONE_OF.fullmatch(stem(file.name)))}
    if len(totals) > 1:
        raise Fault(files[0].parent, f"it holds shards of several versions: {some(f.name for f in files)}")
    if totals:
        missing, cause = max(totals) - len(files), f"there are {len(files):,} of {max(totals):,}"
    else:
        gaps = [] if is_chosen else list(_gaps(files, others))
        missing, cause = len(gaps), f"their numbers skip {some(map(str, gaps), 5)}"
    if missing > 0:
        report = request.note if is_chosen else request.refuse
        report(files[0], f"shards are missing: {cause}", Code.MISSING_SHARDS, missing)


def _gaps(files: Sequence[Path], others: Sequence[Path]) -> Iterator[int]:
    """The numbers that a series of shards lacks. Each writer may have a series of its own."""
    theirs = {int(number) for series in _series(others) for number in series}
    # A held-out split's numbers may go on from training's.
    is_held_out = split_kind(f"{files[0].name} {files[0].parent.name}") in ("val", "test")
    for series in _series(files):
        numbers = set(map(int, series))
        present = numbers | theirs if numbers.isdisjoint(theirs) else numbers  # it may run through all splits
        low, high = min(numbers), max(numbers)
        # A number may also be that of a shard's first sample, or a size, a camera or a year.
        step = math.gcd(*numbers)
        step = step if step >= (10 if len(numbers) > 2 else 100) else 1
        is_padded = any(text.startswith("0") and text[1:] for text in series)
        if high > _MOST_SHARDS * step or (low > 1 and (high - low) // step >= 2 * len(numbers)):
            continue
        starts_late = is_padded and step == 1 and low <= 4 * len(numbers) and not is_held_out
        yield from (n for n in range(min(low, 1) if starts_late else low, high, step) if n not in present)


def _is_year(number: str) -> bool:
    return len(number) == 4 and int(number) in _YEARS


def _series(files: Sequence[Path]) -> list[set[str]]:
    """For each place in the names that a number has, the numbers that follow one start."""
    series = defaultdict(set)
    for file in files:
        for number in _NUMBER.finditer(stem(file.name)) if file.suffix.lower() in _SHARD_SUFFIXES else ():
            if not _is_year(number[0]) and not file.name[number.end()].isalpha():
                series[file.name[: number.start()]].add(number[0])
    return list(series.values())
