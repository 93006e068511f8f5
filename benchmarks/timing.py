"""Runs what a benchmark compares in turns. A source of batches is timed in a process of its own."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import sys
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cv2

from benchmarks.counters import Counters, growth
from benchmarks.short import IS_SHORT, sized
from tests.harness import cpu_seconds

Value = TypeVar("Value")
_STILL_SECONDS = 0.12
_RESTLESS_SECONDS = sized(30, 0)  # after which a contender is taken to poll for ever


@dataclass(frozen=True)
class Stream:
    """A contender that is set up and warm."""

    batches: Iterator[int]  # each step puts one batch in the trainer's hands, and gives its length
    prefetched: int = 0  # the most batches that it can have ready
    helpers: Sequence[int] = ()  # other processes whose CPU time counts
    settle: Callable[[], object] = lambda: None  # waits for work that a batch in hand still needs
    counters: Callable[[], Counters] = dict
    report: Callable[[], Mapping[str, float]] = dict  # asked once, at the end
    pause: Callable[[], object] = lambda: None  # frees what the others need for their turns


Contender = Callable[[], contextlib.AbstractContextManager[Stream]]


@dataclass(frozen=True)
class Turn:
    samples: int
    own_seconds: float  # of CPU time
    helper_seconds: float
    per_second: float  # by the clock, past the prefetch
    counted: Counters


@dataclass(frozen=True)
class Result:
    turns: list[Turn]
    report: Mapping[str, float]

    @property
    def cpu_rates(self) -> list[float]:
        return [turn.samples / (turn.own_seconds + turn.helper_seconds) for turn in self.turns]

    @property
    def per_cpu_second(self) -> float:
        return statistics.median(self.cpu_rates)

    @property
    def per_second(self) -> float:
        return statistics.median(turn.per_second for turn in self.turns)

    @property
    def cores(self) -> float:
        """How many it kept busy."""
        return self.per_second / self.per_cpu_second

    @property
    def samples(self) -> int:
        return sum(turn.samples for turn in self.turns)

    @property
    def counted(self) -> Counters:
        return {name: sum(turn.counted[name] for turn in self.turns) for name in self.turns[0].counted}


def add_turn_options(parser: argparse.ArgumentParser, *, rounds: int, seconds: float) -> None:
    parser.add_argument("--rounds", type=lambda text: _positive(int(text)), default=rounds)
    parser.add_argument(
        "--seconds", type=lambda text: _positive(float(text)), default=seconds, help="timed in each turn"
    )


def _positive(value: float) -> float:
    if not value > 0:
        raise argparse.ArgumentTypeError("must be above 0")
    return value


def in_turns(turns: Mapping[str, Callable[[], Value]], rounds: int) -> dict[str, list[Value]]:
    """Every round gives each one turn, so that a slow minute of the machine hits all alike."""
    results: dict[str, list[Value]] = {name: [] for name in turns}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr, flush=True)
        for name, turn in turns.items():
            results[name].append(turn())
    return results


def await_rest(pids: Sequence[int], cores: float) -> None:
    """Until these processes have filled their queues, and so use less than this part of a core."""
    deadline, used = time.monotonic() + _RESTLESS_SECONDS, sum(map(cpu_seconds, pids))
    while True:
        time.sleep(_STILL_SECONDS)
        before, used = used, sum(map(cpu_seconds, pids))
        if used - before < cores * _STILL_SECONDS or time.monotonic() > deadline:
            return


def race(
    contenders: Mapping[str, Contender], rounds: int, seconds: float, *, hurry: bool = False
) -> dict[str, Result]:
    """`hurry` is for a machine whose time is short.

    All contenders are then set up at once, and one that fails is reported and left out of the results.
    """
    rounds, seconds = sized((rounds, seconds), (1, 0.01))
    processes: dict[str, Executor] = {}  # of those that have not failed

    def attempt(name: str, result: Callable[[], Value]) -> Value | None:
        try:
            return result() if name in processes else None
        except (Exception, SystemExit):
            if not hurry:
                raise
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
            del processes[name]
            return None

    def ask(call: Callable[..., Any], name: str, *more: object) -> Any:
        return attempt(name, lambda: processes[name].submit(call, name, *more).result())

    with contextlib.ExitStack() as stack:
        openings = {}
        for name, contender in contenders.items():
            print(f"preparing {name}", flush=True)
            processes[name] = stack.enter_context(_own_process())
            stack.callback(_ask_to_close, processes[name], name)
            openings[name] = processes[name].submit(_open, name, contender)
            if not hurry:
                openings[name].result()
        for name, opening in openings.items():
            attempt(name, opening.result)
        turns = in_turns({name: partial(ask, _take_turn, name, seconds) for name in processes}, rounds)
        reports = {name: ask(_report, name) for name in turns}
    return {name: Result(turns[name], reports[name]) for name in processes}


def _own_process() -> Executor:
    """A short run makes do with a thread, since it would spend most of its time on imports."""
    return ThreadPoolExecutor(1) if IS_SHORT else ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _ask_to_close(process: Executor, name: str) -> None:
    with contextlib.suppress(BrokenExecutor):
        process.submit(_close, name).exception()


# What follows runs in a contender's process.
_resources: dict[str, contextlib.ExitStack] = defaultdict(contextlib.ExitStack)
_streams: dict[str, Stream] = {}


def _open(name: str, contender: Contender) -> None:
    cv2.setNumThreads(0)  # its pool would add CPU time to a peer's, waiting
    stream = _streams[name] = _resources[name].enter_context(contender())
    next(stream.batches)
    _await_prefetch(stream)
    stream.pause()


def _report(name: str) -> Mapping[str, float]:
    return _streams[name].report()


def _close(name: str) -> None:
    _resources[name].close()


def _take_turn(name: str, seconds: float) -> Turn:
    """CPU time runs from one full queue to the next, so it pays for exactly as many samples as were taken."""
    stream = _streams[name]
    counters = stream.counters()
    own, helpers = time.process_time(), _helper_seconds(stream)
    early = sum(next(stream.batches) for _ in range(stream.prefetched))
    stream.settle()
    started, timed = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        timed += next(stream.batches)
    stream.settle()
    per_second = timed / (time.perf_counter() - started)
    _await_prefetch(stream)
    own, helpers = time.process_time() - own, _helper_seconds(stream) - helpers
    counted = growth(counters, stream.counters())
    stream.pause()
    return Turn(early + timed, own, helpers, per_second, counted)


def _helper_seconds(stream: Stream) -> float:
    return sum(map(cpu_seconds, stream.helpers))


def _await_prefetch(stream: Stream) -> None:
    if stream.prefetched:
        await_rest([os.getpid(), *stream.helpers], 1 / 8)  # some peers poll
