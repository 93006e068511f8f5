"""Does a model learn as well through augfeed, and how fast? It trains YOLOv8n from nothing, with each loader.

    python -m benchmarks.yolo.accuracy FOLDER

A run takes about two minutes. Its figures are kept in FOLDER, so a second call does only the rest.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from statistics import fmean

import psutil

from benchmarks.short import sized
from benchmarks.yolo import offline
from benchmarks.yolo.shapes import write_shapes

LOADERS = ("stock", "augfeed")
PICTURES, EPOCHS = sized((512, 20), (16, 2))
# The augmentation is the default. The rest makes a short run from random weights converge.
ARGUMENTS = {"imgsz": 64, "epochs": EPOCHS, "close_mosaic": 4, "batch": 16, "nbs": 16, "warmup_epochs": 1}
ARGUMENTS |= {"optimizer": "AdamW", "lr0": 0.003, "warmup_bias_lr": 0.0, "val": False, "plots": False}


def _clocks() -> tuple[float, float]:
    """The time of day, and the CPU time of the trainer with its feeder or its workers."""
    trainer = psutil.Process()
    return time.perf_counter(), sum(sum(each.cpu_times()[:4]) for each in (trainer, *trainer.children(True)))


def run(loader: str, seed: int, data: Path, runs: Path) -> dict[str, float]:
    """The times are from the first epoch's start to the last one's end."""
    import torch
    from ultralytics import YOLO

    from augfeed.ultralytics import train

    torch.manual_seed(seed)
    model, readings = YOLO("yolov8n.yaml"), []
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(1))
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: readings.append(_clocks()))
    arguments = ARGUMENTS | {"data": str(data), "seed": seed, "project": str(runs), "device": "cpu"}
    scores = model.train(**arguments) if loader == "stock" else train(model, **arguments)
    seconds, cpu = (end - start for start, end in zip(readings[0], readings[-1], strict=True))
    return {"mAP50-95": float(scores.box.map), "seconds": seconds, "CPU-seconds": cpu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=LOADERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=sized([0, 1, 2], [0]))
    args = parser.parse_args()
    folder = args.folder.resolve() / sized("", "short")
    os.environ.update(offline.environment(folder / "settings"))
    sys.modules["albumentations"] = None  # as in a plain install of Ultralytics
    data = folder / "shapes/data.yaml"
    if not data.exists():
        write_shapes(data.parent, "detect", train=PICTURES, val=PICTURES // 2)
    results = {loader: [] for loader in args.loaders}
    for seed in args.seeds:
        for loader in args.loaders:  # in turns, so that a slow minute of the machine hits both
            kept = folder / f"{loader}-{seed}.json"
            if not kept.exists():
                kept.write_text(json.dumps(run(loader, seed, data, folder / "runs")))
            results[loader].append(json.loads(kept.read_text()))
    for loader, own in results.items():
        for name in own[0]:
            values = [each[name] for each in own]
            print(
                f"{loader:8} {name} {fmean(values):.3f}, from {', '.join(f'{each:.3f}' for each in values)}"
            )


if __name__ == "__main__":
    main()
