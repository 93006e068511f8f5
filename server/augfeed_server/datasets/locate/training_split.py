"""What another split must know of the training split: its class numbers, its guesses, and its samples."""

import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.entries import Annotated, group_of
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Faulty, Listing, Reader, Request

from .copies import find_copies
from .splits import renamed_split, split_kind

_HELD_OUT = ("val", "test")


class TrainingSplit:
    """Of one request. It is read when it is first asked for, which is after the request's split is picked."""

    def __init__(self, reader: Reader, request: Request) -> None:
        self._reader, self._request = reader, request
        self.is_served = False  # the dataset has one split, which this request takes too

    @cached_property
    def listing(self) -> Listing | None:
        """What a training feed would list, skimmed. None if that is this request, or is not to be had."""
        request = self._request
        asked = request.afresh(split=None, training=True, skimming=True)
        if len(request.splits) < 2 and (sibling := _sibling(asked)):
            asked = sibling
        elif request.training and request.split is None:
            return None
        elif len(request.splits) < 2 and request.split is None:
            named = (*request.splits, request.path.name, request.labels.name if request.labels else "")
            if any(split_kind(name) in _HELD_OUT for name in named):
                return None
            if request.splits:  # a reader that picks none may still list other samples for training
                self.is_served = True
                return None
        try:
            return replace(self._reader.read(asked), guesses=asked.guesses)
        except Fault as fault:
            if "detection" in self._reader.tasks and "train" in map(split_kind, request.splits[1:]):
                message = f"classes numbered without the training split: {fault.cause}"
                request.note(fault.file, message, Code.CLASS_NUMBERS)
            return None


def _sibling(request: Request) -> Request | None:
    """For a split that is given by its path: export/valid lies beside export/train."""
    path, labels = (given and _moved(given, request.disk) for given in (request.path, request.labels))
    assert path
    return (
        None
        if (path, labels) == (request.path, request.labels)
        else replace(request, path=path, labels=labels)
    )


def _moved(path: Path, disk: Disk) -> Path:
    """With the training split's word in its last two names, if there is such a file or folder."""
    for word in ("train", "training", "trainval"):
        folder, name = (renamed_split(part, word) for part in (path.parent.name, path.name))
        for found in (path.parent / name, path.parent.parent / folder / name):
            if found != path and (disk.is_folder(found) or disk.is_file(found)):
                return found
    return path


def note_shared_samples(listing: Listing, training: Listing, request: Request, *, by_path: bool) -> None:
    """For a test feed, or a split that is meant for testing. Without `by_path`, only copies are reported."""
    selects = request.data_param
    if selects.preselection_file or selects.HasField("range_start") or selects.HasField("range_end"):
        return  # the two phases have a data_param each
    if request.training and split_kind(request.split or "") not in _HELD_OUT:
        return
    if listing.database != training.database:
        return
    if listing.task == "detection" and not any(getattr(entry, "boxes", ()) for entry in listing.entries):
        return  # images for prediction, on which nothing is trained or scored
    own, trained = _images(listing), dict.fromkeys(_images(training))
    whole = counted(len(listing.entries), "test sample")
    if by_path and (shared := sum(files in trained for files in own)):
        cause = "are the same that training on this dataset takes, unless --split or --include parts them"
        message = f"{shared:,} of the {whole} {cause}"
        request.note(request.labels or request.path, message, Code.SHARED_WITH_TRAINING, shared)
    photos = set(_photos(training)) if listing is not training else set()
    if altered := [photo for photo in _photos(listing) if photo in photos]:
        message = f"{len(altered):,} of the {whole} are copies of training photos, such as {altered[0]}"
        request.note(request.labels or request.path, message, Code.SHARED_WITH_TRAINING, len(altered))
    others = [files[0] for files in own if files not in trained and not listing.database]
    if others and (copies := find_copies(others, [files[0] for files in trained], request.disk)):
        file, original = next(iter(copies.items()))
        message = f"the same bytes as {original} of the training split: {len(copies):,} of the {whole}"
        request.note(file, message, Code.SHARED_WITH_TRAINING, len(copies))


def _photos(listing: Listing) -> list[str]:
    """Those that its images are altered copies of, by their names."""
    entries = (entry for entry in listing.entries if isinstance(entry, Annotated) and not entry.group)
    return list(filter(None, map(group_of, entries)))


def _images(listing: Listing) -> list[tuple[str, ...]]:
    entries = (entry for entry in listing.entries if not isinstance(entry, Faulty))
    return [tuple(os.fspath(file or "") for file in entry.files[:2]) for entry in entries]
