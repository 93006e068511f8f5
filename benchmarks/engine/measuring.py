"""What all rows share: the feeder and its trainer, their turns, and what a stretch of serving costs."""

import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from benchmarks.engine.data import Data
from benchmarks.short import require, sized
from benchmarks.trainer import Trainer
from tests.harness import FeederProcess, cpu_seconds
from tests.harness.probes import GilTime

Value = TypeVar("Value")
_STILL_SECONDS, _STILL_SHARE = 0.15, 0.02  # at rest, the processes use no more than this share of one CPU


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

    def in_turns(self, turns: Mapping[str, Callable[[], Value]]) -> dict[str, list[Value]]:
        """Every round gives each one turn, so that a slow minute of the machine hits all alike."""
        results: dict[str, list[Value]] = {name: [] for name in turns}
        for _ in range(self.rounds):
            for name, turn in turns.items():
                results[name].append(turn())
        return results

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
        rendered, decodes = self._counts()
        pids = self.feeder.pids()
        cpu, gils = self.feeder.cpu_seconds(), self._gil_seconds([self.trainer.pid, *pids])
        trainer_cpu = cpu_seconds(self.trainer.pid)
        taken = self.trainer.take(batches, seconds).samples
        self._rest()
        cpu, after = self.feeder.cpu_seconds() - cpu, self._gil_seconds([self.trainer.pid, *pids])
        trainer_cpu = cpu_seconds(self.trainer.pid) - trainer_cpu
        trainer_gil, *feeder_gils = (end - start for start, end in zip(gils, after, strict=True))
        rendered_after, decodes_after = self._counts()
        rendered, decodes = rendered_after - rendered, decodes_after - decodes
        # A feeder that refills in large launches may rest a little short of where it began.
        require(rendered >= 0.8 * taken, f"took {taken} samples, but only {rendered:g} were rendered")
        require(
            self.cached == (decodes == 0),
            f"{decodes:g} decodes with the cache {'on' if self.cached else 'off'}",
        )
        paid_for = min(taken, rendered) or taken
        return Cost(cpu / paid_for, max(feeder_gils) / paid_for, trainer_cpu / taken, trainer_gil / taken)

    def _counts(self) -> tuple[float, float]:
        return (
            self.feeder.metric("augfeed_samples_rendered_total"),
            self.feeder.metric("augfeed_stage_seconds_count", stage="decode"),
        )

    def _gil_seconds(self, pids: Sequence[int]) -> list[float]:
        return [self.gil.seconds(pid) if self.gil else 0 for pid in pids]

    def _rest(self) -> None:
        pids, last = [self.trainer.pid, *self.feeder.pids()], -sys.float_info.max
        while (used := sum(map(cpu_seconds, pids))) - last > _STILL_SHARE * _STILL_SECONDS:
            last = used
            time.sleep(_STILL_SECONDS)
