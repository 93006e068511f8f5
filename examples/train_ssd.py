"""Trains torchvision's SSD, with checkpoints and validation. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

import torch

from augfeed.torch import FeedDataset
from examples.detection_scores import detect, mean_average_precision
from examples.detectors import DETECTORS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="shapes")
    parser.add_argument("--validation-feed", default="shapes-test")
    parser.add_argument("--model", choices=DETECTORS, default="small", help="vgg is the paper's SSD300")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--rate", type=float, default=1e-3, help="the learning rate")
    parser.add_argument("--checkpoint", type=Path, default=Path("dist/ssd.pt"))
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    parser.add_argument("--stop-after", type=int, help="steps of this run, as for a job with a time slot")
    return parser.parse_args()


def save(parts: dict[str, Any], path: Path) -> None:
    # A job that is killed while it writes keeps its previous checkpoint.
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
    partial.replace(path)


def train(options: argparse.Namespace, feed: FeedDataset, validation: FeedDataset) -> None:
    torch.manual_seed(0)
    model = DETECTORS[options.model](len(feed.loader.classes)).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), options.rate)
    # The feed's state is its place in the epoch, and is saved like any other part.
    # It comes first, as it says most clearly when a checkpoint is another run's.
    parts: dict[str, Any] = {"feed": feed, "model": model, "optimizer": optimizer}
    if options.checkpoint.exists():
        for name, state in torch.load(options.checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
        print("resuming at epoch {epoch}, sample {position}".format(**feed.state_dict()))

    steps = 0
    for epoch in range(feed.loader.epoch, options.epochs):
        model.train()
        for images, targets in feed:
            loss = sum(model(images, targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            steps += 1
            if steps % options.save_every == 0 or steps == options.stop_after:
                save(parts, options.checkpoint)
            if steps == options.stop_after:
                return
        save(parts, options.checkpoint)
        scores = {"loss": loss.item(), **mean_average_precision(*detect(model, validation))}
        print(f"epoch {epoch}:", *(f"{name} {value:.3f}" for name, value in scores.items()), flush=True)


def main() -> None:
    options = parse_options()
    wishes = {"batch_size": options.batch_size, "device": options.device, "targets": True}
    with (
        FeedDataset(options.address, feed=options.feed, epochs=options.epochs, **wishes) as feed,
        feed.validation(feed=options.validation_feed) as validation,
    ):
        train(options, feed, validation)


if __name__ == "__main__":
    main()
