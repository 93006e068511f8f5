"""The peers that bring a loader of their own. Each is imported only in its own process."""

import contextlib
import multiprocessing
import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np

from augfeed_server.system.resources import usable_cpus
from benchmarks.contenders import BATCH_SIZES, annotations, shuffled_batches
from benchmarks.dali_ssd import RGB_MEAN, augment
from benchmarks.timing import Stream
from benchmarks.workload import Workload


@contextlib.contextmanager
def torchvision(work: Workload) -> Iterator[Stream]:
    """The SSD recipe of torchvision's detection reference, in a DataLoader with a worker for each CPU."""
    import torch
    from torchvision import io, tv_tensors
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    files, labelled = work.first_files(), annotations(work)
    transform = v2.Compose(
        [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut(fill={tv_tensors.Image: RGB_MEAN, "others": 0}),
            v2.RandomIoUCrop(),
            v2.Resize((300, 300), antialias=False),
            v2.RandomHorizontalFlip(),
            v2.SanitizeBoundingBoxes(),
            v2.ToDtype(torch.float32),
            v2.Normalize(RGB_MEAN, (1, 1, 1), inplace=True),
            v2.ToPureTensor(),
        ]
    )

    class Photos(torch.utils.data.Dataset):
        def __getitem__(self, entry: int) -> Any:
            image = io.decode_image(io.read_file(str(files[entry])), io.ImageReadMode.RGB)
            (corners, labels), (height, width) = labelled[entry], image.shape[1:]
            corners = corners * np.float32([width, height, width, height])
            boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
            return transform(tv_tensors.Image(image), {"boxes": boxes, "labels": torch.tensor(labels)})

    def collate(samples: list[Any]) -> Any:
        images, targets = zip(*samples, strict=True)
        # Two tensors for all labels, since each tensor that leaves a worker costs a file descriptor.
        joined = [torch.cat([target[name] for target in targets]) for name in ("boxes", "labels")]
        return torch.utils.data.default_collate(images), *joined, [len(each["labels"]) for each in targets]

    workers = usable_cpus()
    loader = torch.utils.data.DataLoader(
        Photos(),
        batch_sampler=shuffled_batches(work),
        num_workers=workers,
        collate_fn=collate,
        multiprocessing_context="fork",
    )
    batches = (len(batch[0]) for batch in loader)
    next(batches)
    with contextlib.closing(batches):
        yield Stream(batches, 2 * workers, [child.pid for child in multiprocessing.active_children()])


@contextlib.contextmanager
def dali(work: Workload) -> Iterator[Stream]:
    """The pipeline of NVIDIA's SSD example, with every operator on the CPU."""
    from nvidia.dali import fn, pipeline_def

    files, labelled = work.first_files(), annotations(work)

    def read() -> Iterator[list[list[Any]]]:
        for batch in shuffled_batches(work):
            jpegs = [np.fromfile(files[entry], np.uint8) for entry in batch]
            yield [jpegs, [labelled[n][0] for n in batch], [labelled[n][1].astype(np.int32) for n in batch]]

    @pipeline_def(
        batch_size=BATCH_SIZES[work.task],
        num_threads=usable_cpus(),
        device_id=None,
        seed=secrets.randbits(31),
    )
    def ssd() -> Any:
        return augment(*fn.external_source(read(), num_outputs=3), attempts=50)

    pipeline = ssd()
    pipeline.build()
    yield Stream((len(outputs[0]) for outputs in iter(pipeline.run, None)), prefetched=3)
