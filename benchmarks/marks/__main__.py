"""Measures a feeder with default flags beside its ceilings and DALI, and prints each figure with its mark.

python -m benchmarks.marks [--only PART...] [--voc IMAGES LABELS] [--coco INSTANCES.json IMAGES] ...
"""

import argparse
import itertools
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from augfeed_server.system.resources import usable_cpus
from benchmarks import dali_ssd
from benchmarks.dali_ssd import Setting
from benchmarks.engine.data import Data
from benchmarks.marks import ceilings, same_bytes
from benchmarks.marks.feeders import Feeder
from benchmarks.marks.table import Mark, Page, fastest, keep_to, parse, rates
from benchmarks.steps.data import COPIES
from benchmarks.timing import Contender, Result, race
from benchmarks.training.sources import Constant
from benchmarks.training.trainers import Training

CORES = 16
OURS = "augfeed"
_CEILING = Mark(0.8, 0.95)
_RATE = partial(Mark, form="{:,.0f}/s")
_BATCH_SIZES = {"ssd300": 32, "rtdetr": 16, "lsj": 8, "dispnet": 4, "raft-stereo": 8, "raft-chairs": 12}
_DALI = (
    Setting(4, 1, True),
    Setting(4, 1, False),
    Setting(12, 0.75, True),
    Setting(12, 0.9, False),
    Setting(16, 0.65, True),
)
_DECODERS = (3, 1), (3, 6), (6, 3)  # threads, and how often one batch fills the engines


@dataclass(frozen=True)
class Run:
    arguments: argparse.Namespace
    data: Data
    page: Page

    def feeder(self, dataset: Path, recipe: str, **settings: Any) -> Feeder:
        return Feeder(dataset, recipe, _BATCH_SIZES[recipe], short=self.arguments.short, **settings)

    def race(self, title: str, contenders: Mapping[str, Contender]) -> dict[str, Result]:
        results = race(contenders, self.arguments.rounds, self.arguments.seconds, hurry=True)
        self.page.add(f"{title}:\n\n{rates(results, contenders)}")
        return results


def from_jpeg(run: Run, recipe: str, side: int) -> None:
    title, dataset = f"`{recipe}` from JPEG", run.data.distinct_instances(of_voc=recipe == "ssd300")
    decoders = {
        f"nvJPEG alone, {threads} threads, {rounds} for each engine's core": partial(
            ceilings.jpeg_engines, dataset, threads, rounds
        )
        for threads, rounds in _DECODERS
    }
    pipelines = {
        str(setting): partial(
            dali_ssd.alone, dataset, setting, _BATCH_SIZES[recipe], side, run.arguments.device
        )
        for setting in _DALI
    }
    results = run.race(title, {OURS: run.feeder(dataset, recipe)} | decoders | pipelines)
    ours, decoder, dali = (results.get(fastest(results, names)) for names in ([OURS], decoders, pipelines))
    cpu = (
        (dali.per_cpu_second / ours.per_cpu_second, f"{ours.cores:.1f} cores against {dali.cores:.1f}")
        if ours and dali
        else (None,)
    )
    run.page.add_marks(
        [
            _CEILING.against(f"{title}, against the decoder alone", ours, decoder),
            Mark(1.2, 2).against(f"{title}, against DALI's best setting", ours, dali),
            Mark(0.5, is_limit=True).row(f"{title}, CPU time a sample against that setting's", *cpu),
        ]
    )


def pairs(run: Run) -> None:
    stereo, threads = run.data.distinct_pairs(), usable_cpus()
    for dataset, recipes in (
        (stereo, ["dispnet", "raft-stereo"]),
        (run.data.distinct_flow(), ["raft-chairs"]),
    ):
        readers = {
            "Threads with OpenCV": partial(ceilings.pairs, dataset, threads, opencv=True),
            "Threads with augfeed's decoders": partial(ceilings.pairs, dataset, threads, opencv=False),
        }
        results = run.race(
            "Pairs from files", {recipe: run.feeder(dataset, recipe) for recipe in recipes} | readers
        )
        best, title = (
            results.get(fastest(results, readers)),
            f"from files, against {threads} threads that only read and decode",
        )
        run.page.add_marks(
            [_CEILING.against(f"`{recipe}` {title}", results.get(recipe), best) for recipe in recipes]
        )


