"""A feeder with default flags, and a job that takes its batches and does nothing with them."""

import contextlib
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from augfeed import Loader
from benchmarks.counters import counters, require_work_since
from benchmarks.timing import Stream
from tests.harness import DEFAULT_QUEUE, FeederProcess, endless

PATIENCE = 120  # seconds for one batch, so that a feeder that hangs fails alone
_AHEAD = {"detection": 3072, "stereo": 256, "flow": 256}  # samples: more than a feeder makes ahead


@contextlib.contextmanager
def serving(dataset: Path, recipe: str, device: str, cached: bool, *flags: object) -> Iterator[FeederProcess]:
    logging.getLogger("augfeed").setLevel(logging.ERROR)  # it would report the files that the data repeats
    flags += "--recipe", recipe, "--device", device, "--state-dir", dataset.parents[1] / "state"
    with FeederProcess(dataset, *flags, *([] if cached else ["--cache", 0]), env=DEFAULT_QUEUE) as feeder:
        try:
            yield feeder
        finally:
            print(f"The log of the feeder with {' '.join(map(str, flags))}:\n{feeder.log}", flush=True)


@dataclass(frozen=True)
class Feeder:
    dataset: Path
    recipe: str
    batch_size: int
    cached: bool = False
    device: str = "cuda"
    flags: Sequence[object] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # the Loader's
    short: bool = False

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Stream]:
        options = {"batch_size": self.batch_size, "transport": "cuda", "timeout": PATIENCE, **self.options}
        with (
            serving(self.dataset, self.recipe, self.device, self.cached, *self.flags) as feeder,
            Loader(feeder.address, seed=secrets.randbits(63), **options) as loader,
        ):
            taken, ahead = 0, _AHEAD[loader.task] // (16 if self.short else 1)

            def batches() -> Iterator[int]:
                nonlocal taken
                for batch in endless(loader):
                    taken += (count := batch["ids"].shape[0])
                    yield count

            stream = batches()
            while taken < ahead + self.cached * loader.samples:
                next(stream)
            before, taken = counters(feeder.metrics_url), 0
            yield Stream(
                stream,
                ahead // self.batch_size,
                feeder.pids(),
                settle=_wait_for_the_gpu if loader.transport == "cuda" else lambda: None,
                report=lambda: require_work_since(before, feeder.metrics_url, taken, cached=self.cached),
            )


def _wait_for_the_gpu() -> None:
    import cupy

    cupy.cuda.runtime.deviceSynchronize()
