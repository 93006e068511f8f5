"""One run: train from scratch on one feed, then score."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from augfeed.torch import FeedDataset
from examples.detection_scores import detect, mean_average_precision
from examples.detectors import small_ssd
from examples.dispnet import SmallDispNet, disparity_loss, end_point_error
from examples.experiment.feeds import HELD_OUT

Scores = dict[str, float]


def run_detector(address: str, variant: str, seed: int, steps: int) -> Scores:
    torch.manual_seed(seed)
    with _training_feed(address, f"detector-{variant}", seed, batch_size=8, targets=True) as feed:
        model = small_ssd(len(feed.loader.classes))
        timing = _train(model, feed, lambda batch: sum(model(*batch).values()), steps, peak_rate=4e-3)

    def score(name: str) -> Scores:
        with FeedDataset(address, feed=f"detector-{name}", targets=True) as feed:
            return mean_average_precision(*detect(model, feed))

    return {**score(HELD_OUT), "seen": score("none")["map50_all"], **timing}


def run_stereo(address: str, variant: str, seed: int, steps: int) -> Scores:
    torch.manual_seed(seed)
    model = SmallDispNet()
    with _training_feed(address, f"stereo-{variant}", seed, batch_size=4) as feed:
        timing = _train(model, feed, lambda batch: disparity_loss(model, batch), steps, peak_rate=2e-3)

    def score(name: str) -> float:
        with FeedDataset(address, feed=f"stereo-{name}", batch_size=4) as feed:
            return end_point_error(model, feed)

    return {"epe": score(HELD_OUT), "seen": score("none"), **timing}


RUNS = {"detector": run_detector, "stereo": run_stereo}


def _training_feed(address: str, name: str, seed: int, **options: Any) -> FeedDataset:
    # The feeds without augmentation are test feeds, which do not shuffle unless asked.
    return FeedDataset(address, feed=name, seed=seed, shuffle=True, **options)


def _train(
    model: nn.Module, feed: FeedDataset, loss_of: Callable[[Any], Tensor], steps: int, peak_rate: float
) -> Scores:
    optimizer = torch.optim.AdamW(model.parameters(), peak_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, peak_rate, total_steps=steps, pct_start=0.15)
    batches = itertools.chain.from_iterable(itertools.repeat(feed))
    started, cpu_started, waited = time.perf_counter(), time.process_time(), 0.0
    for _ in range(steps):
        asked = time.perf_counter()
        batch = next(batches)
        waited += time.perf_counter() - asked
        optimizer.zero_grad()
        loss_of(batch).backward()
        optimizer.step()
        schedule.step()
    return {
        "waited": waited / (time.perf_counter() - started),
        "cpu_seconds": time.process_time() - cpu_started,
    }
