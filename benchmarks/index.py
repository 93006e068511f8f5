"""How long a dataset the size of COCO train2017 takes to be ready to serve, and how large its index is.

Run `python -m benchmarks.index`. Each start is a fresh process; imports are timed with it.
With `--large`, sets as large as Objects365 and Open Images are indexed once each. That needs 7 GB of disk.
"""

import argparse
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from PIL import Image

IMAGES, BOXES, CLASSES = 118_000, 860_000, 80
WIDTH, HEIGHT = 640, 480
LARGE = {"json": (1_750_000, 25_000_000), "csv": (1_740_000, 14_600_000)}  # images and boxes
LINKS = 50_000  # ext4 allows 65,000 to one file
ROWS_AT_ONCE = 100_000


class Start(NamedTuple):
    seconds: float
    peak_megabytes: float
    cpu_seconds: float


def write_images(folder: Path, count: int) -> None:
    """Blank pictures will do: starting reads only their headers."""
    jpeg = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg, "JPEG", optimize=True)
    folder.mkdir(parents=True)
    for image in range(count):
        (folder / f"{image:012d}.jpg").write_bytes(jpeg.getvalue())


def link_images(folder: Path, count: int) -> None:
    """Hard links take no room."""
    write_images(folder, 1)
    jpeg = (original := folder / f"{0:012d}.jpg").read_bytes()
    for image in range(1, count):
        file = folder / f"{image:012d}.jpg"
        if image % LINKS:
            file.hardlink_to(original)
        else:
            (original := file).write_bytes(jpeg)


def random_boxes(images: int, boxes: int) -> Iterator[list[Any]]:
    """Pages of each box's number, image, class, and x, y, width and height as fractions.

    They are in no order, and one in a hundred ends past the image's edge.
    """
    rng = np.random.default_rng(0)
    for first in range(0, boxes, ROWS_AT_ONCE):
        numbers = np.arange(first, min(first + ROWS_AT_ONCE, boxes))
        owners = rng.permutation(np.where(numbers < images, numbers, rng.integers(images, size=len(numbers))))
        bboxes = rng.uniform(0.01, 0.49, (len(numbers), 4))
        bboxes[::100, 2] = 1.005 - bboxes[::100, 0]
        columns = numbers, owners, rng.integers(1, CLASSES + 1, size=len(numbers)), bboxes
        yield list(zip(*(column.tolist() for column in columns), strict=True))


def write_large_json(file: Path, images: int, boxes: int) -> None:
    """With Objects365's fields and its many digits."""

    def annotation(number: int, image: int, category: int, box: list[float]) -> dict[str, Any]:
        bbox = [box[0] * WIDTH, box[1] * HEIGHT, box[2] * WIDTH, box[3] * HEIGHT]
        flags = {"iscrowd": int(number % 50 == 0), "isfake": 0, "isreflected": 0}
        return flags | {
            "id": number,
            "area": bbox[2] * bbox[3],
            "bbox": bbox,
            "image_id": image,
            "category_id": category,
        }

    with file.open("wb") as stream:
        stream.write(b'{"images": [')
        for image in range(images):
            fields = {"id": image, "file_name": f"{image:012d}.jpg", "width": WIDTH, "height": HEIGHT}
            stream.write(b"," * bool(image) + msgspec.json.encode(fields))
        stream.write(b'], "annotations": [')
        for at, page in enumerate(random_boxes(images, boxes)):
            stream.write(b"," * bool(at) + msgspec.json.encode([annotation(*row) for row in page])[1:-1])
        categories = [{"id": number, "name": f"class {number}"} for number in range(1, CLASSES + 1)]
        stream.write(b'], "categories": %b}' % msgspec.json.encode(categories))


def write_large_csv(file: Path, images: int, boxes: int) -> None:
    """With Open Images' columns, in which an image's name has no suffix and a class is a code."""
    flags = "IsOccluded,IsTruncated,IsGroupOf,IsDepiction,IsInside"
    clicks = ",".join(f"XClick{click}{axis}" for axis in "XY" for click in range(1, 5))
    with file.open("w") as stream:
        stream.write(f"ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,{flags},{clicks}\n")
        for page in random_boxes(images, boxes):
            for number, image, category, (x, y, width, height) in page:
                box = f"{x:.6f},{x + width:.6f},{y:.6f},{y + height:.6f}"
                marks = f"0,0,{int(number % 50 == 0)},0,0"
                stream.write(f"{image:012d},xclick,/m/{category:05d},1,{box},{marks},{box},{box}\n")
    names = (f"/m/{number:05d},class {number}\n" for number in range(1, CLASSES + 1))
    file.with_name("class-descriptions-boxable.csv").write_text("".join(names))


