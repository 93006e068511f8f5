"""Memory for batches. Fresh pages cost more than filling them, so those of dropped batches are used again."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from augfeed.batch import Array

_MOST_SPARE = 8


class Buffers:
    def __init__(self) -> None:
        self._spare: deque[memoryview] = deque(maxlen=_MOST_SPARE)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """An array whose memory returns here once it and all its views are gone. One caller at a time."""
        memory = self._take(math.prod(shape) * dtype.itemsize)
        # Every view refers to this array, since NumPy does not look past the memoryview for an owner.
        owner = np.frombuffer(memory, dtype)
        weakref.finalize(owner, self._spare.append, memory).atexit = False
        return owner.reshape(shape)

    def _take(self, size: int) -> memoryview:
        for _ in range(len(self._spare)):
            memory = self._spare.pop()
            if memory.nbytes == size:
                return memory
            self._spare.appendleft(memory)
        return np.empty(size, np.uint8).data
