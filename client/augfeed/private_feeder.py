"""A feeder in a child process, which ends with the last Loader that uses it."""

import contextlib
import importlib.util
import json
import logging
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from augfeed.errors import FeedError, OptionError
from augfeed_protos.shared_files import remove_abandoned
from augfeed_protos.text import escaped

log = logging.getLogger("augfeed")

_STOP_SECONDS = 10
_WRONG_OPTION = 2  # the feeder's exit status

Entry = dict[str, str]  # a line of the log, with at least a level and a message


class PrivateAddress(str):
    """An address through which a Loader keeps the feeder alive, and learns why it ended."""

    feeder: "PrivateFeeder"

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)


class PrivateFeeder:
    def __init__(
        self,
        options: Mapping[str, Any] | list[str],
        user: object,
        variables: Mapping[str, str] = {},
        listener: Callable[[Entry], None] | None = None,
    ) -> None:
        """A mapping of `serve`'s options gets a socket of its own. A list is `serve`'s own arguments.

        `variables` are added to its environment. A `listener` gets its whole log, in place of ours.
        """
        self._listener = listener
        try:
            request = json.dumps(options, default=os.fspath).encode() + b"\n"
        except TypeError as error:
            raise OptionError(
                f"the feeder's options are text, numbers, paths, lists or dicts: {error}"
            ) from None
        # In a session of its own, Ctrl-C and a notebook's interrupt do not reach it.
        self._process = subprocess.Popen(
            [*_command(), "private"],
            bufsize=0,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdin
        self._input, self._pid, self._users = self._process.stdin, os.getpid(), {user}
        os.register_at_fork(after_in_child=self._input.close)  # or a forked child would keep it alive
        self._folder, self._last_words, self.is_serving = "", "", False
        self._progress: queue.SimpleQueue[str | None] = queue.SimpleQueue()  # None ends the start
        self._failure: FeedError | None = None
        self._reader = threading.Thread(target=self._read_log, name="augfeed-log", daemon=True)
        self._keeper = threading.Thread(target=self._clean_up, name="augfeed-feeder", daemon=True)
        self._reader.start()
        self._keeper.start()
        with contextlib.suppress(BrokenPipeError):  # `await_start` says why
            self._input.write(request)

    def await_start(self, *, progress: bool, seconds: float | None = None) -> PrivateAddress:
        """Progress is printed from the caller's thread, so that a notebook shows it under the right cell."""
        try:
            while (line := self._progress.get(timeout=seconds)) is not None:
                if progress:
                    print(f"augfeed: {escaped(line)}", file=sys.stderr, flush=True)
        except queue.Empty:
            raise FeedError(f"the feeder does not start: it has been silent for {seconds} s") from None
        self.require_alive()
        address = PrivateAddress(f"unix:{self._folder}/socket")
        address.feeder = self
        return address

    def require_alive(self) -> None:
        if self._failure:
            raise self._failure

    def join(self, user: object) -> None:
        self._users.add(user)

    def leave(self, user: object) -> None:
        self._users.discard(user)
        if self._users or os.getpid() != self._pid:
            return
        self._input.close()
        # The garbage collector may close a Loader from any thread, these two included.
        if threading.current_thread() not in (self._keeper, self._reader):
            self._keeper.join(_STOP_SECONDS)
            if self._keeper.is_alive():
                self._kill()
                self._keeper.join(_STOP_SECONDS)

    def _read_log(self) -> None:
        assert self._process.stdout
        with (
            self._process.stdout,
            open(self._process.stdout.fileno(), errors="replace", closefd=False) as lines,
        ):
            for line in filter(None, map(str.strip, lines)):
                self._pass_on(_parse(line))

    def _pass_on(self, entry: Entry) -> None:
        if self._listener:
            self._listener(entry)
        level, message = logging.getLevelNamesMapping().get(entry["level"].upper(), 0), entry["message"]
        if level > logging.WARNING or level == logging.NOTSET:
            self._last_words = message
        if not self._folder and message.startswith("private folder "):
            self._folder = message.removeprefix("private folder ")
        elif self.is_serving or level not in (logging.INFO, logging.ERROR):
            if not self._listener:
                log.log(level or logging.WARNING, "%s", escaped(message))
        elif message.startswith("serving on "):
            if url := message.partition(", metrics at ")[2]:
                self._progress.put(f"metrics at {url}")
            self.is_serving = True
            self._progress.put(None)
        elif level == logging.INFO:
            self._progress.put(message)

    def _clean_up(self) -> None:
        """Waits for the feeder's end, and removes what it leaves if it is killed."""
        # Until it is reaped, its id cannot go to another process.
        with contextlib.suppress(ChildProcessError):
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
            self._kill()
        status = self._process.wait()
        self._reader.join(_STOP_SECONDS)
        self._input.close()
        if status:
            remove_abandoned()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self._failure = _failure(status, self._last_words)
        self._progress.put(None)

    def _kill(self) -> None:
        """Also ends any processes that it has started."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)


def _command() -> list[str]:
    if importlib.util.find_spec("augfeed_server"):
        return [sys.executable, "-P", "-m", "augfeed_server"]  # -P: no file in the user's folder is a module
    if program := shutil.which("augfeed"):
        return [program]
    raise FeedError(
        "augfeed.local() starts a feeder, and only augfeed-client is installed. Install the package augfeed "
        "(pip install . in its repository): here, or in an environment of its own with its command on PATH"
    )


def _parse(line: str) -> Entry:
    """What is not the feeder's log, such as a traceback, has no level."""
    try:
        entry: Entry = json.loads(line)
        return entry | {name: str(entry[name]) for name in ("level", "message")}
    except (ValueError, LookupError, TypeError):
        return {"level": "", "message": line}


def _failure(status: int, last_words: str) -> FeedError:
    if status == _WRONG_OPTION:
        return OptionError(last_words)
    if status == -signal.SIGKILL:
        return FeedError("the feeder was killed; if memory ran out, lower its cache or queue_memory")
    if status < 0:
        return FeedError(f"the feeder died of a signal: {signal.strsignal(-status)}")
    return FeedError(f"the feeder failed: {last_words}" if status else "the feeder was stopped")
