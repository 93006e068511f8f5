"""Times augfeed beside its peers, and rewrites the figures of docs/performance.md.

python -m benchmarks.compare [--voc IMAGES LABELS] [--stereo FOLDER]
"""

import argparse
import importlib.util
import tempfile
from functools import partial
from pathlib import Path

from augfeed_server.datasets import DatasetError
from augfeed_server.system.resources import usable_cpus
from benchmarks import frameworks, report
from benchmarks.contenders import Augfeed, albumentations, decoding_alone, numpy_and_opencv
from benchmarks.counters import require_work
from benchmarks.starts import time_starts
from benchmarks.timing import Contender, add_turn_options, race
from benchmarks.workload import Workload, detection_workload, stereo_workload


def _installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def cpu_contenders(photos: Workload, pairs: Workload) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {}
    for name, work, cached in (("jpeg", photos, False), ("cached", photos, True), ("dispnet", pairs, True)):
        contenders[f"augfeed {name}"] = Augfeed(work, cached)
        if work is pairs:
            contenders["numpy dispnet"] = partial(numpy_and_opencv, pairs)
        elif _installed("albumentations"):
            contenders[f"albumentations {name}"] = partial(albumentations, photos, cached=cached)
    contenders["decoding"] = partial(decoding_alone, photos)
    if _installed("albumentations"):
        for name, cached in (("jpeg", False), ("cached", True)):
            contenders[f"bilinear {name}"] = partial(
                albumentations, photos, cached=cached, bilinear_only=True
            )
    if _installed("torchvision"):
        contenders["torchvision"] = partial(frameworks.torchvision, photos)
    if _installed("nvidia.dali"):
        contenders["dali"] = partial(frameworks.dali, photos)
    return contenders | {
        "augfeed grpc": Augfeed(photos, cached=True, transport="grpc", dtype="uint8"),
        "one worker": _with_workers(photos, 1),
        "all workers": _with_workers(photos, usable_cpus()),
    }


def _with_workers(photos: Workload, workers: int) -> Augfeed:
    """In uint8, or one trainer's thread that makes floats would be the limit."""
    return Augfeed(photos, cached=False, dtype="uint8", workers=workers)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--voc", nargs=2, type=Path, metavar=("IMAGES", "LABELS"), help="default: generated")
    parser.add_argument("--stereo", type=Path, metavar="FOLDER", help="of SceneFlow; default: generated")
    add_turn_options(parser, rounds=5, seconds=1)
    parser.add_argument("--page", type=Path, default=report.PAGE, help="the page whose figures are rewritten")
    arguments = parser.parse_args()
    if not arguments.page.is_file():
        parser.error(f"--page: there is no {arguments.page}")
    return arguments


def main() -> None:
    arguments = _arguments()
    with tempfile.TemporaryDirectory(prefix="augfeed-") as folder:
        photos = detection_workload(Path(folder, "photos"), arguments.voc)
        pairs = stereo_workload(Path(folder, "pairs"), arguments.stereo)
        contenders = cpu_contenders(photos, pairs)
        results = race(contenders, arguments.rounds, arguments.seconds)
        for name, contender in contenders.items():
            if isinstance(contender, Augfeed):
                require_work(
                    results[name].counted, results[name].samples, cached=contender.cached, least=0.99
                )
        setting = report.setting(photos, pairs, results)
        print("timing starts", flush=True)
        starts = {work.recipe: time_starts(work) for work in (photos, pairs)}
    report.draw_chart(results, arguments.page.parent / "pictures/performance.png")
    print(text := f"{setting}\n\n{report.cpu_tables(results, starts)}")
    report.rewrite(arguments.page, {"cpu": text})


if __name__ == "__main__":
    try:
        main()
    except DatasetError as error:
        raise SystemExit(f"error: {error}") from None
