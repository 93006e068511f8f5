"""What a GPU feeder and its trainer cost the host, beside another checkout. It needs no GPU.

python -m benchmarks.gpu_host [--against CHECKOUT PYTHON] [--only CASE...] [--voc IMAGES LABELS] ...

Both interpreters need CuPy and their own checkout's cuda-on-cpu, whose kernels and decoding are made free.
"""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.engine.data import Data
from benchmarks.engine.measuring import Cost, Job, Run, Side, medians, scratch
from benchmarks.short import sized
from benchmarks.steps.data import COPIES
from benchmarks.timing import add_turn_options, in_turns
from benchmarks.workload import ENTRIES
from tests.harness import DEFAULT_QUEUE
from tests.harness.cache import ROOT, python_path
from tests.harness.probes import GilTime

TODAY, OTHER = "today", "other"
_FREE_GPU = {"CUDA_ON_CPU": "1", "CUDA_ON_CPU_FREE_KERNELS": "1", "CUDA_ON_CPU_FREE_DECODING": "1"}
_LEAST_BATCHES = sized(48, 2)  # of a turn, which must be long beside a launch of some hundred samples


class Case(NamedTuple):
    recipe: str
    dataset: Callable[[Data], Path]
    batch_size: int
    cached: bool
    options: Mapping[str, Any] = {}  # the Loader's


CASES = {
    "ssd300-jpeg": Case("ssd300", Data.photos, 32, False),
    "ssd300-cached": Case("ssd300", Data.photos, 32, True),
    "rtdetr-jpeg": Case("rtdetr", Data.instances, 16, False),
    "rtdetr-cached": Case("rtdetr", Data.instances, 16, True),
    "lsj-jpeg": Case("lsj", Data.instances, 8, False, {"masks": True}),
    "lsj-cached": Case("lsj", Data.instances, 8, True, {"masks": True}),
    "dispnet-files": Case("dispnet", Data.pairs, 4, False),
    "dispnet-cached": Case("dispnet", Data.pairs, 4, True),
    "grpc": Case("ssd300", Data.photos, 32, True, {"transport": "grpc", "dtype": "uint8"}),
}


def measure(run: Run, sides: Sequence[Side], case: Case) -> dict[str, list[Cost]]:
    flags = ["--device", "cuda", *([] if case.cached else ["--cache", 0])]
    options = {"transport": "cuda", "dtype": "float32", "batch_size": case.batch_size, **case.options}
    epoch = COPIES if case.dataset is Data.instances else ENTRIES
    with contextlib.ExitStack() as stack:
        gil, turns = GilTime(stack.enter_context(scratch())), {}
        env = _FREE_GPU | gil.env | DEFAULT_QUEUE
        for side in sides:
            feeder = side.feeder(case.dataset(run.data), *flags, recipe=case.recipe, env=env)
            stack.enter_context(feeder)
            job = Job(feeder, stack.enter_context(side.trainer(feeder, env, **options)), case.cached, gil)
            job.warm_up(_LEAST_BATCHES + case.cached * epoch // case.batch_size)
            if "JPEG decoder nvjpeg" not in feeder.log:
                print(f"warning: {side.name} may not decode on the GPU:\n{feeder.log}", file=sys.stderr)
            turns[side.name] = partial(job.cost, run.seconds, _LEAST_BATCHES)
        return in_turns(turns, run.rounds)


def cells(case: Case, costs: Mapping[str, list[Cost]]) -> Iterator[str]:
    for field in Cost._fields:
        scale = 1e6 * (case.batch_size if field.endswith("gil") else 1)
        values = medians(costs, lambda cost, field=field, scale=scale: scale * getattr(cost, field))
        ours, other = values[TODAY], values.get(OTHER)
        yield f"{ours:,.0f}" if other is None else f"{other:,.0f} to {ours:,.0f} ({ours / other:.2f}x)"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_host", description=__doc__.split("\n")[0])
    add = parser.add_argument
    add("--against", nargs=2, type=os.path.abspath, metavar=("CHECKOUT", "PYTHON"))
    add("--only", nargs="+", choices=CASES, default=CASES, metavar="CASE", help=f"of {', '.join(CASES)}")
    Data.add_arguments(parser)
    add_turn_options(parser, rounds=sized(5, 1), seconds=sized(1, 0.05))
    arguments = parser.parse_args()
    if sys.version_info[:2] != (3, 11):
        parser.error("the GIL's probe needs Python 3.11")
    checkouts = {TODAY: (ROOT, sys.executable)} | ({OTHER: arguments.against} if arguments.against else {})
    data, sides = Data.of(arguments), []
    for name, (checkout, python) in checkouts.items():
        if not Path(checkout, "server/augfeed_server").is_dir():
            parser.error(f"--against: {checkout} is no checkout of augfeed")
        env = {"PYTHONPATH": python_path(Path(checkout))}
        sides.append(Side(name, data.work / "state" / name, env, python))
    run = Run(sides[0], data, arguments.rounds, arguments.seconds, ENTRIES)
    costs = "CPU µs a sample", "GIL µs a batch"
    print(report.table(["Case", *(f"{who}, {cost}" for who in ("Feeder", "Trainer") for cost in costs)], []))
    for name in arguments.only:
        print(f"| {' | '.join([name, *cells(CASES[name], measure(run, sides, CASES[name]))])} |", flush=True)


if __name__ == "__main__":
    main()
