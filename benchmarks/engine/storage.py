"""Storage on which every open takes 30 ms, and photos of 12 megapixels."""

import contextlib
import time
from functools import partial
from statistics import median

from benchmarks.engine.measuring import Figure, Job, Run, medians, scratch
from benchmarks.short import require, sized
from benchmarks.timing import in_turns
from tests.harness import DEFAULT_QUEUE
from tests.harness.probes import SlowOpen

_DELAY_MS = 30
_FILES, _FILES_TO_OPEN = sized((16_384, 1500), (64, 8))
_LEAD_IN_SECONDS = sized(0.5, 0)


def slow_reads(run: Run) -> list[Figure]:
    def rate(delay_ms: int) -> float:
        """A fresh feeder has nothing cached or read ahead, and the job never lets it catch up."""
        with scratch() as folder:
            slow = SlowOpen(folder)
            with run.side.feeder(run.data.distinct(_FILES), env=slow.env | DEFAULT_QUEUE) as feeder:
                slow.set(delay_ms)
                with run.side.trainer(feeder) as trainer:
                    early = trainer.take().samples + trainer.take(seconds=_LEAD_IN_SECONDS).samples
                    taken = trainer.take(2, run.seconds)
        require(
            early + taken.samples <= _FILES,
            "the job ran into its second epoch, which is cached; lower --seconds",
        )
        return taken.samples / taken.seconds

    share = median(run.repeated(lambda: rate(_DELAY_MS) / rate(0)))
    return [Figure(f"Rate with {_DELAY_MS} ms a read, against no delay", share, "{:.2f}")]


def slow_opening(run: Run) -> list[Figure]:
    """Once, since nearly all of it is waiting."""
    dataset = run.data.distinct(_FILES_TO_OPEN)
    with run.side.feeder(dataset), scratch() as folder:  # compiles the kernels, if they are not cached
        slow = SlowOpen(folder)
        slow.set(_DELAY_MS)
        started = time.perf_counter()
        with run.side.feeder(dataset, "--state-dir", folder, env=slow.env):
            seconds = time.perf_counter() - started
    title = f"Opening {_FILES_TO_OPEN:,} files at {_DELAY_MS} ms a read"
    return [Figure(title, seconds, "{:.1f} s")]


def large_memory(run: Run) -> list[Figure]:
    options = "--workers", 6, "--queue-memory", "128M", "--cache", 0
    with run.side.feeder(run.data.large_photos(), *options):
        pass  # compiling would count in the peak
    with run.side.feeder(run.data.large_photos(), *options) as feeder, run.side.trainer(feeder) as trainer:
        trainer.take(4, run.seconds)
        peak = feeder.peak_bytes() / 1e6
    title = "Peak memory: 12-megapixel photos, 6 workers, 128 MB queue, no cache"
    return [Figure(title, peak, "{:,.0f} MB")]


def max_side(run: Run) -> list[Figure]:
    """Small batches and a short prefetch keep the turns short."""
    with contextlib.ExitStack() as stack:
        turns = {}
        for name, more in {"without": (), "with": ("--option", "max_side=1000")}.items():
            feeder = run.side.feeder(run.data.large_photos(), "--cache", 0, "--prefetch", 2, *more)
            stack.enter_context(feeder)
            job = Job(feeder, stack.enter_context(run.side.trainer(feeder, batch_size=8)), cached=False)
            job.warm_up(1)
            turns[name] = partial(
                job.cost, sized(max(run.seconds, 8), 0)
            )  # a second holds only a batch or two
        costs = medians(in_turns(turns, run.rounds), lambda cost: cost.feeder_cpu)
    title = "CPU time a 12-megapixel photo with `max_side=1000`, against without"
    return [Figure(title, costs["with"] / costs["without"], "{:.2f}")]
