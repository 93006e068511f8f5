"""Reads ahead the files of blocks."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Future

import numpy as np
from numpy.typing import NDArray

from augfeed_server.sources.fetch import Fetched, Fetcher

Ids = NDArray[np.int64]


class BlockReader:
    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher = fetcher

    def added_bytes(self, blocks: Sequence[list[int]]) -> list[int]:
        """For each block, the memory that reading its files takes."""
        return [sum(map(self._fetcher.stored_bytes.item, ids)) for ids in blocks]

    def fetch(self, ids: Ids) -> Future[Fetched]:
        """As `Fetcher.fetch`."""
        return self._fetcher.fetch(ids)


class SharingReader(BlockReader):
    """Reads a file once for all the blocks that ask for it before it is decoded, as recent partners need.

    Every block still gets all of its files, so whichever worker comes to a source first can decode it.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        super().__init__(fetcher)
        self._requests: dict[int, Future[Fetched]] = {}  # by sample

    def added_bytes(self, blocks: Sequence[list[int]]) -> list[int]:
        seen, sizes = set[int](), []
        for ids in blocks:
            new = {index for index in ids if index not in self._requests} - seen
            sizes.append(sum(map(self._fetcher.stored_bytes.item, new)))
            seen |= new
        return sizes

    def fetch(self, ids: Ids) -> Future[Fetched]:
        requests = {index: request for index in ids.tolist() if (request := self._requests.get(index))}
        new = [index for index in ids.tolist() if index not in requests]
        started = dict.fromkeys(new, own := self._fetcher.fetch(np.array(new, np.int64)))
        self._requests.update(started)
        requests |= started
        joined, awaited, lock = Future[Fetched](), {own, *requests.values()}, threading.Lock()

        def note(request: Future[Fetched]) -> None:
            with lock:
                awaited.remove(request)
                if awaited:
                    return
            fetched = {index: request.result()[index] for index, request in requests.items()}
            requests.clear()
            joined.set_result(fetched)

        for request in list(awaited):
            request.add_done_callback(note)
        return joined

    def forget(self, ids: Iterable[int]) -> None:
        """A block that asks for one of these from now on has it read afresh."""
        for index in ids:
            self._requests.pop(index, None)

    def clear(self) -> None:
        self._requests.clear()
