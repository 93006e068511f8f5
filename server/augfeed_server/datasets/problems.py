"""What is wrong with a dataset's files, kept as values so that it can be stored, summarised and listed."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from augfeed_server.storage.urls import shown
from augfeed_server.system.errors import OneLineError
from augfeed_server.system.text import printable

from .codes import Code

StrPath = str | os.PathLike[str]

_EXAMPLES = 3


class Problem(NamedTuple):
    file: str
    message: str
    code: Code
    amount: int = 1  # in the code's unit
    refuses: bool = False  # the feed does not start

    @property
    def is_error(self) -> bool:
        """An unreadable sample does not stop the feed, but fails when it is decoded."""
        return self.refuses or self.code is Code.UNREADABLE

    def __str__(self) -> str:
        return printable(shown(f"{self.file}: {self.message}"))


class Note(NamedTuple):
    """A problem of one sample's labels. It counts only if that sample is served."""

    code: Code
    message: str
    amount: int = 1
    class_name: str = ""  # of its objects, if they have one


class Summary(NamedTuple):
    """All problems of one code."""

    code: Code
    amount: int
    examples: str

    def __str__(self) -> str:
        return f"{self.code} ({self.code.outcome}, {counted(self.amount, self.code.unit)}): {self.examples}"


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


def summarise(problems: Iterable[Problem]) -> list[Summary]:
    by_code = defaultdict(list)
    for problem in problems:
        by_code[problem.code].append(problem)
    return [
        Summary(code, sum(problem.amount for problem in own), _examples(own)) for code, own in by_code.items()
    ]


def _examples(problems: Sequence[Problem]) -> str:
    more = f"; augfeed check lists the other {len(problems) - _EXAMPLES:,}" if problems[_EXAMPLES:] else ""
    return "; ".join(map(str, problems[:_EXAMPLES])) + more
