"""A trainer that only takes batches, in a process of its own, with the client that its environment picks.

As a script it imports nothing else of this folder, which knows only today's packages.
"""

import itertools
import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from queue import SimpleQueue
from typing import Any, NamedTuple, Self


class Taken(NamedTuple):
    samples: int
    seconds: float
    longest_wait: float  # for one batch


class Trainer:
    """Takes from `jobs` jobs in turn, each with a fresh seed. `options` are a Loader's."""

    def __init__(
        self, address: str, env: Mapping[str, str], *, jobs: int = 1, position: int = 0, **options: Any
    ) -> None:
        command = [sys.executable, "-P", __file__, json.dumps([address, jobs, position, options])]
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


def _left_on_gpu(address: str, batch_size: int, token: str | None) -> Iterator[int]:
    """Asks and acknowledges as a Loader with transport="cuda" does, but copies nothing, so needs no CuPy."""
    import grpc

    from augfeed_protos.v1 import feeder_pb2 as pb
    from augfeed_protos.v1.feeder_pb2_grpc import FeederStub

    stub = FeederStub(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]))
    metadata = (("authorization", f"Bearer {token}"),) if token else ()
    feeder = stub.Describe(pb.DescribeRequest(), metadata=metadata)
    job = pb.Open(feed=feeder.feeds[0].name, trainer="benchmark", job="benchmark", seed=secrets.randbits(63))
    job.shuffle, job.batch_size, job.window = True, batch_size, 2
    job.shared_memory, job.gpu = feeder.shared_memory.signature, 0
    if hasattr(job, "in_bulk"):  # the release has none
        job.in_bulk = True
    requests, totals = SimpleQueue[pb.StreamRequest](), pb.Ack()
    requests.put(pb.StreamRequest(open=job))
    for response in stub.Stream(iter(requests.get, None), metadata=metadata):
        if response.HasField("piece"):
            pieces = [response.piece, *getattr(response, "later", ())]
            for piece in pieces:
                whole = piece.first_row + piece.rows == piece.batch_rows
                totals.pieces += piece is pieces[-1]
                totals.batches += whole
                requests.put(pb.StreamRequest(ack=totals))
                if whole:
                    yield piece.batch_rows


def _obey(address: str, jobs: int, position: int, options: dict[str, Any]) -> None:
    streams = itertools.cycle(
        [
            _left_on_gpu(address, options["batch_size"], options.get("token"))
            if options.get("transport") == "cuda"
            else _from_loader(address, position, options)
            for _ in range(jobs)
        ]
    )
    for line in sys.stdin:
        batches, seconds = map(float, line.split())
        samples, longest, started = 0, 0.0, (now := time.perf_counter())
        while batches > 0 or now - started < seconds:
            samples += next(next(streams))
            before, now = now, time.perf_counter()
            batches, longest = batches - 1, max(longest, now - before)
        print(json.dumps([samples, now - started, longest]), flush=True)


if __name__ == "__main__":
    _obey(*json.loads(sys.argv[1]))
