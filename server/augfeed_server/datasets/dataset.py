"""Indexes joined into the dataset that the server sees."""

import copy
import dataclasses
import functools
import hashlib
import json
import logging
from bisect import bisect_right
from collections.abc import Collection, Hashable, Sequence
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import ORIENTED_BOXES, PLANE_OF, kind_named
from augfeed_augment.program import Column
from augfeed_server.datasets.decode.headers import Data
from augfeed_server.datasets.decode.loading import SampleLoader, files_of
from augfeed_server.datasets.decode.source import DecodedSource, Stored
from augfeed_server.datasets.index.classes import ClassList, merge_classes
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.labels.boxes import Boxes, join_boxes
from augfeed_server.datasets.labels.kinds import Kinds, Reopen
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.texts import Texts
from augfeed_server.system.text import printable

from .codes import Code
from .problems import DatasetError, Problem, counted, quoted

logger = logging.getLogger(__name__)


class Dataset:
    """What the rest of the server knows of a dataset. Everything is safe to use from many threads."""

    def __init__(
        self, indexes: Sequence[Index], reopeners: Sequence[Reopen], disk_cache: DiskCache | None = None
    ) -> None:
        self.task = indexes[0].task
        if other := next((index for index in indexes if index.task != self.task), None):
            raise DatasetError(
                f"cannot join {indexes[0].title}, {self.task}, with {other.title}, {other.task}"
            )
        classes = _joined_classes(indexes)
        # Stereo and flow have only the background.
        self.classes = ["background", *map(printable, classes.names)]
        self.source_class_ids = ["", *map(printable, classes.source_ids)]
        if self.task in PLANE_OF:  # a mask's values are its labels, and no background is added
            self.classes = self.source_class_ids = _agreed(
                [[*map(printable, index.classes)] for index in indexes]
            )
        self.names = _unique(_joined_texts([index.names for index in indexes]))
        self.source_ids = _joined_texts([index.source_ids for index in indexes])
        self.sizes = _joined([index.sizes for index in indexes])  # the files' heights and widths
        self.decoded_sizes = _joined([index.decoded_sizes for index in indexes])
        whole = (self.decoded_sizes == self.sizes).all(axis=1)
        # The samples that are one baseline JPEG, just as any decoder gives it.
        self.plain_jpegs = _joined([index.plain_jpegs for index in indexes]) & whole
        self.boxes = _renumbered_boxes(indexes, classes)
        self.crowds = _joined([index.crowds for index in indexes])
        self.sparse = _joined([np.full(len(index.names), index.sparse) for index in indexes])
        self.groups = _joined([index.groups for index in indexes])
        self.indexes = indexes
        self.problems = [problem for index in indexes for problem in index.problems]
        self._kinds = Kinds(indexes, reopeners)
        self.kinds = self._kinds.offered  # of label, beside boxes
        self._digests: dict[str, str] = {}
        self.summary = self._summary(indexes)
        self.fingerprint = self._fingerprint(indexes)
        self._starts = [0, *accumulate(len(index.names) for index in indexes[:-1])]
        self.part_starts = np.array([*self._starts, len(self.sizes)])  # each source's first, and the end
        self.part_titles = [printable(index.title) for index in indexes]
        self._warned: set[str] = set()
        self._disk_cache, self._readings = disk_cache, dict[frozenset[str], Dataset]()
        self._read_from(indexes, ())

    def _read_from(self, indexes: Sequence[Index], kinds: Collection[str]) -> None:
        self._read_indexes, self.files_per_sample = indexes, indexes[0].files_per_sample
        self._loaders = [
            SampleLoader(index, files_of(index, self._disk_cache), self._warn_once, kinds)
            for index in indexes
        ]

    def reading(self, kinds: Collection[str]) -> "Dataset":
        """The same dataset, whose samples are read and decoded with those of these kinds that are per pixel.

        The first call may take as long as indexing did. Raises DatasetError.
        """
        planes = frozenset(name for name in kinds if kind_named(name).per == "pixel")
        if planes not in self._readings:
            other = copy.copy(self)
            other._read_from(self._kinds.with_files(planes), planes)
            self._readings.setdefault(planes, other)
        return self._readings[planes]

    def numbered_like(self, other: "Dataset") -> "Dataset":
        """The same samples with the other's classes, followed by those that it lacks, and its fields."""
        result = copy.copy(self)
        result._kinds, result._digests, result._readings = self._kinds.like(other._kinds), {}, {}
        result.kinds = result._kinds.offered
        if self.task in PLANE_OF:
            result.classes = result.source_class_ids = _agreed([other.classes, self.classes])
            return result
        own, theirs = (ClassList(each.classes[1:], each.source_class_ids[1:]) for each in (self, other))
        classes = theirs.followed_by(own)
        if classes.names == own.names:
            return result
        by_name = ClassList(classes.names)
        labels = np.array([0, *map(by_name.label_of, own.names)], np.int32)
        result.classes, result.source_class_ids = ["background", *classes.names], ["", *classes.source_ids]
        for label, source_id in zip(labels[1:].tolist(), own.source_ids, strict=True):
            result.source_class_ids[label] = source_id
        result.boxes = dataclasses.replace(self.boxes, labels=labels[self.boxes.labels])
        result.summary, result.fingerprint = result._summary(self.indexes), result._fingerprint(self.indexes)
        return result

    def _summary(self, indexes: Sequence[Index]) -> str:
        parts = [" + ".join(index.title for index in indexes), counted(len(self.names), "sample")]
        count = {"detection": len(self.classes) - 1, "semantic": len(self.classes)}.get(self.task)
        parts.append(self.task if count is None else counted(count, "class"))
        return ", ".join(parts)

    def _fingerprint(self, indexes: Sequence[Index]) -> str:
        """Covers the samples, their order and their labels; no absolute path or file time."""
        rules = [repr(index.rules) + index.later_rules for index in indexes]
        # The JSON of [task, names, classes, rules], without all names in memory at once.
        digest = hashlib.sha256(f"[{json.dumps(self.task)}, [".encode())
        for number, page in enumerate(self.names.pages()):
            digest.update(f"{', ' if number else ''}{json.dumps(page)[1:-1]}".encode())
        digest.update(f"], {json.dumps([self.classes, rules])[1:]}".encode())
        per_index = [array for index in indexes for array in (index.orientations, index.checksums)]
        for array in (self.sizes, *vars(self.boxes).values(), *per_index):
            digest.update(_bytes_of(array))
        return digest.hexdigest()

    @property
    def places(self) -> str:
        """Covers where the samples' bytes lie: their files' paths, lengths, times and spans."""
        return _digest([array for index in self._read_indexes for array in _places(index)])

    def column(self, kind: str) -> Column:
        """A per-box kind. The first call may take as long as indexing did. Raises DatasetError."""
        return self._kinds.column(kind)

    def problems_with(self, kinds: Collection[str]) -> list[Problem]:
        """For a job that asks for these kinds: `problems`, and those that reading them has shown."""
        untrue = Code.ROTATED_BOX if ORIENTED_BOXES.name in kinds else None
        return [each for each in (*self.problems, *self._kinds.problems(kinds)) if each.code != untrue]

    def digest(self, kinds: Collection[str] = ()) -> str:
        """Covers what `fingerprint` does not: `crowds`, `sparse` and these kinds, which it reads."""
        for name in set(kinds) - set(self._digests):
            if kind_named(name).per == "box":
                self._digests[name] = _digest(self.column(name))
            else:
                indexes = self.reading([name])._read_indexes
                self._digests[name] = _digest([index.file_checksums for index in indexes])
        parts = [_digest([self.crowds, self.sparse]), *(self._digests[name] for name in sorted(kinds))]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    def _warn_once(self, repair: Problem) -> None:
        if repair.message not in self._warned:
            self._warned.add(repair.message)
            logger.warning("%s (said once; augfeed check lists every file)", repair)

    def _locate(self, index: int) -> tuple[SampleLoader, int]:
        part = bisect_right(self._starts, index) - 1
        return self._loaders[part], index - self._starts[part]

    def cache_key(self, index: int) -> Hashable:
        """Equal, also between datasets, only for samples that decode to the same arrays."""
        loader, sample = self._locate(index)
        return loader.cache_key(sample)

    def is_upright(self, index: int) -> bool:
        """Whether the sample is its image as stored, with no turn."""
        loader, sample = self._locate(index)
        return loader.is_upright(sample)

    def identities(self) -> NDArray[np.int64]:
        """Within this process, equal for samples whose files have the same names, lengths and first bytes."""
        return _joined([loader.identities() for loader in self._loaders])

    def image_stamps(self) -> NDArray[np.uint64]:
        """Equal for samples whose first files have one length and one start. 0 where that is not known."""
        lengths, checksums = (
            _joined([getattr(index, name)[:: index.files_per_sample] for index in self.indexes])
            for name in ("file_lengths", "file_checksums")
        )
        return np.where(lengths > 0, lengths.astype(np.uint64) << np.uint64(32) | checksums, np.uint64(0))

    def read(self, index: int) -> Sequence[bytes]:
        """The sample's stored bytes. Raises OSError."""
        loader, sample = self._locate(index)
        return loader.read(sample)

    def read_many(self, indices: NDArray[np.int64]) -> list[Stored | OSError]:
        """As `read`, with little work under the GIL for each sample."""
        if len(self._loaders) == 1:
            return self._loaders[0].read_many(indices)
        parts, stored = np.searchsorted(self._starts, indices, "right") - 1, dict[int, Stored | OSError]()
        for part in set(parts.tolist()):
            (places,) = np.nonzero(parts == part)
            own = self._loaders[part].read_many(indices[places] - self._starts[part])
            stored.update(zip(places.tolist(), own, strict=True))
        return [stored[at] for at in range(len(indices))]

    def stored_bytes(self) -> NDArray[np.int64]:
        """(samples,): about how much reading each gives."""
        return _joined([loader.stored_bytes() for loader in self._loaders])

    def changed_file(self, index: int, stored: Stored) -> str | None:
        """The first of the sample's files whose length or first bytes are not those that were indexed."""
        loader, sample = self._locate(index)
        return loader.changed_file(sample, stored)

    def place(self, index: int, file: int = 0) -> str:
        """One of the sample's files, for messages."""
        loader, sample = self._locate(index)
        return loader.place(sample, file)

    def files(self, index: int) -> list[str]:
        """All of the sample's pixels' files, for messages."""
        loader, sample = self._locate(index)
        return loader.places(sample)

    def decode(self, index: int, stored: Sequence[Data], image: Any = None) -> DecodedSource:
        """`image` is a detection sample's, if that is decoded already. Raises DecodeError."""
        loader, sample = self._locate(index)
        return loader.decode(sample, stored, image)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _digest(arrays: Sequence[NDArray[Any]]) -> str:
    digest = hashlib.sha256(repr([array.shape for array in arrays]).encode())
    for array in arrays:
        digest.update(_bytes_of(array))
    return digest.hexdigest()


