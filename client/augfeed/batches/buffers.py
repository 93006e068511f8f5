"""Memory for batches. Fresh pages cost more than filling them, so those of dropped batches are used again."""

import contextlib
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from augfeed.batch import Array, Batch
from augfeed.batches.finishing import Finish

if TYPE_CHECKING:
    from augfeed.batches.partial_batch import PartialBatch

_MOST_SPARE = 8  # of each capacity


class Buffers(Protocol):
    """Makes a batch's large arrays, on the host or on a GPU."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array whose memory is not used again before it and all its views are gone."""

    def finish(self, rows: Array, finish: Finish, out: Array) -> None: ...

    def unpack_masks(self, table: Array, packed: Array, size: tuple[int, ...], /) -> Array:
        """Each row of the table gives a mask, from the bits or spans that feeder.proto describes.

        For bits, a row is the window's x, y, width and height, and its first byte. transport="cuda" asks for
        spans, and a row is then the first span and their count.
        """


class Pages:
    """Memory that comes back once an array and all its views are gone. Any thread may use it."""

    def __init__(self, most_spare: int | None) -> None:
        self._spare = defaultdict[int, deque[memoryview]](lambda: deque(maxlen=most_spare))

    def array(
        self, shape: tuple[int, ...], dtype: np.dtype[Any], make: Callable[[int], memoryview | None]
    ) -> Array:
        """If none is spare, `make` gives so many bytes. If it does not, the array is an ordinary one."""
        count = math.prod(shape)
        # A power of two, so that batches of changing sizes find one too. Untouched pages cost nothing.
        capacity = 1 << (count * dtype.itemsize - 1).bit_length()
        spare = self._spare[capacity]
        try:
            memory: memoryview | None = spare.pop()
        except IndexError:
            memory = make(capacity)
        if memory is None:
            return np.empty(shape, dtype)
        # Every view refers to this array, since NumPy does not look past the memoryview for an owner.
        owner = np.frombuffer(memory, dtype, count)
        weakref.finalize(owner, spare.append, memory).atexit = False
        return owner.reshape(shape)

    def add(self, memory: memoryview) -> None:
        self._spare[len(memory)].append(memory)

    def clear(self) -> None:
        while self._spare:
            self._spare.popitem()[1].clear()


class HostBuffers:
    on_host, finishes_at_the_take, at_a_time = True, False, 1

    def __init__(self) -> None:
        self._pages = Pages(_MOST_SPARE)

    def working(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self._pages.array(shape, dtype, lambda size: np.empty(size, np.uint8).data)

    def finish(self, rows: Array, finish: Finish, out: Array) -> None:
        finish.apply(rows, out)

    def unpack_masks(self, table: Array, bits: Array, size: tuple[int, ...]) -> Array:
        masks, unpacked = self.empty((len(table), *size), np.dtype(bool)), np.unpackbits(bits).view(bool)
        masks.fill(False)
        for mask, (x, y, width, height, start) in zip(masks, table.tolist(), strict=True):
            stride = -(-width // 8) * 8
            window = unpacked[8 * start :][: height * stride].reshape(height, stride)
            mask[y : y + height, x : x + width] = window[:, :width]
        return masks

    def complete(self, partials: Sequence["PartialBatch"]) -> list[Batch]:
        return [partial.join(self) for partial in partials]

    def hand_over(self, batch: Batch, following: Callable[[], Batch | None]) -> Batch:
        return batch

    def close(self) -> None:
        self._pages.clear()
