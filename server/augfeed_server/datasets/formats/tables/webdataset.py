"""WebDataset's shards: tar files in which an image and its JSON share a name. Unpacked ones are read too."""

import json
import tarfile
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, Disk, stem
from augfeed_server.datasets.formats.parsing import read_json
from augfeed_server.datasets.formats.pending import PendingEntry, in_recorded_split
from augfeed_server.datasets.locate.finding import sample_name
from augfeed_server.datasets.locate.label_files import choose_shards
from augfeed_server.datasets.locate.splits import in_chosen_split
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Listing, Reader, Request

from .dataset_card import class_label_on_card
from .objects import OPTIONS, Objects, Record, count_objects, has_objects

_RECORDS_SEEN = 10  # the first few may have no objects
_OWN_FILES = ("classes.txt", "README.md")
_RECORD_START = 1 << 20


def _has_objects(data: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        return has_objects(_as_record(json.loads(data)))
    return False


def _count_objects(data: bytes) -> int:
    with suppress(ValueError, RecursionError, Fault):
        return count_objects(_as_record(json.loads(data)))
    return 0


def _as_record(content: object) -> Record:
    return content if isinstance(content, dict) else {"objects": content}


def _has_records(request: Request) -> bool:
    """Under the path itself, which may be a shard or a pattern of them."""
    for folder in request.nearby:
        if names := folder.with_suffix(".json"):
            keys = {name.partition(".")[0] for name in folder.with_suffix(*IMAGE_SUFFIXES)}
            files = [folder.path / name for name in names if name.partition(".")[0] in keys][:_RECORDS_SEEN]
            if any(_has_objects(request.disk.head(file, _RECORD_START)) for file in files):
                return True
    return False


def _is_shard(disk: Disk, file: Path) -> bool:
    """By its first members, since listing a large archive that only lies beside the dataset takes long."""
    with (
        disk.open(file) as stream,
        suppress(tarfile.TarError),
        tarfile.open(fileobj=stream, mode="r:") as tar,
    ):
        members = [member for member in islice(tar, 4 * _RECORDS_SEEN) if member.isfile()]
        records = (tar.extractfile(member) for member in members if member.name.lower().endswith(".json"))
        has_images = any(member.name.lower().endswith(IMAGE_SUFFIXES) for member in members)
        return has_images and any(record and _has_objects(record.read(_RECORD_START)) for record in records)
    return False


def _folders_of_shards(request: Request) -> list[Path]:
    return [
        folder.path
        for folder in request.nearby
        if any(_is_shard(request.disk, folder.path / name) for name in folder.with_suffix(".tar")[:3])
    ]


def _shards(request: Request) -> list[Path]:
    """Empty for a folder of unpacked ones."""
    given = request.disk.matches(request.path)
    if given[1:]:
        return given
    folders = map(request.disk.folder, _folders_of_shards(request))
    return [folder.path / name for folder in folders for name in folder.with_suffix(".tar")] or given


def is_pattern_of_shards(request: Request) -> bool:
    """Other readers must not look into one: they see its members merged, and keys may repeat."""
    files = request.disk.matches(request.path)
    return not request.labels and len(files) > 1 and _is_shard(request.disk, files[0])


def recognises(request: Request) -> bool:
    return not request.labels and (_has_records(request) or bool(_folders_of_shards(request)))


def read(request: Request) -> Listing:
    if request.labels:
        raise Fault(request.labels, "WebDataset's labels lie beside its images; leave out --labels")
    disk, shards = request.disk, _shards(request)
    split, shards = choose_shards(request, shards, "shard") if shards else ("", [request.path])
    members = list(disk.reads.map("shards", partial(_members, disk), shards))
    if not any(members):
        raise Fault(shards[0], "it is empty, or lies in another archive; unpack that one")
    if not shards[1:] and not split:  # an archive or a folder may have splits within
        split, members[0] = in_chosen_split(request, members[0], shards[0])
    home = shards[0] if shards[0] == request.path and not disk.matches(request.path) else shards[0].parent
    objects = Objects(request, class_label_on_card(home, request))
    entries = [
        entry for pair in zip(shards, members, strict=True) for entry in _entries(*pair, objects, request)
    ]
    contents = disk.reads.map("label files", lambda entry: _record(disk, entry), entries)
    for entry, content in zip(entries, contents, strict=True):
        if content is not None:
            objects.fill(entry, content)
    split, entries = in_recorded_split(entries, split, request)
    return objects.listing(entries, shards[0], split, home)


def _members(disk: Disk, shard: Path) -> list[Path]:
    """WebDataset yields a sample each time that its key comes. The earlier ones lie in hidden folders."""
    earlier = [file for files in disk.repeats(shard).values() for file in files[:-1]]
    return [*earlier, *disk.files(shard, "")]


def _entries(shard: Path, members: list[Path], objects: Objects, request: Request) -> list[PendingEntry]:
    """A key ends at the name's first dot, as in 0001.left.jpg, unless the whole stems agree."""
    images: defaultdict[tuple[Path, str], list[Path]] = defaultdict(list)
    for member in members:
        if member.name.lower().endswith(IMAGE_SUFFIXES):
            images[member.parent, f"{stem(member.name)}."].append(member)
            images[member.parent, member.name.partition(".")[0]].append(member)
    entries, unused = [], dict.fromkeys(members)
    for record in (member for member in members if member.name.lower().endswith(".json")):
        key = stem(record.name)
        fitting = images.get((record.parent, f"{key}.")) or images.get((record.parent, key.partition(".")[0]))
        if not fitting or not all(image in unused for image in fitting):
            continue
        name = "/".join(part for part in sample_name(record, shard).split("/") if not part.startswith("."))
        entry = PendingEntry(str(fitting[0]), record, name=name, source_id=key, has_own_file=True)
        if fitting[1:]:
            entry.refuse(Fault(record, f"{len(fitting)} images fit: {some(image.name for image in fitting)}"))
        entries.append(entry)
        for member in (record, *fitting):
            del unused[member]
    keys = {(Path(entry.label_file).parent, str(entry.source_id).partition(".")[0]) for entry in entries}
    for member in (member for member in unused if member.name not in _OWN_FILES):
        kind, is_a_samples = member.suffix.lower(), (member.parent, member.name.partition(".")[0]) in keys
        # The census reports an image or a record that lacks the other, but it sees no hidden folder.
        if is_a_samples or kind not in (".json", *IMAGE_SUFFIXES) or member.parent.name.startswith("."):
            request.passed_over.add(str(member))
            objects.counts[Code.UNUSED_FIELD, f"{quoted(kind)} files beside the samples left unused"] += 1
    return entries


def _record(disk: Disk, entry: PendingEntry) -> Record | None:
    with entry.keeping_faults():
        return _as_record(read_json(disk, Path(entry.label_file), json.loads))
    return None


READER = Reader(
    "webdataset", "WebDataset", ("detection",), recognises, read, OPTIONS, count_objects=_count_objects
)
