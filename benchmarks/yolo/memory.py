"""The memory that loading takes for eight ranks with a full cache, beside cache="ram".

    python -m benchmarks.yolo.memory INSTANCES.json IMAGES

Their ranks share nothing, so one is measured, without its workers, and counted eight times.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from benchmarks.yolo import offline, photos
from benchmarks.yolo.loaders import BATCH, trainer_for

RANKS = 8
QUEUE = 1 << 30  # the default


def _resident(pid: int, *kinds: str) -> int:
    fields = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(1024 * int(fields[f"Rss{kind}"].split()[0]) for kind in kinds)


def stock(data: Path) -> dict[str, int]:
    trainer = trainer_for(data, "detect", cache=True)
    before = _resident(os.getpid(), "Anon", "Shmem")
    dataset = trainer.build_dataset(trainer.data["train"], "train", BATCH)
    assert dataset.cache == "ram", "there is too little memory for their cache"
    return {"ranks": RANKS * (_resident(os.getpid(), "Anon", "Shmem") - before)}


def augfeed(data: Path) -> dict[str, int]:
    """The eight ranks' loaders are in this one process, and take an epoch in step."""
    from augfeed.ultralytics.loader import TrainingLoader

    trainer = trainer_for(data, "detect", True, {"device": "cpu", "queue_memory": QUEUE, "workers": 2})
    before = _resident(os.getpid(), "Anon")
    try:
        address = trainer.feeder_address(None)
        options = trainer.connection.loader_options(trainer.args, trainer.data) | {"world_size": RANKS}
        ranks = [TrainingLoader(trainer, address, BATCH, options | {"rank": rank}) for rank in range(RANKS)]
        for _ in zip(*ranks, strict=True):
            pass
        (feeder,) = psutil.Process().children()
        taken = {"feeder": _resident(feeder.pid, "Anon", "File"), "queue": QUEUE}
        taken["ranks"] = _resident(os.getpid(), "Anon") - before
        for rank in ranks:
            rank.close()
        return taken
    finally:
        trainer.close_feeder()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, pictures=4096)
    args, totals = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(offline.environment(folder), AUGFEED_STATE_DIR=str(folder / "state"))
        os.environ["YOLO_VERBOSE"] = "false"
        data = photos.write_photos(folder / "detect", args, "detect")
        for side in (stock, augfeed):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                parts = process.submit(side, data).result()
            totals.append(sum(parts.values()))
            details = ", ".join(f"{part} {size / 2**30:.2f}" for part, size in parts.items())
            print(f"{side.__name__:8} {totals[-1] / 2**30:6.2f} GiB ({details})")
    print(f"ratio {totals[1] / totals[0]:.2f}")


if __name__ == "__main__":
    main()
