"""Files as readers see them, wherever they lie. What they look at is noted: it dates the index."""

import json
import logging
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from augfeed_server.storage.patterns import pattern_in
from augfeed_server.storage.repacking import copies_in
from augfeed_server.storage.store import FOLDER, Stamp, StorageError
from augfeed_server.storage.tree import Tree
from augfeed_server.storage.urls import ARCHIVE, shown
from augfeed_server.system.resources import default_state_dir
from augfeed_server.system.text import printable

from . import limits
from .problems import DatasetError, Fault, StrPath
from .reads import Reads

logger = logging.getLogger(__name__)

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".gif")
_HIDDEN = (".", "__MACOSX", "lost+found", "@eaDir")


class Folder(NamedTuple):
    path: Path
    folders: list[str]
    files: list[str]

    def with_suffix(self, *suffixes: str) -> list[str]:
        return [name for name in self.files if name.lower().endswith(suffixes)]


def stem(name: str) -> str:
    """A file name without its last suffix; much quicker than Path.stem."""
    return name.rpartition(".")[0] or name


def plain_path(file: StrPath) -> str:
    """Equal for a.jpg and ./a.jpg. Most paths are plain already, and cost no new string."""
    path = os.fspath(file)
    return os.path.normpath(path) if "/." in path or "//" in path else path


