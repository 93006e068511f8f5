"""Times sources of batches in turns, each in a process of its own."""

import contextlib
import multiprocessing
import os
import statistics
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, field

import cv2

from tests.harness import cpu_seconds

_STILL_SECONDS = 0.12
_RESTLESS_SECONDS = 30  # after which a contender is taken to poll for ever


@dataclass(frozen=True)
class Stream:
    """A contender that is set up and warm."""

    batches: Iterator[int]  # each step puts one batch in the trainer's hands, and gives its length
    prefetched: int = 0  # the most batches that it can have ready
    helpers: Sequence[int] = ()  # other processes whose CPU time counts
    settle: Callable[[], object] = lambda: None  # waits for work that a batch in hand still needs
    counters: Callable[[], dict[str, float]] = dict
    report: Callable[[], dict[str, float]] = dict  # asked once, at the end
    pause: Callable[[], object] = lambda: None  # frees what the others need for their turns


Contender = Callable[[], contextlib.AbstractContextManager[Stream]]


@dataclass(frozen=True)
class Turn:
    samples: int
    own_seconds: float  # of CPU time
    helper_seconds: float
    per_second: float  # by the clock, past the prefetch
    counted: dict[str, float]


@dataclass
class Result:
    turns: list[Turn] = field(default_factory=list)
    report: dict[str, float] = field(default_factory=dict)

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

    def counted(self, name: str) -> float:
        return sum(turn.counted[name] for turn in self.turns)


def race(
    contenders: Mapping[str, Contender], rounds: int, seconds: float, *, hurry: bool = False
) -> dict[str, Result]:
    """Every round gives each contender one turn, so that a slow minute of the machine hits all alike.

    `hurry` is for a machine whose time is short: all contenders are set up at once, and one that fails is
    reported and left out of the results.
    """
    results = {name: Result() for name in contenders}

    @contextlib.contextmanager
    def attempt(name: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            if not hurry:
                raise
            print(f"{name} failed:\n{traceback.format_exc()}", flush=True)
            del results[name]

    with contextlib.ExitStack() as stack:
        processes, openings = {}, {}
        for name, contender in contenders.items():
            print(f"preparing {name}", flush=True)
            process = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            stack.callback(_ask_to_close, process)
            processes[name], openings[name] = process, process.submit(_open, contender)
            if not hurry:
                openings[name].result()
        for name, opening in openings.items():
            with attempt(name):
                opening.result()
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", flush=True)
            for name in list(results):
                with attempt(name):
                    results[name].turns.append(processes[name].submit(_take_turn, seconds).result())
        for name in list(results):
            with attempt(name):
                results[name].report = processes[name].submit(_report).result()
    return results


def _ask_to_close(process: ProcessPoolExecutor) -> None:
    with contextlib.suppress(BrokenExecutor):
        process.submit(_close).exception()


# What follows runs in a contender's process.
_resources = contextlib.ExitStack()
_stream: Stream


def _open(contender: Contender) -> None:
    global _stream
    cv2.setNumThreads(0)  # its pool would add CPU time to a peer's, waiting
    _stream = _resources.enter_context(contender())
    next(_stream.batches)
    _cpu_at_rest()
    _stream.pause()


def _report() -> dict[str, float]:
    return _stream.report()


def _close() -> None:
    _resources.close()


def _take_turn(seconds: float) -> Turn:
    """CPU time runs from one full queue to the next, so it pays for exactly as many samples as were taken."""
    counters = _stream.counters()
    own, helpers = time.process_time(), _helper_seconds()
    early = sum(next(_stream.batches) for _ in range(_stream.prefetched))
    _stream.settle()
    started, timed = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        timed += next(_stream.batches)
    _stream.settle()
    per_second = timed / (time.perf_counter() - started)
    own_end, helpers_end = _cpu_at_rest()
    counted = {name: value - counters[name] for name, value in _stream.counters().items()}
    _stream.pause()
    return Turn(early + timed, own_end - own, helpers_end - helpers, per_second, counted)


def _helper_seconds() -> float:
    return sum(map(cpu_seconds, _stream.helpers))


def _cpu_at_rest() -> tuple[float, float]:
    """Our own CPU time and the helpers', once the prefetch has stopped."""
    tick = 1 / os.sysconf("SC_CLK_TCK")
    last = time.process_time(), _helper_seconds()
    deadline = time.monotonic() + _RESTLESS_SECONDS
    while _stream.prefetched and time.monotonic() < deadline:
        time.sleep(_STILL_SECONDS)
        before, last = last, (time.process_time(), _helper_seconds())
        if sum(last) - sum(before) < 1.5 * tick:
            break
    return last
