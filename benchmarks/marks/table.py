"""Marks, and the page on which a run's figures stand beside them."""

import argparse
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from augfeed_augment.devices import open_gpu
from augfeed_augment.gpu import DeviceError
from benchmarks import report
from benchmarks.engine.data import Data
from benchmarks.timing import Result, add_turn_options

HEADER = "Measure", "Result", "Must", "Goal", "Verdict", "From"
FAILED = "failed: see the log"


class Mark(NamedTuple):
    must: float
    goal: float | None = None
    form: str = "{:.2f}x"
    is_limit: bool = False  # less is better

    def row(self, title: str, value: float | None, origin: str = "") -> list[str]:
        """`value` is None if it could not be measured."""
        must = "at most " * self.is_limit + self.form.format(self.must)
        marks = must, "" if self.goal is None else self.form.format(self.goal)
        if value is None:
            return [title, "", *marks, FAILED, ""]
        verdict = "goal met" if self._meets(value, self.goal) else "met"
        return [
            title,
            self.form.format(value),
            *marks,
            verdict if self._meets(value, self.must) else "missed",
            origin,
        ]

    def against(self, title: str, ours: Result | None, theirs: Result | None) -> list[str]:
        if not (ours and theirs):
            return self.row(title, None)
        rates = ours.per_second, theirs.per_second
        return self.row(title, rates[0] / rates[1], "{:,.0f}/s against {:,.0f}/s".format(*rates))

    def _meets(self, value: float, mark: float | None) -> bool:
        return mark is not None and (value <= mark if self.is_limit else value >= mark)


def fastest(results: Mapping[str, Result], names: Iterable[str]) -> str:
    """The name of one of these contenders, or "" if all of them failed."""
    return max(results.keys() & names, key=lambda name: results[name].per_second, default="")


def rates(results: Mapping[str, Result], names: Iterable[str]) -> str:
    """Every contender's own figures."""
    rows = []
    for name in names:
        if result := results.get(name):
            each = [turn.per_second for turn in result.turns]
            spread = f"{min(each):,.0f} to {max(each):,.0f}"
            rows.append((name, f"{result.per_second:,.0f}", spread, f"{result.cores:.1f}"))
        else:
            rows.append((name, FAILED, "", ""))
    return report.table(("Contender", "Samples a second", "Range", "Cores in use"), rows)


def keep_to(cores: int) -> int:
    """Confines this process, and all that it starts from now on. Returns how many cores it got."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    os.sched_setaffinity(0, chosen)
    return len(chosen)


class Page:
    """Prints each part, and adds it to the file at once, in case a later part hangs."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._file: Path | None = arguments.out
        self.complete = True
        if self._file:
            self._file.write_text("")
        try:
            gpu = open_gpu("cuda").name
        except DeviceError:
            gpu = None
        lines = [
            f"- Machine: {report.machine(gpu)}, {report.versions()}.",
            f"- Data: {Data.of(arguments).title}. Each rate is the median of {arguments.rounds} rounds.",
        ]
        if arguments.device == "cpu" or os.environ.get("CUDA_ON_CPU"):
            lines.append("- This is a rehearsal without a GPU, so its figures mean nothing.")
        self.add("\n".join(lines))

    def add(self, text: str) -> None:
        self.complete &= FAILED not in text
        print(f"\n{text}\n", flush=True)
        if self._file:
            with self._file.open("a") as file:
                file.write(f"{text}\n\n")

    def add_marks(self, rows: Sequence[Sequence[str]]) -> None:
        self.add(report.table(HEADER, rows))


def parse(parser: argparse.ArgumentParser, *, seconds: float) -> argparse.Namespace:
    """With the options that all benchmarks of a GPU have."""
    Data.add_arguments(parser)
    add = parser.add_argument
    add(
        "--device", choices=("cuda", "cpu"), default="cuda", help="of PyTorch and DALI; cpu is for rehearsals"
    )
    add_turn_options(parser, rounds=3, seconds=seconds)
    add("--short", action="store_true", help="hardly warms up, to see that it all runs")
    add("--out", type=Path, metavar="FILE", help="also write the tables here")
    return parser.parse_args()
