"""The interface of a format's reader, for ours and for plug-ins.

A reader finds files and parses labels. Sizes, repairs, class numbers, storage and decoding are done for it.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, ParamSpec

from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_server.datasets.index.classes import ClassList

from . import limits
from .account import Account
from .codes import Code
from .disk import Disk, Folder
from .entries import CROWD, Annotated, Box, Entry, Faulty, Listing, Pair, Task
from .options import Options
from .problems import Fault, Note, Problem, StrPath, counted

__all__ = [
    "CROWD",
    "Annotated",
    "Box",
    "Code",
    "Entry",
    "Fault",
    "Faulty",
    "Listing",
    "Note",
    "Pair",
    "Reader",
    "Request",
    "attempt",
]


@dataclass
class Request:
    """What a reader is asked for. Paths are absolute. Use `disk` for all access, or changes go unnoticed."""

    path: Path
    labels: Path | None
    split: str | None
    training: bool
    tasks: Sequence[Task]
    options: Options
    classes: ClassList | None  # the feed's fixed list
    label_map: ClassList | None
    data_param: DataParameter
    disk: Disk
    account: Account = field(default_factory=Account)
    splits: list[str] = field(default_factory=list)  # those on offer, once one is picked; that one first
    # Only the classes, the guesses and the files' paths are wanted, so boxes may be left unread.
    skimming: bool = False
    kinds: Sequence[str] = ()  # the kinds of label that are wanted beside boxes
    has_include: bool = False  # a list of samples will be applied, so no other is looked for
    class_names: Sequence[str] = ()  # `classes` as it was given: in a mask, a background is a class too
    # What was settled from the data, by name. All splits of a dataset must agree on it.
    guesses: dict[str, Any] = field(default_factory=dict)
    # The training split, skimmed; None if that is this one, or is not to be had. Pick the split first.
    training_split: Callable[[], Listing | None] = lambda: None
    # What the reader has said of files that no entry has. The rest are reported as dropped.
    set_aside: list[StrPath] = field(default_factory=list)  # all of the other splits' images or label files
    passed_over: set[str] = field(default_factory=set)  # reported already, or no part of any sample

    @property
    def root(self) -> Path:
        return self.path if self.disk.is_folder(self.path) else self.path.parent

    @cached_property
    def nearby(self) -> list[Folder]:
        """The first few levels under `path`: enough to recognise a layout."""
        return self._glance(self.path)

    @cached_property
    def nearby_labels(self) -> list[Folder]:
        return self._glance(self.labels) if self.labels else self.nearby

    def _glance(self, root: Path) -> list[Folder]:
        return list(islice(self.disk.walk(root, limits.RECOGNITION_DEPTH), limits.RECOGNITION_FOLDERS))

    def afresh(self, **changes: Any) -> "Request":
        """For a trial reading, of which nothing goes into this request's account."""
        blank = replace(self, account=Account(), splits=[], guesses={}, set_aside=[], passed_over=set())
        return replace(blank, kinds=(), training_split=lambda: None, **changes)

    def note(self, file: StrPath, message: str, code: Code = Code.OTHER, amount: int = 1) -> None:
        """Reports what was repaired, guessed, noted or dropped. An amount of 0 reports nothing."""
        if amount:
            self.account.add(Problem(os.fspath(file), message, code, amount))

    def drop(self, files: Sequence[StrPath], message: str, code: Code) -> None:
        """Reports files that are not served, for a reason that the reader knows."""
        self.passed_over.update(os.fspath(file) for file in files)
        if files:
            self.note(files[0], f"{message}: {counted(len(files), code.unit)} such as this", code, len(files))

    def refuse(self, file: StrPath, message: str, code: Code, amount: int = 1) -> None:
        """Stops the feed, unless the option accept names the code."""
        self.account.refuse(Problem(os.fspath(file), message, code, amount))

    def refuse_label(self, fault: Fault) -> None:
        """For a wrong label, such as a mask. Its sample stays, for the jobs that do not ask for that."""
        refuses = self.options.choice("faulty_samples") == "error"
        message = fault.cause if refuses else f"faulty label left empty: {fault.cause}"
        self.account.add(Problem(fault.file, message, Code.MISSING_LABEL, 0, refuses))

    def training_guess(self, name: str) -> Any:
        """What the training split has settled under this name, or None."""
        training = self.training_split()
        return training.guesses.get(name) if training else None

    def pick_task(self, offered: Sequence[Task]) -> Task:
        """The first that was asked for; failing that the first, which the caller then refuses."""
        return next((task for task in offered if task in self.tasks), offered[0])


@dataclass(frozen=True)
class Reader:
    name: str  # for --format
    title: str  # for the summary
    tasks: Sequence[Task]
    recognises: Callable[[Request], bool]
    read: Callable[[Request], Listing]
    options: Sequence[str] = ()  # its own, beside those that all formats share
    # A closer look, asked for only if other readers recognise the dataset too.
    confirms: Callable[[Request], bool] = lambda request: True
    # For a format with a label file for each image: how many objects these bytes hold. 0 for another file.
    count_objects: Callable[[bytes], int] | None = None


_Arguments = ParamSpec("_Arguments")


def attempt(
    name: str, make: Callable[_Arguments, Entry], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Entry:
    """Turns one sample's Fault into an entry, so that the rest is still read and `check` lists them all."""
    try:
        return make(*args, **kwargs)
    except Fault as fault:
        return Faulty(name, fault.with_traceback(None))
