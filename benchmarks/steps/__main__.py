"""python -m benchmarks.steps LABELS.json IMAGES: samples per CPU-second under the step presets."""

import argparse
import statistics
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from benchmarks import report
from benchmarks.counters import require_work
from benchmarks.steps import libraries, semantic
from benchmarks.steps.data import COPIES, write_copies
from benchmarks.steps.feeder import augfeed
from benchmarks.steps.opencv_yolox import opencv_yolox
from benchmarks.timing import Result, race

# For each workload: augfeed, then its peers.
RACES = {
    "rtdetr from JPEG": {
        "augfeed": partial(augfeed, preset="rtdetr"),
        "torchvision v2": libraries.torchvision_rtdetr,
        "Albumentations": libraries.albumentations_rtdetr,
    },
    "lsj with masks, from JPEG": {
        "augfeed": partial(augfeed, preset="lsj"),
        "torchvision v2": libraries.torchvision_lsj,
    },
    "yolox from JPEG": {
        "augfeed": partial(augfeed, preset="yolox"),
        "OpenCV": partial(opencv_yolox, cached=False),
    },
    "yolox cached": {
        "augfeed": partial(augfeed, preset="yolox", cached=True),
        "OpenCV, cached": partial(opencv_yolox, cached=True),
        "OpenCV from JPEG": partial(opencv_yolox, cached=False),
    },
    "segformer from JPEG": {
        "augfeed": partial(semantic.augfeed, preset="segformer"),
        "Albumentations": partial(semantic.albumentations, preset="segformer"),
    },
    "segformer cached": {
        "augfeed": partial(semantic.augfeed, preset="segformer", cached=True),
        "Albumentations, cached": partial(semantic.albumentations, preset="segformer", cached=True),
        "Albumentations from JPEG": partial(semantic.albumentations, preset="segformer"),
    },
    "segformer-cityscapes from 2048x1024 PNG": {
        "augfeed": partial(semantic.augfeed, preset="segformer-cityscapes"),
        "Albumentations": partial(semantic.albumentations, preset="segformer-cityscapes"),
    },
}
HEADER = (
    "Workload",
    "Loader",
    "Samples per CPU-second",
    "Range",
    "augfeed against it",
    "Feeder + trainer, CPU ms",
)


def rows_of(workload: str, results: Mapping[str, Result]) -> list[list[str]]:
    ours, rows = results["augfeed"], []
    require_work(ours.counted, ours.samples, cached="cached" in workload, least=0.9)
    feeder = statistics.median(1e3 * turn.helper_seconds / turn.samples for turn in ours.turns)
    trainer = statistics.median(1e3 * turn.own_seconds / turn.samples for turn in ours.turns)
    for name, result in results.items():
        rate, rates = result.per_cpu_second, result.cpu_rates
        last = (
            ["", f"{feeder:.2f} + {trainer:.2f}"]
            if result is ours
            else [f"{ours.per_cpu_second / rate:.1f}x", ""]
        )
        rows.append([workload, name, f"{rate:.0f}", f"{min(rates):.0f} to {max(rates):.0f}", *last])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path, help="a COCO instances file")
    parser.add_argument("images", type=Path, help="the folder of its JPEGs")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--only", default="", help="the workloads whose names hold this text")
    part.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    options = parser.parse_args()
    rounds, seconds, rows = 5, 4, []
    with tempfile.TemporaryDirectory(prefix="augfeed-") as temporary:
        photos = write_copies(folder := Path(temporary, "coco"), options.labels, options.images)
        for workload in (each for each in RACES if options.only in each):
            contenders = {name: partial(each, folder) for name, each in RACES[workload].items()}
            rows += rows_of(workload, race(contenders, rounds, seconds))
    data = f"{COPIES} files from {photos} COCO photos. Each rate is the median of {rounds} rounds"
    print(text := f"{report.measured_on(data)}\n\n{report.table(HEADER, rows)}")
    if options.write:
        report.rewrite(report.PAGE, {"steps": text})


if __name__ == "__main__":
    main()
