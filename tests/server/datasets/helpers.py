"""Small files in each format, written without the product's code."""

import io
import json
import struct

import cv2
import lmdb
import numpy as np
import pytest
from PIL import Image

from augfeed_server.datasets import DecodeError

HEIGHT, WIDTH = 40, 80
CAT = ("cat", 8, 4, 48, 24)
DOG = ("dog", 20, 10, 60, 30)


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return path


def noise(seed=0, size=(HEIGHT, WIDTH)):
    """BGR."""
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def encoded(bgr, kind="PNG", orientation=None):
    keywords = {"lossless": True} if kind == "WEBP" else {}
    if orientation:
        keywords["exif"] = Image.Exif()
        keywords["exif"][0x0112] = orientation
    return saved(Image.fromarray(bgr[..., ::-1]), kind, **keywords)


def saved(image, kind, **keywords):
    stream = io.BytesIO()
    image.save(stream, kind, **keywords)
    return stream.getvalue()


def write_image(path, seed=0, size=(HEIGHT, WIDTH)):
    kind = Image.registered_extensions()[path.suffix.lower()]
    return write(path, encoded(noise(seed, size), kind))


def voc_object(name, x0, y0, x1, y1, extra=""):
    corners = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc_xml(*boxes, size=(HEIGHT, WIDTH), extra=""):
    declared = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>" if size else ""
    objects = "\n".join(box if isinstance(box, str) else voc_object(*box) for box in boxes)
    return f"<annotation>{extra}{declared}\n{objects}\n</annotation>"


def write_voc(root, *boxes, name="a", image=None, **keywords):
    """Returns the annotation's path."""
    write(root / "JPEGImages" / f"{name}.jpg", encoded(noise(), "JPEG") if image is None else image)
    return write(root / "Annotations" / f"{name}.xml", voc_xml(*boxes, **keywords))


def coco_content():
    """CAT in image a, and DOG in image b."""
    return {
        "images": [
            {"id": 7, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT},
            {"id": 8, "file_name": "b.jpg", "width": WIDTH, "height": HEIGHT},
        ],
        "annotations": [
            {"id": 1, "image_id": 7, "category_id": 1, "bbox": [8, 4, 40, 20]},
            {"id": 2, "image_id": 8, "category_id": 2, "bbox": [20, 10, 40, 20]},
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }


def write_coco(root, content, split="train2017"):
    for name in "ab":
        write_image(root / split / f"{name}.jpg")
    return write(root / "annotations" / f"instances_{split}.json", json.dumps(content))


CAT_ROW, DOG_ROW = "0 0.35 0.35 0.5 0.5\n", "1 0.5 0.5 0.5 0.5\n"


def write_yolo(root, rows, name="a", split="train"):
    write(root / "data.yaml", "train: images/train\nval: images/val\nnames: [cat, dog]\n")
    write_image(root / "images" / split / f"{name}.jpg")
    return write(root / "labels" / split / f"{name}.txt", rows)


def pfm(values, scale="-1.0", line_end="\n"):
    """From (H, W) or (H, W, 3), top row first."""
    values = np.asarray(values)
    lines = ["Pf" if values.ndim == 2 else "PF", f"{values.shape[1]} {values.shape[0]}", scale]
    dtype = "<f4" if scale.startswith("-") else ">f4"
    return "".join(line + line_end for line in lines).encode() + values[::-1].astype(dtype).tobytes()


def flo(flow):
    """From (2, H, W)."""
    size = struct.pack("<ii", flow.shape[2], flow.shape[1])
    return b"PIEH" + size + flow.transpose(1, 2, 0).astype("<f4").tobytes()


def png(values):
    """Of any depth, from (H, W) or RGB."""
    return cv2.imencode(".png", values if values.ndim == 2 else values[..., ::-1])[1].tobytes()


def ramp(start=1):
    """Disparity that differs at every pixel, and that every format stores exactly."""
    return (start + np.arange(HEIGHT * WIDTH, dtype=np.float32) / 32).reshape(HEIGHT, WIDTH)


def flow_field(start=1):
    return np.stack([ramp(start), -2 * ramp(start)])


def write_pair(root, truth, suffix=".pfm"):
    """A list file of one pair. Returns its path."""
    write_image(root / "first.png", 1)
    write_image(root / "second.png", 2)
    write(root / f"truth{suffix}", truth)
    return write(root / "pairs.list", f"first.png second.png truth{suffix}\n")


def write_lmdb(folder, records):
    folder.mkdir(exist_ok=True)
    with (
        lmdb.open(str(folder), lock=False, sync=False) as database,
        database.begin(write=True) as transaction,
    ):
        for number, record in enumerate(records):
            transaction.put(b"%08d_%d.jpg" % (number, number), record)
    return folder


def boxes_of(dataset, index=0, digits=3):
    """Class names and corners in pixels."""
    rows = slice(*dataset.boxes.offsets[index : index + 2])
    pixels = dataset.boxes.corners[rows] * dataset.sizes[index, [1, 0, 1, 0]].astype(float)
    names = (dataset.classes[label] for label in dataset.boxes.labels[rows])
    return [(name, *corners) for name, corners in zip(names, pixels.round(digits).tolist(), strict=True)]


def sample_of(dataset, index=0, right_truth=False):
    dataset = dataset.reading(["right_disparity"]) if right_truth else dataset
    return dataset.decode(index, [*map(memoryview, dataset.read(index))])  # as a feeder passes them


def decoding_error(dataset, index=0):
    with pytest.raises(DecodeError) as caught:
        sample_of(dataset, index)
    return str(caught.value)


def says(message, *parts):
    return all(str(part) in message for part in parts)
