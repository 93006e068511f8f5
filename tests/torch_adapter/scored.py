"""Small datasets with a validation split, in three formats, each with its own classes and the same ids."""

import json

import cv2
import numpy as np

from tests.feeders import feed, write_yaml
from tests.harness import FeederProcess

COUNTS = {"train": 6, "valid": 15}  # two ranks need a repeat to share the second
SIZES = ((60, 80), (72, 56))
NAMES = {"coco": ("cat", "dog"), "other": ("ant", "bee"), "voc": ("car", "dog"), "yolo": ("owl", "cat")}


def objects(number):
    """Class, x, y, width and height. The first two lie near the first guesses of untrained detectors."""
    height, width = SIZES[number % 2]
    jitter = np.random.default_rng(number).uniform(-0.03, 0.03, (3, 4))
    shares = np.array([[0.25, 0.25, 0.5, 0.5]] * 2 + [[0.15, 0.15, 0.2, 0.2]]) + jitter * [[1], [2], [0.5]]
    boxes = np.rint(shares * [width, height, width, height]).astype(int).tolist()
    return [((number + place) % 2, *box) for place, box in enumerate(boxes) if place != 1 or number % 3]


def _pictures(split, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(COUNTS[split]):
        name, size = f"{split}{number:02}", SIZES[number % 2]
        noise = np.random.default_rng(
            [number, len(folder.parts), *folder.parent.name.encode(), COUNTS[split]]
        )
        cv2.imwrite(
            str(folder / f"{name}.jpg"), cv2.resize(noise.integers(0, 256, (4, 4, 3), "u1"), size[::-1])
        )
        yield number, name, *size


def write_coco(root, names, ids=(1, 2), splits=COUNTS):
    for split in splits:
        labels = {"images": [], "annotations": [], "info": {}}
        labels["categories"] = [{"id": id_, "name": name} for id_, name in zip(ids, names, strict=True)]
        for number, name, height, width in _pictures(split, root / split):
            image = {"id": 10 + number, "file_name": f"{name}.jpg", "height": height, "width": width}
            labels["images"].append(image)
            for kind, *box in objects(number):
                own = {
                    "id": len(labels["annotations"]) + 1,
                    "image_id": image["id"],
                    "category_id": ids[kind],
                }
                labels["annotations"].append(own | {"bbox": box, "area": box[2] * box[3], "iscrowd": 0})
        (root / split / "_annotations.coco.json").write_text(json.dumps(labels))
    return root


def write_voc(root, names):
    """Each picture's first object is difficult."""
    for split in COUNTS:
        for number, name, height, width in _pictures(split, root / split):
            boxes = "".join(
                f"<object><name>{names[kind]}</name><difficult>{int(not place)}</difficult><bndbox>"
                f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + across}</xmax><ymax>{y + down}</ymax>"
                "</bndbox></object>"
                for place, (kind, x, y, across, down) in enumerate(objects(number))
            )
            size = f"<size><width>{width}</width><height>{height}</height></size>"
            text = f"<annotation><filename>{name}.jpg</filename>{size}{boxes}</annotation>"
            (root / split / f"{name}.xml").write_text(text)


def write_yolo(root, names):
    for split in COUNTS:
        (root / split / "labels").mkdir(parents=True)
        for number, name, height, width in _pictures(split, root / split / "images"):
            rows = (
                f"{kind} {(x + across / 2) / width} {(y + down / 2) / height} "
                f"{across / width} {down / height}\n"
                for kind, x, y, across, down in objects(number)
            )
            (root / split / f"labels/{name}.txt").write_text("".join(rows))
    write_yaml(root / "data.yaml", {"train": "train/images", "val": "valid/images", "names": list(names)})


def start(root):
    write_coco(root / "coco", NAMES["coco"])
    write_coco(root / "other", NAMES["other"])
    write_voc(root / "voc", NAMES["voc"])
    write_yolo(root / "yolo", NAMES["yolo"])
    feeds = {name: feed("rtdetr", name) for name in ("coco", "voc", "yolo")}
    feeds |= {"two-cocos": feed("rtdetr", "coco", "other"), "all": feed("rtdetr", "coco", "voc", "yolo")}
    # Validation's file numbers only its own classes, so training's number of the cat is its dog's.
    write_coco(root / "fewer", ("cat", "dog"), splits=["train"])
    write_coco(root / "fewer", ("dog", "fox"), (1, 5), splits=["valid"])
    feeds |= {"fewer": feed("rtdetr", "fewer"), "more": feed("rtdetr", "coco", classes=["cat", "emu", "dog"])}
    config = write_yaml(root / "feeds.yaml", {"feeds": feeds})
    process = FeederProcess("--config", config, "--workers", 1, "--queue-memory", "256M")
    process.root = root
    return process
