"""Threads for work that may never return, and a limit on the bytes that threads hold."""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

_IDLE_SECONDS = 20


class DaemonPool:
    """Python awaits an executor's threads at exit, and a read from a dead mount never returns.

    Threads start when there is work that no other is free for, and end when they have been idle.
    """

    def __init__(self, size: int, name: str) -> None:
        self.size, self._name = size, name
        self._calls: deque[Callable[[], Any]] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle, self._closed = 0, False
        self._changed = threading.Condition(threading.Lock())

    def start(self, function: Callable[..., object], *arguments: object) -> None:
        """Calls a function that raises nothing. Raises RuntimeError instead if there can be no thread."""
        with self._changed:
            self._calls.append(functools.partial(function, *arguments))
            if len(self._calls) > self._idle and len(self._threads) < self.size:
                thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                try:
                    thread.start()
                    self._threads.add(thread)
                except RuntimeError:  # a container's limit on threads: those that there are will do
                    if not self._threads:
                        self._calls.pop()
                        raise
            self._changed.notify()

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        self.start(_fulfil, future := Future[Result](), functools.partial(function, *arguments))
        return future

    def close(self, seconds: float) -> None:
        with self._changed:
            self._closed, threads = True, list(self._threads)
            self._changed.notify_all()
        join_within(threads, seconds)

    def _work(self) -> None:
        while call := self._next_call():
            call()
            del call  # an idle thread must not keep decoded samples alive

    def _next_call(self) -> Callable[[], Any] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._calls or self._closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._calls:
                return self._calls.popleft()
            self._threads.remove(threading.current_thread())
            return None


def _fulfil(future: Future[Result], call: Callable[[], Result]) -> None:
    try:
        future.set_result(call())
    except Exception as error:
        future.set_exception(error)


def join_within(threads: Iterable[threading.Thread], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))


class Budget:
    """Bytes that threads take in the order of asking. One that asks for more than there are gets all."""

    def __init__(self, capacity: int) -> None:
        self.capacity = self._free = capacity
        self._line, self._freed = threading.Lock(), threading.Condition(threading.Lock())

    @contextlib.contextmanager
    def taking(self, size: int) -> Iterator[None]:
        size = min(size, self.capacity)
        with self._line, self._freed:
            self._freed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._freed:
                self._free += size
                self._freed.notify()
