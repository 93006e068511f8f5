"""Holds a job up in one way after another, and does what the status page's verdict then says.

python -m benchmarks.remedies [WORDS]

It fails if the verdict names another limit, changes its mind, or has a remedy that does not help.
"""

import argparse
import contextlib
import json
import tempfile
import threading
import time
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from augfeed import Loader
from augfeed_server.demo import scenes
from tests.harness import AUGFEED, FeederProcess, endless
from tests.harness.probes import SlowOpen, slowed_program
from tests.harness.probes.far_link import far_link

_SECONDS, _LEAST_GAIN = 10, 1.5
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Setup:
    flags: Sequence[object] = ()
    replicas: int = 1
    side: int = 32  # of the output
    is_padded: bool = False  # to that side, which costs the feeder next to nothing
    render_ms: float = 0  # a sample
    read_ms: int = 0  # a file
    bytes_a_second: float = 0  # of each connection to the feeder; 0 for shared memory
    connections: int = 1
    batch_size: int = 32
    dtype: str = "float32"

    def recipe(self) -> dict[str, Any]:
        if self.is_padded:
            return {"train": {"steps": [{"pad": {"multiple": self.side, "fill": 0}}]}}
        size = {"resize_param": {"height": self.side, "width": self.side}}
        return {"preset": "ssd300", "train": {"detection": {"transform_param": size}}}


_NO_CACHE = Setup(("--cache", 0))
_MANY = ("--workers", 16)
# What the verdict must say, the trouble, and each remedy.
CASES: list[tuple[str, Setup, dict[str, dict[str, Any]]]] = [
    (
        "rendering is the limit",
        Setup(render_ms=10),
        {"add workers": {"flags": ("--workers", 2)}, "add a replica": {"replicas": 2}},
    ),
    ("decoding is the limit", _NO_CACHE, {"raise --cache": {"flags": ()}}),
    (
        "reading files is the limit",
        replace(_NO_CACHE, read_ms=2000, render_ms=2, batch_size=8),
        {"raise --cache": {"flags": ()}, "use faster storage": {"read_ms": 100}},
    ),
    (
        "the look-ahead is the limit",
        Setup((*_MANY, "--prefetch", 1), render_ms=40, batch_size=8),
        {"raise --prefetch": {"flags": _MANY}},
    ),
    (
        "the look-ahead is the limit",
        Setup((*_MANY, "--queue-memory", "600K"), side=128, render_ms=40, batch_size=8),
        {"raise --queue-memory": {"flags": _MANY}},
    ),
    (
        "sending over gRPC is the limit",
        Setup(side=96, bytes_a_second=3e6, render_ms=1),
        {
            "use shared memory": {"bytes_a_second": 0},
            "more connections": {"connections": 4},
            "a faster network": {"bytes_a_second": 9e6},
        },
    ),
    (
        "the trainer's copy out of shared memory is the limit",
        Setup(side=1024, is_padded=True, batch_size=8),
        {"ask for a smaller dtype": {"dtype": "uint8"}},
    ),
]


def run(folder: Path, setup: Setup) -> tuple[float, set[str]]:
    """A job's samples a second, and the causes that the verdict gave."""
    (folder / "recipe.yaml").write_text(json.dumps(setup.recipe()))
    storage, causes, stop, taken = SlowOpen(folder), set[str](), threading.Event(), list[float]()
    with contextlib.ExitStack() as stack:
        arguments = (folder / "voc", "--recipe", folder / "recipe.yaml", "--workers", 1, *setup.flags)
        program = slowed_program(setup.render_ms) if setup.render_ms else AUGFEED
        feeders = [
            stack.enter_context(FeederProcess(*arguments, program=program, env=storage.env))
            for _ in range(setup.replicas)
        ]
        storage.set(setup.read_ms)
        addresses = [feeder.address for feeder in feeders]
        if setup.bytes_a_second:
            addresses = [stack.enter_context(far_link(each, 0, setup.bytes_a_second)) for each in addresses]
        loader = Loader(
            addresses,
            batch_size=setup.batch_size,
            transport="grpc" if setup.bytes_a_second else "shm",
            connections=setup.connections,
            dtype=setup.dtype,
        )
        stack.enter_context(loader)

        def train() -> None:
            for _ in endless(loader):
                taken.append(time.monotonic())
                if stop.is_set():
                    return

        (trainer := threading.Thread(target=train)).start()
        for _ in range(_SECONDS):
            time.sleep(1)
            url = feeders[0].metrics_url.replace("/metrics", "/status.json")
            with _HTTP.open(urllib.request.Request(url, headers=dict(feeders[0].metadata))) as response:
                causes.add(json.load(response)["verdict"].partition("; ")[2])
        stop.set()
        trainer.join()
    late = [at for at in taken if at > taken[-1] - _SECONDS * 0.7]
    return setup.batch_size * (len(late) - 1) / (late[-1] - late[0]), causes - {""}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="?", default="", help="only the limits that have these words")
    words, failures = parser.parse_args().words, 0
    with tempfile.TemporaryDirectory() as name:
        scenes.write_detection((folder := Path(name)) / "voc", 64)
        for limit, setup, remedies in (case for case in CASES if words in case[0]):
            before, causes = run(folder, setup)
            print(f"{before:.0f} samples/s: {' THEN '.join(causes)}", flush=True)
            failures += len(causes) != 1 or not causes.pop().startswith(limit)
            for remedy, changes in remedies.items():
                gain = run(folder, replace(setup, **changes))[0] / before
                print(f"    {remedy}: {gain:.1f}x", flush=True)
                failures += gain < _LEAST_GAIN
    raise SystemExit(f"error: {failures} of these are wrong" if failures else 0)


if __name__ == "__main__":
    main()
