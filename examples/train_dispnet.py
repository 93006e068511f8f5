"""Trains a small DispNet-style network, and scores it on whole frames."""

import argparse

import torch

from augfeed.torch import FeedDataset
from examples.dispnet import SmallDispNet, disparity_loss, end_point_error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="stereo")
    parser.add_argument("--validation-feed", default="stereo-test")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--reach", type=int, default=24, help="the largest disparity that is correlated")
    options = parser.parse_args()

    torch.manual_seed(0)
    model = SmallDispNet(options.reach).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    with (
        FeedDataset(options.address, feed=options.feed, device=options.device) as feed,
        FeedDataset(options.address, feed=options.validation_feed, device=options.device) as validation,
    ):
        print(f"untrained: end-point error {end_point_error(model, validation):.3f}")
        for epoch in range(options.epochs):
            model.train()
            for batch in feed:
                optimizer.zero_grad()
                disparity_loss(model, batch).backward()
                optimizer.step()
            print(f"epoch {epoch}: end-point error {end_point_error(model, validation):.3f}", flush=True)


if __name__ == "__main__":
    main()
