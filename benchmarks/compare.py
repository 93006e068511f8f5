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
from benchmarks.short import require
from benchmarks.starts import time_starts
from benchmarks.timing import Contender, Result, race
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


def require_honest(name: str, feeder: Augfeed, result: Result) -> None:
    """By the feeder's own metrics. A turn may end with a block or two under way."""
    rendered, decodes = result.counted("rendered"), result.counted("decodes")
    require(rendered >= 0.99 * result.samples, f"{name}: {result.samples} samples took {rendered:g} renders")
    cache = "on" if feeder.cached else "off"
    require(feeder.cached == (decodes == 0), f"{name}: {decodes:g} decodes with the cache {cache}")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--voc", nargs=2, type=Path, metavar=("IMAGES", "LABELS"), help="default: generated")
    parser.add_argument("--stereo", type=Path, metavar="FOLDER", help="of SceneFlow; default: generated")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="timed in each turn")
    parser.add_argument("--page", type=Path, default=report.PAGE, help="the page whose figures are rewritten")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or arguments.seconds <= 0:
        parser.error("--rounds and --seconds must be above 0")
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
                require_honest(name, contender, results[name])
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
