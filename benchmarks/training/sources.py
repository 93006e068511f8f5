"""Sources of SSD300's batches from JPEG, each tuned as its users would, that end on the trainer's device."""

import contextlib
import itertools
import multiprocessing
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import dali_ssd
from benchmarks.contenders import decode_file
from benchmarks.marks.feeders import PATIENCE, serving
from benchmarks.peers import AlbumentationsSsd, Array
from benchmarks.steps.data import read_photos

SIDE = 300


class Needs(NamedTuple):
    batch_size: int
    device: str
    targets: bool  # as torchvision's detectors take them; a classifier gets None


class Supply(NamedTuple):
    batches: Iterator[tuple[Any, Any]]  # float32 images, and their targets
    helpers: Sequence[int] = ()  # other processes whose CPU time counts


Source = Callable[[Needs], contextlib.AbstractContextManager[Supply]]


def _targets(needs: Needs, boxes: Array, labels: Array, counts: Sequence[int]) -> list[dict[str, Any]] | None:
    """From all of a batch's boxes in 0..1, with two copies to the device."""
    import torch

    if not needs.targets:
        return None
    boxes = np.float32(boxes * SIDE).reshape(-1, 4)
    kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)  # the model refuses a box without area
    counts = np.bincount(np.repeat(np.arange(len(counts)), counts)[kept], minlength=len(counts)).tolist()
    arrays = boxes[kept], labels.ravel()[kept].astype(np.int64)
    columns = [torch.from_numpy(array).to(needs.device, non_blocking=True).split(counts) for array in arrays]
    return [{"boxes": boxes, "labels": labels} for boxes, labels in zip(*columns, strict=True)]


class Constant:
    """One batch that stays on the device: the model's own speed."""

    @contextlib.contextmanager
    def __call__(self, needs: Needs) -> Iterator[Supply]:
        import torch

        count, boxes = needs.batch_size, np.array([[0.1, 0.1, 0.6, 0.7], [0.4, 0.3, 0.9, 0.9]])
        targets = _targets(needs, np.tile(boxes, (count, 1)), np.ones(2 * count), [2] * count)
        yield Supply(itertools.repeat((torch.rand(count, 3, SIDE, SIDE, device=needs.device), targets)))


@dataclass(frozen=True)
class DataLoader:
    """Bilinear Albumentations. Pinned bytes are copied a batch ahead, and finished on the device."""

    instances: Path
    workers: int

    @contextlib.contextmanager
    def __call__(self, needs: Needs) -> Iterator[Supply]:
        import torch

        photos, rng = read_photos(self.instances.parent), np.random.default_rng()
        augment = AlbumentationsSsd(secrets.randbits(31), bilinear_only=True)

        class Samples(torch.utils.data.Dataset):
            def __getitem__(self, number: int) -> Any:
                image = decode_file((photo := photos[number]).path)
                boxes = np.clip(photo.boxes / np.tile(image.shape[1::-1], 2), 0, 1)
                return augment.as_bytes(image, boxes, photo.labels)

        def collate(samples: list[Any]) -> Any:
            images, boxes, labels = zip(*samples, strict=True)
            # Labels stay arrays, since each tensor that leaves a worker costs a file descriptor.
            joined = np.concatenate(boxes), np.concatenate(labels), [len(each) for each in labels]
            return torch.utils.data.default_collate(images), joined

        loader = torch.utils.data.DataLoader(
            Samples(),
            needs.batch_size,
            # One endless epoch, so that the workers never run dry at an epoch's end.
            sampler=(number for _ in itertools.count() for number in rng.permutation(len(photos)).tolist()),
            num_workers=self.workers,
            collate_fn=collate,
            pin_memory=needs.device == "cuda",
            multiprocessing_context="fork",
        )
        with contextlib.closing(_one_ahead(iter(loader), needs)) as batches:
            yield Supply(batches, [child.pid for child in multiprocessing.active_children()])


def _one_ahead(batches: Iterable[Any], needs: Needs) -> Iterator[tuple[Any, Any]]:
    import torch

    streams = getattr(torch, needs.device)
    copying, training, ready = streams.Stream(), streams.current_stream(), None
    for images, labels in batches:
        training.wait_stream(copying)
        copying.wait_stream(training)  # the copy may get the memory of a batch that a queued step reads
        with streams.stream(copying):
            coming = images.to(needs.device, non_blocking=True), labels
        if ready:
            yield ready[0].permute(0, 3, 1, 2) / 255, _targets(needs, *ready[1])
        ready = coming


@dataclass(frozen=True)
class Dali:
    instances: Path
    setting: dali_ssd.Setting

    @contextlib.contextmanager
    def __call__(self, needs: Needs) -> Iterator[Supply]:
        import torch

        pipeline = dali_ssd.from_coco(self.instances, self.setting, needs.batch_size, SIDE, needs.device)

        def batch(images: Any, *ragged: Any) -> tuple[Any, Any]:
            if not needs.targets:
                return torch.from_dlpack(images.as_tensor()), None
            boxes, labels = ([each.at(n) for n in range(len(each))] for each in ragged)
            joined = np.concatenate(boxes), np.concatenate(labels), [len(each) for each in labels]
            return torch.from_dlpack(images.as_tensor()), _targets(needs, *joined)

        yield Supply(itertools.starmap(batch, iter(pipeline.run, None)))


@dataclass(frozen=True)
class Feeder:
    """With default flags, but for its device and no cache."""

    instances: Path
    device: str

    @contextlib.contextmanager
    def __call__(self, needs: Needs) -> Iterator[Supply]:
        from augfeed.torch import FeedDataset

        options = needs._asdict() | {"seed": secrets.randbits(63), "timeout": PATIENCE}
        if self.device == needs.device == "cuda":
            options["transport"] = "cuda"  # or a fault would send batches through the host in silence
        with (
            serving(self.instances, "ssd300", self.device, cached=False) as feeder,
            FeedDataset(feeder.address, **options) as feed,
        ):
            batches = (batch for _ in itertools.count() for batch in feed)
            yield Supply(
                batches if needs.targets else ((each["images"], None) for each in batches), feeder.pids()
            )
