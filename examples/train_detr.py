"""Fine-tunes DETR, RT-DETR, D-FINE or YOLOS on any detection feed, and scores it. Run it again to resume."""

import argparse
from pathlib import Path
from typing import Any

from transformers import (
    AutoConfig,
    AutoImageProcessor,
    AutoModelForObjectDetection,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

from augfeed.huggingface import FeedTrainer, coco_metrics
from augfeed.torch import FeedDataset

# By `model_type`: the recipe that it was trained with, and whether it heeds a mask of the padding.
_DETR, _RT_DETR = {"recipe": "detr", "pixel_mask": True}, {"recipe": "rtdetr"}
FEEDING: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer"), _DETR),
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine"), _RT_DETR),
    "yolos": {"recipe": "detr"},
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="shapes")
    parser.add_argument("--subset", default="20%:", help="to train on; '' if there is a validation split")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="a name on the Hub, or a folder")
    parser.add_argument("--size", type=int, help="by default, the recipe's")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--rate", type=float, default=1e-5, help="the learning rate")
    parser.add_argument("--output", type=Path, default=Path("dist/detr"))
    parser.add_argument("--save-every", type=int, default=100, help="steps")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if (kind := AutoConfig.from_pretrained(options.model).model_type) not in FEEDING:
        raise SystemExit(f"{options.model} is a {kind} model; this example knows {', '.join(FEEDING)}")
    # The arguments come first, as they start the process group that the feed takes its rank from.
    arguments = TrainingArguments(
        str(options.output),
        num_train_epochs=options.epochs,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        learning_rate=options.rate,
        max_grad_norm=0.1,
        eval_strategy="epoch",
        save_steps=options.save_every,
    )
    with (
        FeedDataset(
            options.address,
            feed=options.feed,
            subset=options.subset or None,
            override={"size": options.size} if options.size else None,
            batch_size=options.batch_size,
            targets="hf",
            background=False,  # these models have no label for it
            **FEEDING[kind],
        ) as feed,
        feed.validation() as validation,
    ):
        set_seed(0)  # for the new classifier
        model = AutoModelForObjectDetection.from_pretrained(
            options.model, id2label=dict(enumerate(feed.loader.classes)), ignore_mismatched_sizes=True
        )
        metrics = coco_metrics(validation, AutoImageProcessor.from_pretrained(options.model))
        trainer = FeedTrainer(model, arguments, None, feed, validation, compute_metrics=metrics)
        trainer.train(get_last_checkpoint(options.output) if options.output.is_dir() else None)
        trainer.save_model()


if __name__ == "__main__":
    main()
