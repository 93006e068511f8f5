"""RT-DETR's and large-scale jitter's steps in torchvision and Albumentations.

They run in the trainer's thread and fill a reused batch, so they pay for no transport.
"""

import contextlib
import os
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.steps.data import BATCH_SIZES, Photo, read_photos, shuffled_batches
from benchmarks.timing import Stream


def stream_of(folder: Path, preset: str, side: int, fill: Callable[[Photo, Any], object]) -> Stream:
    """`fill` writes one uint8 image, and returns its labels."""
    photos, images = read_photos(folder), np.zeros((BATCH_SIZES[preset], 3, side, side), np.uint8)
    return Stream(
        len([fill(photos[n], out) for n, out in zip(batch, images, strict=True)])
        for batch in shuffled_batches(preset)
    )


def _read_for_torchvision(photo: Photo) -> tuple[Any, dict[str, Any]]:
    import torch
    from torchvision import io, tv_tensors

    torch.set_num_threads(1)
    image = tv_tensors.Image(io.decode_image(io.read_file(photo.path), io.ImageReadMode.RGB))
    boxes = tv_tensors.BoundingBoxes(photo.boxes.copy(), format="XYXY", canvas_size=image.shape[1:])
    return image, {"boxes": boxes, "labels": torch.tensor(photo.labels)}


@contextlib.contextmanager
def torchvision_rtdetr(folder: Path) -> Iterator[Stream]:
    import torch
    from torchvision.transforms import v2

    transform = v2.Compose(
        [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(fill=0),
            v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
            v2.SanitizeBoundingBoxes(),
            v2.RandomHorizontalFlip(),
            v2.Resize((640, 640)),
            v2.SanitizeBoundingBoxes(),
            v2.ToPureTensor(),
        ]
    )

    def fill(photo: Photo, out: Any) -> object:
        image, target = transform(*_read_for_torchvision(photo))
        torch.from_numpy(out).copy_(image)
        return target

    yield stream_of(folder, "rtdetr", 640, fill)


@contextlib.contextmanager
def torchvision_lsj(folder: Path) -> Iterator[Stream]:
    import torch
    from pycocotools import mask as rle
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    side, colour = 1024, {tv_tensors.Image: (123, 117, 104), "others": 0}
    jitter = v2.ScaleJitter((side, side))
    finish = v2.Compose([v2.RandomHorizontalFlip(), v2.ToPureTensor()])

    def fill(photo: Photo, out: Any) -> object:
        image, target = _read_for_torchvision(photo)
        masks = rle.decode([rle.merge(rle.frPyObjects(each, *image.shape[1:])) for each in photo.polygons])
        target["masks"] = tv_tensors.Mask(np.ascontiguousarray(masks.transpose(2, 0, 1)))
        image, target = jitter(image, target)
        share, sizes = random.random(), [min(length, side) for length in image.shape[1:]]
        window = [*(int(share * max(length - side, 0)) for length in image.shape[1:]), *sizes]
        image = v2.functional.crop(image, *window)
        target |= {name: v2.functional.crop(target[name], *window) for name in ("boxes", "masks")}
        pad = v2.Pad([0, 0, side - sizes[1], side - sizes[0]], fill=colour)
        image, target = finish(*pad(*v2.SanitizeBoundingBoxes()(image, target)))
        torch.from_numpy(out).copy_(image)
        return target

    yield stream_of(folder, "lsj", side, fill)


@contextlib.contextmanager
def albumentations_rtdetr(folder: Path) -> Iterator[Stream]:
    """One random window stands for the IoU crop's trials, and the resize does not antialias."""
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer version
    import albumentations as alb

    window = alb.RandomResizedCrop((640, 640), scale=(0.09, 1), ratio=(0.5, 2), p=0.6)
    transform = alb.Compose(
        [
            # Each stands for two steps, of which at least one fires three times in four.
            alb.RandomBrightnessContrast(brightness_limit=0.125, contrast_limit=0.5, p=0.75),
            alb.HueSaturationValue(hue_shift_limit=9, sat_shift_limit=50, val_shift_limit=0, p=0.75),
            alb.ChannelShuffle(p=0.5),
            alb.CropAndPad(percent=(0, 1.5), keep_size=False, fill=0, p=0.5),
            alb.OneOf([window, alb.Resize(640, 640, p=0.4)], p=1),
            alb.HorizontalFlip(p=0.5),
        ],
        bbox_params=alb.BboxParams("pascal_voc", min_area=1, clip=True, check_each_transform=False),
    )

    def fill(photo: Photo, out: Any) -> object:
        image = cv2.imread(photo.path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        result = transform(image=image, bboxes=np.column_stack([photo.boxes, photo.labels]))
        cv2.split(result["image"], list(out))
        return result["bboxes"]

    yield stream_of(folder, "rtdetr", 640, fill)
