"""Reads and decodes the samples of one index."""

from collections.abc import Callable, Collection, Hashable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import LABEL_KINDS, TRUTH_OF
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.index.index import FIRST, MASK, RIGHT_TRUTH, SECOND, TRUTH, Index
from augfeed_server.datasets.problems import DecodeError, Problem
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.files import Files
from augfeed_server.storage.spans import SpannedFiles
from augfeed_server.storage.store import Extents, IndexedFiles
from augfeed_server.system.tuples import named_rows

from .headers import CHECKED_BYTES, Data, FormatError, checksum_of
from .images import Wanted, decode_image
from .planes import decode_plane
from .records import decode_annotated_record, decode_pair_record, open_records
from .shrinking import shrink_image, shrink_plane, shrink_truth
from .source import DecodedSource, Stored
from .truth import NEGATED, Planes, decode_truth, finish_truth, forget_masked

_RECORD_BYTES_PER_PIXEL = {"detection": 1, "stereo": 8, "flow": 10}  # an index has no lengths of records


class BadFile(DecodeError):
    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


def files_of(index: Index, disk_cache: DiskCache | None) -> IndexedFiles:
    if index.database:
        return open_records(index.database.path)
    return SpannedFiles(index.spans, disk_cache) if index.spans else Files()


class SampleLoader:
    """Reads the images, the task's own labels, and the files of these per-pixel kinds."""

    def __init__(
        self,
        index: Index,
        files: IndexedFiles,
        on_repair: Callable[[Problem], None],
        kinds: Collection[str] = (),
    ) -> None:
        self._index = index
        self._on_repair = on_repair
        self._files = files
        unwanted = LABEL_KINDS.keys() - kinds - {index.task, *(truth.name for truth in TRUTH_OF.values())}
        self._skipped = [role for role, name in enumerate(index.roles) if name in unwanted]
        self._roles = [role for role, name in enumerate(index.roles) if name not in unwanted]
        read = [index.roles[role] for role in self._roles]
        rules = index.rules, index.rules.flow_scale, index.plane_rules, index.image_rules.bits
        self._decoding = repr((index.task, read, *rules, index.database))

    def cache_key(self, sample: int) -> Hashable:
        index = self._index
        contents = index.checksums.item(sample), index.versions.item(sample), index.orientations.item(sample)
        return self._decoding, *contents, *index.decoded_sizes[sample].tolist(), *index.files_of(sample)

    def is_upright(self, sample: int) -> bool:
        return self._index.orientations.item(sample) == 1

    def identities(self) -> NDArray[np.int64]:
        index = self._index
        names = (file.rpartition("/")[2] for file in islice(index.files, 0, None, index.files_per_sample))
        return np.fromiter(map(hash, zip(names, index.checksums.tolist(), strict=True)), np.int64)

    def read(self, sample: int) -> Sequence[bytes]:
        """The bytes of each of the sample's files; empty for one that it lacks or that is not wanted."""
        if sample in self._index.unreadable:
            return ()
        if isinstance(stored := self.read_many(np.array([sample]))[0], OSError):
            raise stored
        return [file.tobytes() for file in stored.files]

    def read_many(self, samples: NDArray[np.int64]) -> list[Stored | OSError]:
        index, roles = self._index, self._roles
        rows = (
            samples
            if index.files_per_sample == 1
            else np.ravel(samples[:, None] * index.files_per_sample + roles)
        )
        buffers, addresses, digests, errors = self._files.read(
            Extents(index.files, rows, index.file_lengths[rows].astype(np.int64))
        )
        width = len(roles)
        files, hashes = [buffers[at::width] for at in range(width)], digests.reshape(-1, width).tolist()
        for role in self._skipped:
            files.insert(role, [np.empty(0, np.uint8)] * len(samples))
            for own in hashes:
                own.insert(role, 0)
        stored: list[Stored | OSError] = [
            *named_rows(Stored, zip(*files, strict=True), hashes, addresses[::width].tolist())
        ]
        for at, error in errors.items():
            if samples.item(at // width) not in index.unreadable:  # `decode` gives the index's reason
                stored[at // width] = error
        return stored

    def stored_bytes(self) -> NDArray[np.int64]:
        index = self._index
        if index.database:
            return np.asarray(index.sizes.prod(axis=1, dtype=np.int64) * _RECORD_BYTES_PER_PIXEL[index.task])
        lengths = index.file_lengths.reshape(-1, index.files_per_sample)[:, self._roles]
        return np.asarray(lengths.sum(axis=1, dtype=np.int64))

    def changed_file(self, sample: int, stored: Stored) -> str | None:
        index = self._index
        if index.database or sample in index.unreadable:
            return None
        for role, file in enumerate(stored.files):
            row = sample * len(stored.files) + role
            if role in self._skipped:
                continue
            if checksum_of(file[:CHECKED_BYTES].data, len(file)) != index.file_checksums.item(row):
                return self._files.place(index.files[row])
        return None

    def decode(self, sample: int, stored: Sequence[Data], image: Any = None) -> DecodedSource:
        """`image` is a detection sample's, if that is decoded already."""
        index = self._index
        if sample in index.unreadable:
            raise BadFile(index.unreadable[sample])
        if index.task in TRUTH_OF and not index.database:
            return self._decode_pair(sample, stored)
        wanted = self._wanted(sample, FIRST)
        try:
            if index.task not in TRUTH_OF:
                if image is None and index.database:
                    image = decode_annotated_record(bytes(stored[FIRST]), wanted)
                elif image is None:
                    image = decode_image(stored[FIRST], wanted)
                return DecodedSource((image,), self._decode_planes(sample, stored, wanted))
            assert index.database
            images, truth = decode_pair_record(bytes(stored[FIRST]), wanted.size, index.database)
            images = tuple(shrink_image(image, wanted.size, 1, wanted.decoded_size) for image in images)
            if truth is None:
                return DecodedSource(images)
            self._finish(truth, sample, FIRST)
            return DecodedSource(images, {index.roles[TRUTH]: shrink_truth(truth, wanted.decoded_size)})
        except FormatError as error:
            raise self._bad_file(sample, FIRST, error) from None

    def _decode_planes(self, sample: int, stored: Sequence[Data], wanted: Wanted) -> dict[str, NDArray[Any]]:
        planes = {}
        for role in self._roles[1:]:
            if self._index.files_of(sample)[role]:
                kind = LABEL_KINDS[self._index.roles[role]]
                try:
                    plane = decode_plane(kind, stored[role], wanted.size, self._index.plane_rules)
                except FormatError as error:
                    raise self._bad_file(sample, role, error) from None
                planes[kind.name] = shrink_plane(plane, wanted.decoded_size)
        return planes

    def _wanted(self, sample: int, role: int) -> Wanted:
        index = self._index
        return Wanted(
            (index.sizes.item(sample, 0), index.sizes.item(sample, 1)),
            (index.decoded_sizes.item(sample, 0), index.decoded_sizes.item(sample, 1)),
            index.orientations.item(sample),
            index.image_rules.bits,
            lambda repair: self._on_repair(
                Problem(
                    self.place(sample, role),
                    repair,
                    Code.IMAGE_RANGE if role in (FIRST, SECOND) else Code.TRUTH_SCALE,
                )
            ),
        )

    def _decode_pair(self, sample: int, stored: Sequence[Data]) -> DecodedSource:
        files, rules = self._index.files_of(sample), self._index.rules
        images, truths = [], {}
        role = FIRST
        try:
            for role in (FIRST, SECOND):
                images.append(decode_image(stored[role], self._wanted(sample, role)))
            for role in (TRUTH, RIGHT_TRUTH) if stored[RIGHT_TRUTH] else (TRUTH,):
                if files[role]:
                    wanted = self._wanted(sample, role)
                    truths[role] = decode_truth(stored[role], wanted.size, rules, wanted.note)
                    self._finish(truths[role], sample, role)
            role = MASK
            if files[MASK] and truths:
                forget_masked(truths[TRUTH], stored[MASK], rules)
        except FormatError as error:
            raise self._bad_file(sample, role, error) from None
        roles, size = self._index.roles, images[0].shape[:2]
        return DecodedSource(
            tuple(images), {roles[role]: shrink_truth(each, size) for role, each in truths.items()}
        )

    def _finish(self, truth: Planes, sample: int, role: int) -> None:
        if finish_truth(truth, self._index.rules, right_view=role == RIGHT_TRUTH):
            self._on_repair(Problem(self.place(sample, role), NEGATED, Code.TRUTH_SCALE))

    def _bad_file(self, sample: int, role: int, error: FormatError) -> BadFile:
        return BadFile(Problem(self.place(sample, role), str(error), Code.UNREADABLE))

    def place(self, sample: int, role: int = FIRST) -> str:
        """A file's path or a record's key, for messages."""
        return self._files.place(self._index.files_of(sample)[role])

    def places(self, sample: int) -> list[str]:
        return [self._files.place(file) for file in self._index.files_of(sample) if file]
