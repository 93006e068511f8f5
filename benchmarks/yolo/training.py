"""Images a second of YOLO11n in Ultralytics' trainer: on a constant batch, its own loader, and augfeed.

    python -m benchmarks.yolo.training INSTANCES.json IMAGES

It is meant for a GPU, and has not run on one. To rehearse it without:
--device cpu --imgsz 64 --batch 8 --warm 2 --steps 4 --cores 2 --pictures 64
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.yolo import offline, photos

SOURCES = ("constant", "stock", "augfeed-cpu", "augfeed-auto")  # augfeed's are by the feeder's --device


class _TimedError(Exception):
    """Ends the training."""


def rate(source: str, cores: int, data: Path, args: argparse.Namespace) -> float:
    """In a process of its own. Its workers and its feeder inherit the cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    sys.modules["albumentations"] = None  # as in a plain install, where their loader is faster
    import torch
    from ultralytics import YOLO, settings

    from augfeed.ultralytics import train

    # Their check of mixed precision downloads these weights unless it finds them.
    os.chdir(settings["weights_dir"])
    YOLO("yolo26n.yaml").save("yolo26n.pt")
    model, times, steps = YOLO("yolo11n.yaml"), [], iter(range(1, sys.maxsize))

    def tick(trainer) -> None:
        if next(steps) in (args.warm, args.warm + args.steps):
            if trainer.device.type == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter())
        if len(times) == 2:
            raise _TimedError

    model.add_callback("on_train_batch_end", tick)
    arguments = {"data": str(data), "imgsz": args.imgsz, "batch": args.batch, "device": args.device}
    arguments |= {"workers": cores, "close_mosaic": 0, "plots": False, "val": False, "save": False}
    with contextlib.suppress(_TimedError):
        if source.startswith("augfeed"):
            train(model, feeder={"device": source.removeprefix("augfeed-")}, **arguments)
        elif source == "stock":
            model.train(**arguments)
        else:
            model.add_callback("on_train_start", _repeat_first_batch)
            model.train(**arguments | {"workers": 0})
    return args.steps * args.batch / (times[1] - times[0])


def _repeat_first_batch(trainer) -> None:
    stock = trainer.train_loader
    first = next(iter(stock))
    batch = {key: value.to(trainer.device) if hasattr(value, "to") else value for key, value in first.items()}

    class Constant:
        def __iter__(self):
            return (dict(batch) for _ in range(len(stock)))

        def __len__(self):
            return len(stock)

        def __getattr__(self, name):
            return getattr(stock, name)

    trainer.train_loader = Constant()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, pictures=12800)
    parser.add_argument("--device", default="0")
    parser.add_argument("--cores", type=int, nargs="+", default=[4, 16])
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument("--imgsz", type=int, default=640)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--warm", type=int, default=70, help="steps that use up what was loaded ahead")
    parser.add_argument("--steps", type=int, default=120)
    args = parser.parse_args()
    if (args.warm + args.steps) * args.batch > args.pictures:
        parser.error("the steps must fit into one epoch: give more --pictures")
    if max(args.cores) > len(os.sched_getaffinity(0)):
        parser.error(f"--cores has {max(args.cores)}, and this machine has fewer")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.update(offline.environment(folder), AUGFEED_STATE_DIR=str(folder / "state"))
        os.environ["YOLO_VERBOSE"] = "false"
        (folder / "weights").mkdir()
        data = photos.write_photos(folder / "detect", args, "detect")
        for cores in args.cores:
            rates = {}
            for source in args.sources:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    rates[source] = process.submit(rate, source, cores, data, args).result()
                share = f"{rates[source] / rates['constant']:5.2f} of constant" if "constant" in rates else ""
                print(f"{cores:3} cores  {source:13} {rates[source]:7.0f} images/s  {share}", flush=True)


if __name__ == "__main__":
    main()