class Disk:
    """Read-only access. Hidden files and archivers' leftovers are invisible; failures are Faults."""

    def __init__(self, state_dir: Path | None = None) -> None:
        self.tree, self.reads = Tree(), Reads()
        # False once a read has failed in a way that may pass without any file changing.
        self.dependable = True
        self._state_dir = state_dir or default_state_dir()
        self._entered: dict[str, list[Path]] = {}  # archives and patterns that count as folders
        self._links: set[Path] = set()  # those to folders
        self._folders: dict[Path, Folder] = {}

    def _stamp(self, path: StrPath) -> Stamp:
        path = os.fspath(path)
        if path in self._entered:
            return FOLDER
        try:
            return self.tree.stamps.get(path) or self.reads.call(self.tree.stamp, path)
        except OSError as error:
            raise self.failure(path, error) from None

    def enter(self, given: Path) -> Path:
        """Of a path that the user gave, which must exist. An archive or a pattern becomes a folder."""
        path = os.fspath(given.absolute())
        if ARCHIVE.search(path) or pattern_in(path):
            path = os.path.normpath(path)
        with self._reading(path):
            if (pattern := pattern_in(path)) and not self.reads.call(self.tree.look, pattern)[0]:
                files = self.reads.call(self.tree.matches, pattern)
                list(self.reads.map("archives", self._first_entries, files))
                self.tree.merge(pattern, files)
                self._entered[pattern] = [*map(Path, files)]
            elif self._stamp(path)[0] and self.tree.is_archive(path):
                self._entered[path] = [Path(path)]
                self._first_entries(path)
            elif self.is_file(path) and ARCHIVE.search(given.name):
                raise Fault(path, "an archive within an archive is not read; unpack the outer one")
        if not self.is_file(path) and not self.is_folder(path):
            raise Fault(path, self.tree.why_absent(path))
        if path in self._entered and not (top := self.folder(Path(path))).files and len(top.folders) == 1:
            # An archive of a folder stands for that folder, so that their samples have the same names.
            inner = f"{path}/{top.folders[0]}"
            self._entered[inner] = self._entered[path]
            return Path(inner)
        return Path(path)

    def _first_entries(self, path: str) -> None:
        if self.tree.is_archive(path):
            self.reads.call(self.tree.entries, path)

    def matches(self, path: Path) -> list[Path]:
        """The files of a pattern, or the file or archive that the path is; none for a folder."""
        return self._entered.get(os.fspath(path)) or ([path] if self.is_file(path) else [])

    def version(self, path: StrPath) -> int:
        """Changes with the length and times of the file or its archive. A copy has another."""
        stamp = self._stamp(path)  # only a local file's has a time of change
        return hash(stamp) if stamp[3] else self.tree.version(os.fspath(path))

    def is_file(self, path: StrPath) -> bool:
        return stat.S_ISREG(self._stamp(path)[0])

    def is_folder(self, path: StrPath) -> bool:
        return stat.S_ISDIR(self._stamp(path)[0])

    def first_file(self, candidates: Iterable[Path]) -> Path | None:
        return next(filter(self.is_file, candidates), None)

    def folder(self, path: Path) -> Folder:
        """The sorted names in a folder or an archive; none if it is absent."""
        if path not in self._folders:
            is_there = self.is_folder(path) or self.tree.is_archive(os.fspath(path))
            self._folders[path] = self._list(path) if is_there else Folder(path, [], [])
        return self._folders[path]

    def _list(self, path: Path) -> Folder:
        folders: list[str] = []
        files: list[str] = []
        try:
            for name, kind in self.reads.call(self.tree.entries, os.fspath(path)):
                if not name.startswith(_HIDDEN):
                    # A link may come to lead elsewhere while its folder stays the same.
                    is_folder = self.is_folder(path / name) if kind == "link" else kind == "folder"
                    if is_folder and kind == "link":
                        self._links.add(path / name)
                    (folders if is_folder else files).append(name)
        except OSError as error:
            raise self.failure(path, error) from None
        return Folder(path, sorted(folders), sorted(files))

    def repeats(self, archive: Path) -> dict[str, list[Path]]:
        """The names that come more than once in an archive, or under a folder in one, with all their files.

        The files are in the archive's order. A listing shows only the last, as unpacking would.
        """
        with self._reading(archive):
            repeats = self.reads.call(self.tree.repeats, os.fspath(archive))
        return {
            name: [archive / member for member in members]
            for name, members in repeats.items()
            if not any(part.startswith(_HIDDEN) for part in name.split("/"))
        }

    def walk(self, root: Path, depth: int = limits.FOLDER_DEPTH) -> Iterator[Folder]:
        """The root and the folders under it, nearest first."""
        level, seen = [root], 0
        for _ in range(depth + 1):
            below: list[Path] = []
            for folder in self.reads.map("folders", self.folder, level):
                if (seen := seen + 1) > limits.FOLDERS:
                    raise Fault(root, f"holds more than the limit of {limits.FOLDERS:,} folders")
                yield folder
                below += (folder.path / name for name in folder.folders)
            level = [path for path in below if not (path in self._links and _leads_back(path))]

    def files(self, root: Path, *suffixes: str) -> list[Path]:
        """Every file under the root with one of these suffixes, in any case."""
        return [folder.path / name for folder in self.walk(root) for name in folder.with_suffix(*suffixes)]

    def require(self, path: StrPath, limit: int) -> int:
        """The length of a file that is within the limit."""
        mode, length, _, _ = self.tree.stamps.get(os.fspath(path)) or self._stamp(path)
        if not stat.S_ISREG(mode):
            raise Fault(path, "no such file")
        if length > limit:
            raise Fault(path, f"{length:,} bytes is over the limit of {limit // limits.MIB:,} MiB")
        return length

    def read(self, path: Path, limit: int = limits.LABEL_FILE_BYTES) -> bytes:
        self.require(path, limit)
        try:
            return self.reads.call(self.tree.read, os.fspath(path))
        except OSError as error:
            raise self.failure(path, error) from None

    def head(self, path: Path, length: int = 4096) -> bytes:
        """The start of a file, to tell what it is; nothing if it is absent."""
        if not self.is_file(path):
            return b""
        with self._reading(path):
            return self.reads.call(self._start_of, os.fspath(path), length)

    def _start_of(self, path: str, length: int) -> bytes:
        with self.tree.open(path) as stream:
            return stream.read(length)

    @contextmanager
    def open(self, path: Path) -> Iterator[BinaryIO]:
        """For a large file of which parts are wanted: only those are fetched."""
        self.require(path, sys.maxsize)
        with self._reading(path), self.tree.open(os.fspath(path)) as stream:
            yield stream

    def repacked(self, source: Path, name: str, write: Callable[[BinaryIO], object]) -> Path:
        """A file in the state directory, which `write` makes once for each version of the source."""
        self.require(source, sys.maxsize)
        folder = (copies := copies_in(self._state_dir)).folder
        with self._reading(source):
            span = self.tree.span(os.fspath(source))

        def announced(target: BinaryIO) -> None:
            what = printable(shown(f"{source} to {folder}"))
            logger.info(
                "copying %s, once: about %.0f MB, which count towards any --disk-cache",
                what,
                span.length / 1e6,
            )
            write(target)

        try:
            path = copies.get(span, self.version(source), name, announced)
        except OSError as error:
            cause = f"it must be copied to {folder}, which failed: {error.strerror}; see --state-dir"
            raise DatasetError(f"{source}: {cause}") from None
        self._stamp(path)
        return path

    def local_copy(self, path: Path) -> Path:
        """For a library that opens the file itself."""
        if self.tree.is_local(os.fspath(path)):
            return path
        return self.repacked(path, "copy", lambda target: target.writelines(self._chunks(path)))

    def _chunks(self, path: Path) -> Iterator[bytes]:
        with self.open(path) as stream:
            yield from iter(lambda: stream.read(8 * limits.MIB), b"")

    def text(self, path: Path, limit: int = limits.LABEL_FILE_BYTES) -> str:
        data = self.read(path, limit)
        try:
            return data.decode(json.detect_encoding(data))
        except UnicodeDecodeError as error:
            raise Fault(path, f"not Unicode text at byte {error.start}; save it as UTF-8") from None

    def lines(self, path: Path, limit: int = limits.LIST_FILE_BYTES) -> list[tuple[int, str]]:
        """The trimmed lines with their numbers, but for blank ones and # comments."""
        trimmed = enumerate(map(str.strip, self.text(path, limit).splitlines()), 1)
        return [(number, line) for number, line in trimmed if line and not line.startswith("#")]

    def failure(self, path: StrPath, error: OSError) -> Fault:
        """Raises for a whole store's failure, which must not make samples count as unreadable."""
        self.dependable = False
        if isinstance(error, StorageError):
            raise DatasetError(str(error)) from None
        return Fault(path, f"cannot be read: {error.strerror or error}")

    @contextmanager
    def _reading(self, path: StrPath) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self.failure(path, error) from None


def _leads_back(folder: Path) -> bool:
    """Whether this link leads to a folder that the walk is already in."""
    target = folder.resolve()
    return any(parent.resolve() == target for parent in folder.parents)
