"""A COCO dataset of copies, so that its decoded pixels are far more than a CPU's caches hold."""

import itertools
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.peers import Array
from benchmarks.short import sized

COPIES = sized(512, 32)
BATCH_SIZES = {"rtdetr": 16, "lsj": 4, "yolox": 16, "segformer": 16, "segformer-cityscapes": 4}
BATCH_SIZES = {preset: sized(size, 1) for preset, size in BATCH_SIZES.items()}
SAMPLES = dict.fromkeys(BATCH_SIZES, COPIES) | {"segformer-cityscapes": sized(32, 1)}
LABELS = "instances.json"


class Photo(NamedTuple):
    path: str
    boxes: Array  # corners in pixels
    labels: Array
    polygons: list[list[list[float]]]


def write_copies(folder: Path, labels: Path, images: Path) -> int:
    """Returns how many different photos it used. Crowds, and photos with nothing else, are left out."""
    coco, by_image = json.loads(labels.read_text()), defaultdict(list)
    for each in coco["annotations"]:
        if not each.get("iscrowd"):
            by_image[each["image_id"]].append(each)
    originals = [image for image in coco["images"] if by_image[image["id"]]][:COPIES]
    coco["images"], coco["annotations"], numbers = [], [], itertools.count(1)
    folder.mkdir()
    for n, image in zip(range(COPIES), itertools.cycle(originals)):
        shutil.copyfile(images / image["file_name"], folder / f"{n}.jpg")
        coco["images"].append(image | {"id": n, "file_name": f"{n}.jpg"})
        coco["annotations"] += [each | {"id": next(numbers), "image_id": n} for each in by_image[image["id"]]]
    (folder / LABELS).write_text(json.dumps(coco))
    return len(originals)


def read_photos(folder: Path) -> list[Photo]:
    annotations, photos = json.loads((folder / LABELS).read_text())["annotations"], []
    for n, group in itertools.groupby(annotations, lambda each: each["image_id"]):
        boxes, labels, polygons = zip(
            *((a["bbox"], a["category_id"], a["segmentation"]) for a in group), strict=True
        )
        corners = np.float32(boxes)
        corners[:, 2:] += corners[:, :2]
        photos.append(Photo(str(folder / f"{n}.jpg"), corners, np.array(labels), list(polygons)))
    return photos


def shuffled_batches(preset: str) -> Iterator[list[int]]:
    rng = np.random.default_rng()
    while True:
        yield from rng.permutation(SAMPLES[preset]).reshape(-1, BATCH_SIZES[preset]).tolist()
