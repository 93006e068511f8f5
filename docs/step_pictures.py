"""The pictures of steps.md. A picture is a name and rows of (caption, BGR image) tiles."""

import numpy as np

import augfeed
from augfeed_server.drawing.labels import draw_boxes

SIZE = [320, 240]
STEPS = {
    "distort": {"p": 1},
    "eraser": {"p": 1, "low": 100, "high": 150},
    "iou_crop": {"thresholds": [0.1] * 20, "high": 0.7},  # so many that it surely crops
    "zoom_out": {"p": 1, "low": 1.5, "high": 2},
    "quarter_turn": {"p": 1},
    "scale_jitter": {"low": 0.6, "high": 0.8},
    "affine": {"degrees": 30, "low": 0.5, "high": 0.6, "fill": 114},
    "mosaic": {"fill": 114},
    "mixup": {},
}


def tiles(address, recipe, count, **options):
    options |= {"recipe": recipe, "batch_size": 1, "dtype": "uint8", "channels": "bgr"}
    with augfeed.Loader(address, **options) as loader:
        for _, batch in zip(range(count), loader, strict=False):
            pixels = np.ascontiguousarray(batch["images"][0].transpose(1, 2, 0))
            yield draw_boxes(pixels, batch["boxes"], batch["labels"], loader.classes, batch["difficult"])


def steps(address):
    def tile(*chosen):
        ending = {"fixed_crop": {}} if "scale_jitter" in str(chosen) else {"letterbox": {}}
        recipe = {"size": SIZE, "train": {"steps": [*chosen, ending]}}
        return next(tiles(address, recipe, 1, shuffle=False))

    row = [("source", tile()), *((name, tile({name: fields})) for name, fields in STEPS.items())]
    return [row[:5], row[5:]]


def presets(address):
    return [
        [(name, each) for name in pair for each in tiles(address, name, 3, override={"size": 256})]
        for pair in (("rtdetr", "yolox"), ("detr", "lsj"))
    ]


def pictures(folder):
    with augfeed.local(folder, recipe="rtdetr", state_dir=folder.with_name("state")) as loader:
        return [("steps", steps(loader.address)), ("steps-presets", presets(loader.address))]