def _places(index: Index) -> list[NDArray[Any]]:
    if index.spans is None:
        return [index.files.data, index.versions]
    return [index.files.data, index.versions, index.spans.holders.data, index.spans.table]


def _joined(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _joined_texts(columns: Sequence[Texts]) -> Texts:
    return columns[0] if len(columns) == 1 else Texts.of(chain.from_iterable(columns))


def _joined_classes(indexes: Sequence[Index]) -> ClassList:
    """Those of the training splits come first, and so have the numbers that a join of these gives."""
    lists = [ClassList(index.classes, index.source_class_ids) for index in indexes]
    joined = merge_classes(
        [own.first(index.training_classes) for own, index in zip(lists, indexes, strict=True)]
    )
    return functools.reduce(ClassList.followed_by, lists, joined)


def _agreed(lists: Sequence[list[str]]) -> list[str]:
    """The longest of these lists of semantic classes, if the others are its start."""
    longest = max(lists, key=len)
    for names in lists:
        for label, (ours, theirs) in enumerate(zip(names, longest, strict=False)):
            if ours.casefold() != theirs.casefold():
                cause = f"label {label} is {quoted(ours)} in one dataset, but {quoted(theirs)} in another"
                raise DatasetError(f"{cause}; give the feed `classes`, which numbers both by their names")
    return longest


def _unique(names: Texts) -> Texts:
    """A name's repeats become name#2, name#3 and so on."""
    hashes = np.sort(np.fromiter(map(hash, names), np.int64, len(names)))
    if (hashes[1:] != hashes[:-1]).all():
        return names
    unique: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for name in names:
        candidate = name
        while candidate in unique:
            repeats[name] = repeats.get(name, 1) + 1
            candidate = f"{name}#{repeats[name]}"
        unique[candidate] = None
    return Texts.of(unique)


def _renumbered_boxes(indexes: Sequence[Index], classes: ClassList) -> Boxes:
    by_name = ClassList(classes.names)
    tables = [np.array([0, *map(by_name.label_of, index.classes)], np.int32) for index in indexes]
    labels = [table[index.boxes.labels] for table, index in zip(tables, indexes, strict=True)]
    if len(indexes) == 1:
        return dataclasses.replace(indexes[0].boxes, labels=labels[0])
    return join_boxes([index.boxes for index in indexes], labels)
