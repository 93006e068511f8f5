"""How long a dataset the size of COCO train2017 takes to be ready to serve, and how large its index is.

Run `python -m benchmarks.index`. Each start is a fresh process; imports are timed with it.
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
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

IMAGES, BOXES, CLASSES = 118_000, 860_000, 80
WIDTH, HEIGHT = 640, 480


class Start(NamedTuple):
    seconds: float
    peak_megabytes: float


def write_images(folder: Path, count: int) -> None:
    """Blank pictures will do: starting reads only their headers."""
    jpeg = io.BytesIO()
    Image.new("RGB", (WIDTH, HEIGHT)).save(jpeg, "JPEG", optimize=True)
    folder.mkdir(parents=True)
    for image in range(count):
        (folder / f"{image:012d}.jpg").write_bytes(jpeg.getvalue())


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
    print(json.dumps([counts, peak_kilobytes * 1024 / 1e6]))


def time_start(root: Path, state_dir: Path, expected: list[int]) -> Start:
    command = [sys.executable, __file__, "--open", str(root), str(state_dir)]
    began = time.perf_counter()
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    seconds = time.perf_counter() - began
    counts, peak_megabytes = json.loads(report)
    if counts != expected:
        raise SystemExit(f"expected {expected} samples and boxes, found {counts}")
    return Start(seconds, peak_megabytes)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="the median of this many is shown")
    parser.add_argument("--open", type=Path, nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.open:
        open_and_report(*arguments.open)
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
