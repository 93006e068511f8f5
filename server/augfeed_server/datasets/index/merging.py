"""An image that several entries name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from augfeed_augment.labels import kinds_named
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.disk import plain_path
from augfeed_server.datasets.entries import Annotated, Box, Entry
from augfeed_server.datasets.problems import Note, some
from augfeed_server.datasets.reader import Request


def merge_repeats(entries: Sequence[Entry], request: Request) -> Sequence[Entry]:
    """If the entries differ, each would serve the others' objects as background, so training merges them.

    A test feed is refused, since its scores go by the ids. Equal entries are a way to repeat a sample.
    """
    repeats = _repeats(entries)
    merged: dict[int, Annotated | None] = {}
    for places in repeats.values():
        own = [entry for at in places if isinstance(entry := entries[at], Annotated)]
        first, names = own[0], some((entry.source_id or entry.name for entry in own), 3)
        what = f"{first.image} is listed under several ids or rows ({names})"
        if len({frozenset(entry.boxes) for entry in own}) == 1:
            request.note(first.label_file, f"{what}, and served for each", Code.REPEATED_IMAGE)
        elif request.training and Code.PARTIAL_IMAGE not in request.account.accepted:
            request.note(first.label_file, f"{what}, whose boxes are merged", Code.MERGED)
            merged |= dict.fromkeys(places[1:]) | {places[0]: _merged(own)}
        else:
            request.refuse(first.label_file, f"{what}, each with only some of its boxes", Code.PARTIAL_IMAGE)
    if not merged:
        return entries
    return [kept for at, entry in enumerate(entries) if (kept := merged.get(at, entry))]


def _repeats(entries: Sequence[Entry]) -> dict[int, list[int]]:
    """The places of each image that is listed more than once."""
    firsts: dict[str, int] = {}
    repeats = defaultdict(list)
    for at, entry in enumerate(entries):
        if isinstance(entry, Annotated) and (first := firsts.setdefault(plain_path(entry.image), at)) != at:
            repeats[first].append(at)
    return {first: [first, *others] for first, others in repeats.items()}


def _merged(entries: Sequence[Annotated]) -> Annotated:
    rows: dict[Box, tuple[Annotated, int]] = {}  # the first entry and row of each box
    for entry in entries:
        rows |= {box: (entry, row) for row, box in enumerate(entry.boxes) if box not in rows}
    kinds = {kind for entry in entries for kind in entry.labels}
    labels = dict(entries[0].labels)  # a plane of labels is the image's, whichever entry names it
    for kind in kinds_named(kinds, "box"):
        labels[kind.name] = [
            own[row] if (own := entry.labels.get(kind.name)) else None for entry, row in rows.values()
        ]
    notes = [note for entry in entries for note in entry.notes]
    if repeated := sum(len(entry.boxes) for entry in entries) - len(rows):
        notes.append(Note(Code.REPEATED_OBJECT, f"repeated box of {entries[0].name} served once", repeated))
    counts = [entry.objects for entry in entries if entry.objects is not None]
    objects = sum(counts) if len(counts) == len(entries) else None
    return replace(entries[0], boxes=list(rows), labels=labels, notes=notes, objects=objects)
