"""A COCO dataset's photos, repeated, in Ultralytics' layout. They are copies: it may rewrite them."""

import argparse
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import yaml

from benchmarks.short import sized


def add_arguments(parser: argparse.ArgumentParser, pictures: int) -> None:
    parser.add_argument("labels", type=Path, help="a COCO file with polygons")
    parser.add_argument("images", type=Path)
    parser.add_argument("--pictures", type=int, default=sized(pictures, 32))


def write_photos(root: Path, args: argparse.Namespace, task: str) -> Path:
    """Returns the YAML. Crowds are left out, and an instance has its longest polygon."""
    coco = json.loads(args.labels.read_text())
    classes = {each["id"]: number for number, each in enumerate(coco["categories"])}
    images = {image["id"]: image | {"rows": []} for image in coco["images"][: args.pictures]}
    for each in coco["annotations"]:
        if (image := images.get(each["image_id"])) and not each.get("iscrowd"):
            x, y, width, height = each["bbox"]
            box, polygon = [x + width / 2, y + height / 2, width, height], max(each["segmentation"], key=len)
            values = np.reshape(polygon if task == "segment" else box, (-1, 2))
            text = " ".join(f"{value:.6f}" for value in (values / (image["width"], image["height"])).flat)
            image["rows"].append(f"{classes[each['category_id']]} {text}\n")
    for split, count in {"train": args.pictures, "val": 4}.items():
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for number, image in zip(range(count), itertools.cycle(images.values())):
            shutil.copyfile(args.images / image["file_name"], root / f"images/{split}/{number}.jpg")
            (root / f"labels/{split}/{number}.txt").write_text("".join(image["rows"]))
    names = [each["name"] for each in coco["categories"]]
    content = {"path": str(root), "train": "images/train", "val": "images/val", "names": names}
    (root / "data.yaml").write_text(yaml.safe_dump(content))
    return root / "data.yaml"
