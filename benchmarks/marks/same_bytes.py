"""Whether a GPU feeder's bytes depend on its cache, or on a trainer that keeps the GPU busy."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

from augfeed import Loader
from benchmarks.counters import counters, require_work_since
from benchmarks.marks.feeders import PATIENCE, serving
from benchmarks.training.trainers import Training
from tests.harness import eventually, sample_digests


def digests(dataset: Path, recipe: str, cached: bool, samples: int, epochs: int) -> list[str]:
    """Of each sample with its labels, from a fresh feeder, so that none is left in its queue."""
    options = {"subset": f":{samples}", "dtype": "uint8", "transport": "cuda", "timeout": PATIENCE}
    with serving(dataset, recipe, "cuda", cached) as feeder:
        if cached:
            with Loader(feeder.address, seed=1, **options) as loader:
                sum(1 for _ in loader)
        before = counters(feeder.metrics_url)
        with Loader(feeder.address, seed=2, **options) as loader:
            batches = (
                {key: array.get() for key, array in each.items()} for _ in range(epochs) for each in loader
            )
            found = [digest for batch in batches for digest in sample_digests(batch)]
        if cached:
            require_work_since(before, feeder.metrics_url, len(found), cached=True)
    return found


@contextlib.contextmanager
def in_background(training: Training) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_train, args=(training, begun := context.Event()), daemon=True)
    process.start()
    try:
        eventually(lambda: begun.is_set() or not process.is_alive(), PATIENCE)
        yield
        if not process.is_alive():
            raise RuntimeError(f"the trainer exited with {process.exitcode}")
    finally:
        process.kill()
        process.join()


def _train(training: Training, begun: Event) -> None:
    with training() as stream:
        for _ in stream.batches:
            begun.set()
