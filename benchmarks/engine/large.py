"""A million samples."""

from functools import partial
from statistics import median

from benchmarks.engine.measuring import Figure, Run
from benchmarks.short import require, sized
from tests.harness import FeederProcess

_SEEDS = sized(36, 2)
_BATCHES_BEFORE_END, _BATCHES_AFTER_END = sized((40, 8), (9, 1))


def warm_memory(run: Run) -> list[Figure]:
    with _warm_feeder(run, "128M") as feeder, run.side.trainer(feeder) as trainer:
        trainer.take(16)
        peak = feeder.peak_bytes() / 1e6
    title = f"{run.samples:,} samples: peak memory of a warm start, 128 MB queue, no cache"
    return [Figure(title, peak, "{:,.0f} MB")]


def epoch_end(run: Run) -> list[Figure]:
    def waits(feeder: FeederProcess) -> tuple[float, float]:
        with run.side.trainer(feeder, position=run.samples - 32 * 2 * _BATCHES_BEFORE_END) as trainer:
            trainer.take(8)
            inside = trainer.take(_BATCHES_BEFORE_END - 8)
            return inside.longest_wait, trainer.take(_BATCHES_BEFORE_END + _BATCHES_AFTER_END).longest_wait

    with _warm_feeder(run, "128M") as feeder:
        inside, at_end = zip(*run.repeated(partial(waits, feeder)), strict=True)
    title = f"{run.samples:,} samples: longest wait for a batch"
    return [
        Figure(f"{title}, inside an epoch", median(inside), "{:.2f} s"),
        Figure(f"{title}, at its end", median(at_end), "{:.2f} s"),
    ]


def many_seeds(run: Run) -> list[Figure]:
    def cpu_a_sample(feeder: FeederProcess, jobs: int) -> float:
        """Filling so many jobs' queues takes long, so this counts what is rendered while they take."""
        with run.side.trainer(feeder, jobs=jobs) as trainer:
            trainer.take(jobs)  # each job's first order is not the steady state
            cpu, rendered = feeder.cpu_seconds(), feeder.metric("augfeed_samples_rendered_total")
            trainer.take(_SEEDS, run.rounds * run.seconds)
            cpu = feeder.cpu_seconds() - cpu
            rendered = feeder.metric("augfeed_samples_rendered_total") - rendered
            require(rendered, "nothing was rendered while the jobs took batches")
            return cpu / max(rendered, 1)

    with _warm_feeder(run, "512M") as feeder:
        alone = cpu_a_sample(feeder, 1)
        slowdown = cpu_a_sample(feeder, _SEEDS) / alone
    title = f"{run.samples:,} samples: CPU time a sample with {_SEEDS} seeds, against one"
    return [Figure(title, slowdown, "{:.2f}")]


def _warm_feeder(run: Run, queue: str) -> FeederProcess:
    """Starts again if the first start had to store an index."""

    def stored() -> set[tuple[str, float]]:
        return {(file.name, file.stat().st_mtime) for file in run.side.state_dir.glob("index/*")}

    start = partial(run.side.feeder, run.data.many(run.samples), "--cache", 0, "--queue-memory", queue)
    for _ in range(3):
        before, feeder = stored(), start()
        if before and stored() == before:
            return feeder
        with feeder:
            pass
    raise SystemExit("error: the feeder builds its index anew at every start")
