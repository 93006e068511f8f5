"""Hugging Face's Parquet files, with a column of images and one of their objects.

A row cannot be read alone, so each file's images are copied once into a tar file in the state directory.
"""

import hashlib
import io
import json
import sys
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk, stem
from augfeed_server.datasets.formats.pending import PendingEntry, in_recorded_split, locate_images
from augfeed_server.datasets.locate.finding import forward_slashes
from augfeed_server.datasets.locate.label_files import choose_shards
from augfeed_server.datasets.problems import Fault, some
from augfeed_server.datasets.reader import Code, Listing, Reader, Request

from .dataset_card import ClassLabel, class_label_in, class_label_on_card
from .fields import roles_of, unused_labels
from .objects import OPTIONS, Objects, by_role

_IMAGES_AT_ONCE = 16
_RECORDS_AT_ONCE = 1024


class _ColumnPaths(NamedTuple):
    """By their paths in the file, such as image.bytes."""

    image: str  # "" if the rows only name their images
    labels: list[str]
    unused: list[str]  # other columns of bytes, such as masks
    class_label: ClassLabel | None


def _files(request: Request) -> list[Path]:
    given = request.labels or request.path
    files = [file for file in request.disk.matches(given) if file.suffix.lower() == ".parquet"]
    return files or request.disk.files(given, ".parquet")


def recognises(request: Request) -> bool:
    """Without pyarrow, by the words in a file's footer, so that the message can ask for it."""
    given = request.labels or request.path
    near = (f.path / name for f in request.nearby_labels for name in f.with_suffix(".parquet")[:3])
    files = [given] if given.suffix.lower() == ".parquet" and request.disk.is_file(given) else near
    return any(_may_hold_boxes(request.disk, file) for file in files)


def _may_hold_boxes(disk: Disk, file: Path) -> bool:
    with disk.open(file) as stream:
        end = stream.seek(0, io.SEEK_END)
        stream.seek(max(end - 8, 0))
        tail = stream.read(8)
        if not tail.endswith(b"PAR1"):
            return True  # reading it will name the cause
        stream.seek(max(end - 8 - int.from_bytes(tail[:4], "little"), 0))
        schema = stream.read(1 << 16).lower()
    return any(word in schema for word in (b"box", b"xmin", b"x_min", b"objects"))


def read(request: Request) -> Listing:
    split, files = choose_shards(request, _files(request), "Parquet file")
    if not find_spec("pyarrow"):
        raise Fault(files[0], "reading Parquet needs pyarrow: pip install 'augfeed[parquet]'")
    home = files[0].parent
    with _opened(request.disk, files[0]) as table:
        class_label = _columns(table, files[0]).class_label
    objects, entries = (
        Objects(request, class_label or class_label_on_card(home, request)),
        list[PendingEntry](),
    )
    # With the classes known, one file is enough for what another split must agree on.
    for file in files[:1] if request.skimming and class_label else files:
        with _opened(request.disk, file) as table:
            if (columns := _columns(table, file)).class_label != class_label:
                raise Fault(file, f"its classes differ from those of {files[0].name}")
            own = list(_entries(table, columns, file, len(entries), objects))
        own = own if columns.image else objects.gathered(own)
        _find_images(own, columns, file, split, request)
        objects.counts.update(
            (Code.UNUSED_FIELD, f"column {name[:80]!r} left unused") for name in columns.unused
        )
        entries += own
    if not request.skimming:
        _share_copies(entries, objects, request)
    split, entries = in_recorded_split(objects.gathered(entries), split, request)
    return objects.listing(entries, files[0], split, home)


def _share_copies(entries: list[PendingEntry], objects: Objects, request: Request) -> None:
    """Rows that each hold a part of one picture's objects hold a copy of the picture too."""
    alike = defaultdict(list)
    for entry in entries:
        if not entry.fault and request.disk.is_file(entry.image):
            length = request.disk.require(entry.image, sys.maxsize)
            alike[entry.name if objects.has_lists else "", length].append(entry)
    for own in (own for own in alike.values() if own[1:]):
        firsts: dict[bytes, str] = {}
        for entry in own:
            with suppress(Fault):  # met again when its header is read
                data = request.disk.read(Path(entry.image), limits.SAMPLE_FILE_BYTES)
                entry.image = firsts.setdefault(hashlib.sha256(data).digest(), entry.image)


