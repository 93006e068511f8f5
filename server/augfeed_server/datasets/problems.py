"""What is wrong with a dataset's files, kept as values so that it can be stored, summarised and listed."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from augfeed_server.storage.urls import shown
from augfeed_server.system.errors import OneLineError
from augfeed_server.system.text import printable

StrPath = str | os.PathLike[str]

# A repaired sample is served, an unreadable one fails when it is decoded, and an error stops the dataset.
Level = Literal["repaired", "unreadable", "error"]


class Problem(NamedTuple):
    file: str
    message: str  # the text before the first colon is the kind, by which repairs are summarised
    level: Level

    def __str__(self) -> str:
        return printable(shown(f"{self.file}: {self.message}"))


class DatasetError(OneLineError):
    """A dataset that cannot be served. The message is one line that names the file and the cause."""

    def __str__(self) -> str:
        return shown(super().__str__())


class DecodeError(OneLineError):
    """A sample whose bytes do not decode. The message is one line that names the file and the cause."""


class Fault(DatasetError):
    """A file that cannot be used, and why."""

    def __init__(self, file: StrPath, cause: str) -> None:
        self.file, self.cause = os.fspath(file), cause
        super().__init__(f"{self.file}: {cause}")


def quoted(text: object) -> str:
    """A value from a file, short enough for a message."""
    shown = repr(text)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."


def folded(name: str) -> str:
    """Equal for names that differ in case, in their spaces' kind, or as macOS and Windows store accents."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFKC", name).casefold()


def some(items: Iterable[str], most: int = 8) -> str:
    """Such as "a, b and 5 more"."""
    items = list(items)
    shown = ", ".join(item[:200] for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def summarise(problems: Sequence[Problem]) -> list[str]:
    """A line for each kind of repair with the details of its first, and one for all unreadable files."""
    files: defaultdict[str, dict[str, None]] = defaultdict(dict)
    firsts: dict[str, str] = {}
    for problem in problems:
        if problem.level == "repaired":
            kind, _, detail = problem.message.partition(":")
            files[kind][problem.file] = None
            firsts.setdefault(kind, detail and f" ({detail.strip()})")
    lines = [
        f"{kind}, in {counted(len(names), 'file')}: {some(names, 3)}{firsts[kind]}"
        for kind, names in files.items()
    ]
    if unreadable := [problem for problem in problems if problem.level == "unreadable"]:
        lines.append(f"{counted(len(unreadable), 'sample')} cannot be read; the first is {unreadable[0]}")
    return [printable(shown(line)) for line in lines]
