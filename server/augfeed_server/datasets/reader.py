"""The interface of a format's reader, for ours and for plug-ins.

A reader finds files and parses labels. Sizes, repairs, class numbers, storage and decoding are done for it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import ParamSpec

from augfeed_augment.program import Extra
from augfeed_protos.v1.recipe_pb2 import DataParameter
from augfeed_server.datasets.index.classes import ClassList

from . import limits
from .disk import Disk, Folder
from .entries import CROWD, Annotated, Box, Entry, Faulty, Listing, Pair, Task
from .options import Options
from .problems import Fault, Problem, StrPath

__all__ = [
    "CROWD",
    "Annotated",
    "Box",
    "Entry",
    "Fault",
    "Faulty",
    "Listing",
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
    problems: list[Problem] = field(default_factory=list)
    splits: list[str] = field(default_factory=list)  # those on offer, once one is picked; that one first
    # Only the classes and the images' paths are wanted, so boxes that name no class may be left unread.
    skimming: bool = False
    extras: Sequence[Extra] = ()  # those that are wanted
    has_include: bool = False  # a list of samples will be applied, so no other is looked for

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

    def note(self, file: StrPath, message: str) -> None:
        """Counts something that was put right or left out."""
        self.problems.append(Problem(str(file), message, "repaired"))

    def refuse_extra(self, fault: Fault) -> None:
        """For a wrong mask or keypoint. Its sample stays, since jobs that ask for neither can use it."""
        if self.options.choice("faulty_samples") == "skip":
            self.note(fault.file, f"faulty mask or keypoints left empty: {fault.cause}")
        else:
            self.problems.append(Problem(fault.file, fault.cause, "error"))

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


_Arguments = ParamSpec("_Arguments")


def attempt(
    name: str, make: Callable[_Arguments, Entry], /, *args: _Arguments.args, **kwargs: _Arguments.kwargs
) -> Entry:
    """Turns one sample's Fault into an entry, so that the rest is still read and `check` lists them all."""
    try:
        return make(*args, **kwargs)
    except Fault as fault:
        return Faulty(name, fault.with_traceback(None))
