"""Trains SegFormer on any semantic feed with the Hugging Face Trainer, and scores it by mean IoU."""

import argparse
from pathlib import Path
from typing import Any

import torch
from transformers import SegformerConfig, SegformerForSemanticSegmentation, TrainingArguments, set_seed

from augfeed.huggingface import FeedTrainer
from augfeed.torch import FeedDataset

IGNORED = 255
SMALL = {"depths": [1] * 4, "hidden_sizes": [16, 32, 40, 64], "decoder_hidden_size": 32}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="regions")
    parser.add_argument("--subset", default="20%:", help="to train on; '' if there is a validation split")
    parser.add_argument(
        "--model", help="a name on the Hub, or a folder; by default a small one, from scratch"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--rate", type=float, default=1e-2, help="the learning rate; 6e-5 suits a --model")
    parser.add_argument("--output", type=Path, default=Path("dist/segformer"))
    return parser.parse_args()


class MeanIou:
    """Counts batch by batch, since the logits of a whole validation set would not fit the memory."""

    def __init__(self, classes: int) -> None:
        self.confusion = torch.zeros(classes, classes, dtype=torch.int64)

    def __call__(self, found: Any, compute_result: bool) -> dict[str, float]:
        labels, classes = found.label_ids, len(self.confusion)
        logits = torch.nn.functional.interpolate(found.predictions, labels.shape[1:], mode="bilinear")
        # Between ranks, the Trainer pads labels with a negative number.
        pairs = (labels * classes + logits.argmax(1))[(labels != IGNORED) & (labels >= 0)]
        self.confusion += pairs.bincount(minlength=classes**2).view(classes, classes).cpu()
        if not compute_result:
            return {}
        right = self.confusion.diag()
        ious = right / (self.confusion.sum(0) + self.confusion.sum(1) - right)
        self.confusion.zero_()
        return {"miou": ious.nanmean().item()}


def main() -> None:
    options = parse_options()
    # The arguments come first, as they start the process group that the feed takes its rank from.
    arguments = TrainingArguments(
        str(options.output),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        learning_rate=options.rate,
        batch_eval_metrics=True,
    )
    choices = {"feed": options.feed, "subset": options.subset or None, "batch_size": options.batch_size}
    with (
        FeedDataset(options.address, targets="hf", **choices) as feed,
        feed.validation() as validation,
    ):
        set_seed(0)
        names = dict(enumerate(feed.loader.classes))
        if options.model:
            model = SegformerForSemanticSegmentation.from_pretrained(
                options.model, id2label=names, ignore_mismatched_sizes=True
            )
        else:
            model = SegformerForSemanticSegmentation(SegformerConfig(id2label=names, **SMALL))
        trainer = FeedTrainer(model, arguments, None, feed, validation, compute_metrics=MeanIou(len(names)))
        before = trainer.evaluate()["eval_miou"]
        trainer.train()
        print(f"mean IoU: {before:.3f} before training, {trainer.evaluate()['eval_miou']:.3f} after")
        trainer.save_model()


if __name__ == "__main__":
    main()
