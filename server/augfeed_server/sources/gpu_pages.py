"""The GPU memory that images are decoded into. It is used again, since a free waits for the whole GPU."""

import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.gpu import DeviceArray, Gpu
from augfeed_augment.gpu.launch import ALIGNMENT

PAGE_BYTES = 16 << 20


class Page:
    """Whoever has work queued on its memory must hold it. Once none does, an engine may write there."""

    def __init__(self, memory: DeviceArray, idle: list[DeviceArray]) -> None:
        self.memory, self._idle = memory, idle

    def __del__(self) -> None:
        self._idle.append(self.memory)  # without a lock, since the collector may run this in any thread


class PlacedImages(NamedTuple):
    """Images on a GPU, which stay there while their pages are held."""

    addresses: NDArray[np.int64]  # 0 for one that is not there
    pages: list[Page]

    def page_of(self, address: int) -> Page:
        return next(page for page in self.pages if 0 <= address - page.memory.address < len(page.memory))


class GpuPages:
    """All threads fill one page after another, so images that are kept for a while lie close together."""

    def __init__(self, gpu: Gpu, page_bytes: int) -> None:
        self._gpu, self._page_bytes = gpu, page_bytes
        self._idle: list[DeviceArray] = []
        self._page: Page | None = None
        self._used = 0  # of that page
        self._lock = threading.Lock()

    def take(self, sizes: NDArray[np.int64]) -> PlacedImages:
        """Room for so many bytes each, which nothing on the GPU reads or writes."""
        bounds = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(-(-sizes // ALIGNMENT) * ALIGNMENT, out=bounds[1:])
        placed, first = PlacedImages(bounds[:-1].copy(), []), 0
        with self._lock:
            while first < len(sizes):
                start = bounds.item(first)
                size = bounds.item(first + 1) - start
                if not self._page or self._used + size > len(self._page.memory):
                    self._page = None  # so that it can be the next one, if nobody holds it
                    self._page, self._used = self._next_page(size), 0
                memory = self._page.memory
                end = int(bounds.searchsorted(start + len(memory) - self._used, "right")) - 1
                placed.addresses[first:end] += memory.address + self._used - start
                placed.pages.append(self._page)
                self._used, first = self._used + bounds.item(end) - start, end
        return placed

    def _next_page(self, size: int) -> Page:
        for at in reversed(range(len(self._idle))):
            if len(self._idle[at]) >= size:
                return Page(self._idle.pop(at), self._idle)
        # A larger page takes the place of smaller ones, or pages of every size would pile up.
        del self._idle[: -(-size // self._page_bytes)]
        return Page(self._gpu.allocate(max(size, self._page_bytes), "work"), self._idle)
