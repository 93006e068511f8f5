"""Each side's training loader as its trainer builds it, with no training."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from benchmarks.counters import counters
from benchmarks.short import sized
from benchmarks.timing import Stream
from tests.harness import free_address

BATCH = sized(16, 2)
_MODELS = {"detect": "yolo11n.yaml", "segment": "yolo11n-seg.yaml"}
_PREFETCHED = 10  # batches: the feeder's six, and some to spare


def trainer_for(data: Path, task: str, cache: bool, feeder: dict | None = None, **more):
    """With `feeder`, it is the trainer of `augfeed.ultralytics.train`."""
    sys.modules.setdefault("albumentations", None)  # as in a plain install, where their loader is faster
    import torch
    from ultralytics import YOLO

    from augfeed.ultralytics.connection import Connection
    from augfeed.ultralytics.trainer import with_feeder

    model = YOLO(_MODELS[task])
    kind = model.task_map[task]["trainer"]
    kind = kind if feeder is None else with_feeder(kind, Connection(None, None, None, feeder), task)
    arguments = {"model": _MODELS[task], "data": str(data), "cache": cache and "ram", "batch": BATCH}
    arguments |= {"device": "cpu", "verbose": False, "project": str(data.parent / "runs")}
    trainer = kind(overrides=arguments | more)
    trainer.model, trainer.epoch = model.model, 0
    torch.set_num_threads(1)
    return trainer


@contextlib.contextmanager
def stock(data: Path, task: str, cache: bool) -> Iterator[Stream]:
    """Their dataset in this process, which spares it what a DataLoader's workers cost."""
    trainer = trainer_for(data, task, cache)
    dataset = trainer.build_dataset(trainer.data["train"], "train", BATCH)

    def batches():
        while True:
            for indices in np.random.default_rng().permutation(len(dataset)).reshape(-1, BATCH).tolist():
                yield len(dataset.collate_fn([dataset[index] for index in indices])["img"])

    stream = batches()
    for _ in range(8):  # fills their buffer of partners
        next(stream)
    yield Stream(stream)


@contextlib.contextmanager
def augfeed(data: Path, task: str, cache: bool) -> Iterator[Stream]:
    """From a private feeder with one worker, up to the dict that the trainer takes."""
    metrics = free_address()
    trainer = trainer_for(data, task, cache, {"device": "cpu", "metrics": metrics})
    loader = trainer.get_dataloader(trainer.data["train"], BATCH, -1, "train")

    def batches():
        while True:
            yield from (len(batch["img"]) for batch in loader)
            trainer.epoch += 1

    try:
        stream = batches()
        # An epoch fills the cache, and some batches touch every page that the queue uses.
        for _ in range(len(loader) if cache else 2 * _PREFETCHED):
            next(stream)
        feeder = [each.pid for each in psutil.Process().children(recursive=True)]
        yield Stream(stream, _PREFETCHED, feeder, counters=lambda: counters(f"http://{metrics}/metrics"))
    finally:
        trainer.close_feeder()
