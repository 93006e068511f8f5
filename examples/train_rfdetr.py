"""Fine-tunes RF-DETR on any detection feed, with its own model, loss, trainer and scores."""

import argparse
from typing import Any

from rfdetr import config
from rfdetr.datasets.coco import compute_multi_scale_scales
from rfdetr.training import RFDETRModelModule, build_trainer
from rfdetr.utilities import NestedTensor

from augfeed.torch import FeedDataset

MODELS = {
    "nano": config.RFDETRNanoConfig,
    "small": config.RFDETRSmallConfig,
    "medium": config.RFDETRMediumConfig,
    "large": config.RFDETRLargeConfig,
}
_KEPT = ("boxes", "image_id", "area", "iscrowd", "orig_size", "size")


def as_rfdetr(batch: dict[str, Any]) -> tuple[NestedTensor, list[dict[str, Any]]]:
    """From Hugging Face's layout to RF-DETR's, whose mask is true on the padding."""
    images = NestedTensor(batch["pixel_values"], batch["pixel_mask"] == 0, no_padding=True)
    return images, [
        {key: each[key] for key in _KEPT} | {"labels": each["class_labels"]} for each in batch["labels"]
    ]


class FedModel(RFDETRModelModule):
    def transfer_batch_to_device(self, batch: dict[str, Any], *where: Any) -> Any:
        return super().transfer_batch_to_device(as_rfdetr(batch), *where)


def feed_options(model: config.ModelConfig) -> dict[str, Any]:
    """Training gets the largest side that the model draws, and validation gets its resolution."""
    sides = compute_multi_scale_scales(model.resolution, True, model.patch_size, model.num_windows)
    largest = dict.fromkeys(("multi_scale.low", "multi_scale.high"), max(sides) / model.resolution)
    return {
        "recipe": "rfdetr",
        "override": {"size": model.resolution, **largest},
        "targets": "hf",
        "background": False,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--feed", default="shapes")
    parser.add_argument("--subset", default="20%:", help="to train on; '' if there is a validation split")
    parser.add_argument("--model", choices=MODELS, default="small")
    parser.add_argument("--resolution", type=int, help="a multiple of 32; by default, the model's")
    parser.add_argument("--random-weights", action="store_true", help="download no pretrained model")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--output", default="dist/rfdetr")
    options = parser.parse_args()

    changes = {"resolution": options.resolution} if options.resolution else {}
    model = MODELS[options.model](**changes, **({"pretrain_weights": None} if options.random_weights else {}))
    with (
        FeedDataset(
            options.address,
            feed=options.feed,
            subset=options.subset or None,
            batch_size=options.batch_size,
            **feed_options(model),
        ) as feed,
        feed.validation() as validation,
    ):
        model.num_classes = len(feed.loader.classes)
        training = config.TrainConfig(
            dataset_dir="",
            output_dir=options.output,
            epochs=options.epochs,
            batch_size=options.batch_size,
            class_names=feed.loader.classes,
            eval_backend="faster_coco_eval",
            tensorboard=False,
        )
        module = FedModel(model, training, load_encoder_weights=not options.random_weights)
        build_trainer(training, model).fit(module, feed, validation)


if __name__ == "__main__":
    main()
