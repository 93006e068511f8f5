"""A digest of every byte of a dataset's disparity or flow. A fingerprint has only the start of each file."""

import hashlib
import logging
import threading
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future, wait
from functools import partial
from pathlib import Path

from augfeed_server.datasets.dataset import Dataset
from augfeed_server.datasets.decode.loading import files_of
from augfeed_server.datasets.decode.source import Stored
from augfeed_server.datasets.reads import Reads, in_background
from augfeed_server.storage.disk_cache import DiskCache
from augfeed_server.storage.store import IndexedFiles

from .hashes import TruthHashes, rewritten_error

log = logging.getLogger(__name__)

_SMALL_BYTES = 512 << 20  # local truth of this size is read in a moment, so nobody has to ask
_SMALL_SECONDS = 1  # that a caller waits for that
_SAVE_SECONDS = 30


class Truth:
    """Any thread may use it."""

    def __init__(self, parts: Sequence[TruthHashes], starts: Sequence[int], revision: str) -> None:
        self.revision = revision  # equal only for the very same files, whose digests need no comparing
        self._parts, self._starts = parts, starts
        self._disk_cache: DiskCache | None = None
        self._is_small = (
            all(part.is_local() for part in parts) and sum(part.size() for part in parts) <= _SMALL_BYTES
        )
        self._reading: Future[str] | None = None
        self._lock, self._is_dropped = threading.Lock(), threading.Event()
        weakref.finalize(self, self._is_dropped.set)

    def keep_in(self, state_dir: Path, disk_cache: DiskCache | None) -> None:
        self._disk_cache = disk_cache
        for part in self._parts:
            part.folder = state_dir / "truth"

    def prepare(self) -> None:
        """Starts on the digest if that costs little."""
        if self._is_small:
            self._start()

    def digest(self, *, read: bool) -> str:
        """Empty until it is known. With `read`, the files that it lacks are read in the background.

        Raises OSError if that has failed, and the next call tries again.
        """
        if not (self._reading or read or self._is_small) and any(part.missing() for part in self._parts):
            return ""
        reading = self._start()
        is_quick = self._is_small or not any(part.missing() for part in self._parts)
        if not wait([reading], _SMALL_SECONDS * is_quick).done:
            return ""
        if reading.exception():
            self._reading = None
        return reading.result()

    def checked(self, dataset: Dataset, sample: int, stored: Stored | OSError) -> Stored | OSError:
        """What was read, unless its truth may have been rewritten in a way that the index cannot see."""
        if isinstance(stored, OSError):
            return stored
        part = sum(start <= sample for start in self._starts) - 1
        role = self._parts[part].rewritten(sample - self._starts[part], stored.files, stored.digests)
        # A file of another length or start may be half written or damaged, which decoding tells apart.
        if role is None or dataset.changed_file(sample, stored):
            return stored
        return rewritten_error(dataset.place(sample, role))

    def _start(self) -> Future[str]:
        with self._lock:
            if self._reading is None:
                self._reading = in_background(
                    partial(_digest, self._parts, self._disk_cache, self._is_dropped)
                )
            return self._reading


_truths = weakref.WeakValueDictionary[str, Truth]()
_finding = threading.Lock()


def truth_of(dataset: Dataset) -> Truth | None:
    """None if it has no files of truth. Datasets with the same files share one, while somebody holds it."""
    if dataset.task == "detection":
        return None
    revision = hashlib.sha256(f"{dataset.fingerprint} {dataset.places}".encode()).hexdigest()[:32]
    with _finding:
        if (truth := _truths.get(revision)) is None:
            parts = [*map(TruthHashes, dataset.indexes)]
            if not all(part.is_empty for part in parts):
                truth = _truths[revision] = Truth(parts, dataset.part_starts[:-1].tolist(), revision)
        return truth


def _digest(parts: Sequence[TruthHashes], disk_cache: DiskCache | None, is_dropped: threading.Event) -> str:
    def read(part: TruthHashes, files: IndexedFiles, sample: int) -> None:
        if is_dropped.is_set():
            raise CancelledError
        part.read(files, sample)

    digest = hashlib.sha256()
    for part in parts:
        try:
            if samples := part.missing():
                log.info("reading the truth of %s samples for its digest", f"{len(samples):,}")
                files, saved_at = files_of(part.index, disk_cache), time.monotonic()
                for _ in Reads().map("truth", partial(read, part, files), samples):
                    if time.monotonic() - saved_at > _SAVE_SECONDS:  # a restart then loses little
                        part.save()
                        saved_at = time.monotonic()
        finally:
            part.save()
        digest.update(part.table.astype("<u8").tobytes())
    return digest.hexdigest()
