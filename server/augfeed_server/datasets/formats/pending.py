"""What the readers share whose files list many images: a sample in the making, and its way to an entry."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.formats.coco.files import find_images
from augfeed_server.datasets.locate.finding import folders_below, forward_slashes
from augfeed_server.datasets.locate.splits import pick_split, split_folder, split_kind
from augfeed_server.datasets.problems import Fault, StrPath, some
from augfeed_server.datasets.reader import Annotated, Box, Entry, Faulty, Request

_SHARD = re.compile(r"(.+)-\d+-of-(\d{1,9})(-\w+)?")


@dataclass(slots=True)
class PendingEntry:
    """An image and its boxes as they are written. A box's four values need not be its corners yet."""

    image: str  # the path as it is written, until `locate_images` has found the file
    label_file: StrPath
    place: str = ""  # where in the label file it starts, such as "line 7"
    name: str = ""
    source_id: str | None = None
    size: tuple[int, int] | None = None
    boxes: list[Box] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)  # one for each box, or none
    fault: Fault | None = None

    def refuse(self, fault: Fault, place: str = "") -> None:
        """Keeps the first fault, so that the rest of the file is still read."""
        cause = ": ".join(filter(None, (place or self.place, fault.cause)))
        self.fault = self.fault or Fault(fault.file, cause)

    @contextmanager
    def keeping_faults(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except Fault as fault:
            self.refuse(fault, place)

    def finished(self) -> Entry:
        name = self.name or self.place
        if self.fault:
            return Faulty(name, self.fault, self.source_id)
        return Annotated(name, self.image, self.boxes, self.label_file, self.source_id, self.size)


def choose_label_files(request: Request, files: Sequence[Path], what: str) -> tuple[str, list[Path]]:
    """The split and its files, which are named after it or lie in its folder."""
    if not files:
        raise Fault(request.labels or request.path, f"no {what} found")
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, request)].append(file)
    split = pick_split(request, by_split)
    for file in by_split.get("", ()) if split else ():
        request.note(file, f"{what} of no split left unused")
    return split, by_split[split]


def choose_shards(request: Request, files: Sequence[Path], what: str) -> tuple[str, list[Path]]:
    """As `choose_label_files`. A Hugging Face dataset may have several configurations, a folder for each."""
    split, files = choose_label_files(request, files, what)
    folders = sorted({str(file.parent) for file in files})
    if (
        folders[1:]
        and len({file.name for file in files}) < len(files)
        and not request.disk.matches(request.path)
    ):
        raise Fault(request.path, f"it holds several sets of shards, so give one: {some(folders, 4)}")
    totals = {int(shard[2]) for file in files if (shard := _SHARD.fullmatch(stem(file.name)))}
    if len(totals) > 1:
        raise Fault(files[0].parent, f"it holds shards of several versions: {some(f.name for f in files)}")
    if totals and len(files) != max(totals):
        request.note(files[0], f"not all shards served: there are {len(files):,} of {max(totals):,}")
    return split, files


def _split_of(file: Path, request: Request) -> str:
    """train-00000-of-00002.parquet and train-0001.tar are shards of the split train."""
    name = stem(file.name)
    if shard := _SHARD.fullmatch(name):
        return shard[1]
    if file.suffix.lower() in (".tar", ".parquet"):
        name = re.sub(r"[-_.]\d+$|(?<=\D)0\d+$", "", name)
    folders = (request.root.name, *folders_below(file, request.root), file.parent.name)
    return name if split_kind(name) else split_folder(part.removeprefix("partial-") for part in folders)


def only_file(files: Sequence[Path], request: Request) -> Path:
    if files[1:]:
        raise Fault(request.path, f"choose one annotation file with --labels: {some(map(str, files), 4)}")
    return files[0]


def choose_label_file(request: Request, files: Sequence[Path], what: str) -> tuple[str, Path]:
    split, files = choose_label_files(request, files, what)
    return split, only_file(files, request)


def files_on_offer(request: Request, *suffixes: str) -> list[Path]:
    """The file that was given, whatever its suffix, or those with these suffixes near the top."""
    given = request.labels or request.path
    if request.disk.is_file(given):
        return [given]
    return [f.path / name for f in request.nearby_labels for name in f.with_suffix(*suffixes)[:50]]


def locate_images(entries: Sequence[PendingEntry], file: Path, split: str, request: Request) -> None:
    """Finds each image, and names its sample after it."""
    entries = [entry for entry in entries if entry.image]
    listed = [forward_slashes(entry.image) for entry in entries]
    paths = [stem(path) if path.lower().endswith(IMAGE_SUFFIXES) else path for path in listed]
    stems = [path.rpartition("/")[2] for path in paths]
    are_distinct = len(set(stems)) == len(set(paths))
    found = find_images(listed, file, split, request)
    for entry, path, own, image in zip(entries, paths, stems, found, strict=True):
        entry.name = own if are_distinct or path.startswith("/") else path
        entry.source_id = entry.source_id or own
        if isinstance(image, Fault):
            entry.refuse(image)
        else:
            entry.image = image


def note_counts(counts: Counter[str], file: StrPath, request: Request) -> None:
    for what, count in counts.items():
        if count:
            request.note(file, f"{what}: {count:,}")
