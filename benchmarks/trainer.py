"""A trainer that only takes batches, in a process of its own, with the client that its environment picks.

As a script it imports nothing else of this folder, since that client may be another checkout's.
"""

import itertools
import json
import logging
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self


class Taken(NamedTuple):
    samples: int
    seconds: float
    longest_wait: float  # for one batch


class Trainer:
    """Takes from `jobs` jobs in turn, each with a fresh seed. `options` are a Loader's."""

    def __init__(
        self,
        address: str,
        env: Mapping[str, str],
        *,
        python: str = sys.executable,
        jobs: int = 1,
        position: int = 0,
        **options: Any,
    ) -> None:
        command = [python, "-P", __file__, json.dumps([address, jobs, position, options])]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={**os.environ, **env}
        )
        self.pid = self._process.pid

    def take(self, batches: int = 1, seconds: float = 0) -> Taken:
        """At least so many batches, and for at least so long."""
        assert self._process.stdin
        assert self._process.stdout
        print(batches, seconds, file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise RuntimeError(f"the trainer exited with {self._process.wait()}")
        return Taken(*json.loads(answer))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._process:  # closes its pipes, and waits
            self._process.kill()


def _from_loader(address: str, position: int, options: dict[str, Any]) -> Iterator[int]:
    from augfeed import Loader

    loader = Loader(address, seed=secrets.randbits(63), **options)
    if position:
        loader.load_state_dict(loader.state_dict() | {"position": position})
    return (len(batch["ids"]) for _ in itertools.count() for batch in loader)


def _obey(address: str, jobs: int, position: int, options: dict[str, Any]) -> None:
    streams = itertools.cycle([_from_loader(address, position, options) for _ in range(jobs)])
    for line in sys.stdin:
        batches, seconds = map(float, line.split())
        samples, longest, started = 0, 0.0, (now := time.perf_counter())
        while batches > 0 or now - started < seconds:
            samples += next(next(streams))
            before, now = now, time.perf_counter()
            batches, longest = batches - 1, max(longest, now - before)
        print(json.dumps([samples, now - started, longest]), flush=True)


if __name__ == "__main__":
    logging.getLogger("augfeed").setLevel(logging.ERROR)  # it would report the files that the data repeats
    _obey(*json.loads(sys.argv[1]))