def write_annotations(file: Path, images: int, boxes: int, outline_points: int) -> None:
    """With the published file's fields, and like it in no order."""
    rng = np.random.default_rng(0)
    bboxes = (rng.uniform(0.01, 0.49, (boxes, 4)) * [WIDTH, HEIGHT, WIDTH, HEIGHT]).round(2).tolist()
    owners, categories = rng.integers(images, size=boxes), rng.integers(1, CLASSES + 1, size=boxes)
    outline = [rng.uniform(0, HEIGHT, 2 * outline_points).round(2).tolist()] if outline_points else []
    rows = zip(bboxes, owners.tolist(), categories.tolist(), strict=True)
    content = {
        "images": [
            {"id": image, "file_name": f"{image:012d}.jpg", "width": WIDTH, "height": HEIGHT, "license": 1}
            for image in range(images)
        ],
        "annotations": [
            {
                "segmentation": outline,
                "area": bbox[2] * bbox[3],
                "iscrowd": 0,
                "image_id": image,
                "bbox": bbox,
                "category_id": category,
                "id": number,
            }
            for number, (bbox, image, category) in enumerate(rows)
        ],
        "categories": [{"id": number, "name": f"class {number}"} for number in range(1, CLASSES + 1)],
    }
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps(content))


def evict_from_page_cache(root: Path) -> None:
    os.sync()  # pages that are not yet written cannot be evicted
    for file in root.glob("*/*"):
        with file.open("rb", buffering=0) as stream:
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def open_and_report(root: Path, state_dir: Path) -> None:
    """The timed process."""
    from augfeed_server.datasets import Source, open_dataset

    dataset = open_dataset([Source(root)], tasks=["detection"], training=True, state_dir=state_dir)
    dataset.decode(0, dataset.read(0))
    # Unlike ru_maxrss, this starts afresh in a new program.
    peak_kilobytes = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    counts = len(dataset.names), len(dataset.boxes.labels)
    print(json.dumps([counts, peak_kilobytes * 1024 / 1e6, time.process_time()]))


def time_start(root: Path, state_dir: Path, expected: list[int]) -> Start:
    command = [sys.executable, __file__, "--open", str(root), str(state_dir)]
    began = time.perf_counter()
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - began
    counts, peak_megabytes, cpu_seconds = json.loads(report)
    if counts != expected:
        raise SystemExit(f"expected {expected} samples and boxes, found {counts}")
    return Start(seconds, peak_megabytes, cpu_seconds)


def describe(starts: list[Start]) -> str:
    seconds = sorted(start.seconds for start in starts)
    return f"{statistics.median(seconds):.1f} s ({seconds[0]:.1f} to {seconds[-1]:.1f})"


def measure(root: Path, images: int, boxes: int, outline_points: int, repeats: int) -> str:
    file = root / "annotations" / "instances_train2017.json"
    write_annotations(file, images, boxes, outline_points)
    cold, warm, later = [], [], []
    for _ in range(repeats):
        evict_from_page_cache(root)
        for first in (cold, warm):
            with tempfile.TemporaryDirectory() as state_dir:
                first.append(time_start(root, Path(state_dir), [images, boxes]))
                later.append(time_start(root, Path(state_dir), [images, boxes]))
                index_bytes = sum(index.stat().st_size for index in Path(state_dir).rglob("*.npz"))
    cells = [
        f"{images:,}",
        f"{boxes:,}",
        f"{file.stat().st_size / 1e6:.0f} MB",
        *map(describe, (cold, warm, later)),
    ]
    cells += [f"{index_bytes / 1e6:.1f} MB", f"{max(start.peak_megabytes for start in warm):,.0f} MB"]
    return f"| {' | '.join(cells)} |"


def measure_large(kind: str, share: int) -> str:
    images, boxes = (count // share for count in LARGE[kind])
    with tempfile.TemporaryDirectory() as folder:
        root, state_dir = Path(folder) / "set", Path(folder) / "state"
        link_images(root / "train", images)
        file = root / f"train.{kind}"
        (write_large_json if kind == "json" else write_large_csv)(file, images, boxes)
        first, later = (time_start(root, state_dir, [images, boxes]) for _ in range(2))
        cells = [kind.upper(), f"{images:,}", f"{boxes:,}", f"{file.stat().st_size / 1e6:,.0f} MB"]
    cells += [f"{first.seconds:.0f} s", f"{first.cpu_seconds:.0f} s", f"{first.peak_megabytes:,.0f} MB"]
    cells += [f"{later.seconds:.0f} s", f"{later.peak_megabytes:,.0f} MB"]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--large", nargs="+", choices=LARGE, help="index large label files of these kinds")
    parser.add_argument("--shares", type=int, nargs="+", default=[10, 3, 1], help="divisors of their sizes")
    parser.add_argument("--open", type=Path, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.open:
        open_and_report(*arguments.open)
        return
    if arguments.large:
        print("| Labels | Images | Boxes | File | First start | Its CPU time | Its peak | Later | Its peak |")
        print("|---" * 9 + "|")
        for kind in arguments.large:
            for share in arguments.shares:
                print(measure_large(kind, share), flush=True)
        return
    print("| Images | Boxes | JSON | First start, from disk | First start, cached | Later | Index | Memory |")
    print("|---" * 8 + "|")
    # Outlines of 24 points make the file about as large as the published one.
    for share, outlines in ((10, [0]), (1, [0, 24])):
        with tempfile.TemporaryDirectory() as folder:
            write_images(Path(folder) / "train2017", IMAGES // share)
            for points in outlines:
                row = measure(Path(folder), IMAGES // share, BOXES // share, points, arguments.repeats)
                print(row, flush=True)


if __name__ == "__main__":
    main()
