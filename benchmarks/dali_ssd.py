"""The pipeline of NVIDIA's SSD example in DALI, on the CPU or on a GPU. DALI is imported only to run it."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.timing import Stream

RGB_MEAN = (123, 117, 104)
_QUEUE = 3  # batches
_LARGEST_SIDE = 640  # of VOC's and COCO's photos


class Setting(NamedTuple):
    threads: int
    engine_share: float  # of the files go to a GPU's JPEG engines
    window: bool  # only the crop is decoded

    def __str__(self) -> str:
        decoded = "the crop" if self.window else "whole files"
        return f"DALI, num_threads={self.threads}, {self.engine_share:.0%} on the engines, {decoded}"


def augment(
    jpegs: Any,
    boxes: Any,
    labels: Any,
    *,
    side: int = 300,
    attempts: int = 1,
    window: bool = True,
    **decoding: Any,
) -> tuple[Any, Any, Any]:
    """It does less than SSD: no zoom-out, one interpolation, and all colour steps as one matrix."""
    from nvidia.dali import fn, types

    start, size, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        aspect_ratio=[0.5, 2],
        thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
        scaling=[0.3, 1],
        bbox_layout="xyXY",
        allow_no_crop=True,
        num_attempts=attempts,
    )
    if window:
        images = fn.decoders.image_slice(jpegs, start, size, **decoding)
    else:
        images = fn.slice(fn.decoders.image(jpegs, **decoding), start, size)
    images = fn.color_twist(
        fn.resize(images, size=(side, side), antialias=False),
        brightness=fn.random.uniform(range=(0.875, 1.125)),
        contrast=fn.random.uniform(range=(0.5, 1.5)),
        saturation=fn.random.uniform(range=(0.5, 1.5)),
        hue=fn.random.uniform(range=(-36, 36)),
    )
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mean=RGB_MEAN, std=255, mirror=mirror, dtype=types.FLOAT)
    return images, fn.bb_flip(boxes, ltrb=True, horizontal=mirror), labels


def from_coco(instances: Path, setting: Setting, batch_size: int, side: int, device: str) -> Any:
    """A pipeline with DALI's own reader, so that no Python runs for a sample."""
    from nvidia.dali import fn, pipeline_def

    on_gpu = {
        "device": "mixed",
        "hw_decoder_load": setting.engine_share,
        "preallocate_width_hint": _LARGEST_SIDE,
        "preallocate_height_hint": _LARGEST_SIDE,
    }

    @pipeline_def(
        batch_size=batch_size,
        num_threads=setting.threads,
        device_id=None if device == "cpu" else 0,
        prefetch_queue_depth=_QUEUE,
        seed=secrets.randbits(31),
    )
    def ssd() -> Any:
        files = {"file_root": str(instances.parent), "annotations_file": str(instances)}
        samples = fn.readers.coco(
            **files, ratio=True, ltrb=True, shuffle_after_epoch=True, prefetch_queue_depth=_QUEUE
        )
        return augment(*samples, side=side, window=setting.window, **({} if device == "cpu" else on_gpu))

    return ssd()


@contextlib.contextmanager
def alone(instances: Path, setting: Setting, batch_size: int, side: int, device: str) -> Iterator[Stream]:
    """With nobody to use its batches. Each is complete when `run` returns."""
    pipeline = from_coco(instances, setting, batch_size, side, device)
    yield Stream((len(outputs[0]) for outputs in iter(pipeline.run, None)), prefetched=10 * _QUEUE)
