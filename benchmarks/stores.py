"""What a dataset costs in an archive or behind a slow server, beside the same files in a folder.

Run `python -m benchmarks.stores`, which rewrites its figures in docs/performance.md.
"""

import argparse
import io
import itertools
import multiprocessing
import shutil
import statistics
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from augfeed import Loader
from augfeed_server.datasets import Source, open_dataset
from augfeed_server.demo import scenes
from benchmarks import report
from benchmarks.short import sized
from benchmarks.timing import in_turns
from tests.harness import DEFAULT_QUEUE, FeederProcess
from tests.harness.web_store import WebStore

DELAY = 0.03
_LABEL = (
    b"<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax>"
    b"</bndbox></object></annotation>"
)
_SPAWN = multiprocessing.get_context("spawn")
_web: list[WebStore] = []  # in the server's process

Sample = tuple[bytes, bytes]  # a JPEG and its XML


class Epoch(NamedTuple):
    rate: float
    cpu_milliseconds: float  # of the feeder, for each sample
    requests: int


def members(samples: list[Sample], count: int) -> Iterator[tuple[str, bytes]]:
    for number, (image, label) in zip(range(count), itertools.cycle(samples)):
        yield f"JPEGImages/{number:06}.jpg", image
        # Without the picture's own name, which would lead to no file.
        yield f"Annotations/{number:06}.xml", label.replace(b"filename>", b"comment>")


def write(path: Path, files: Iterable[tuple[str, bytes]]) -> Path:
    if path.suffix == ".zip":
        method = zipfile.ZIP_DEFLATED if path.stem == "deflated" else zipfile.ZIP_STORED
        with zipfile.ZipFile(path, "w", method, compresslevel=1) as archive:
            for name, data in files:
                archive.writestr(name, data)
    elif path.suffix == ".tar":
        with tarfile.open(path, "w") as tar:
            for name, data in files:
                (entry := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(entry, io.BytesIO(data))
    else:
        for name, data in files:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data)
    return path


def start_server(folder: Path) -> str:
    _web.append(WebStore(folder, DELAY))
    return _web[0].url


def count_requests() -> int:
    return _web[0].requests


def first_epoch(arguments: list[object], requests: Callable[[], int]) -> Epoch:
    """Of a new feeder, so that every file is read and decoded. The rate is from the first batch on."""
    with FeederProcess(*arguments, "--recipe", "ssd300", env=DEFAULT_QUEUE) as feeder:
        asked, cpu = requests(), feeder.cpu_seconds()
        with Loader(feeder.address, batch_size=32, dtype="uint8") as loader:
            batches = iter(loader)
            first, began = len(next(batches)["ids"]), time.perf_counter()
            rest = sum(len(batch["ids"]) for batch in batches)
            seconds, cpu = time.perf_counter() - began, feeder.cpu_seconds() - cpu
        return Epoch(rest / seconds, 1000 * cpu / (first + rest), requests() - asked)


def serving_table(folder: Path, samples: list[Sample], count: int, rounds: int) -> str:
    for name in ("folder", "stored.zip", "deflated.zip", "set.tar"):
        write(folder / name, members(samples, count))
    with ProcessPoolExecutor(1, _SPAWN) as server:
        url = f"{server.submit(start_server, folder).result()}/stored.zip"
        ways: dict[str, list[object]] = {
            "Folder": [folder / "folder"],
            "Tar": [folder / "set.tar"],
            "Zip, stored": [folder / "stored.zip"],
            "Zip, deflated": [folder / "deflated.zip"],
            f"HTTP, {1000 * DELAY:.0f} ms a request": [url],
            "The same, filling the disk cache": [url, "--disk-cache", "8G"],
            "The same, from the disk cache": [url, "--disk-cache", "8G"],
        }

        def turn(way: str) -> Epoch:
            if "filling" in way:
                shutil.rmtree(folder / "state/cache", ignore_errors=True)
            arguments = [*ways[way], "--state-dir", folder / "state"]
            return first_epoch(arguments, lambda: server.submit(count_requests).result())

        epochs = in_turns({way: partial(turn, way) for way in ways}, rounds)
    rows = []
    for way, own in epochs.items():
        rate, cpu, requests = map(statistics.median, zip(*own, strict=True))
        share = statistics.median(a.rate / b.rate for a, b in zip(own, epochs["Folder"], strict=True))
        rows.append([way, f"{rate:,.0f}", f"{share:.0%}", f"{cpu:.2f}", f"{requests:,.0f}"])
    header = [f"{count:,} samples", "Samples/s", "Of the folder's", "Feeder's CPU, ms a sample", "Requests"]
    return report.table(header, rows)


def index(archive: Path, count: int) -> tuple[float, float]:
    """In a process of its own: the seconds of CPU, and the megabytes by which its peak memory grew."""

    def peak() -> float:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    before, began = peak(), time.process_time()
    dataset = open_dataset([Source(archive)], tasks=["detection"], training=True, state_dir=archive.parent)
    assert len(dataset.names) == count
    return time.process_time() - began, peak() - before


def indexing_table(folder: Path, counts: tuple[int, int]) -> str:
    Image.new("RGB", (16, 16)).save(jpeg := io.BytesIO(), "JPEG")
    rows = []
    for kind in ("zip", "tar"):
        costs = []
        for count in counts:
            archive = write(folder / f"{count}.{kind}", members([(jpeg.getvalue(), _LABEL)], count // 2))
            with ProcessPoolExecutor(1, _SPAWN) as process:
                costs.append(process.submit(index, archive, count // 2).result())
        cells = [f"{seconds:.1f} s, {megabytes:.0f} MB" for seconds, megabytes in costs]
        cells += [f"{large / small:.1f}" for small, large in zip(*costs, strict=True)]
        rows.append([kind.title(), *cells])
    sizes = (f"{count:,} members" for count in counts)
    return report.table(["Indexing", *sizes, "Ratio of CPU time", "Of memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--voc", type=Path, nargs=2, metavar=("IMAGES", "LABELS"), help="instead of scenes")
    parser.add_argument("--page", type=Path, default=report.PAGE, help="the page whose figures are rewritten")
    parser.add_argument("--only", choices=["serving", "indexing"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, sections = Path(name), {}
        if arguments.only != "indexing":
            if not arguments.voc:
                scenes.write_detection(folder / "scenes", sized(100, 4))
            images, labels = arguments.voc or (folder / "scenes/JPEGImages", folder / "scenes/Annotations")
            photos = sorted(images.glob("*.jpg"))[:100]
            samples = [(photo.read_bytes(), (labels / f"{photo.stem}.xml").read_bytes()) for photo in photos]
            table = serving_table(folder, samples, *sized((6144, 3), (40, 1)))
            source = "real photos" if arguments.voc else "generated scenes"
            setting = report.measured_on(f"{len(samples)} {source}, repeated")
            sections["stores"] = f"{setting}\n\n{table}"
        if arguments.only != "serving":
            sections["members"] = indexing_table(folder, sized((10_000, 100_000), (400, 800)))
    print(*sections.values(), sep="\n\n")
    report.rewrite(arguments.page, sections)


if __name__ == "__main__":
    main()
