"""COCO's ids for a dataset's images and classes. They are the dataset's own wherever those tell all apart."""

import re
from collections.abc import Sequence

import numpy as np

from augfeed_server.datasets import Dataset
from augfeed_server.feeds.numbering import Numbering

Id = int | str

_INTEGER = re.compile("0|-?[1-9][0-9]*")  # a VOC stem such as 000005 is none


def image_ids(dataset: Dataset) -> Sequence[Id]:
    """For each sample. If the files give two images one id, as joined datasets may, all count from 1."""
    own = list(dataset.source_ids)
    if len(set(own)) < len(own):
        return range(1, len(own) + 1)
    return list(map(int, own)) if all(map(_INTEGER.fullmatch, own)) else own


def category_ids(dataset: Dataset, numbering: Numbering) -> dict[int, Id]:
    """For each of the job's labels but the background.

    A class that the files lack has its name for an id, or the id of another split. If that has the wrong type
    or is taken, it gets a new one. New numbers are negative, since the files may list classes that are not
    served.
    """
    own, labels = numbering.source_class_ids, range(numbering.background, len(numbering.classes))
    used = np.unique(numbering.labels[dataset.boxes.labels]).tolist()
    if len({own[label] for label in used}) < len(used):  # joined datasets, each with its own numbers
        return {label: number for number, label in enumerate(labels, 1)}
    known = [label for label in numbering.labels[1:].tolist() if label >= 0]
    integers = {label for label in known if _INTEGER.fullmatch(own[label])}
    are_integers = integers.issuperset(used) if used else bool(integers)
    owners: dict[Id, int] = {}
    for label in [*used, *known]:
        if label in integers or not are_integers:
            owners.setdefault(int(own[label]) if are_integers else own[label], label)
    ids = {label: id_ for id_, label in owners.items()}
    for label in (label for label in labels if label not in ids):
        new: Id = -1 - label if are_integers else numbering.classes[label]
        while new in owners:
            new = new - 1 if isinstance(new, int) else f"{new} {label}"
        ids[label], owners[new] = new, label
    return {label: ids[label] for label in labels}
