"""Does a model learn as well through augfeed? It trains YOLOv8n from nothing, with each loader and seed.

    python -m benchmarks.yolo.accuracy FOLDER

A run takes about three minutes of one core. Its score is kept in FOLDER, so a second call does only the rest.
"""

import argparse
import json
import os
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.yolo import offline
from benchmarks.yolo.shapes import write_shapes

LOADERS = ("stock", "augfeed")
# The augmentation is the default. The rest makes a short run from random weights converge.
ARGUMENTS = {"imgsz": 64, "epochs": 20, "close_mosaic": 4, "batch": 16, "nbs": 16, "warmup_epochs": 1}
ARGUMENTS |= {"optimizer": "AdamW", "lr0": 0.003, "warmup_bias_lr": 0.0, "val": False, "plots": False}


def score(loader: str, seed: int, data: Path, runs: Path) -> float:
    import torch
    from ultralytics import YOLO

    torch.manual_seed(seed)
    model = YOLO("yolov8n.yaml")
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(1))
    arguments = ARGUMENTS | {"data": str(data), "seed": seed, "project": str(runs), "device": "cpu"}
    if loader == "stock":
        return float(model.train(**arguments).box.map)
    from augfeed.ultralytics import train

    return float(train(model, **arguments).box.map)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--loaders", nargs="+", choices=LOADERS, default=LOADERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    folder = args.folder.resolve()
    os.environ.update(offline.environment(folder / "settings"))
    sys.modules["albumentations"] = None  # as in a plain install of Ultralytics
    data = folder / "shapes/data.yaml"
    if not data.exists():
        write_shapes(data.parent, "detect", train=512, val=256)
    scores = {loader: [] for loader in args.loaders}
    for loader in args.loaders:
        for seed in args.seeds:
            kept = folder / f"{loader}-{seed}.json"
            if not kept.exists():
                kept.write_text(json.dumps(score(loader, seed, data, folder / "runs")))
            scores[loader].append(json.loads(kept.read_text()))
    for loader, own in scores.items():
        print(f"{loader:8} mAP50-95 {fmean(own):.3f}, from {', '.join(f'{each:.3f}' for each in own)}")


if __name__ == "__main__":
    main()
