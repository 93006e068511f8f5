"""Measures what limits one feeder, and rewrites that table of docs/performance.md.

python -m benchmarks.engine [--voc IMAGES LABELS] [--only ROW...]
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import report
from benchmarks.engine import cores, large, storage
from benchmarks.engine.data import Data
from benchmarks.engine.measuring import Figure, Run, Side
from benchmarks.short import sized
from benchmarks.timing import add_turn_options
from tests.harness.cache import CACHE, ROOT, python_path

ROWS: dict[str, Callable[[Run], list[Figure]]] = {
    "jpeg": cores.from_jpeg,
    "cached": cores.cached,
    "grpc": cores.over_grpc,
    "slow-reads": storage.slow_reads,
    "slow-opening": storage.slow_opening,
    "large-memory": storage.large_memory,
    "max-side": storage.max_side,
    "warm-memory": large.warm_memory,
    "epoch-end": large.epoch_end,
    "seeds": large.many_seeds,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engine", description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--voc", nargs=2, type=Path, metavar=("IMAGES", "LABELS"), help="default: generated")
    add("--only", nargs="+", choices=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)}")
    add_turn_options(parser, rounds=sized(3, 1), seconds=sized(1.5, 0.05))
    add("--samples", type=int, default=sized(1_000_000, 1000), help="for the last three rows")
    add("--work", type=Path, default=CACHE / "engine", help="keeps data, indexes and each row's last figures")
    add("--recall", action="store_true", help="take the rows outside --only from their last run")
    add("--json", action="store_true", help="print JSON instead of the table")
    add("--page", type=Path, default=report.PAGE, help="rewritten if the table has all rows")
    arguments = parser.parse_args()
    if arguments.samples < sized(10_000, 1000):
        parser.error("--samples must be at least 10000")
    if not arguments.page.is_file():
        parser.error(f"--page: there is no {arguments.page}")
    return arguments


def _run(arguments: argparse.Namespace) -> Run:
    voc = arguments.voc and (arguments.voc[0].resolve(), arguments.voc[1].resolve())
    data = Data(arguments.work.resolve(), voc, stereo=None)
    # Named outright, since the interpreter may have another checkout installed.
    side = Side("today", data.work / "state" / "today", {"PYTHONPATH": python_path(ROOT)})
    return Run(side, data, arguments.rounds, arguments.seconds, arguments.samples)


def _table(figures: Sequence[Figure]) -> str:
    return report.table(
        ("Measure", "Result"), [(title, form.format(value)) for title, value, form in figures]
    )


def main() -> None:
    arguments = _arguments()
    run, rows = _run(arguments), {}
    kept = run.data.figures()
    for name, measure in ROWS.items():
        file = kept / f"row-{name}.json"
        if name in (arguments.only or ROWS):
            started = time.perf_counter()
            rows[name] = measure(run)
            took = time.perf_counter() - started
            print(f"{name}, in {took:.0f} s: {[figure.value for figure in rows[name]]}", file=sys.stderr)
            file.write_text(json.dumps(rows[name]))
        elif arguments.recall and file.exists():
            rows[name] = [Figure(*fields) for fields in json.loads(file.read_text())]
    table = _table([figure for figures in rows.values() for figure in figures])
    by_row = {name: {figure.title: figure.value for figure in figures} for name, figures in rows.items()}
    print(json.dumps(by_row, indent=2, ensure_ascii=False) if arguments.json else table)
    if rows.keys() == ROWS.keys():
        photos = "VOC photos" if arguments.voc else "generated scenes"
        report.rewrite(arguments.page, {"engine": f"{report.measured_on(photos)}\n\n{table}"})


if __name__ == "__main__":
    main()
