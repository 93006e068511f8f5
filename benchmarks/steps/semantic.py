"""SegFormer's steps: two datasets of label maps, augfeed, and Albumentations."""

import contextlib
import functools
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.peers import Array
from benchmarks.steps.data import BATCH_SIZES, SAMPLES, Photo, read_photos, shuffled_batches
from benchmarks.steps.feeder import stream_from
from benchmarks.timing import Stream

SIDES = {"segformer": 512, "segformer-cityscapes": 1024}
_STREET = (1024, 2048)


def _labels_of(photo: Photo, size: tuple[int, ...]) -> Array:
    """The objects' classes, over three bands that stand for sky, walls and ground."""
    labels = np.repeat(100 + np.arange(size[0]) * 3 // size[0], size[1]).astype(np.uint8).reshape(size)
    for label, polygons in zip(photo.labels.tolist(), photo.polygons, strict=True):
        cv2.fillPoly(labels, [np.int32(each).reshape(-1, 2) for each in polygons], label)
    return labels


def _street(photos: Iterator[Photo]) -> tuple[Array, Array]:
    """Photos side by side at their own scale, since an enlarged one would pack far better than a real PNG."""
    both = np.zeros((*_STREET, 4), np.uint8)
    for top, left in itertools.product(range(0, _STREET[0], 320), range(0, _STREET[1], 400)):
        image = cv2.imread((photo := next(photos)).path)
        tile = np.dstack([image, _labels_of(photo, image.shape[:2])])[: _STREET[0] - top, : _STREET[1] - left]
        both[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    return both[..., :3], both[..., 3]


def write_label_maps(folder: Path, preset: str) -> Path:
    """A dataset for the preset beside the folder of COCO's copies, unless it is there."""
    if (root := folder.with_name(preset)).exists():
        return root
    photos, packing = read_photos(folder), [cv2.IMWRITE_PNG_COMPRESSION, 3]
    for name in ("images", "masks"):
        (root / name).mkdir(parents=True)
    (root / "classes.txt").write_text("".join(f"class{number}\n" for number in range(103)))
    for n in range(SAMPLES[preset]):
        if preset == "segformer":
            shutil.copyfile(photos[n].path, root / f"images/{n}.jpg")
            labels = _labels_of(photos[n], cv2.imread(photos[n].path).shape[:2])
        else:
            image, labels = _street(iter(photos[n:]))
            cv2.imwrite(str(root / f"images/{n}.png"), image, packing)
        cv2.imwrite(str(root / f"masks/{n}.png"), labels, packing)
    return root


def augfeed(folder: Path, *, preset: str, cached: bool = False) -> contextlib.AbstractContextManager[Stream]:
    return stream_from(write_label_maps(folder, preset), preset, preset=preset, cached=cached)


def _transform(side: int) -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer version
    import albumentations as alb

    class BalancedCrop(alb.RandomCrop):  # type: ignore[misc]
        """As augfeed does, it counts classes on 32 x 32 points of a window."""

        def get_params_dependent_on_data(self, params: Any, data: Any) -> dict[str, Any]:
            (height, width), step = data["mask"].shape[:2], side // 32
            for _ in range(11):
                top, left = (self.py_random.randint(0, max(each - side, 0)) for each in (height, width))
                points = data["mask"][top : top + side : step, left : left + side : step]
                counts = np.bincount(points.ravel(), minlength=256)[:255]
                if counts.max() < 0.75 * counts.sum():
                    break
            window = left, top, min(left + side, width), min(top + side, height)
            return {"crop_coords": window, "pad_params": None}

    return alb.Compose(
        [
            alb.SmallestMaxSize(list(range(side // 2, 2 * side))),
            BalancedCrop(side, side),
            alb.HorizontalFlip(p=0.5),
            # Each stands for two steps, of which at least one fires three times in four.
            alb.RandomBrightnessContrast(brightness_limit=0.125, contrast_limit=0.5, p=0.75),
            alb.HueSaturationValue(hue_shift_limit=18, sat_shift_limit=50, val_shift_limit=0, p=0.75),
            alb.PadIfNeeded(side, side, position="top_left", fill=(124, 116, 104), fill_mask=255),
        ]
    )


@contextlib.contextmanager
def albumentations(folder: Path, *, preset: str, cached: bool = False) -> Iterator[Stream]:
    """It runs in the trainer's thread and fills a reused batch, so it pays for no transport."""
    root, side = write_label_maps(folder, preset), SIDES[preset]
    files, transform = sorted((root / "images").iterdir()), _transform(side)
    images = np.zeros((BATCH_SIZES[preset], 3, side, side), np.uint8)
    maps = np.zeros((BATCH_SIZES[preset], side, side), np.uint8)

    def decode(n: int) -> dict[str, Any]:
        image = cv2.imread(str(files[n]), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        mask = cv2.imread(str(root / "masks" / f"{files[n].stem}.png"), cv2.IMREAD_UNCHANGED)
        return {"image": image, "mask": mask}

    read = functools.cache(decode) if cached else decode
    for n in range(len(files) * cached):
        read(n)

    def fill(batch: list[int]) -> int:
        for n, image, labels in zip(batch, images, maps, strict=True):
            result = transform(**read(n))
            cv2.split(result["image"], list(image))
            labels[:] = result["mask"]
        return len(batch)

    yield Stream(map(fill, shuffled_batches(preset)))
