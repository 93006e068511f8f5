"""A dataset's kinds of label beside its boxes, which are read only when a job first asks for them."""

import logging
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import chain

from augfeed_augment.labels import FIELDS, ORIENTED_BOXES, LabelKind, kind_named, kinds_named
from augfeed_augment.program import Column, Points, Values
from augfeed_server.datasets.codes import Code
from augfeed_server.datasets.index.index import Index
from augfeed_server.datasets.problems import DatasetError, Problem, counted, quoted, some

from .columns import blank, join
from .fields import joined_field

logger = logging.getLogger(__name__)

# Gives an index of the same samples and boxes that also holds these kinds.
Reopen = Callable[[tuple[str, ...]], Index]


class Kinds:
    def __init__(
        self, indexes: Sequence[Index], reopeners: Sequence[Reopen], training: "Kinds | None" = None
    ) -> None:
        self._indexes, self._reopeners, self._training = indexes, reopeners, training
        own = [frozenset(index.kinds) for index in indexes]
        # Any box may lack a label, but a pair cannot be mirrored without its right view's truth.
        self.offered = (frozenset.union if indexes[0].task == "detection" else frozenset.intersection)(*own)
        if training:  # a split may happen to have only upright boxes, which give their own corners
            self.offered |= training.offered & {ORIENTED_BOXES.name}
        self._lock = threading.Lock()
        self._columns: dict[str, Column] = {}
        self._problems: dict[str, list[Problem]] = {}  # what reading a kind has shown

    def like(self, training: "Kinds") -> "Kinds":
        """The same, but a field is served as training's is, also if it is whole here or is lacking."""
        return Kinds(self._indexes, self._reopeners, training)

    def column(self, name: str) -> Column:
        with self._lock:
            if name not in self._columns:
                kind = kind_named(name)
                self._columns[name] = self._read_field(kind) if kind.field else self._read_column(kind)
            return self._columns[name]

    def with_files(self, names: Collection[str]) -> Sequence[Index]:
        """The indexes, with the files of these per-pixel kinds."""
        if all(name in self._indexes[0].roles for name in names):
            return self._indexes
        wanted = tuple(kind.name for kind in kinds_named(names))
        with self._lock:
            parts = [reopen(wanted) for reopen in self._reopeners]
            for name in wanted:
                self._note(name, parts)
        return parts

    def problems(self, names: Collection[str]) -> list[Problem]:
        """Those that only these kinds have, as far as they have been read."""
        return list(
            dict.fromkeys(chain.from_iterable(self._problems.get(name, ()) for name in sorted(names)))
        )

    def _read_column(self, kind: LabelKind) -> Column:
        name = kind.name
        if name not in self.offered:
            raise DatasetError(f"{' + '.join(index.title for index in self._indexes)} has no {name}")
        pairs = zip(self._indexes, self._reopeners, strict=True)
        parts = [reopen((name,)) if name in index.kinds else index for index, reopen in pairs]
        having = [part for part in parts if name in part.labels]
        if kind.has_sides:
            _require_same_points(name, having)
        self._note(name, parts)
        like = self._training.column(name) if self._training and not having else having[0].labels[name]
        return join([part.labels.get(name) or blank(kind, len(part.crowds), like) for part in parts])

    def _read_field(self, kind: LabelKind) -> Column:
        """One index holds all fields, so the labels are read for the first of them only."""
        parts = [reopen((FIELDS.name,)).fields for reopen in self._reopeners]
        title = " + ".join(index.title for index in self._indexes)
        counts = [len(each.crowds) for each in self._indexes]
        with suppress(DatasetError):  # training need not have it
            if self._training and isinstance(trained := self._training.column(kind.name), Values):
                parts, counts = [*parts, {kind.field: trained.values[:0]}], [*counts, 0]
        values, given = joined_field(kind.field, parts, counts, title)
        if missing := int((~given).sum()):
            fill = values[given.argmin()]
            message = f"{quoted(kind.field)} is served as {fill} for {counted(missing, 'box')} without it"
            self._problems[kind.name] = [Problem(title, message, Code.MISSING_LABEL, missing)]
        return Values(values)

    def _note(self, name: str, parts: Sequence[Index]) -> None:
        known = {problem for index in self._indexes for problem in index.problems}
        problems = [problem for part in parts for problem in part.problems if problem not in known]
        for part in parts:
            if name not in part.kinds and (boxes := len(part.crowds)):
                served = "upright" if name == ORIENTED_BOXES.name else "empty"
                message = f"has no {name}, so those of its {counted(boxes, 'box')} are served {served}"
                logger.warning("%s %s", part.title, message)
                problems.append(Problem(part.title, message, Code.MISSING_LABEL, boxes))
        self._problems[name] = problems


def _require_same_points(name: str, parts: Sequence[Index]) -> None:
    own = [(part, column.flipped) for part in parts if isinstance(column := part.labels[name], Points)]
    counts = {len(flipped) for _, flipped in own}
    namings = {tuple(part.keypoint_names) for part in parts if part.keypoint_names}
    swaps = {tuple(flipped) for _, flipped in own if (flipped >= 0).all()}
    if len(counts) > 1 or len(namings) > 1 or len(swaps) > 1:
        each = (f"{part.title} has {some(part.keypoint_names, 4) or len(flipped)}" for part, flipped in own)
        raise DatasetError(f"cannot join {name} that differ in number, names or sides: {'; '.join(each)}")
