"""Samples per CPU-second at 640, feeder and trainer together, in turns with Ultralytics' own dataset.

python -m benchmarks.yolo.speed INSTANCES.json IMAGES
"""

import argparse
import functools
import os
import tempfile
from pathlib import Path

from benchmarks.counters import require_work
from benchmarks.timing import add_turn_options, race
from benchmarks.yolo import loaders, offline, photos

CASES = {"detect": ("detect", False), "detect-cached": ("detect", True), "segment": ("segment", False)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, pictures=2048)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    add_turn_options(parser, rounds=5, seconds=2)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(offline.environment(folder), AUGFEED_STATE_DIR=str(folder / "state"))
        os.environ["YOLO_VERBOSE"] = "false"
        data = functools.cache(lambda task: photos.write_photos(folder / task, args, task))
        contenders = {
            f"{case} {side.__name__}": functools.partial(side, data(CASES[case][0]), *CASES[case])
            for case in args.cases
            for side in (loaders.stock, loaders.augfeed)
        }
        results = race(contenders, args.rounds, args.seconds)
    print(f"{'':14} {'stock':>6} {'augfeed':>8} {'ratio':>6} {'decodes':>8} {'trainer':>8}")
    for case in args.cases:
        theirs, ours = results[f"{case} stock"], results[f"{case} augfeed"]
        require_work(ours.counted, ours.samples, cached=CASES[case][1], least=0.98)
        rates = f"{theirs.per_cpu_second:6.0f} {ours.per_cpu_second:8.0f}"
        own = sum(turn.own_seconds for turn in ours.turns) / ours.samples
        print(
            f"{case:14} {rates} {ours.per_cpu_second / theirs.per_cpu_second:5.1f}x"
            f" {ours.counted['decodes'] / ours.samples:8.2f} {1000 * own:5.2f} ms"
        )


if __name__ == "__main__":
    main()
