"""How far a feeder can scale: the share of its work that holds the GIL."""

import contextlib
import sys
from statistics import median

from benchmarks.contenders import QUEUE_BYTES
from benchmarks.engine.measuring import Cost, Figure, Job, Run, scratch
from benchmarks.workload import ENTRIES
from tests.harness.probes import GilTime


def from_jpeg(run: Run) -> list[Figure]:
    return _cores("from JPEG, shared memory", _costs(run, False, "shm", "float32"))


def cached(run: Run) -> list[Figure]:
    costs = _costs(run, True, "shm", "float32")
    return [*_cores("cached, shared memory", costs), _trainer("shared memory", costs)]


def over_grpc(run: Run) -> list[Figure]:
    costs = _costs(run, True, "grpc", "uint8")
    return [*_cores("cached, gRPC, uint8", costs), _trainer("gRPC, uint8", costs)]


def _cores(title: str, costs: list[Cost]) -> list[Figure]:
    cores = median(cost.feeder_cpu / cost.feeder_gil for cost in costs)
    return [
        Figure(f"Useful cores: {title}", cores, "{:.1f}"),
        Figure(
            f"The feeder's GIL time a sample: {title}",
            median(1e6 * cost.feeder_gil for cost in costs),
            "{:,.0f} µs",
        ),
    ]


def _trainer(title: str, costs: list[Cost]) -> Figure:
    held = median(1e6 * cost.trainer_gil for cost in costs)
    return Figure(f"The trainer's GIL time a sample: {title}", held, "{:,.0f} µs")


def _costs(run: Run, cached: bool, transport: str, dtype: str) -> list[Cost]:
    if sys.version_info[:2] != (3, 11):
        raise SystemExit("error: the GIL's probe needs Python 3.11")
    options = "--cache", "1GiB" if cached else 0, "--queue-memory", QUEUE_BYTES
    with contextlib.ExitStack() as stack:
        gil = GilTime(stack.enter_context(scratch()))
        feeder = stack.enter_context(run.side.feeder(run.data.photos(), *options, env=gil.env))
        trainer = stack.enter_context(run.side.trainer(feeder, gil.env, transport=transport, dtype=dtype))
        job = Job(feeder, trainer, cached, gil)
        job.warm_up(ENTRIES // 32 if cached else 32)  # an epoch, or once round the queue
        return run.repeated(lambda: job.cost(run.seconds))
