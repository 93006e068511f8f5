"""Keeps the sources that were decoded last, for the samples that draw their partners from them."""

import bisect
import concurrent.futures
import contextlib
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from augfeed_augment.addresses import launch_on
from augfeed_augment.gpu import Gpu
from augfeed_server.datasets import DecodedSource
from augfeed_server.sources.copying import copy_into, room_for
from augfeed_server.sources.errors import UnavailableError

Found = dict[int, DecodedSource | UnavailableError]  # by sample

_AWAIT_SECONDS = 5  # for another worker to decode the same file
# A CPU worker claims only a few at a time, so another that needs the same ones shares the work.
_CPU_CLAIMS = 8


@dataclass(eq=False, slots=True)
class _RecentSource:
    key: Hashable
    start: int  # in the memory of every device
    size: int
    decoded: concurrent.futures.Future[None]
    users: int = 1  # launches; it stays in place for as long as it has one
    copies: dict[Gpu | None, DecodedSource] = field(default_factory=dict)  # None is the host


class RecentSources:
    """A ring in memory that the queue lends it. A new source takes the place of the oldest that are unused.

    There is one for all feeds and devices. A source lies at the same offset on each GPU that has used it.
    """

    def __init__(self) -> None:
        self.memories: Mapping[Gpu | None, Any] = {}  # each device's arena, as bytes
        self._start = self._end = self._head = 0
        self._entries: dict[Hashable, _RecentSource] = {}
        self._starts: list[int] = []
        self._by_start: dict[int, _RecentSource] = {}
        self._lock = threading.Lock()

    @property
    def capacity(self) -> int:
        return self._end - self._start

    def resize(self, start: int, end: int) -> int:
        """Keeps sources between these offsets from now on. Returns the lowest that it still uses."""
        with self._lock:
            self._start, self._end = start, end
            for outside in self._starts[: bisect.bisect_left(self._starts, start)]:
                if not (entry := self._by_start[outside]).users:
                    self._drop(entry)
            return min([start, *self._starts[:1]])

    def holds(self, keys: Sequence[Hashable]) -> list[bool]:
        return [key in self._entries for key in keys]

    @contextlib.contextmanager
    def finding(
        self,
        wanted: Mapping[int, tuple[Hashable, int]],
        gpu: Gpu | None,
        decode: Callable[[list[int]], Found],
    ) -> Iterator[Found]:
        """The sources on a device, where they stay until this ends. `wanted` has each one's key and room.

        A worker decodes what it has claimed before it waits for others, so no two wait for each other.
        """
        held: dict[int, _RecentSource] = {}
        try:
            found, pending = Found(), iter(wanted.items())
            while True:
                decoded = concurrent.futures.Future[None]()
                try:
                    if not (own := self._claim(pending, len(wanted) if gpu else _CPU_CLAIMS, held, decoded)):
                        break
                    found |= decode(own)
                    found |= self._copy({index: found[index] for index in own if index in held}, held, gpu)
                finally:
                    decoded.set_result(None)
            others = {index: entry for index, entry in held.items() if index not in found}
            concurrent.futures.wait({entry.decoded for entry in others.values()}, _AWAIT_SECONDS)
            elsewhere = Found()  # on another GPU
            for index, entry in others.items():
                if gpu in (copies := entry.copies.copy()):
                    found[index] = copies[gpu]
                elif copies:
                    elsewhere[index] = copies.popitem()[1]
            found |= self._copy(elsewhere, held, gpu)
            if rest := [index for index in others if index not in found]:
                found |= decode(rest)
            yield found
        finally:
            self._release(held)

    def _claim(
        self,
        pending: Iterator[tuple[int, tuple[Hashable, int]]],
        most: int,
        held: dict[int, _RecentSource],
        decoded: concurrent.futures.Future[None],
    ) -> list[int]:
        """The next sources for the caller to decode. Those that have or get an entry are added to `held`."""
        own: list[int] = []
        with self._lock:
            for index, (key, size) in pending:
                if entry := self._entries.get(key):
                    entry.users += 1
                    held[index] = entry
                    continue
                if (start := self._make_room(size)) is not None:
                    entry = _RecentSource(key, start, size, decoded)
                    held[index] = self._entries[key] = self._by_start[start] = entry
                    bisect.insort(self._starts, start)
                own.append(index)
                if len(own) == most:
                    break
        return own

    def _make_room(self, size: int) -> int | None:
        for start in (max(self._head, self._start), self._start):
            in_the_way: list[_RecentSource] = []
            # One that begins before the ring may reach into it.
            first = max(bisect.bisect_left(self._starts, start) - 1, 0)
            for entry in map(self._by_start.__getitem__, itertools.islice(self._starts, first, None)):
                if entry.start >= start + size:
                    break
                if entry.start + entry.size <= start:
                    continue
                if entry.users:
                    start, in_the_way = entry.start + entry.size, []
                else:
                    in_the_way.append(entry)
            if start + size <= self._end:
                for entry in in_the_way:
                    self._drop(entry)
                self._head = start + size
                return start
        return None

    def _copy(self, sources: Found, held: Mapping[int, _RecentSource], gpu: Gpu | None) -> Found:
        """Puts those that have decoded into their entries on a device."""
        fitting = {
            index: source
            for index, source in sources.items()
            if isinstance(source, DecodedSource) and room_for(source) <= held[index].size
        }
        if not fitting:
            return {}
        with launch_on(gpu) as launch:
            copies = {
                index: copy_into(self.memories[gpu][held[index].start :], source, launch)
                for index, source in fitting.items()
            }
        for index, copy in copies.items():  # only now, since other streams read them at once
            held[index].copies[gpu] = copy
        return Found(copies)

    def _release(self, held: Mapping[int, _RecentSource]) -> None:
        with self._lock:
            for entry in held.values():
                entry.users -= 1
                if not entry.users and not entry.copies:  # it did not decode, and may be mended
                    self._drop(entry)

    def _drop(self, entry: _RecentSource) -> None:
        del self._entries[entry.key], self._by_start[entry.start]
        del self._starts[bisect.bisect_left(self._starts, entry.start)]
