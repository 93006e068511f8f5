"""What another split must know of the training split: its class numbers, and which samples it holds."""

import os
from dataclasses import replace
from pathlib import Path

from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Faulty, Listing, Reader, Request

from .splits import renamed_split, split_kind

_HELD_OUT = ("val", "test")


def training_listing(reader: Reader, request: Request, listing: Listing) -> Listing | None:
    """What a training feed would list, skimmed. None if that is this request, or is not to be had."""
    asked = replace(request, split=None, training=True, problems=[], splits=[], skimming=True, extras=())
    if len(request.splits) < 2 and (sibling := _sibling(asked)):
        asked = sibling
    elif request.training and request.split is None:
        return None
    elif len(request.splits) < 2 and request.split is None:
        named = (*request.splits, request.path.name, request.labels.name if request.labels else "")
        if any(split_kind(name) in _HELD_OUT for name in named):
            return None
        if request.splits:  # a reader that picks none may still list other samples for training
            return listing
    try:
        training = reader.read(asked)
    except Fault as fault:
        if listing.task == "detection" and "train" in map(split_kind, request.splits[1:]):
            request.note(fault.file, f"classes numbered without the training split: {fault.cause}")
        return None
    return training if training.task == listing.task else None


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


def note_shared_samples(listing: Listing, training: Listing, request: Request) -> None:
    """For a test feed, or a split that is meant for testing."""
    selects = request.data_param
    if selects.preselection_file or selects.HasField("range_start") or selects.HasField("range_end"):
        return  # the two phases have a data_param each
    if request.training and split_kind(request.split or "") not in _HELD_OUT:
        return
    if listing.database != training.database:
        return
    if listing.task == "detection" and not any(getattr(entry, "boxes", ()) for entry in listing.entries):
        return  # images for prediction, on which nothing is trained or scored
    trained = set(_images(training))
    if shared := [files for files in _images(listing) if files in trained]:
        count = f"{len(shared):,} of the {counted(len(listing.entries), 'test sample')}"
        cause = "are the same that training on this dataset takes, unless --split or --include parts them"
        request.note(request.labels or request.path, f"{count} {cause}")


def _images(listing: Listing) -> list[tuple[str, ...]]:
    entries = (entry for entry in listing.entries if not isinstance(entry, Faulty))
    return [tuple(os.fspath(file or "") for file in entry.files[:2]) for entry in entries]
