"""Indexes joined into the dataset that the server sees."""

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

from augfeed_augment.program import Extra, Keypoints, Masks
from augfeed_server.datasets.decode.loading import SampleLoader, files_of
from augfeed_server.datasets.decode.source import DecodedSource, Stored
from augfeed_server.datasets.index.classes import ClassList, merge_classes
from augfeed_server.datasets.index.index import RIGHT_TRUTH, Index
from augfeed_server.datasets.labels.boxes import Boxes, join_boxes
from augfeed_server.datasets.labels.extras import Extras, Reopen
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.texts import Texts
from augfeed_server.system.text import printable

from .problems import DatasetError, Problem, counted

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
        self._extras = Extras(indexes, reopeners)
        self.extras = self._extras.offered
        self._digests: dict[Extra, str] = {}
        self.has_right_truth = self.task == "stereo" and all(
            index.files.lengths()[RIGHT_TRUTH :: index.files_per_sample].all() for index in indexes
        )
        self.summary = self._summary(indexes)
        self.fingerprint = self._fingerprint(indexes)
        self._places = [array for index in indexes for array in _places(index)]
        self._starts = [0, *accumulate(len(index.names) for index in indexes[:-1])]
        self.part_starts = np.array([*self._starts, len(self.sizes)])  # each source's first, and the end
        self.part_titles = [printable(index.title) for index in indexes]
        self._loaders = [
            SampleLoader(index, files_of(index, disk_cache), self._warn_once) for index in indexes
        ]
        self._warned: set[str] = set()

    def _summary(self, indexes: Sequence[Index]) -> str:
        parts = [" + ".join(index.title for index in indexes), counted(len(self.names), "sample")]
        parts.append(counted(len(self.classes) - 1, "class") if self.task == "detection" else self.task)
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
        return _digest(self._places)

    def masks(self) -> Masks:
        """The first call reads them, which may take as long as indexing did. Raises DatasetError."""
        return self._extras.masks()

    def keypoints(self) -> Keypoints:
        """As `masks`."""
        return self._extras.keypoints()

    def digest(self, extras: Collection[Extra] = ()) -> str:
        """Covers what `fingerprint` does not: `crowds`, `sparse` and these extras, which it reads."""
        for extra in set(extras) - set(self._digests):
            self._digests[extra] = _digest(self.masks() if extra == "masks" else self.keypoints())
        parts = [_digest([self.crowds, self.sparse]), *(self._digests[extra] for extra in sorted(extras))]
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

    def read(self, index: int, *, right_truth: bool = False) -> Sequence[bytes]:
        """The sample's stored bytes. Raises OSError."""
        loader, sample = self._locate(index)
        return loader.read(sample, right_truth=right_truth)

    def read_many(self, indices: NDArray[np.int64], *, right_truth: bool) -> list[Stored | OSError]:
        """As `read`, with little work under the GIL for each sample."""
        if len(self._loaders) == 1:
            return self._loaders[0].read_many(indices, right_truth=right_truth)
        parts, stored = np.searchsorted(self._starts, indices, "right") - 1, dict[int, Stored | OSError]()
        for part in set(parts.tolist()):
            (places,) = np.nonzero(parts == part)
            own = self._loaders[part].read_many(indices[places] - self._starts[part], right_truth=right_truth)
            stored.update(zip(places.tolist(), own, strict=True))
        return [stored[at] for at in range(len(indices))]

    def stored_bytes(self, *, right_truth: bool) -> NDArray[np.int64]:
        """(samples,): about how much reading each gives."""
        return _joined([loader.stored_bytes(right_truth=right_truth) for loader in self._loaders])

    def changed_file(self, index: int, stored: Stored) -> str | None:
        """The first of the sample's files whose length or first bytes are not those that were indexed."""
        loader, sample = self._locate(index)
        return loader.changed_file(sample, stored)

    def place(self, index: int, file: int = 0) -> str:
        """One of the sample's files, for messages."""
        loader, sample = self._locate(index)
        return loader.place(sample, file)

    def decode(self, index: int, stored: Sequence[bytes]) -> DecodedSource:
        """Raises DecodeError."""
        loader, sample = self._locate(index)
        return loader.decode(sample, stored)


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
