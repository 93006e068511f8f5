"""Reports the losses that the census cannot see, as it looks only in the folders of served truth."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from augfeed_server.datasets.disk import Folder
from augfeed_server.datasets.problems import StrPath
from augfeed_server.datasets.reader import Code, Request


def drop_truth(request: Request, files: Sequence[StrPath]) -> None:
    code = Code.OTHER_LABEL_FILE if request.has_include else Code.UNUSED_LABEL_FILE
    request.drop(files, "truth without its images left unused", code)


def drop_views(request: Request, firsts: Sequence[StrPath], message: str) -> None:
    """Takes the first image of each pair that lacks its truth."""
    request.drop(firsts, message, Code.OTHER_IMAGE if request.has_include else Code.UNLISTED_IMAGE)


def folders_beside(
    request: Request,
    roots: Iterable[Path],
    scenes: Collection[Path],
    is_wanted: Callable[[Path], bool] = lambda top: True,
) -> Iterator[Folder]:
    """The folders under the roots that are in none of the scenes. `is_wanted` picks among a root's own."""
    above = {parent for scene in scenes for parent in scene.parents}
    tops = (root / name for root in roots if root not in scenes for name in request.disk.folder(root).folders)
    paths = [] if request.skimming else list(filter(is_wanted, tops))
    for path in paths:
        if path in above:
            paths += (path / name for name in request.disk.folder(path).folders)
        elif path not in scenes:
            yield from request.disk.walk(path)
