"""The reads of one indexing: overlapped where storage is slow, and watched, since any may hang."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, wait
from pathlib import Path
from typing import TypeVar

from augfeed_server.storage.urls import shown
from augfeed_server.system.text import printable

from .problems import StrPath, some

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREADS = 64
_ITEMS_IN_THREADS = 2048  # after these, one thread looks again whether they are still needed
_SLICE_SECONDS = 0.005
_SLOW_SECONDS = 0.02
_REPORT_SECONDS = 5


class Reads:
    def __init__(self) -> None:
        self._pending: dict[int, StrPath] = {}  # what each thread waits for
        self._progress: tuple[str, int, int] | None = None
        self._cancelled = False
        self.overlapping = False  # whether calls are in threads just now

    def call(self, function: Callable[..., Result], path: StrPath, *more: object) -> Result:
        """function(path, *more), with the path named in the log if that takes long."""
        thread = threading.get_ident()
        self._pending[thread] = path
        try:
            return function(path, *more)
        finally:
            del self._pending[thread]

    def map(
        self,
        what: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        part_of: tuple[int, int] | None = None,
    ) -> Iterator[Result]:
        """The results in order. The function must be safe to call from many threads.

        The log counts the items as `what`; `part_of` says how many came before these, and of how many.
        On a local disk, threads would only take the GIL from each other. They start once calls mostly wait.
        """
        before, total = part_of or (0, len(items))
        done = waits = 0
        while done < len(items):
            if self._cancelled:
                raise CancelledError
            self._progress = what, before + done, total
            if waits < 2:
                results, waited = _for_a_slice(function, items, done)
                waits = waits + 1 if waited else 0
            else:
                results, waits = self._in_threads(function, items[done : done + _ITEMS_IN_THREADS]), 1
            done += len(results)
            yield from results
        self._progress = None

    def _in_threads(self, function: Callable[[Item], Result], group: Sequence[Item]) -> list[Result]:
        assert self._progress
        what, before, total = self._progress
        remaining, results = iter(list(enumerate(group))), dict[int, Result]()

        def work() -> None:
            for at, item in remaining:
                if self._cancelled:
                    raise CancelledError
                results[at] = function(item)
                self._progress = what, before + len(results), total

        self.overlapping = True
        futures = [in_background(work) for _ in range(min(_THREADS, len(group)))]
        wait(futures)
        self.overlapping = False
        for future in futures:
            future.result()
        return [results[at] for at in range(len(group))]

    def watch(self, dataset: Path, work: Callable[[], Result]) -> Result:
        """Runs the work on another thread, which leaves this one free to log and to take signals."""
        future, since = in_background(work), dict[StrPath, int]()
        try:
            seconds = 0
            while not wait([future], 1).done:
                seconds += 1
                since = {path: since.get(path, seconds) for path in self._pending.copy().values()}
                # Said once, and again each minute.
                if hung := [path for path, began in since.items() if (seconds - began) % 60 == 3]:
                    waited, files = seconds - since[hung[0]], printable(shown(some(map(str, hung), 3)))
                    logger.warning("indexing has waited over %d s for %s", waited, files)
                if seconds % _REPORT_SECONDS == 0:
                    progress = self._progress
                    state = "{1:,} of {2:,} {0}".format(*progress) if progress else "working"
                    logger.info("indexing %s: %s", printable(shown(str(dataset))), state)
            return future.result()
        finally:
            self._cancelled = not future.done()


def _for_a_slice(
    function: Callable[[Item], Result], items: Sequence[Item], first: int
) -> tuple[list[Result], bool]:
    """The results of a few milliseconds, and whether the calls mostly waited."""
    results, seconds = [], []
    cpu, began = time.thread_time(), time.perf_counter()
    last = began
    for at in range(first, len(items)):
        results.append(function(items[at]))
        seconds.append((now := time.perf_counter()) - last)
        last = now
        if now - began > _SLICE_SECONDS:
            break
    cpu = time.thread_time() - cpu
    # The median leaves out the one call during which a busy machine ran another program.
    seconds.sort()
    typical = seconds[len(seconds) // 2] * len(seconds)
    return results, typical > 2 * cpu or seconds[-1] - cpu > _SLOW_SECONDS


def in_background(work: Callable[[], Result]) -> Future[Result]:
    """On a daemon thread: Python awaits any other at exit, and a read from a dead mount never returns."""
    future = Future[Result]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="reading", daemon=True).start()
    return future
