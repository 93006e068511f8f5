"""Tries several learning rates at once. The jobs share a seed, so the feeder renders for all of them once."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import torch

from augfeed.torch import FeedDataset
from examples.dispnet import SmallDispNet, disparity_loss, end_point_error


def job(options: argparse.Namespace, rate: float) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = SmallDispNet()
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    # `trainer` tells the jobs apart in `augfeed top` and in the metrics.
    with FeedDataset(options.address, feed=options.feed, seed=options.seed, trainer=f"rate-{rate}") as feed:
        for _ in range(options.epochs):
            for batch in feed:
                optimizer.zero_grad()
                disparity_loss(model, batch).backward()
                optimizer.step()
    with FeedDataset(options.address, feed=options.validation_feed) as validation:
        return end_point_error(model, validation)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="stereo")
    parser.add_argument("--validation-feed", default="stereo-test")
    parser.add_argument("--rates", type=float, nargs="+", default=[3e-4, 1e-3, 3e-3])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    # gRPC does not survive a fork.
    with ProcessPoolExecutor(len(options.rates), multiprocessing.get_context("spawn")) as jobs:
        errors = jobs.map(functools.partial(job, options), options.rates)
        for rate, error in zip(options.rates, errors, strict=True):
            print(f"rate {rate}: end-point error {error:.3f}")


if __name__ == "__main__":
    main()
