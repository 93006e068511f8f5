"""Makes a test feed go with the training feeds of its feeder."""

import logging
from collections.abc import Mapping

import numpy as np

from augfeed_server.datasets import Dataset, printable
from augfeed_server.system.errors import SetupError

log = logging.getLogger(__name__)


def beside_training(
    name: str, dataset: Dataset, training: Mapping[str, Dataset], *, is_fixed: bool
) -> Dataset:
    """The dataset with training's class numbers. `training` is by the feeds' names.

    It is refused if it clashes with them, and its classes are fixed or it could go with several.
    """
    alike = {feed: other for feed, other in training.items() if other.task == dataset.task}
    identities = dataset.identities() if alike else ()
    for feed, other in alike.items():
        if shared := int(np.isin(identities, other.identities()).sum()):
            message = "test feed %s: %s of its %s samples are the same as those of the training feed %s"
            log.warning(message, name, f"{shared:,}", f"{len(identities):,}", feed)
    in_common = {feed: _shared_classes(dataset, other) for feed, other in alike.items()}
    most = max(in_common.values(), default=0)
    nearest = {feed: other for feed, other in alike.items() if in_common[feed] == most > 0}
    clashes = {feed: _clash(dataset, other) for feed, other in nearest.items()}
    if not (clashes and all(clashes.values())):
        return dataset
    feed, clash = next(iter(clashes.items()))
    # That feed may be another project's, with a class or two in common, so its numbers are not taken.
    if most <= (len(dataset.classes) - 1) / 2:
        advice = "if they belong together, give both the same `classes`"
        log.warning("test feed %s: %s in the training feed %s; %s", name, clash, feed, advice)
        return dataset
    if is_fixed or any(other.classes != nearest[feed].classes for other in nearest.values()):
        raise SetupError(f"{clash} in the training feed {feed}: give both the same `classes`")
    log.warning("test feed %s takes the class numbers of the training feed %s", name, feed)
    return dataset.numbered_like(nearest[feed])


def _shared_classes(dataset: Dataset, other: Dataset) -> int:
    return len({*map(str.casefold, dataset.classes[1:])} & {*map(str.casefold, other.classes[1:])})


def _clash(dataset: Dataset, other: Dataset) -> str | None:
    """A class that has another number there, or a number that is another class's."""
    theirs = {name.casefold(): label for label, name in enumerate(other.classes)}
    for label, name in enumerate(dataset.classes):
        if other.classes[label : label + 1] == [name]:
            continue
        if (there := theirs.get(name.casefold())) not in (None, label):
            return printable(f"class {name!r} has the number {label}, but {there}")
        if there is None and label < len(other.classes):
            return printable(f"the number {label} is class {name!r}, but {other.classes[label]!r}")
    return None
