"""augfeed as a contender: a feeder and a Loader that takes uint8 over shared memory."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from augfeed import Loader
from benchmarks.contenders import counters
from benchmarks.steps.data import BATCH_SIZES, LABELS, SAMPLES
from benchmarks.timing import Stream
from tests.harness import FeederProcess, endless

_PREFETCHED = 10  # batches: the feeder's six, and some to spare


def augfeed(folder: Path, *, preset: str, cached: bool = False) -> contextlib.AbstractContextManager[Stream]:
    """Without multi_scale, which the peers leave to the trainer."""
    recipe = folder.with_name(f"{preset}.yaml")
    recipe.write_text(f"preset: {preset}\n" + "train: {steps: {multi_scale: null}}" * (preset != "lsj"))
    return stream_from(folder / LABELS, str(recipe), preset=preset, cached=cached)


@contextlib.contextmanager
def stream_from(dataset: Path, recipe: str, *, preset: str, cached: bool) -> Iterator[Stream]:
    options = ["--recipe", recipe, "--cache", "2G" if cached else 0, "--queue-memory", "256M"]
    job = {"batch_size": BATCH_SIZES[preset], "seed": secrets.randbits(63), "masks": preset == "lsj"}
    with (
        FeederProcess(dataset, *options) as feeder,
        Loader(feeder.address, transport="shm", dtype="uint8", **job) as loader,
    ):
        batches = (len(batch["ids"]) for batch in endless(loader))
        # An epoch fills the cache, and half of one touches every page of the queue.
        for _ in range(SAMPLES[preset] // BATCH_SIZES[preset] // (1 if cached else 2)):
            next(batches)
        yield Stream(batches, _PREFETCHED, feeder.pids(), counters=lambda: counters(feeder))