def cached(run: Run) -> None:
    data, feeder = run.data, partial(run.feeder, cached=True)
    over_grpc = {"transport": "grpc", "dtype": "uint8"}
    cases = {
        "`ssd300` cached": (feeder(data.photos(), "ssd300"), _RATE(80_000, 200_000)),
        "`dispnet` cached": (feeder(data.pairs(), "dispnet"), _RATE(30_000, 60_000)),
        "`lsj` with masks, cached": (
            feeder(data.instances(), "lsj", options={"masks": True}),
            _RATE(8_000, 20_000),
        ),
        "`ssd300` cached, as uint8 by gRPC": (
            feeder(data.photos(), "ssd300", options=over_grpc),
            _RATE(12_000, 25_000),
        ),
    }
    results = run.race("Cached", {title: contender for title, (contender, _) in cases.items()})
    found = {title: result.per_second for title, result in results.items()}
    run.page.add_marks(
        [
            mark.row(title, found.get(title), f"batches of {each.batch_size}")
            for title, (each, mark) in cases.items()
        ]
    )


def workers(run: Run) -> None:
    # In uint8, or the one thread of the trainer that makes floats would be the limit.
    options, many = {"transport": "shm", "dtype": "uint8"}, usable_cpus()
    feeder = partial(
        run.feeder, run.data.distinct_instances(of_voc=True), "ssd300", device="cpu", options=options
    )
    contenders = {
        "All workers": feeder(flags=["--workers", many]),
        "One worker": feeder(flags=["--workers", 1]),
    }
    results = run.race("A CPU feeder, `ssd300` from JPEG", contenders)
    title = f"A CPU feeder with {many} workers, against one, from JPEG"
    run.page.add_marks([Mark(12, 15, "{:.1f}x").against(title, *map(results.get, contenders))])


def bytes_under_load(run: Run) -> None:
    short, mark, rows = run.arguments.short, Mark(0, form="{:,}", is_limit=True), []
    digests = partial(same_bytes.digests, samples=8 if short else COPIES, epochs=1 if short else 4)
    datasets = {"ssd300": replace(run.data, coco=None).instances(), "yolox": run.data.instances()}
    alone = {recipe: digests(dataset, recipe, cached=False) for recipe, dataset in datasets.items()}
    with same_bytes.in_background(Training("resnet50", Constant(), 2 if short else 64, run.arguments.device)):
        for (recipe, dataset), is_cached in itertools.product(datasets.items(), (True, False)):
            found = digests(dataset, recipe, cached=is_cached)
            differing = sum(a != b for a, b in zip(alone[recipe], found, strict=True))
            title = (
                f"`{recipe}` {'cached' if is_cached else 'from JPEG'} beside a trainer: samples that differ"
            )
            rows.append(mark.row(title, differing, f"{len(found):,} samples, against JPEG with no trainer"))
            run.page.complete &= not differing
    run.page.add_marks(rows)


PARTS = {
    "ssd300-jpeg": partial(from_jpeg, recipe="ssd300", side=300),
    "rtdetr-jpeg": partial(from_jpeg, recipe="rtdetr", side=640),
    "cached": cached,
    "pairs": pairs,
    "workers": workers,
    "same-bytes": bytes_under_load,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.marks", description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=f"of {', '.join(PARTS)}"
    )
    arguments = parse(parser, seconds=1)
    keep_to(CORES)
    run = Run(arguments, Data.of(arguments), Page(arguments))
    for name in arguments.only:
        PARTS[name](run)
    sys.exit(not run.page.complete)


if __name__ == "__main__":
    main()