@contextmanager
def _opened(disk: Disk, file: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    with disk.open(file) as stream:
        try:
            yield pyarrow.parquet.ParquetFile(stream, buffer_size=8 * limits.MIB, pre_buffer=False)
        except (pyarrow.ArrowException, UnicodeError) as error:
            if disk.head(file).startswith(b"version https://git-lfs"):
                raise Fault(file, "this is only Git LFS's pointer to the file; run: git lfs pull") from None
            raise Fault(file, f"not a readable Parquet file: {str(error)[:200]}") from None


def _columns(table: Any, file: Path) -> _ColumnPaths:
    leaves = [table.schema.column(at) for at in range(table.metadata.num_columns)]
    of_bytes = [
        leaf.path for leaf in leaves if (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")
    ]
    flat = [leaf.path for leaf in leaves if leaf.path in of_bytes and not leaf.max_repetition_level]
    owners = tuple(path.removesuffix(".bytes") for path in flat)
    at = roles_of(owners).get("image", 0 if len(flat) == 1 and not unused_labels(owners) else None)
    if at is None and "image" not in roles_of(_tops(table)):
        raise Fault(file, f"it has no column named image or file_name, only {some(_tops(table))}")
    image = "" if at is None else flat[at]
    others = {path.removesuffix(".bytes") for path in of_bytes if path != image}
    labels = [leaf.path for leaf in leaves if leaf.path not in of_bytes]
    labels = [path for path in labels if path.removesuffix(".path") not in others]
    groups = (table.metadata.row_group(at) for at in range(table.num_row_groups))
    chunks = (group.column(at) for group in groups for at, leaf in enumerate(leaves) if leaf.path in labels)
    if sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in chunks) > limits.PARQUET_LABEL_BYTES:
        raise Fault(
            file, f"its labels are over the limit of {limits.PARQUET_LABEL_BYTES // limits.MIB:,} MiB"
        )
    class_label = None
    with suppress(ValueError, RecursionError):
        class_label = class_label_in(json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", b"")))
    return _ColumnPaths(image, labels, sorted(others), class_label)


def _tops(table: Any) -> tuple[str, ...]:
    return tuple(table.schema_arrow.names)


def _entries(
    table: Any, columns: _ColumnPaths, file: Path, before: int, objects: Objects
) -> Iterator[PendingEntry]:
    """A sample is named after its image's path, or else its id, or else its place in the split."""
    batches = table.iter_batches(_RECORDS_AT_ONCE, columns=columns.labels, use_threads=False)
    for row, record in enumerate(record for batch in batches for record in batch.to_pylist()):
        written = record.get(columns.image.removesuffix(".bytes")) or by_role(record).get("image")
        path = written.get("path") if isinstance(written, dict) else written
        entry = PendingEntry("" if path is None else str(path).strip(), file, f"row {row}")
        objects.fill(entry, record)
        entry.name = (
            stem(forward_slashes(entry.image).rpartition("/")[2]) or entry.source_id or str(before + row)
        )
        yield entry


def _find_images(
    entries: list[PendingEntry], columns: _ColumnPaths, file: Path, split: str, request: Request
) -> None:
    """A row without the bytes of its image names a file."""
    packed: set[str] = set()
    if columns.image and not request.skimming:
        write = partial(_write_images, request.disk, file, columns.image)
        archive = request.disk.repacked(file, f"{stem(file.name)[:100]}.tar", write)
        packed = set(request.disk.folder(archive).files)
    elsewhere = []
    for row, entry in enumerate(entries):
        if f"row-{row}" in packed:
            entry.image = f"{archive}/row-{row}"
        elif columns.image and request.skimming:
            entry.image = f"{file}/row-{row}"
        elif entry.image:
            elsewhere.append(entry)
        else:
            entry.refuse(Fault(file, "it has no image"))
    if elsewhere:
        locate_images(elsewhere, file, split, request)


def _write_images(disk: Disk, file: Path, column: str, target: BinaryIO) -> None:
    with tarfile.open(fileobj=target, mode="w") as archive:
        for row, data in enumerate(_images(disk, file, column)):
            if data is not None:
                member = tarfile.TarInfo(f"row-{row}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))


def _images(disk: Disk, file: Path, column: str) -> Iterator[bytes | None]:
    with _opened(disk, file) as table:
        for batch in table.iter_batches(_IMAGES_AT_ONCE, columns=[column], use_threads=False):
            for value in batch.column(0).to_pylist():
                while isinstance(value, dict):
                    (value,) = value.values()
                yield value


READER = Reader("parquet", "Parquet", ("detection",), recognises, read, OPTIONS)
