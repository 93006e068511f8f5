"""Reads and decodes the samples of one index."""

from collections.abc import Callable, Hashable, Sequence

from .headers import FormatError
from .images import decode_image
from .index import FIRST, MASK, RIGHT_TRUTH, SECOND, TRUTH, Index
from .model import Sample, SampleError
from .problems import Problem
from .records import decode_annotated_record, decode_pair_record, open_records
from .truth import NEGATED, Planes, decode_truth, finish_truth, forget_masked


class BadFile(SampleError):
    def __init__(self, problem: Problem) -> None:
        super().__init__(str(problem))
        self.problem = problem


class SampleLoader:
    def __init__(self, index: Index, on_repair: Callable[[Problem], None]) -> None:
        self._index = index
        self._on_repair = on_repair
        self._records = open_records(index.database.path) if index.database else None
        self._decoding = repr((index.task, index.rules, index.database))

    def cache_key(self, sample: int) -> Hashable:
        index = self._index
        contents = index.checksums.item(sample), index.orientations.item(sample)
        return self._decoding, *contents, *index.files_of(sample)

    def is_upright(self, sample: int) -> bool:
        return self._index.orientations.item(sample) == 1

    def read(self, sample: int, *, right_truth: bool = False) -> Sequence[bytes]:
        """The bytes of each of the sample's files; empty for one that it lacks or that is not wanted."""
        if sample in self._index.unreadable:
            return ()
        files = self._index.files_of(sample)
        if self._records:
            return (self._records.get(files[FIRST]),)
        if len(files) > RIGHT_TRUTH and not right_truth:
            files[RIGHT_TRUTH] = ""
        return [_read_file(file) if file else b"" for file in files]

    def decode(self, sample: int, stored: Sequence[bytes]) -> Sample:
        index = self._index
        if sample in index.unreadable:
            raise BadFile(index.problems[index.unreadable[sample]])
        size = index.sizes.item(sample, 0), index.sizes.item(sample, 1)
        if index.task != "detection" and not index.database:
            return self._decode_pair(sample, stored, size)
        try:
            if index.task == "detection":
                decode = decode_annotated_record if index.database else decode_image
                return Sample((decode(stored[FIRST], size, index.orientations.item(sample)),))
            assert index.database
            pair = decode_pair_record(stored[FIRST], size, index.database)
            if pair.truth is not None:
                self._finish(pair.truth, sample, FIRST)
            return pair
        except FormatError as error:
            raise self._bad_file(sample, FIRST, error) from None

    def _decode_pair(self, sample: int, stored: Sequence[bytes], size: tuple[int, int]) -> Sample:
        files, rules = self._index.files_of(sample), self._index.rules
        images, truths = [], {}
        role = FIRST
        try:
            for role in (FIRST, SECOND):
                images.append(decode_image(stored[role], size))
            for role in (TRUTH, RIGHT_TRUTH) if stored[RIGHT_TRUTH] else (TRUTH,):
                if files[role]:
                    truths[role] = decode_truth(stored[role], size, rules)
                    self._finish(truths[role], sample, role)
            role = MASK
            if files[MASK] and truths:
                forget_masked(truths[TRUTH], stored[MASK], rules)
        except FormatError as error:
            raise self._bad_file(sample, role, error) from None
        return Sample(tuple(images), truths.get(TRUTH), truths.get(RIGHT_TRUTH))

    def _finish(self, truth: Planes, sample: int, role: int) -> None:
        if finish_truth(truth, self._index.rules, right_view=role == RIGHT_TRUTH):
            self._on_repair(Problem(self.place(sample, role), NEGATED, "repaired"))

    def _bad_file(self, sample: int, role: int, error: FormatError) -> BadFile:
        return BadFile(Problem(self.place(sample, role), str(error), "unreadable"))

    def place(self, sample: int, role: int = FIRST) -> str:
        """A file's path or a record's key, for messages."""
        file = self._index.files_of(sample)[role]
        return self._records.place(file) if self._records else file


def _read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123 - no Path is made for each sample
        return stream.readall()
