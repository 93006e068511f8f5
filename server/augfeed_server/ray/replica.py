"""Keeps one `augfeed serve` running. It is a process of its own, so that a crash spares its keeper."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

from augfeed_server.ray import probes

_PAUSE_SECONDS = 2


class FeederActor:
    """The body of a Ray actor. Its constructor must not raise, as Ray would not restart it then."""

    def __init__(
        self, listen: str, metrics: str, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> None:
        self._command = [sys.executable, "-m", __name__, "serve", "--listen", listen, "--metrics", metrics]
        self._command += arguments
        self._listen, self._metrics, self._environment = listen, metrics, {**os.environ, **variables}
        self._tls = bool(self._environment.get("AUGFEED_TLS_CERT")) or any(
            argument.partition("=")[0] == "--tls-cert" for argument in arguments
        )
        # Another feeder on these ports would pass the check for ours, which is about to fail.
        self._ports_were_free = not (probes.is_listening(listen) or probes.is_listening(metrics))
        self._failure = ""
        self._stopping = threading.Event()
        self._feeder_input, lifeline = os.pipe()
        self._lifeline = os.fdopen(lifeline, "wb")  # a feeder stops when this closes
        self._keeper = threading.Thread(target=self._keep_running, name="keeper", daemon=True)
        self._keeper.start()

    def state(self) -> tuple[bool, str]:
        """Whether the feeder serves, and its last words if it ever ended."""
        if not self._ports_were_free:
            return False, self._failure
        # Under TLS we may have no certificate that the feeder accepts. /readyz tells the same state.
        serves = probes.is_ready(self._metrics) if self._tls else probes.is_serving(self._listen)
        return serves, self._failure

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
            env=self._environment,
            stdin=self._feeder_input,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        ) as feeder:
            line = ""
            for line in feeder.stderr or ():
                print(line, end="", file=sys.stderr, flush=True)
        return line.strip() if feeder.returncode > 0 else f"it ended with the status {feeder.returncode}"


def _stop_when_orphaned() -> None:
    os.read(sys.stdin.fileno(), 1)  # the pipe also closes with the actor, however that dies
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    from augfeed_server.cli import main

    threading.Thread(target=_stop_when_orphaned, daemon=True).start()
    main()
