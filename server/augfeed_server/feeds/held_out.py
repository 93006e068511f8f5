"""The validation split of a training feed's datasets, which is opened when a job first asks for it."""

import dataclasses
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import Dataset, DatasetError, Source
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.reads import in_background
from augfeed_server.feeds.data import FeedData
from augfeed_server.sources.errors import PendingError
from augfeed_server.system.errors import SetupError

_TRAINING_WORD = re.compile(r"(?<![a-z])(trainval|training|train)(?![a-z])", re.IGNORECASE)
_WAIT_SECONDS = 2


class UnusableSplitError(SetupError):
    pass


class HeldOut:
    """Any thread may use it."""

    def __init__(self, open_data: Callable[[], FeedData | None] = lambda: None) -> None:
        self._open_data, self._lock = open_data, threading.Lock()
        self._opening: Future[FeedData | None] | None = None

    def get(self, seconds: float | None = _WAIT_SECONDS) -> FeedData | None:
        """None if there is no such split. Other jobs wait for this, so it soon raises PendingError."""
        with self._lock:
            opening = self._opening = self._opening or in_background(self._open_data)
        if not wait([opening], seconds).done:
            raise PendingError("the validation split is still being indexed")
        if error := opening.exception():
            self._opening = None  # the next job may find its files mended
            if isinstance(error, DatasetError):
                raise UnusableSplitError(
                    f"the validation split cannot be served: {error}. Mend it, or hold out a subset"
                ) from error
        return opening.result()

    @property
    def opened(self) -> FeedData | None:
        opening = self._opening
        return opening.result() if opening and opening.done() and not opening.exception() else None

    def is_like(self, other: "HeldOut") -> bool:
        """Whether the other has the same samples, as far as any job has looked."""
        if self._opening is None:
            return True
        try:
            ours, theirs = self.get(None), other.get(None)
        except (SetupError, OSError):
            return False
        return ours.is_like(theirs) if ours and theirs else ours is theirs


def validation_split(
    sources: Sequence[Source],
    training: Dataset,
    open_for_test: Callable[[Sequence[Source]], Dataset],
    state_dir: Path,
) -> Dataset | None:
    """Of those sources that have one, joined, and with training's class numbers."""
    trained, found = training.identities(), list[tuple[Source, Dataset]]()
    for source in sources:
        candidate = _for_test(source, Disk(state_dir))
        is_new = all(candidate != known for known, _ in found)
        if is_new and _is_held_out(dataset := open_for_test([candidate]), trained):
            found.append((candidate, dataset))
    if not found:
        return None
    joined = found[0][1] if len(found) == 1 else open_for_test([source for source, _ in found])
    return joined.numbered_like(training)


def _for_test(source: Source, disk: Disk) -> Source:
    """A split that is given by its path has the others beside it, as export/train has export/valid."""
    whole = dataclasses.replace(source, split=None, include=None)
    for word in ("val", "valid", "validation", "test"):
        path, labels = _beside(source.path, word, disk), source.labels and _beside(source.labels, word, disk)
        is_split = source.labels and _TRAINING_WORD.search("/".join(source.labels.parts[-2:]))
        if labels != source.labels if is_split else path != source.path:
            return dataclasses.replace(whole, path=path, labels=labels)
    return whole


def _beside(path: Path, word: str, disk: Disk) -> Path:
    """With this word for training's in its last two names, if there is such a file or folder."""

    def in_its_case(old: re.Match[str]) -> str:
        return word.upper() if old[0].isupper() else word.title() if old[0].istitle() else word

    folder, name = (_TRAINING_WORD.sub(in_its_case, part) for part in (path.parent.name, path.name))
    for found in (path.parent / name, path.parent.parent / folder / name):
        if found != path and (disk.is_folder(found.absolute()) or disk.is_file(found.absolute())):
            return found
    return path


def _is_held_out(dataset: Dataset, trained: NDArray[np.int64]) -> bool:
    """A dataset without splits gives training's samples again, and some splits have no labels."""
    own = dataset.identities()
    has_labels = dataset.task != "detection" or len(dataset.boxes.labels) > 0
    return has_labels and 2 * int(np.isin(own, trained).sum()) <= min(len(own), len(trained))
