"""Seconds from starting `augfeed serve` to the first batch in a trainer's hands."""

import statistics
import tempfile
import time
from typing import NamedTuple

from augfeed import Loader
from benchmarks.short import sized
from benchmarks.workload import Workload
from tests.harness import FeederProcess


class Starts(NamedTuple):
    first: float  # with no compiled kernel and no stored index
    warm: float


def time_starts(work: Workload) -> Starts:
    with tempfile.TemporaryDirectory(prefix="augfeed-") as folder:
        first, *warm = (_time_start(work, folder) for _ in range(sized(4, 2)))
    return Starts(first, statistics.median(warm))


def _time_start(work: Workload, folder: str) -> float:
    options = "--recipe", work.recipe, "--state-dir", folder, "--queue-memory", "1GiB"
    started = time.perf_counter()
    with (
        FeederProcess(work.listing, *options, env=sized({"NUMBA_CACHE_DIR": folder}, {})) as feeder,
        Loader(feeder.address) as loader,
    ):
        next(iter(loader))
        return time.perf_counter() - started
