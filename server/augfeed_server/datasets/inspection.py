"""Reads and decodes all of a source, to list everything that is wrong with it."""

from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from augfeed_augment.labels import FIELDS, LABEL_KINDS
from augfeed_server.datasets.decode.jpeg_damage import damaged_jpegs
from augfeed_server.datasets.decode.loading import BadFile, SampleLoader, files_of
from augfeed_server.datasets.labels.columns import labelled
from augfeed_server.datasets.labels.fields import has_value
from augfeed_server.datasets.labels.plane_statistics import PlaneStatistics

from .codes import Code
from .dataset import Dataset
from .disk import Disk
from .opening import Purpose, index_source
from .options import Source
from .problems import Problem

_CHUNK = 1024  # samples handed to the pool at once, which bounds its queue and the wait after Ctrl-C


class Inspection:
    """The labels and headers are read at once, and afresh; `decode_all` reads the rest."""

    def __init__(self, source: Source, purpose: Purpose, state_dir: Path | None = None) -> None:
        disk, purpose = Disk(state_dir), replace(purpose, kinds=(*LABEL_KINDS, FIELDS.name))
        self._index = disk.reads.watch(source.path, lambda: index_source(source, purpose, disk))
        self.dataset = Dataset([self._index], [lambda kinds: self._index])
        self._files = files_of(self._index, None)
        self.problems, self.books = list(self._index.problems), self._index.books
        self.planes = PlaneStatistics()

    def class_counts(self) -> dict[str, int]:
        counts = np.bincount(self.dataset.boxes.labels, minlength=len(self.dataset.classes))
        return dict(zip(self.dataset.classes[1:], map(int, counts[1:]), strict=True))

    def kind_counts(self) -> dict[str, int]:
        """How many boxes have each of the dataset's per-box kinds of label."""
        columns = self._index.labels.items()
        return {name: int(labelled(LABEL_KINDS[name], column).sum()) for name, column in columns}

    def field_counts(self) -> dict[str, int]:
        """How many boxes have each of the fields that a job can ask for."""
        columns = self._index.fields.items()
        return {name: int(has_value(column).sum()) for name, column in columns if not isinstance(column, str)}

    def size_counts(self) -> Counter[tuple[int, int]]:
        rows = enumerate(self.dataset.sizes.tolist())
        return Counter((height, width) for at, (height, width) in rows if at not in self._index.unreadable)

    def decode_all(self, workers: int, advance: Callable[[], None]) -> None:
        samples = range(len(self.dataset.names))
        with ThreadPoolExecutor(workers) as pool:
            for start in samples[::_CHUNK]:
                for problems in pool.map(self._decode, samples[start : start + _CHUNK]):
                    self.problems += problems
                    advance()

    def _decode(self, sample: int) -> list[Problem]:
        problems: list[Problem] = []
        if sample in self._index.unreadable:
            return problems
        loader = SampleLoader(self._index, self._files, problems.append, LABEL_KINDS)
        try:
            self.planes.add(loader.decode(sample, stored := loader.read(sample)).labels)
            problems += damaged_jpegs(stored, partial(loader.place, sample))
        except BadFile as error:
            problems.append(error.problem)
        except OSError as error:
            file = error.filename or loader.place(sample)
            problems.append(Problem(file, f"cannot be read: {error.strerror or error}", Code.UNREADABLE))
        return problems
