"""The images that a list or a COCO file names by their paths."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Request

from .finding import FileQuery, Finder


def find_listed(
    request: Request,
    asker: Path,
    near: Path,
    root: Path,
    listed: Sequence[str],
    there: Sequence[str | None],
    is_spare: Callable[[Path], bool] = lambda file: False,
) -> list[str | Fault]:
    """The image of each listed path. `there` has those that are where their path says."""
    finder = Finder(
        request, root, lambda: (FileQuery.listed(path, near, asker) for path in listed), is_spare=is_spare
    )
    found: dict[str, str | Fault] = {}
    for path in dict.fromkeys(path for path, file in zip(listed, there, strict=True) if file is None):
        query = FileQuery.listed(path, near, asker)
        try:
            file = finder.find(query)
            found[path] = (
                str(file) if file else Fault(asker, f"no file {quoted(path)} {finder.why_none(query)}")
            )
        except Fault as fault:
            found[path] = fault.with_traceback(None)
    takers = Counter([*there, *found.values()] if found else [])
    for path, taken in found.items():
        if takers[taken] > 1:
            found[path] = Fault(asker, f"no file {quoted(path)} under {root}; {taken} fits another path too")
    return [file or found[path] for path, file in zip(listed, there, strict=True)]
