"""Trains one detector on several ranks. Start it with torchrun; there is no sampler to set up."""

import argparse
import os

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from augfeed.torch import FeedDataset
from examples.detection_scores import detect, mean_average_precision
from examples.detectors import small_ssd


def train(options: argparse.Namespace, feed: FeedDataset, validation: FeedDataset) -> None:
    torch.manual_seed(0)
    model = DistributedDataParallel(small_ssd(len(feed.loader.classes)).to(feed.device))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for epoch in range(options.epochs):
        model.train()
        samples = 0
        for images, targets in feed:  # as many batches on each rank, so none waits for a finished one
            optimizer.zero_grad()
            sum(model(images, targets).values()).backward()
            optimizer.step()
            samples += sum(not target["filler"] for target in targets)

        # Each rank detects in its share of the validation set, and rank 0 scores all shares.
        # Going through the wrapper first gives every rank the batch norm statistics of rank 0.
        shares: list = [None] * distributed.get_world_size()
        distributed.all_gather_object(shares, (samples, *detect(model, validation)))
        if distributed.get_rank() == 0:
            counts = [count for count, _, _ in shares]
            truths = [truth for _, own, _ in shares for truth in own]
            detections = [detection for _, _, own in shares for detection in own]
            score = mean_average_precision(truths, detections)["map50_all"]
            print(f"epoch {epoch}: samples by rank {counts}, mAP {score:.3f} on {len(truths)} boxes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="shapes")
    parser.add_argument("--validation-feed", default="shapes-test")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=8, help="of each rank")
    options = parser.parse_args()

    device = "cpu"
    if torch.cuda.is_available():
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(device)
    distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    wishes = {"trainer": "ddp", "batch_size": options.batch_size, "device": device, "targets": True}
    # A training feed finds the rank by itself, and its validation is split in the same way.
    with (
        FeedDataset(options.address, feed=options.feed, epochs=options.epochs, **wishes) as feed,
        feed.validation(feed=options.validation_feed) as validation,
    ):
        train(options, feed, validation)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
