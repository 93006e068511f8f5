"""What more jobs cost a feeder, and what a frozen job costs the others. Rewrites docs/performance.md.

python -m benchmarks.sharing [--voc IMAGES LABELS]
"""

import argparse
import contextlib
import secrets
import signal
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from augfeed import Loader
from benchmarks import report
from benchmarks.short import require, sized
from benchmarks.timing import in_turns
from benchmarks.workload import detection_workload
from tests.harness import FeederProcess
from tests.harness.jobs import JobProcess

_BATCH_SIZE, _BATCHES, _ROUNDS = sized((32, 100, 3), (2, 3, 1))
_JOBS, _SECONDS = sized((8, 3), (2, 0.3))
_STEP = 0.08  # seconds of make-believe training, which eight jobs on two cores can keep up with
_CASES = {"1 job": (1, 0.0), "8 jobs": (_JOBS, 0.0), "8 jobs that start 1 s apart": (_JOBS, 1.0)}
_ROOMY = "Cached, 1 GiB queue"
_FEEDERS = {
    "From JPEG, 1 GiB queue": ("0", "1G"),
    _ROOMY: ("1G", "1G"),
    "Cached, 128 MiB queue": ("1G", "128M"),
}


def start_jobs(stack: contextlib.ExitStack, address: str, count: int, **options: object) -> list[JobProcess]:
    """Under one fresh seed, so that nothing is replayed from an earlier round."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    options |= {"seed": secrets.randbits(32), "batch_size": _BATCH_SIZE, "transport": "shm"}
    return [
        stack.enter_context(JobProcess(folder / str(number), address, digests=False, wait=True, **options))
        for number in range(count)
    ]


def cost(feeder: FeederProcess, count: int, stagger: float) -> tuple[float, float]:
    """The feeder's CPU seconds until all jobs are done, and how often it rendered each sample."""
    with Loader(feeder.address) as loader:
        samples = len(loader.sample_names)
    with contextlib.ExitStack() as stack:
        jobs = start_jobs(stack, feeder.address, count, batches=_BATCHES, step=_STEP)
        rendered, cpu = feeder.metric("augfeed_samples_rendered_total"), feeder.cpu_seconds()
        for job in jobs:
            job.go()
            time.sleep(stagger)
        if any(job.process.wait() for job in jobs):
            raise RuntimeError("a job failed")
        cpu, state = feeder.cpu_seconds() - cpu, jobs[0].entries()[-1]["state"]
    return cpu, (feeder.metric("augfeed_samples_rendered_total") - rendered) / (
        state["epoch"] * samples + state["position"]
    )


def rate_beside_a_frozen_job(feeder: FeederProcess) -> float:
    """Of two jobs that run flat out: beside a third that is frozen, over their rate without it."""

    def rate(jobs: list[JobProcess]) -> int:
        start = time.time()
        time.sleep(_SECONDS)
        return sum(start < entry["time"] <= start + _SECONDS for job in jobs for entry in job.entries())

    ratios = []
    for _ in range(sized(5, 1)):
        with contextlib.ExitStack() as stack:
            *others, frozen = jobs = start_jobs(stack, feeder.address, 3)
            for job in jobs:
                job.go()
            frozen.await_more(20)
            frozen.process.send_signal(signal.SIGSTOP)
            beside = rate(others)
            frozen.kill()
            require(alone := rate(others), "the other jobs took no batch")
            ratios.append(beside / max(alone, 1))
    return statistics.median(ratios)


def measure(listing: Path) -> str:
    rows = []
    for name, (cache, queue) in _FEEDERS.items():
        with FeederProcess(
            listing, "--recipe", "ssd300", "--cache", cache, "--queue-memory", queue
        ) as feeder:
            with Loader(feeder.address) as loader:  # touches the queue's pages, and fills the cache
                for _ in loader:
                    pass
            alone, *shared = in_turns(
                {case: partial(cost, feeder, *jobs) for case, jobs in _CASES.items()}, _ROUNDS
            ).values()
            ratios = [
                statistics.median(a[0] / b[0] for a, b in zip(own, alone, strict=True)) for own in shared
            ]
            renders = statistics.median(each[1] for each in shared[-1])
            rows.append((name, *(f"{ratio:.2f}x" for ratio in ratios), f"{renders:.2f}"))
            if name == _ROOMY:
                kept = rate_beside_a_frozen_job(feeder)
    table = report.table(("Feeder", *list(_CASES)[1:], "Renders a sample, 1 s apart"), rows)
    return f"{table}\n\nBeside a job that is frozen, two others keep {kept:.0%} of their rate."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--voc", nargs=2, type=Path, metavar=("IMAGES", "LABELS"), help="by default, generated scenes"
    )
    voc = parser.parse_args().voc
    with tempfile.TemporaryDirectory() as folder:
        photos = detection_workload(Path(folder, "photos"), voc)
        figures = measure(photos.listing)
    print(figures)
    report.rewrite(report.PAGE, {"sharing": f"{report.measured_on(photos.title)}\n\n{figures}"})


if __name__ == "__main__":
    main()
