"""Holds a feeder's peak memory against the manual's rule, on datasets with very many labels.

python -m benchmarks.memory [--samples 3000] [--workers 2]
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from augfeed import Loader
from benchmarks.short import require, sized
from tests.harness import FeederProcess, endless

_PICTURES, _HEIGHT, _WIDTH = sized(64, 2), 480, 640
_QUEUE, _CACHE = 1 << 30, 64 << 20
_PLUGIN = """
from augfeed_augment.plugins import pixel_step

@pixel_step
def invert(sample, rng):
    sample.image[:] = 255 - sample.image
    return sample
"""
_WITH_PLUGIN = {
    "size": 320,
    "train": {"batch_size": 24, "steps": [{"resize": {}}, {"plugin": {"use": "invert"}}]},
}
# Each is a dataset and a Loader's options.
_CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "5,000 boxes, ssd300": ("boxes", {"recipe": "ssd300"}),
    "5,000 boxes, ssdlite": ("boxes", {}),
    "5,000 boxes, yolox": ("boxes", {"recipe": "yolox"}),
    "5,000 boxes, a pixel step": ("boxes", {"recipe": _WITH_PLUGIN}),
    "100 long thin masks, ssdlite": ("masks", {"masks": True}),
}


def _box(rng: np.random.Generator) -> dict[str, object]:
    return {"bbox": [*rng.integers(0, (_WIDTH - 12, _HEIGHT - 12)).tolist(), 12, 12]}


def _mask(rng: np.random.Generator) -> dict[str, object]:
    """A diagonal stripe, whose window is nearly the whole picture."""
    left, right = int(rng.integers(20)), _WIDTH - int(rng.integers(20))
    outline = [left, 0, left + 6, 0, right, _HEIGHT, right - 6, _HEIGHT]
    return {"bbox": [left, 0, right - left, _HEIGHT], "segmentation": [outline]}


def write_dataset(root: Path, kind: str) -> None:
    rng, (draw, count) = np.random.default_rng(0), (_box, 5000) if kind == "boxes" else (_mask, 100)
    (root / "images").mkdir(parents=True)
    images, objects = [], list[dict[str, object]]()
    for number in range(_PICTURES):
        coarse = rng.integers(256, size=(12, 16, 3), dtype=np.uint8)
        cv2.imwrite(str(root / f"images/{number}.jpg"), cv2.resize(coarse, (_WIDTH, _HEIGHT)))
        images.append({"id": number, "file_name": f"{number}.jpg", "height": _HEIGHT, "width": _WIDTH})
        objects += [
            {"id": len(objects) + n, "image_id": number, "category_id": 1, **draw(rng)}
            for n in range(sized(count, 5))
        ]
    content = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "thing"}]}
    (root / "annotations.json").write_text(json.dumps(content))


def peak_bytes(root: Path, kind: str, options: dict[str, Any], samples: int, workers: int) -> int:
    """With the whole queue, which is taken at the start, and with the processes of plug-ins."""
    limits = "--queue-memory", _QUEUE, "--cache", _CACHE, "--workers", workers
    with (
        FeederProcess(root / kind, "--recipe", "ssdlite", "--plugin", root / "own.py", *limits) as feeder,
        Loader(feeder.address, dtype="uint8", timeout=600, **options) as loader,
    ):
        batches, taken, most = endless(loader), 0, 0
        Path(f"/proc/{feeder.process.pid}/clear_refs").write_text("5")  # forgets the peak of starting
        while taken < samples:
            taken += len(next(batches)["ids"])
            most = max(most, feeder.peak_bytes() - 1024 * feeder.status("RssShmem"))
        return most + _QUEUE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=sized(3000, 1))
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--only", default="", help="a part of a case's name")
    arguments, over = parser.parse_args(), []
    allowed = _CACHE + _QUEUE + 500_000_000 + max(arguments.workers - 6, 0) * (40 << 20)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "own.py").write_text(_PLUGIN)
        for name, (kind, options) in _CASES.items():
            if arguments.only not in name:
                continue
            if not (root / kind).exists():
                write_dataset(root / kind, kind)
            peak = peak_bytes(root, kind, options, arguments.samples, arguments.workers)
            print(f"{name}: {peak / 1e6:.0f} MB of {allowed / 1e6:.0f}", flush=True)
            over += [name] * (peak > allowed)
    require(not over, f"past the rule: {'; '.join(over)}")


if __name__ == "__main__":
    main()
