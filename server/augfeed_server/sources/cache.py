"""Decoded sources that are kept. All feeds share a cache, and each finds its own in it by a table."""

import contextlib
import threading
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed_server.datasets import DecodedSource

_ENTRY_BYTES = 1024  # the Python objects around a sample's arrays


class AddressTable:
    """Where one feed's sources lie in one cache, by sample. They stay there while the table is held."""

    def __init__(self, samples: int, parts: int) -> None:
        self.needs_no_file = np.zeros(samples, bool)
        self.has_overflowed = np.zeros(samples, bool)  # was decoded, and found no room
        self._lacking = samples  # how many samples need their file
        self.elsewhere = samples  # how many samples have no address here
        self._addresses = np.zeros((samples, parts), np.int64)
        self._samples: dict[int, DecodedSource] = {}
        self._lock = threading.Lock()

    @property
    def is_complete(self) -> bool:
        return not self._lacking

    def look_up(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """A row for each: zeros if it is not here."""
        with self._lock:
            return self._addresses[ids]

    def enter(self, index: int, sample: DecodedSource, addresses: Sequence[int]) -> None:
        """Zeros stand for a source that is kept, but has to be copied to the device for each use."""
        with self._lock:
            self._samples[id(sample)] = sample
            self.elsewhere -= bool(addresses[0]) - bool(self._addresses.item(index, 0))
            self._addresses[index] = addresses
            self._lacking -= not self.needs_no_file[index]
            self.needs_no_file[index] = True


class DecodedCache:
    """Keeps samples until it is full, and drops only those that no feed has any more.

    Every epoch reads each sample once in a new order, so a fixed share of the dataset hits that often,
    while dropping the least recently used would drop most samples just before their next use.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.size = capacity, 0
        self._samples: dict[Hashable, DecodedSource] = {}
        self._tables: dict[Hashable, AddressTable] = {}
        self._claims: dict[Hashable, Future[None]] = {}  # of samples that some worker is decoding
        self.is_full = not capacity
        self._lock = threading.Lock()

    def table(self, owner: Hashable, samples: int, parts: int) -> AddressTable:
        return self._tables.get(owner) or self._tables.setdefault(owner, AddressTable(samples, parts))

    def owners(self) -> list[Any]:
        """Of its tables."""
        return list(self._tables)

    def get(self, key: Hashable) -> DecodedSource | None:
        return self._samples.get(key)

    def keys(self) -> set[Hashable]:
        with self._lock:
            return set(self._samples)

    @contextlib.contextmanager
    def claiming(self, keys: Mapping[int, Hashable]) -> Iterator[dict[int, Future[None]]]:
        """Those that another worker is about to offer, with when it is done. The caller decodes the rest."""
        if self.is_full:
            yield {}
            return
        done = Future[None]()
        claims = {index: self._claims.setdefault(key, done) for index, key in keys.items()}
        try:
            yield {index: claim for index, claim in claims.items() if claim is not done}
        finally:
            for key in {keys[index] for index, claim in claims.items() if claim is done}:
                del self._claims[key]
            done.set_result(None)

    def release(self, owners: Collection[Hashable], keys: Collection[Hashable]) -> None:
        """Drops these tables and samples. A launch that still uses one holds its table."""
        with self._lock:
            for owner in owners:
                self._tables.pop(owner, None)
            self._drop(keys)
            self.is_full = self.is_full and not (keys and self.capacity)

    def _drop(self, keys: Collection[Hashable]) -> None:
        self.size -= sum(_bytes_of(self._samples.pop(key)) for key in keys)

    def offer(self, samples: Mapping[Hashable, DecodedSource]) -> None:
        """Keeps those that there is room for."""
        with self._lock:
            for key, sample in samples.items():
                if key in self._samples:
                    continue
                if self.size + (size := _bytes_of(sample)) <= self.capacity:
                    self._samples[key] = sample
                    self.size += size
                else:
                    self.is_full = True


def _bytes_of(sample: DecodedSource) -> int:
    return _ENTRY_BYTES + sum(array.nbytes for array in sample.arrays)
