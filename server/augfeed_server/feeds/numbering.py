"""The numbers that a job gives to a dataset's classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import PLANE_OF
from augfeed_server.datasets import Dataset, printable
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import quoted, some
from augfeed_server.system.errors import SetupError


class Numbering(NamedTuple):
    classes: list[str]  # the name of each of the job's labels
    source_class_ids: list[str]
    labels: NDArray[np.int64]  # the job's label for each of the dataset's, or -1 if it has none
    background: bool  # whether the job's label 0 is the background

    @property
    def is_the_datasets(self) -> bool:
        return np.array_equal(self.labels, np.arange(len(self.classes)))


def numbering_of(dataset: Dataset, classes: Sequence[str] = (), *, background: bool = True) -> Numbering:
    """`classes` has the name of each of the job's labels, from 0. By default they are the dataset's."""
    if dataset.task in PLANE_OF and not classes:  # label maps keep their stored numbers
        return Numbering(dataset.classes, dataset.source_class_ids, np.arange(len(dataset.classes)), False)
    if dataset.task != "detection" and (classes or not background):
        way = "; the feeder's --classes renumbers its labels" * (dataset.task == "semantic")
        raise SetupError(f"classes and background are for detection, but this is {dataset.task} data{way}")
    first = int(background)  # the job's first label that is a class
    if not classes:
        names, ids = dataset.classes[1 - first :], dataset.source_class_ids[1 - first :]
        return Numbering(names, ids, np.arange(len(dataset.classes)) - (1 - first), background)
    names = [*map(printable, classes)]
    known = ClassList(names[first:])
    found = [known.label_of(name) for name in dataset.classes[1:]]
    labels = np.array([first - 1, *(label - 1 + first if label else -1 for label in found)])
    ids = [""] * first + names[first:]
    used = np.unique(dataset.boxes.labels).tolist()
    # Of two classes that differ only in case, the one with boxes gives the id.
    for own in [*range(1, len(labels)), *used]:
        if labels[own] >= 0:
            ids[labels[own]] = dataset.source_class_ids[own]
    if missing := [dataset.classes[own] for own in used if labels[own] < 0]:
        raise SetupError(
            f"classes lacks {some(missing, 12)}, of which the dataset has boxes: add each, "
            "spelt as the dataset does, in place of the model's name for it if that is another"
        )
    for name in (names[labels[own]] for own in used):
        if known.names.count(name) > 1:
            raise SetupError(f"classes gives {quoted(name)} more than one label: keep one")
    return Numbering(names, ids, labels, background)
