"""`augfeed demo`: a feeder and four jobs, on generated scenes."""

import contextlib
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.live import Live
from rich.table import Table

from augfeed import Batch, Loader
from augfeed_server.commands.feeder import Running, Settings, run_feeder
from augfeed_server.commands.options import option
from augfeed_server.datasets import Source
from augfeed_server.demo import scenes
from augfeed_server.drawing.sheet import Tile, check_picture_path, contact_sheet, save_picture
from augfeed_server.drawing.tiles import batch_tiles
from augfeed_server.feeds.opening import FeedConfig

# Each job's feed, batch size and the seconds that its make-believe training step takes.
_JOBS = {
    "detector-a": ("shapes", 32, 0.16),
    "detector-b": ("shapes", 16, 0.08),
    "yolox": ("mosaics", 8, 0.16),
    "stereo-net": ("scenes", 4, 0.25),
}
# Unmixed and seen whole, a mosaic's four images can be told apart.
_OVERRIDES = {"yolox": {"mixup.p": 0, "affine.low": 0.55, "affine.high": 0.8, "affine.centred": True}}
_TIMEOUT_SECONDS = 30  # a job would otherwise wait minutes for a restart, which this feeder never gets


def demo(
    output: Annotated[Path, option("--output", "The picture to write.", "-o")] = Path("augfeed-demo.png"),
    seconds: Annotated[float, option("--seconds", "How long the jobs run.", min=0.5, max=3600)] = 6,
) -> None:
    """Run a feeder and four jobs on generated scenes, and draw what they got."""
    check_picture_path(output)
    console = Console(markup=False, highlight=False)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="augfeed-demo-")))
        console.print("Generating scenes. The first start also compiles the kernels.")
        scenes.write_detection(folder / "voc", 64)
        scenes.write_stereo(folder / "sceneflow", 8)
        feeds = [
            FeedConfig("shapes", "ssd300", [Source(folder / "voc")]),
            FeedConfig("mosaics", "yolox", [Source(folder / "voc")]),
            FeedConfig("scenes", "dispnet", [Source(folder / "sceneflow")]),
        ]
        settings = Settings(listen="127.0.0.1:0", metrics="127.0.0.1:0", state_dir=folder / "state")
        feeder = stack.enter_context(run_feeder(feeds, settings))
        stack.callback(_raise_failure, feeder)
        loaders = {
            name: stack.enter_context(
                Loader(
                    feeder.address,
                    feed=feed,
                    trainer=name,
                    override=_OVERRIDES.get(name),
                    batch_size=size,
                    transport="grpc",
                    rank=0,
                    world_size=1,
                    timeout=_TIMEOUT_SECONDS,
                )
            )
            for name, (feed, size, _) in _JOBS.items()
        }
        firsts = _run_jobs(feeder, loaders, seconds, console)
        sheet = contact_sheet(_rows(feeder, loaders, firsts))
    save_picture(output, sheet)
    console.print(f"Wrote {output}: augmented samples with their boxes and disparity.", soft_wrap=True)


def _raise_failure(feeder: Running) -> None:
    """Names the cause, where the jobs can only say that the feeder is gone."""
    if feeder.failure.done():
        feeder.failure.result()


def _run_jobs(
    feeder: Running, loaders: dict[str, Loader], seconds: float, console: Console
) -> dict[str, Batch]:
    """Returns each job's first batch."""
    started, elapsed, stop = time.monotonic(), 0.0, threading.Event()
    with ThreadPoolExecutor(len(loaders)) as threads, Live(console=console, auto_refresh=False) as live:
        jobs = {
            name: threads.submit(_train, loader, _JOBS[name][2], stop) for name, loader in loaders.items()
        }
        try:
            while elapsed < seconds:
                time.sleep(0.25)
                live.update(_table(feeder, elapsed := time.monotonic() - started), refresh=True)
        finally:
            stop.set()
    console.line(not console.is_terminal)  # rich leaves the table's last line open in a file
    return {name: job.result() for name, job in jobs.items()}


def _train(loader: Loader, step_seconds: float, stop: threading.Event) -> Batch:
    first = None
    while True:
        for batch in loader:
            first = first or batch
            if stop.wait(step_seconds):
                return first


def _table(feeder: Running, elapsed: float) -> Table:
    def metric(name: str, **labels: str) -> float:
        return feeder.metrics.registry.get_sample_value(f"augfeed_{name}", labels) or 0

    table, detections = Table("Job", "Feed", "Batch", "Samples/s", "Queue depth", "Waiting"), 0.0
    for name, (feed, size, _) in _JOBS.items():
        served, depth, capacity, waited = (
            metric(figure, feed=feed, trainer=name, rank="0")
            for figure in (
                "samples_served_total",
                "queue_depth_batches",
                "queue_capacity_batches",
                "trainer_wait_seconds_total",
            )
        )
        detections += served * (feed == "shapes")
        table.add_row(
            name,
            feed,
            str(size),
            f"{served / elapsed:.0f}",
            f"{depth:.0f} of {capacity:.0f}",
            f"{waited / elapsed:.0%}",
        )
    rendered = metric("samples_rendered_total", feed="shapes")
    table.caption = (
        "Each job sleeps as if training. detector-a and -b share a seed: "
        f"they took {detections:.0f} samples, and {rendered:.0f} were rendered."
    )
    return table


def _rows(
    feeder: Running, loaders: dict[str, Loader], firsts: dict[str, Batch]
) -> list[tuple[str, list[Tile]]]:
    detector, stereo = loaders["detector-a"], loaders["stereo-net"]
    boxes = [
        batch_tiles(
            firsts["detector-a"], row, feeder.feeds["shapes"], subtracted=detector.mean[:, None, None]
        )[0]
        for row in range(6)
    ]
    mosaics = [batch_tiles(firsts["yolox"], row, feeder.feeds["mosaics"])[0] for row in range(4)]
    pair = batch_tiles(
        firsts["stereo-net"], 0, feeder.feeds["scenes"], subtracted=stereo.mean[:, None, None], white=1
    )
    return [
        ("SSD: colour, zoom-out, crop and mirror, with the boxes that follow", boxes),
        ("YOLOX: a mosaic of four images, turned and scaled", mosaics),
        ("DispNet: left view, right view and disparity", pair),
    ]
