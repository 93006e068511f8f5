"""Finds the file that a label or a list means, when its path is stale or it has no suffix."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ..disk import IMAGE_SUFFIXES, Disk, stem
from ..problems import Fault, some
from .splits import split_folder, split_kind


def forward_slashes(path: str) -> str:
    return path.replace("\\", "/")


def sample_name(file: Path, root: Path) -> str:
    """The path below the root, without the suffix."""
    below = file.parts[len(root.parts) : -1] if file.parts[: len(root.parts)] == root.parts else ()
    return "/".join((*below, stem(file.name)))


class Finder:
    """The files under a root, by stem."""

    def __init__(self, disk: Disk, root: Path, suffixes: Sequence[str] = IMAGE_SUFFIXES) -> None:
        self.root = root
        self._disk = disk
        self._suffixes = tuple(suffixes)

    @cached_property
    def files(self) -> list[Path]:
        return self._disk.files(self.root, *self._suffixes)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for file in self.files:
            by_stem[stem(file.name).casefold()].append(file)
        return by_stem

    def by_stem(self, wanted: str, near: Path, asker: Path) -> Path | None:
        """Of several, the one with most folder names in common with `near`. A tie is the asker's Fault."""
        return self._closest(self._by_stem.get(wanted.casefold(), []), wanted, near, asker)

    def by_path(self, listed: str, near: Path, asker: Path) -> Path | None:
        """For a path from another computer, or one that has lost or changed its suffix."""
        path = near / forward_slashes(listed).lstrip("/")
        wanted = stem(path.name) if path.name.lower().endswith(self._suffixes) else path.name
        files = self._by_stem.get(wanted.casefold(), [])
        same_name = [file for file in files if file.name == path.name]
        return self._closest(same_name or files, wanted, path.parent, asker)

    def _closest(self, files: list[Path], wanted: str, near: Path, asker: Path) -> Path | None:
        folders = set(near.parts)
        files = [file for file in files if not _in_other_split(file.parts[:-1], near.parts)]
        if len(files) <= 1:
            return files[0] if files else None
        scores = [(stem(file.name) == wanted, len(folders.intersection(file.parts))) for file in files]
        top = max(scores)
        best = [file for file, score in zip(files, scores, strict=True) if score == top]
        if len(best) > 1:
            raise Fault(
                asker, f"{len(best)} files fit, so remove or rename all but one: {some(map(str, best), 3)}"
            )
        return best[0]


def _in_other_split(found: Sequence[str], near: Sequence[str]) -> bool:
    """train/1.jpg is not the image of val/1.xml, even if it is the only 1.jpg."""
    ours = split_folder(part for part in near if part not in found)
    theirs = ours and split_folder(part for part in found if part not in near)
    return bool(theirs) and split_kind(ours) != split_kind(theirs)
