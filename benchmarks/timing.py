"""Times sources of batches in turns, each in a process of its own."""

import contextlib
import multiprocessing
import os
import statistics
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass, field

import cv2

from benchmarks.short import IS_SHORT, sized
from tests.harness import cpu_seconds

_STILL_SECONDS = 0.12
_RESTLESS_SECONDS = sized(30, 0)  # after which a contender is taken to poll for ever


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
    results, (rounds, seconds) = {name: Result() for name in contenders}, sized((rounds, seconds), (1, 0.01))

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
            process = stack.enter_context(_own_process())
            stack.callback(_ask_to_close, process, name)
            processes[name], openings[name] = process, process.submit(_open, name, contender)
            if not hurry:
                openings[name].result()
        for name, opening in openings.items():
            with attempt(name):
                opening.result()
        for number in range(rounds):
            print(f"round {number + 1} of {rounds}", flush=True)
            for name in list(results):
                with attempt(name):
                    results[name].turns.append(processes[name].submit(_take_turn, name, seconds).result())
        for name in list(results):
            with attempt(name):
                results[name].report = processes[name].submit(_report, name).result()
    return results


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
    _cpu_at_rest(stream)
    stream.pause()


def _report(name: str) -> dict[str, float]:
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
    own_end, helpers_end = _cpu_at_rest(stream)
    counted = {key: value - counters[key] for key, value in stream.counters().items()}
    stream.pause()
    return Turn(early + timed, own_end - own, helpers_end - helpers, per_second, counted)


def _helper_seconds(stream: Stream) -> float:
    return sum(map(cpu_seconds, stream.helpers))


def _cpu_at_rest(stream: Stream) -> tuple[float, float]:
    """Our own CPU time and the helpers', once the prefetch has stopped."""
    tick = 1 / os.sysconf("SC_CLK_TCK")
    last = time.process_time(), _helper_seconds(stream)
    deadline = time.monotonic() + _RESTLESS_SECONDS
    while stream.prefetched and time.monotonic() < deadline:
        time.sleep(_STILL_SECONDS)
        before, last = last, (time.process_time(), _helper_seconds(stream))
        if sum(last) - sum(before) < 1.5 * tick:
            break
    return last
