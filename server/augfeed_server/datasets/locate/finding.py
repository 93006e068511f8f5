"""Finds the file that a label or a list means, when its path is stale, lacks a suffix or is not given."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from augfeed_server.datasets.disk import IMAGE_SUFFIXES, stem
from augfeed_server.datasets.problems import Fault, folded, quoted, some
from augfeed_server.datasets.reader import Code, Request

from .no_photos import MASK_FOLDER, MASK_SUFFIXES, has_few_colours, holds_no_photos
from .splits import split_folder, split_kind

# Of formats that are read. Such a file is an image only if a label asks for it and no other fits.
RARE_SUFFIXES = (".mpo", ".jpe", ".jif", ".pnm", ".dib")
UNREAD_SUFFIXES = (".heic", ".heif", ".avif", ".jp2", ".jxl", ".dng", ".dcm", ".exr")

# Folders that say what kind of file they hold, and so do not tell one sample from another.
_KIND = re.compile(
    r"im(ag|g)|jpe?g|png|photo|pic|frame|data|obj|label|ann|xml|txt|json|^\.*$|:$", re.IGNORECASE
)
_IMAGES = re.compile(r"(jpeg)?(images?|imgs?|photos?|pictures?)[-_\d]*", re.IGNORECASE)
_NAMING = 4  # how many parts of a rank


class FileQuery(NamedTuple):
    """Search terms for a label's image, or an image's label."""

    asker: Path
    stem: str
    near: tuple[str, ...]  # the folders above the asker, and `own`
    own: tuple[str, ...]  # the folders that are written down, or that the asker was sorted into
    name: str = ""  # with its suffix, if that is written down
    hints: tuple[str, ...] = ()  # folders that may be stale, and only settle a choice

    @classmethod
    def listed(cls, path: str, near: Path, asker: Path) -> "FileQuery":
        *folders, name = forward_slashes(path).split("/")
        has_suffix = name.lower().endswith((*IMAGE_SUFFIXES, *RARE_SUFFIXES))
        wanted = stem(name) if has_suffix else name
        return cls(asker, wanted, (*near.parts, *folders), tuple(folders), name if has_suffix else "")

    @classmethod
    def for_partner(cls, file: Path, root: Path) -> "FileQuery":
        return cls(file, stem(file.name), file.parts[:-1], folders_below(file, root))


def forward_slashes(path: str) -> str:
    return path.replace("\\", "/")


def folders_below(file: Path, root: Path) -> tuple[str, ...]:
    return file.parts[len(root.parts) : -1] if file.parts[: len(root.parts)] == root.parts else ()


def sample_name(file: Path, root: Path) -> str:
    """The path below the root, without the suffix."""
    return "/".join((*folders_below(file, root), stem(file.name)))


@lru_cache(1024)
def _tells_apart(folder: str) -> bool:
    return not _KIND.search(folder) and not split_folder([folder])


class Finder:
    """The files under a root, by stem. It takes none that is another sample's, and notes each guess.

    `queries` gives what all samples ask for. `is_spare` says whether a file in another split's folder is
    free.
    """

    def __init__(
        self,
        request: Request,
        root: Path,
        queries: Callable[[], Iterable[FileQuery]],
        suffixes: Sequence[str] = IMAGE_SUFFIXES,
        is_spare: Callable[[Path], bool] = lambda file: False,
    ) -> None:
        self.root = root
        self._request, self._queries, self._is_spare = request, queries, is_spare
        self._suffixes = tuple(suffixes)
        self._of_images = self._suffixes == IMAGE_SUFFIXES
        self._flat: dict[tuple[Path, str], bool] = {}

    @cached_property
    def files(self) -> list[Path]:
        return self._request.disk.files(self.root, *self._suffixes)

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for file in self.files:
            by_stem[folded(stem(file.name))].append(file)
        for file in self._request.disk.files(self.root, *RARE_SUFFIXES) if self._of_images else ():
            by_stem.setdefault(folded(stem(file.name)), [file])
        return by_stem

    @cached_property
    def _claimed(self) -> dict[str, set[str]]:
        """For each stem, the folders of all who ask for it."""
        claimed: dict[str, set[str]] = defaultdict(set)
        for query in self._queries():
            if query.own:
                claimed[folded(query.stem)].update(query.own)
        return claimed

    @cached_property
    def _has_image_folder(self) -> bool:
        return any(_IMAGES.fullmatch(folder.path.name) for folder in self._request.disk.walk(self.root))

    def with_stem(self, wanted: str) -> list[Path]:
        return self._by_stem.get(folded(wanted), [])

    def find(self, query: FileQuery) -> Path | None:
        """Of several, the one that is named, or else the nearest. A tie is the asker's Fault."""
        files = [file for file in self.with_stem(query.stem) if not self._objection(file, query)]
        if files[1:]:
            files.sort(key=lambda file: self._rank(file, query), reverse=True)
            best = [file for file in files if self._rank(file, query) == self._rank(files[0], query)]
            if best[1:]:
                cause = f"{len(best)} files fit, so remove or rename all but one: {some(map(str, best), 3)}"
                raise Fault(query.asker, cause)
        if files and (doubt := self._doubt(files[0], files[1:], query)):
            self._request.note(
                query.asker,
                f"{'image' if self._of_images else 'label file'} guessed: {doubt}",
                Code.IMAGE_MATCH,
            )
        return files[0] if files else None

    def why_none(self, query: FileQuery) -> str:
        """The end of a message, for a query that found nothing."""
        for file in self.with_stem(query.stem):
            return f"under {self.root}; {file} is not taken, as it {self._objection(file, query)}"
        other = self._unread_images.get(query.stem)
        return f"under {self.root}" + (f"; {other} is of a format that is not read" if other else "")

    @cached_property
    def _unread_images(self) -> dict[str, Path]:
        return {stem(file.name): file for file in self._request.disk.files(self.root, *UNREAD_SUFFIXES)}

    def _foreign(self, file: Path, query: FileQuery) -> list[str]:
        return [folder for folder in folders_below(file, self.root) if folder not in query.near]

    def _objection(self, file: Path, query: FileQuery) -> str | None:
        if _in_other_split(file.parts[:-1], query.near):
            return None if self._is_spare(file) else "lies in another split's folder"
        foreign = self._foreign(file, query)
        if self._is_mask(file, foreign) and (file.name != query.name or self._has_image_folder):
            return "lies in a folder of masks or labels"
        if self._lacks_its_suffix(file, query) and self._is_flat(file):
            return "has few colours, as a mask does"
        if (hinted := self._hinted_folder(file, query)) and _counts_on(hinted, file.parent.name):
            return f"lies in {file.parent.name}, not in {hinted}"
        if foreign and not self._claimed.get(folded(query.stem), set()).isdisjoint(foreign):
            return "goes with another sample of that name"
        for theirs in filter(_tells_apart, foreign):
            beside = Path(*file.parts[: file.parts.index(theirs, len(self.root.parts))])
            for ours in _lacking(file, query):
                if _counts_on(ours, theirs) or self._holds_some(beside / ours):
                    return f"lies in {theirs}, not in {ours}"
        return None

    def _holds_some(self, folder: Path) -> bool:
        return bool(self._request.disk.folder(folder).with_suffix(*self._suffixes))

    def _hinted_folder(self, file: Path, query: FileQuery) -> str | None:
        """The folder that the label names, if that lies beside the file's own."""
        if file.parent.name in (*query.hints, *query.near) or file.parent == self.root:
            return None
        beside = self._request.disk.folder(file.parent.parent).folders
        fitting = (hint for hint in query.hints if hint in beside and _tells_apart(hint))
        return next((hint for hint in fitting if self._holds_some(file.parent.parent / hint)), None)

    def _lacks_its_suffix(self, file: Path, query: FileQuery) -> bool:
        """Unless no file has the suffix that is written down, which is then simply wrong."""
        wanted = Path(query.name).suffix.lower()
        return wanted != file.suffix.lower() and wanted in self._suffixes_in_use

    @cached_property
    def _suffixes_in_use(self) -> set[str]:
        return {file.suffix.lower() for file in self.files}

    def _is_flat(self, file: Path) -> bool:
        """Whether it seems to be a mask, by the first file of its folder and suffix that was asked about."""
        if not file.name.lower().endswith(MASK_SUFFIXES):
            return False
        if (kind := (file.parent, file.suffix)) not in self._flat:
            self._flat[kind] = has_few_colours(self._request, file)
        return self._flat[kind]

    def _is_mask(self, file: Path, foreign: list[str]) -> bool:
        if not self._of_images or file.name.lower().endswith((".jpg", ".jpeg")):
            return False
        among_images = any(map(_IMAGES.fullmatch, folders_below(file, self.root)[-1:]))
        return any(map(MASK_FOLDER.fullmatch, foreign)) and not among_images

    def _rank(self, file: Path, query: FileQuery) -> tuple[int, ...]:
        """The first few say how well it is named, the others how near it lies."""
        folders = file.parts[:-1]
        return (
            not _in_other_split(folders, query.near),
            file.name == query.name,
            folded(file.name) == folded(query.name),
            stem(file.name) == query.stem,
            not (self._of_images and holds_no_photos(file.parent.name)),
            not self._is_flat(file),
            file.parent == query.asker.parent and stem(query.asker.name) == query.stem,
            file.parent.name in query.hints,
            len(set(query.near).intersection(folders)),
            not any(map(_tells_apart, self._foreign(file, query))),
        )

    def _doubt(self, file: Path, others: list[Path], query: FileQuery) -> str | None:
        foreign = self._foreign(file, query)
        is_elsewhere = any(map(_tells_apart, foreign))
        if (
            (query.name and folded(file.name) != folded(query.name))
            or (is_elsewhere and _lacking(file, query))
            or file.name.lower().endswith(RARE_SUFFIXES)
            or self._is_mask(file, foreign)
            or self._hinted_folder(file, query)
            or _in_other_split(file.parts[:-1], query.near)
        ):
            return f"{file} taken for {quoted('/'.join((*query.own, query.name or query.stem)))}"
        for other in others:
            ours, theirs = self._rank(file, query), self._rank(other, query)
            is_as_near = ours[:-1] == theirs[:-1]
            if ours[:_NAMING] == theirs[:_NAMING] and (is_elsewhere or is_as_near or theirs[-1]):
                return f"{file} taken, though {other} fits too"
        return None


def _counts_on(folder: str, other: str) -> bool:
    """As clip1 and clip2 do."""
    return re.sub(r"\d+", "0", folder) == re.sub(r"\d+", "0", other)


def _lacking(file: Path, query: FileQuery) -> list[str]:
    return [folder for folder in query.own if folder not in file.parts and _tells_apart(folder)]


def _in_other_split(found: Sequence[str], near: Sequence[str]) -> bool:
    """train/1.jpg is not the image of val/1.xml, even if it is the only 1.jpg."""
    ours = split_folder(part for part in near if part not in found)
    theirs = ours and split_folder(part for part in found if part not in near)
    return bool(theirs) and split_kind(ours) != split_kind(theirs)
