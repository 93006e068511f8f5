"""Keeps one `augfeed serve` running. It is a process of its own, so that a crash spares its keeper."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

_PAUSE_SECONDS = 2


class Replica:
    """The body of a Ray actor. Its constructor must not raise, as Ray would not restart it then."""

    def __init__(self, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        self._command = [sys.executable, "-m", __name__, "serve", *arguments]
        self._variables = variables
        self._has_served, self._failure = False, ""
        self._stopping = threading.Event()
        self._feeder_input, lifeline = os.pipe()
        self._lifeline = os.fdopen(lifeline, "wb")  # a feeder stops when this closes
        self._keeper = threading.Thread(target=self._keep_running, name="keeper", daemon=True)
        self._keeper.start()

    def state(self) -> tuple[bool, str]:
        """Whether the feeder ever served, and its last words if it ever ended."""
        return self._has_served, self._failure

    def stop(self) -> None:
        """Returns once the feeder has drained and ended."""
        self._stopping.set()
        self._lifeline.close()
        self._keeper.join()

    def _keep_running(self) -> None:
        while not self._stopping.is_set():
            self._failure = self._run()
            self._stopping.wait(_PAUSE_SECONDS)

    def _run(self) -> str:
        with subprocess.Popen(
            self._command,
            env={**os.environ, **self._variables},
            stdin=self._feeder_input,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as feeder:
            line = ""
            for line in feeder.stderr or ():
                print(line, end="", file=sys.stderr, flush=True)
                self._has_served |= "serving on " in line
        return line.strip() if feeder.returncode > 0 else f"it ended with the status {feeder.returncode}"


def _stop_when_orphaned() -> None:
    os.read(sys.stdin.fileno(), 1)  # the pipe also closes with the actor, however that dies
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from augfeed_server.cli import main

    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    main()
