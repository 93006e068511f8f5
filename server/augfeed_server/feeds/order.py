"""Which sample comes at each position of an epoch."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, helper, i32, kernel, u64
from augfeed_augment.draws import order_key, subkey
from augfeed_augment.steps.partners import RECENT

_SEGMENT_BITS, _MOST_BITS = 15, 6
_KEPT_BYTES, _MOST_KEPT = 32 << 20, 1024


class Order(Protocol):
    def ids(self, seed: int, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        """The positions are in rising order."""


class Sequential:
    def ids(self, seed: int, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        return positions


class Permutation:
    """Samples sorted by a hash of the seed, the epoch and their id, which no NumPy release can change.

    A large epoch is sorted a segment at a time: the samples whose hashes start with the same bits. So an
    epoch's end costs no more than any other place in it, and a job holds a small part of its order.
    """

    def __init__(self, samples: int) -> None:
        self._samples = samples
        self._bits = min(max(samples.bit_length() - 1 - _SEGMENT_BITS, 0), _MOST_BITS)
        # A seed in use needs three: its starts, and a segment for rendering and one for reading ahead.
        self._most_kept = min(max(_KEPT_BYTES // (4 * samples >> self._bits), 256), _MOST_KEPT)
        self._kept: OrderedDict[Hashable, Future[Array]] = OrderedDict()
        self._lock = threading.Lock()

    def ids(self, seed: int, epoch: int, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        starts = self._once((seed, epoch), lambda: _starts(order_key(seed, epoch), self._samples, self._bits))
        first, last = (starts.searchsorted(positions[[0, -1]], "right") - 1).tolist()
        if first == last:
            return np.asarray(self._segment(seed, epoch, starts, first)[positions - starts[first]], np.int64)
        halves = np.split(positions, positions.searchsorted(starts[first + 1 : first + 2]))
        return np.concatenate([self.ids(seed, epoch, half) for half in halves])

    def _segment(self, seed: int, epoch: int, starts: Array, number: int) -> Array:
        def sort() -> Array:
            count = starts[number + 1] - starts[number]
            ids, hashes = np.empty(count, np.int32), np.empty(count, np.uint64)
            _select(order_key(seed, epoch), self._samples, self._bits, number, ids, hashes)
            return ids[hashes.argsort()]

        return self._once((seed, epoch, number), sort)

    def _once(self, key: Hashable, compute: Callable[[], Array]) -> Array:
        """Threads that ask for the same wait for the first."""
        with self._lock:
            if is_first := key not in self._kept:
                self._kept[key] = Future()
                if len(self._kept) > self._most_kept:
                    self._kept.popitem(last=False)
            self._kept.move_to_end(key)
            future = self._kept[key]
        if is_first:
            try:
                future.set_result(compute())
            except Exception as error:  # such as MemoryError, which the next to ask should not get
                with self._lock:
                    self._kept.pop(key, None)
                future.set_exception(error)
        return future.result()


def ids_before(order: Order, seed: int, epoch: int, positions: Array, samples: int) -> NDArray[np.int64]:
    """For each position, a row of the samples that it draws recent partners from.

    Before an epoch's first position comes its last. In a very short epoch, each row is the whole of it.
    """
    width = min(RECENT, samples)
    # Rows overlap, so each position that some row has is looked up once.
    added = np.minimum(np.diff(positions, prepend=positions[0] - width), width)
    ends = added.cumsum()
    line = np.arange(ends[-1]) + (positions - ends).repeat(added)
    parts = np.split(line % samples, [line.searchsorted(0)])
    ids = np.concatenate([order.ids(seed, epoch, part) for part in parts if len(part)])
    return np.asarray(np.lib.stride_tricks.sliding_window_view(ids, width)[ends - width], np.int64)


@helper
def _segment_of(value: int, bits: int) -> int:
    return i32(value >> u64(48)) >> (16 - bits)


@kernel
def _starts(key: int, samples: int, bits: int) -> Array:
    """The first position of each segment, and the epoch's end."""
    starts = np.zeros((1 << bits) + 1, np.int64)
    for index in range(samples):
        starts[_segment_of(subkey(key, index), bits) + 1] += 1
    for segment in range(1 << bits):
        starts[segment + 1] += starts[segment]
    return starts


@kernel
def _select(key: int, samples: int, bits: int, segment: int, ids: Array, hashes: Array) -> None:
    count = 0
    for index in range(samples):
        value = subkey(key, index)
        if _segment_of(value, bits) == segment:
            ids[count], hashes[count] = index, value
            count += 1
