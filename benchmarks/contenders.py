"""augfeed, and the peers that need only NumPy and OpenCV, as streams of batches."""

import contextlib
import itertools
import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from augfeed import Batch, Loader
from benchmarks.counters import counters
from benchmarks.peers import AlbumentationsSsd, Array, numpy_dispnet
from benchmarks.short import sized
from benchmarks.timing import Stream
from benchmarks.workload import ENTRIES, Workload
from tests.harness import FeederProcess, endless

BATCH_SIZES = {"detection": sized(32, 2), "stereo": sized(4, 1)}
QUEUE_BYTES = 256 << 20  # room for six batches
_PREFETCHED = 10  # the feeder's six batches, which include the Loader's, and some to spare


@contextlib.contextmanager
def served(
    arguments: Sequence[object], cache: int, warm_up: Callable[[Iterator[Batch]], object], **job: Any
) -> Iterator[Stream]:
    """A feeder with these arguments and `cache` bytes, and one job on it. `job` has a Loader's options."""
    with (
        FeederProcess(*arguments, "--cache", cache, "--queue-memory", QUEUE_BYTES) as feeder,
        Loader(feeder.address, seed=secrets.randbits(63), **{"transport": "shm", **job}) as loader,
    ):
        warm_up(batches := endless(loader))
        yield Stream(
            (len(batch["ids"]) for batch in batches),
            _PREFETCHED,
            feeder.pids(),
            counters=lambda: counters(feeder.metrics_url),
            report=lambda: {"budget": cache + QUEUE_BYTES, "resident": feeder.peak_bytes()},
        )


@dataclass(frozen=True)
class Augfeed:
    workload: Workload
    cached: bool
    transport: str = "shm"
    dtype: str = "float32"
    workers: int | None = None

    def __call__(self) -> contextlib.AbstractContextManager[Stream]:
        work = self.workload
        arguments = [work.listing, "--recipe", work.recipe, "--state-dir", work.state_dir]
        return served(
            [*arguments, *(["--workers", self.workers] if self.workers else [])],
            _decoded_bytes(work) if self.cached else 0,
            lambda batches: _warm_up(batches, work, self.cached),
            batch_size=BATCH_SIZES[work.task],
            transport=self.transport,
            dtype=self.dtype,
        )


def skipping(count: int) -> Callable[[Iterator[Batch]], object]:
    """A warm-up that drops so many batches."""
    return lambda batches: sum(1 for _ in itertools.islice(batches, count))


def _decoded_bytes(work: Workload) -> int:
    """A budget that the cache fills, so that resident memory is put to the test."""
    pixels = work.open().sizes[: work.distinct].prod(axis=1).sum()
    return int(pixels) * (3 if work.task == "detection" else 10) + (4 << 20)


def _warm_up(batches: Iterator[Batch], work: Workload, cached: bool) -> None:
    """Goes on for an epoch if it is cached, and until every page of the queue has been touched.

    Seeing each file is not enough: DispNet's statistics are kept for each entry.
    """
    unseen, untouched = ENTRIES if cached else 0, sized(1.2, 0) * QUEUE_BYTES
    while unseen > 0 or untouched > 0:
        batch = next(batches)
        unseen -= batch["ids"].shape[0]
        # In the queue, SSD's pixels are bytes, and a pair is two views of floats.
        image, size = ("images", 1) if "images" in batch else ("left", 8)
        untouched -= size * math.prod(batch[image].shape)


def shuffled_batches(work: Workload) -> Iterator[list[int]]:
    rng = np.random.default_rng()
    while True:
        yield from rng.permutation(ENTRIES).reshape(-1, BATCH_SIZES[work.task]).tolist()


def annotations(work: Workload) -> list[tuple[Array, Array]]:
    """Each entry's boxes in 0..1, and their labels."""
    boxes = work.open().boxes
    return [(boxes.corners[a:b], boxes.labels[a:b]) for a, b in itertools.pairwise(boxes.offsets)]


def decode_file(path: Path) -> Array:
    return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)


@contextlib.contextmanager
def decoding_alone(work: Workload) -> Iterator[Stream]:
    files = work.first_files()
    yield Stream(
        len([decode_file(files[entry]).shape for entry in batch]) for batch in shuffled_batches(work)
    )


@contextlib.contextmanager
def albumentations(work: Workload, *, cached: bool, bilinear_only: bool = False) -> Iterator[Stream]:
    """In the trainer's own thread and into one reused batch: it pays for no transport."""
    augment = AlbumentationsSsd(secrets.randbits(31), bilinear_only=bilinear_only)
    files, labelled = work.first_files(), annotations(work)
    decoded = [decode_file(path) for path in files[: work.distinct if cached else 0]]
    images = np.zeros((BATCH_SIZES[work.task], 3, 300, 300), np.float32)

    def fill(batch: list[int]) -> int:
        for entry, out in zip(batch, images, strict=True):
            augment(
                decoded[entry % work.distinct] if cached else decode_file(files[entry]), *labelled[entry], out
            )
        return len(batch)

    yield Stream(map(fill, shuffled_batches(work)))


@contextlib.contextmanager
def numpy_and_opencv(work: Workload) -> Iterator[Stream]:
    dataset, rng = work.open(), np.random.default_rng()
    samples = [dataset.decode(index, dataset.read(index)) for index in range(work.distinct)]
    pairs = [(*sample.images, sample.truth[0]) for sample in samples]
    yield Stream(
        len(numpy_dispnet([pairs[entry % work.distinct] for entry in batch], rng)["left"])
        for batch in shuffled_batches(work)
    )
