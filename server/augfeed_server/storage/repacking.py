"""Local files that stand in for those that cannot be read in place, and their part of --disk-cache."""

import fcntl
import functools
import logging
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.files import stamp_of
from augfeed_server.storage.private import create_file, make_folder
from augfeed_server.storage.store import ByteRange, number_of
from augfeed_server.system.errors import SetupError
from augfeed_server.system.resources import format_size
from augfeed_server.system.text import printable

log = logging.getLogger(__name__)


class Copies:
    """A copy is needed whole. So under a disk cache, copies get their room first, or are refused."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cache: DiskCache | None = None  # without one, nothing limits them
        self._needed: dict[Path, int] = {}  # the size of each source's copy, by its folder
        self._lock: int | None = None  # a file that every process with a copy in use holds

    def get(self, source: ByteRange, version: int, name: str, write: Callable[[BinaryIO], object]) -> Path:
        """Written once for each version of the source, and in place of the last. Raises OSError."""
        own = self.folder / f"{number_of(ascii((source.holder, source.start, name))):x}"
        path = own / f"{number_of(ascii((source, version))):x}-{name}"
        self._need(self._needed | {own: stamp_of(str(path))[1] or source.length})
        make_folder(own)
        self._announce_use()
        with create_file(own / "lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # feeders may share the folder
            if not path.exists():
                for old in own.glob("*-*"):
                    old.unlink()
                _write_whole(path, write)
        return path

    def serve(self, files: Iterable[str]) -> None:
        """The copies among these files are all that feeds need. Raises SetupError if they do not fit."""
        inside = (f"{self.folder}/", f"{self.folder.resolve()}/")
        copies = (file for file in files if file.startswith(inside))
        self._need({self.folder / Path(file).parent.name: stamp_of(file)[1] for file in copies})
        if self._needed:
            self._announce_use()

    def evict(self, wanted: int) -> None:
        """Deletes unneeded copies, oldest first, until the cache has room for so many fetched bytes."""
        if not self.cache or not (
            stamps := {path: stamp_of(str(path)) for path in self.folder.glob("*/*-*")}
        ):
            return
        total = sum(stamp[1] for stamp in stamps.values())
        self._announce_use()
        with suppress(OSError):  # another feeder uses copies, and may need any of them
            if self._lock is not None:
                fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in sorted(stamps, key=lambda path: stamps[path][2]):
                    if total + wanted > self.cache.capacity and path.parent not in self._needed:
                        log.info("deleting %s, which no feed needs, for --disk-cache", printable(str(path)))
                        path.unlink()
                        total -= stamps[path][1]
        self._announce_use()
        self.cache.reserve(total)

    def _need(self, sizes: dict[Path, int]) -> None:
        if self.cache:
            if (total := sum(sizes.values())) > self.cache.capacity:
                raise SetupError(
                    f"Parquet files and LMDBs are served from copies in {self.folder}, which need at least "
                    f"{format_size(total)}; --disk-cache allows {format_size(self.cache.capacity)}: "
                    "raise it to more than those files' size, or leave it out"
                )
            self.cache.reserve(total)
        self._needed = sizes

    def _announce_use(self) -> None:
        with suppress(OSError):  # nobody can delete from a folder that is read-only
            if self._lock is None:
                self._lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(self._lock, fcntl.LOCK_SH)


_copies = functools.cache(Copies)


def copies_in(state_dir: Path) -> Copies:
    """A process has one account of each state directory, which its feeds and their indexing share."""
    return _copies(state_dir.absolute() / "repacked")


def _write_whole(path: Path, write: Callable[[BinaryIO], object]) -> None:
    partial = path.with_name("partial")
    try:
        with create_file(partial) as stream:
            write(stream)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
