"""Starts the processes that run plug-in steps, and ends those that hang or are no longer needed."""

import contextlib
import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import Any

from augfeed_augment.plugins.registry import Plugin, modules_of
from augfeed_augment.plugins.worker import Call, Failure, Item

_START_SECONDS = 120  # for its imports
_IDLE_SECONDS = 3  # a job has no stream for a moment when it seeks or connects again
_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from augfeed_augment.plugins.worker import main; main()"
# One thread each, and sets in one order, so that all processes give the same bytes.
_VARIABLES = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
}


_width = 1


def set_width(count: int) -> None:
    """How many processes one feed's pixel steps may use at once. Set it before opening feeds."""
    global _width
    _width = count


def width() -> int:
    return _width


class Stopped(Failure):
    """The step hung or its process ended, so the samples after it were not tried."""


class _Process:
    def __init__(self) -> None:
        self.idle_since: float | None = None  # None until it has answered a call
        self._socket, theirs = socket.socketpair()
        self._stream = self._socket.makefile("rwb")
        watched, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        with theirs, os.fdopen(watched, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                env=os.environ | _VARIABLES,
                pass_fds=(theirs.fileno(), watched),
                start_new_session=True,
            )
            # When our end of the pipe closes, as it does however this process ends, Linux kills that one and
            # all that it has started. A step that hangs with the GIL could not notice anything by itself.
            fcntl.fcntl(watched, fcntl.F_SETOWN, -self._process.pid)
            fcntl.fcntl(watched, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def send(self, message: object) -> None:
        self._socket.settimeout(_START_SECONDS)
        pickle.dump(message, self._stream, pickle.HIGHEST_PROTOCOL)
        self._stream.flush()

    def receive(self, seconds: float) -> Any:
        self._socket.settimeout(seconds)
        return pickle.load(self._stream)

    def end(self, grace: float = 0) -> int | None:
        """Returns its status, if it ends by itself within the grace."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        status = self._process.returncode
        for each in (self._lifeline, self._stream, self._socket):
            with contextlib.suppress(OSError):
                each.close()
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # it may be stuck in the kernel
            self._process.wait(1)
        return status


# By file or installed step, so that one plug-in's imports and global settings never touch another's.
_idle: defaultdict[object, deque[_Process]] = defaultdict(deque)
_taking = threading.Lock()


def run(plugin: Plugin, call: Call, items: Sequence[Item]) -> list[Any]:
    """A result or a Failure for each item. Never waits for another thread's process."""
    idle, results = _idle[_home(plugin)], list[Any]()
    try:
        process = _take(idle)
    except OSError as error:
        return [Stopped(f"cannot start a process ({error})")] * len(items)
    late = f"did not load within {_START_SECONDS} s"
    try:
        if process.idle_since is None:
            process.send((plugin.file, modules_of[plugin.file] if plugin.file else {}))
        process.send((call, items))
        if refusal := process.receive(_START_SECONDS):
            process.end()
            return [Stopped(refusal.reason)] * len(items)
        late = f"did not return within {plugin.step.timeout:g} s (its timeout)"
        for _ in items:
            results.append(process.receive(plugin.step.timeout))
    except TimeoutError:
        process.end()
        return results + [Stopped(late)] * (len(items) - len(results))
    except (EOFError, OSError, pickle.UnpicklingError):
        return results + [Stopped(_ending(process.end(grace=2)))] * (len(items) - len(results))
    process.idle_since = time.monotonic()
    idle.append(process)
    return results


def end_spare(used: Iterable[Iterable[Plugin]]) -> None:
    """Ends the idle processes beyond those that these feeds, each given by its plug-ins, may use at once."""
    feeds, spare = Counter(home for plugins in used for home in set(map(_home, plugins))), []
    with _taking:
        for home, idle in list(_idle.items()):
            while len(idle) > feeds[home] * _width and _has_rested(idle[0]):
                spare.append(idle.popleft())
    for process in spare:
        process.end()


def _has_rested(process: _Process) -> bool:
    return time.monotonic() - (process.idle_since or 0) > _IDLE_SECONDS


def _home(plugin: Plugin) -> object:
    return plugin.file or plugin.name


def _take(idle: deque[_Process]) -> _Process:
    with _taking, contextlib.suppress(IndexError):
        while not (process := idle.pop()).is_alive():
            process.end()
        return process
    return _Process()


def _ending(status: int | None) -> str:
    if status is not None and status < 0:
        return f"lost its process to a signal ({signal.strsignal(-status)})"
    return f"ended its process with the status {status}"
