"""Measures images a second of a real model on SSD300's batches from JPEG, with each source of batches.

python -m benchmarks.training [--model resnet50|ssd] [--cores N] [--only SOURCE...] [--voc IMAGES LABELS]
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from benchmarks import report
from benchmarks.dali_ssd import Setting
from benchmarks.engine.data import Data
from benchmarks.marks.table import FAILED, Mark, Page, fastest, keep_to, parse, rates
from benchmarks.timing import Result, race
from benchmarks.training.sources import Constant, Dali, DataLoader, Feeder, Source
from benchmarks.training.trainers import MODELS, Training

SOURCES = {
    "constant": "A constant batch",
    "dataloader": "DataLoader",
    "dali": "DALI",
    "cpu-feeder": "A CPU feeder",
    "gpu-feeder": "A GPU feeder",
}
MARKED = "resnet50", 4  # the model and the cores for which there is a mark
_UNTIMED_STEPS = 48  # more batches than any source makes ahead


def settings(instances: Path, cores: int) -> dict[str, dict[str, Source]]:
    """For each source, the settings of which the fastest counts."""
    spare = max(cores - 1, 1)  # the trainer needs one
    pipelines = Setting(min(spare, 4), 1, True), Setting(spare, 0.75, True)
    return {
        "constant": {SOURCES["constant"]: Constant()},
        "dataloader": {
            f"DataLoader, num_workers={count}": DataLoader(instances, count) for count in (spare, cores)
        },
        "dali": {str(setting): Dali(instances, setting) for setting in pipelines},
        "cpu-feeder": {SOURCES["cpu-feeder"]: Feeder(instances, "cpu")},
        "gpu-feeder": {SOURCES["gpu-feeder"]: Feeder(instances, "cuda")},
    }


def ranking(best: Mapping[str, Result | None]) -> str:
    """A table of the sources, and which of them won."""
    rows, constant = [], best.get("constant")
    for source, result in best.items():
        share = f"{result.per_second / constant.per_second:.2f}" if result and constant else ""
        rows.append((SOURCES[source], f"{result.per_second:,.1f}" if result else FAILED, share))
    lines = [report.table(("Source", "Images a second", "Of a constant batch"), rows), ""]
    loaders = {source: result for source, result in best.items() if result and source != "constant"}
    if winner := fastest(loaders, loaders):
        lines.append(f"- The fastest source: {SOURCES[winner]}.")
    if {"cpu-feeder", "gpu-feeder"} <= loaders.keys():
        ratio = loaders["gpu-feeder"].per_second / loaders["cpu-feeder"].per_second
        device = "cuda" if ratio >= 1 else "cpu"
        lines.append(f"- The faster feeder: `--device {device}`, by {max(ratio, 1 / ratio) - 1:.1%}.")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training", description=__doc__.splitlines()[0]
    )
    add = parser.add_argument
    add("--model", choices=MODELS, default="resnet50")
    add("--cores", type=int, default=4, help="for the trainer and its source together")
    add("--batch-size", type=int, default=32)
    add(
        "--only",
        nargs="+",
        choices=SOURCES,
        default=SOURCES,
        metavar="SOURCE",
        help=f"of {', '.join(SOURCES)}",
    )
    arguments = parse(parser, seconds=3)
    if arguments.cores < 1 or arguments.batch_size < 1:
        parser.error("--cores and --batch-size must be above 0")
    cores, page = keep_to(arguments.cores), Page(arguments)
    known = settings(Data.of(arguments).distinct_instances(of_voc=True), cores)
    untimed = 0 if arguments.short else _UNTIMED_STEPS
    contenders = {
        name: Training(arguments.model, source, arguments.batch_size, arguments.device, untimed)
        for kind in arguments.only
        for name, source in known[kind].items()
    }
    results = race(contenders, arguments.rounds, arguments.seconds, hurry=True)
    best = {kind: results.get(fastest(results, known[kind])) for kind in arguments.only}
    title = f"{MODELS[arguments.model]} on `ssd300` from JPEG, on {cores} cores"
    page.add(
        f"{title}, in batches of {arguments.batch_size}:\n\n{ranking(best)}\n\n{rates(results, contenders)}"
    )
    # A feeder with default flags takes the GPU.
    if (arguments.model, arguments.cores) == MARKED and {"constant", "gpu-feeder"} <= best.keys():
        mark = Mark(0.92, 0.98)
        page.add_marks(
            [mark.against(f"{title}, against a constant batch", best["gpu-feeder"], best["constant"])]
        )
    sys.exit(not page.complete)


if __name__ == "__main__":
    main()
