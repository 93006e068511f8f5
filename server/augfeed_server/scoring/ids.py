"""COCO's ids for a dataset's images and classes. They are the dataset's own wherever those tell all apart."""

import re
from collections.abc import Sequence

import numpy as np

from augfeed_server.datasets import Dataset

Id = int | str

_INTEGER = re.compile("0|-?[1-9][0-9]*")  # a VOC stem such as 000005 is none


def image_ids(dataset: Dataset) -> Sequence[Id]:
    """For each sample. If the files give two images one id, as joined datasets may, all count from 1."""
    own = list(dataset.source_ids)
    if len(set(own)) < len(own):
        return range(1, len(own) + 1)
    return list(map(int, own)) if all(map(_INTEGER.fullmatch, own)) else own


def category_ids(dataset: Dataset, extra_names: Sequence[str] = ()) -> list[Id]:
    """For each class after the background, and then for each of some names that the dataset does not have.

    A class that the files lack has its name for an id, or the id of another split. If that has the wrong type
    or is taken, it gets a new one. New numbers are negative, since the files may list classes that are not
    served.
    """
    own = [*dataset.source_class_ids[1:], *extra_names]
    used = (np.unique(dataset.boxes.labels) - 1).tolist()
    if len({own[at] for at in used}) < len(used):  # joined datasets, each with its own numbers
        return [*range(1, len(own) + 1)]
    is_integer = [bool(_INTEGER.fullmatch(text)) for text in own]
    are_integers = all(is_integer[at] for at in used) if used else any(is_integer)
    owners: dict[Id, int] = {}
    for at in [*used, *range(len(own) - len(extra_names))]:
        if is_integer[at] or not are_integers:
            owners.setdefault(int(own[at]) if are_integers else own[at], at)
    ids = {at: id_ for id_, at in owners.items()}
    names = [*dataset.classes[1:], *extra_names]
    for at in sorted(set(range(len(own))) - ids.keys()):
        new: Id = -1 - at if are_integers else names[at]
        while new in owners:
            new = new - 1 if isinstance(new, int) else f"{new}#"
        ids[at], owners[new] = new, at
    return [ids[at] for at in range(len(own))]
