"""What all rows share: the feeder and its trainer, their turns, and what a stretch of serving costs."""

import contextlib
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.counters import counters, require_work_since
from benchmarks.engine.data import Data
from benchmarks.short import sized
from benchmarks.timing import await_rest
from benchmarks.trainer import Trainer
from tests.harness import FeederProcess, cpu_seconds
from tests.harness.probes import GilTime

Value = TypeVar("Value")


class Figure(NamedTuple):
    title: str
    value: float
    form: str


@dataclass(frozen=True)
class Side:
    """The code that is measured: this checkout's, or another's."""

    name: str
    state_dir: Path
    env: Mapping[str, str] = field(default_factory=dict)
    python: str = sys.executable

    def feeder(
        self,
        dataset: Path,
        *options: object,
        recipe: str = "ssd300",
        env: Mapping[str, str] | None = None,
    ) -> FeederProcess:
        variables = {**self.env, "AUGFEED_STATE_DIR": str(self.state_dir), **(env or {})}
        program = self.python, "-P", "-m", "augfeed_server"
        # An index is kept for each working directory, so one fixed directory lets checkouts share it.
        return FeederProcess(
            dataset, "--recipe", recipe, *options, prefix=("env", "-C", "/"), program=program, env=variables
        )

    def trainer(self, feeder: FeederProcess, env: Mapping[str, str] | None = None, **options: Any) -> Trainer:
        options = {"batch_size": sized(32, 2), "transport": "shm", "dtype": "uint8", **options}
        return Trainer(
            feeder.address, {**self.env, **(env or {})}, python=self.python, token=feeder.token, **options
        )


@dataclass(frozen=True)
class Run:
    side: Side
    data: Data
    rounds: int
    seconds: float
    samples: int  # of the largest dataset

    def repeated(self, turn: Callable[[], Value]) -> list[Value]:
        return [turn() for _ in range(self.rounds)]


def medians(results: Mapping[str, Sequence[Any]], of: Callable[[Any], float] = float) -> dict[str, float]:
    return {name: statistics.median(map(of, turns)) for name, turns in results.items()}


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="augfeed-") as folder:
        yield Path(folder)


class Cost(NamedTuple):
    """Seconds a sample."""

    feeder_cpu: float  # of all its processes
    feeder_gil: float  # of the one that held it longest
    trainer_cpu: float
    trainer_gil: float


@dataclass(frozen=True)
class Job:
    """A trainer on a feeder. With `gil`, both were started under that probe."""

    feeder: FeederProcess
    trainer: Trainer
    cached: bool
    gil: GilTime | None = None

    def warm_up(self, batches: int) -> None:
        self.trainer.take(batches)
        self._rest()

    def cost(self, seconds: float, batches: int = 1) -> Cost:
        """From one full queue to the next, so that it does not matter how far the feeder runs ahead."""
        before, pids = counters(self.feeder.metrics_url), self.feeder.pids()
        cpu, gils = self.feeder.cpu_seconds(), self._gil_seconds([self.trainer.pid, *pids])
        trainer_cpu = cpu_seconds(self.trainer.pid)
        taken = self.trainer.take(batches, seconds).samples
        self._rest()
        cpu, after = self.feeder.cpu_seconds() - cpu, self._gil_seconds([self.trainer.pid, *pids])
        trainer_cpu = cpu_seconds(self.trainer.pid) - trainer_cpu
        trainer_gil, *feeder_gils = (end - start for start, end in zip(gils, after, strict=True))
        done = require_work_since(before, self.feeder.metrics_url, taken, cached=self.cached)
        paid_for = min(taken, done["rendered"]) or taken
        return Cost(cpu / paid_for, max(feeder_gils) / paid_for, trainer_cpu / taken, trainer_gil / taken)

    def _gil_seconds(self, pids: Sequence[int]) -> list[float]:
        return [self.gil.seconds(pid) if self.gil else 0 for pid in pids]

    def _rest(self) -> None:
        await_rest([self.trainer.pid, *self.feeder.pids()], 0.02)
