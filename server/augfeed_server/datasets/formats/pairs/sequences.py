"""Groups for layouts that say nothing of scenes, but whose folders may."""

import os
import re
from collections.abc import Sequence

from augfeed_server.datasets.locate.splits import split_folder
from augfeed_server.datasets.reader import Entry, Faulty

# These folders hold the same scene in another rendering, or from another camera.
_VARIANT = re.compile(r"(\w*_)?(clean|final)(pass)?(_\w+)?|left|right|image_0?\d", re.IGNORECASE)


def group_by_folder(entries: Sequence[Entry]) -> None:
    """Samples that all share one folder, or that have one each, are taken to be independent."""
    pairs = [entry for entry in entries if not isinstance(entry, Faulty)]
    folders = [os.fspath(pair.image).rpartition("/")[0] + "/" for pair in pairs]
    common = folders[0] if folders else ""
    while not all(folder.startswith(common) for folder in folders):
        common = common[: common.rfind("/", 0, -1) + 1]
    scenes = {folder: _scene(folder.removeprefix(common)) for folder in set(folders)}
    if 1 < len(set(scenes.values())) < len(pairs):
        for pair, folder in zip(pairs, folders, strict=True):
            pair.group = scenes[folder] or None


def _scene(folder: str) -> str:
    names = filter(None, folder.split("/"))
    return "/".join(name for name in names if not (_VARIANT.fullmatch(name) or split_folder([name])))
