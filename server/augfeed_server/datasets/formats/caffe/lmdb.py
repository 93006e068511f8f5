"""Caffe's LMDBs: SSD's AnnotatedDatum records, and the sliced Datum records of FlowNet and DispNet."""

import io
import re
import zlib
from itertools import pairwise
from pathlib import Path

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_protos.v1.records_pb2 import AnnotatedDatum, Datum
from augfeed_server.datasets.decode.headers import FileHeader, FormatError, Header, check_size, probe_stream
from augfeed_server.datasets.decode.records import Records, open_records, parse_record, split_slices
from augfeed_server.datasets.disk import stem
from augfeed_server.datasets.entries import Database, Task
from augfeed_server.datasets.locate.splits import pick_split, split_details
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Annotated, Entry, Listing, Pair, Reader, Request, attempt

from .labels import class_name, classes_of, label_map_for
from .selection import select_records

_BYTES, _FLOW, _BITS = DataParameter.UINT8, DataParameter.UINT16FLOW, DataParameter.BOOL1
# What the converters write, by a record's number of channels.
_USUAL_SLICES = {6: (3, 3), 7: (3, 3, 1), 8: (3, 3, 2), 9: (3, 3, 2, 1)}
_USUAL_ENCODINGS = (_BYTES, _BYTES, _FLOW, _BITS)
_DATUM_FIELD = b"\x0a"  # an AnnotatedDatum starts with a message; a Datum with a number
_KEY_NUMBER = re.compile(r"^\d{8}_")


def _databases(request: Request) -> dict[str, Path]:
    """The one that was given, or those in the folder that was given."""
    if request.path.suffix == ".mdb" and request.disk.is_file(request.path):
        return {"": request.path}
    folders = [folder.path for folder in request.nearby if "data.mdb" in folder.files]
    if request.path in folders:
        return {"": request.path / "data.mdb"}
    return {folder.name: folder / "data.mdb" for folder in folders if folder.parent == request.path}


def _is_leveldb(request: Request) -> bool:
    files = request.disk.folder(request.path).files
    return "CURRENT" in files and any(name.startswith("MANIFEST-") for name in files)


def read(request: Request) -> Listing:
    databases = _databases(request)
    if not databases:
        advice = "write it again with Caffe's converter and --backend=lmdb, or serve its list of images"
        raise Fault(request.path, f"LevelDB is not read; {advice}" if _is_leveldb(request) else "no data.mdb")
    split = pick_split(request, databases)
    if not request.disk.is_file(databases[split]):
        raise Fault(databases[split], "no such file")
    if request.skimming:  # records hold their labels' numbers, and reading them all takes long
        return Listing(request.tasks[0], [])
    records = open_records(str(request.disk.local_copy(databases[split])))
    try:
        keys = [record.name for record in records.list("")]
        if not keys:
            raise Fault(records.path, "the LMDB has no records")
        is_annotated = records.read_one(keys[0]).startswith(_DATUM_FIELD)
        keys = [keys[record] for record in select_records(request.disk, request.data_param, len(keys))]
        listing = (_annotated if is_annotated else _pairs)(records, keys, request)
    except OSError as error:
        raise Fault(request.path, f"the LMDB is damaged: {error}") from None
    listing.details = split_details(split)
    return listing


def _source_id(key: str) -> str:
    return stem(_KEY_NUMBER.sub("", key).rpartition("/")[2])


def _annotated(records: Records, keys: list[str], request: Request) -> Listing:
    request.label_map = label_map_for(request, request.root)

    def entry_of(key: str) -> Entry:
        return attempt(key, _annotated_entry, records, key, request)

    entries = list(request.disk.reads.map("records", entry_of, keys))
    classes = classes_of(entries, request)
    return Listing("detection", entries, classes=classes, fractions=True, database=Database(records.path))


def _annotated_entry(records: Records, key: str, request: Request) -> Annotated:
    place = records.place(key)
    entry = Annotated(key, key, [], place, _source_id(key))
    try:
        record = parse_record(AnnotatedDatum, records.read_one(key))
        entry.probe = _probe_datum(record.datum)
    except FormatError as error:
        entry.probe = Fault(place, str(error))
        return entry
    entry.declared_size = record.datum.height, record.datum.width
    entry.numbering = numbering = []
    entry.boxes = boxes = []
    for position, group in enumerate(record.annotation_group):
        name = class_name(group.group_label, request, place)
        for annotation in group.annotation:
            box = annotation.bbox
            boxes.append((name, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult))
            numbering.append((position, annotation.instance_id))
    return entry


def _probe_datum(datum: Datum) -> FileHeader:
    data = datum.data
    if datum.encoded:
        return probe_stream(io.BytesIO(data), len(data))
    check_size(datum.height, datum.width)
    return FileHeader(Header(datum.height, datum.width), zlib.crc32(data[:2048]))


def _pairs(records: Records, keys: list[str], request: Request) -> Listing:
    """All records have the first one's size, so the rest, often hundreds of gigabytes, are not read."""
    try:
        datum = parse_record(Datum, records.read_one(keys[0]))
        database = Database(records.path, *_slices(datum, request.data_param))
        split_slices(datum, database.channels, database.encodings)
        probe = FileHeader(Header(datum.height, datum.width), zlib.crc32(datum.data))
    except FormatError as error:
        raise Fault(records.place(keys[0]), str(error)) from None
    tasks: dict[tuple[int, ...], list[Task]] = {(): ["stereo", "flow"], (1,): ["stereo"], (2,): ["flow"]}
    entries = [Pair(key, key, None, source_id=_source_id(key), probe=probe) for key in keys]
    return Listing(
        request.pick_task(tasks[database.channels[2:3]]),
        entries,
        negated_disparity=bool(request.data_param.slice_point),
        database=database,
    )


def _slices(datum: Datum, param: DataParameter) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Each slice's channels and encoding."""
    if not param.slice_point:
        if datum.channels not in _USUAL_SLICES:
            raise FormatError(
                f"a record of {datum.channels} channels holds neither boxes nor a pair in the usual layout; "
                "a prototxt's slice_point and encoding can describe another"
            )
        channels = _USUAL_SLICES[datum.channels]
        return channels, _USUAL_ENCODINGS[: len(channels)]
    channels = tuple(stop - start for start, stop in pairwise([0, *param.slice_point, datum.channels]))
    if min(channels) <= 0 or not set(channels[:2]) <= {1, 3} or channels[2:3] not in ((), (1,), (2,)):
        raise FormatError(
            f"slice_point {list(param.slice_point)} does not cut its {datum.channels} channels into two "
            "images and a disparity or flow"
        )
    return channels, (*param.encoding, *[_BYTES] * len(channels))[: len(channels)]


READER = Reader(
    "lmdb",
    "LMDB",
    ("detection", "stereo", "flow"),
    lambda request: bool(_databases(request)) or _is_leveldb(request),
    read,
)
