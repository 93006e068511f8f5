"""Enters each entry of a listing, with its label files and objects, into the account."""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets.codes import Code, Unit
from augfeed_server.datasets.entries import Annotated, Entry, Faulty, Listing, Pair
from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.datasets.locate.splits import split_kind
from augfeed_server.datasets.problems import Fault, Problem, counted
from augfeed_server.datasets.reader import Request

from .census import PHOTO_SUFFIXES, label_files_of, own_label_files
from .classes import ClassList
from .vetting import Vetted, dropped_objects

_FEWEST_IN_A_CORNER = 20


def book_others(entries: Sequence[Entry], included: Sequence[Entry], request: Request) -> None:
    """What an `include` file leaves out is another split."""
    if len(included) == len(entries):
        return
    kept = set(map(id, included))
    for entry in entries:
        if id(entry) not in kept:
            request.account.other_splits.update(_contents(entry))


def book_faulty(entry: Entry, fault: Fault, request: Request) -> None:
    refuses = request.options.choice("faulty_samples") == "error"
    message = fault.cause if refuses else f"faulty sample left out: {fault.cause}"
    request.account.add(
        Problem(fault.file, message, Code.FAULTY_SAMPLE, 1, refuses), with_it=_contents(entry)
    )


def book_served(entry: Annotated | Pair, sample: Vetted, request: Request) -> None:
    account = request.account
    account.served["image"] += 1
    if isinstance(entry, Annotated):
        for code, message, amount, class_name in sample.notes:
            account.add(Problem(os.fspath(entry.label_file), message, code, amount), class_name)
        if not sample.size:  # its boxes cannot be placed, and its file is reported as unreadable
            lost = len(entry.boxes) - dropped_objects(sample.notes) + dropped_objects(entry.notes)
            account.drop(Code.UNREADABLE, {"object": max(lost, 0)})


def close_books(
    listing: Listing,
    entries: Sequence[Annotated | Pair],
    boxes: Boxes,
    crowds: NDArray[np.bool_],
    classes: ClassList,
    request: Request,
) -> None:
    """Adds the served objects, and what only all of them together can show."""
    account, count = request.account, len(boxes.labels)
    account.served["object"] = count
    by_label = np.bincount(boxes.labels, minlength=len(classes.names) + 1)[1:].tolist()
    account.served_by_class.update(dict(zip(classes.names, by_label, strict=True)))
    account.served["label file"] = len(label_files_of(entries))
    labelled = [
        entry for entry in entries if isinstance(entry, Annotated) and entry.label_file != entry.image
    ]
    if not labelled or listing.task != "detection":
        return
    file = labelled[0].label_file
    is_for_prediction = not listing.is_labelled or "test" in map(split_kind, request.splits[:1])
    if not (is_for_prediction or request.has_include or account.books()["object"]["found"]):
        message = f"no box on any of {counted(len(entries), 'image')}, as the annotations are empty"
        request.note(file, message, Code.NO_OBJECTS, len(entries))
    # Percentages, or the pixels of smaller copies, would look like this.
    if count >= _FEWEST_IN_A_CORNER and (reach := float(boxes.corners.max())) < 0.4:
        message = f"no box reaches past {reach:.0%} of its image; are they percentages, or of smaller images?"
        request.note(file, message, Code.ODD_BOXES, count)
    marked = int(crowds.sum())
    if request.training and 2 * marked > count and request.options.choice("crowds") == "auto":
        request.note(file, f"objects marked as crowds: {marked:,}", Code.CROWDS, marked)


def _contents(entry: Entry) -> dict[Unit, int]:
    if isinstance(entry, Faulty):
        labels = sum(not os.fspath(file).lower().endswith(PHOTO_SUFFIXES) for file in entry.files)
        return {"image": int(entry.is_image), "label file": labels, "object": entry.objects}
    objects = 0
    if isinstance(entry, Annotated):
        objects = max(entry.objects or 0, len(entry.boxes) + dropped_objects(entry.notes))
    return {"image": 1, "label file": len(own_label_files(entry)), "object": objects}
