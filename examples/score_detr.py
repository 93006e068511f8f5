"""Scores a pretrained DETR on a COCO dataset: fed by the `detr` test phase, and by its own processor."""

import argparse
import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

from augfeed.torch import FeedDataset

Record = dict[str, Any]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder of images")
    parser.add_argument("labels", type=Path, help="their instances_*.json")
    parser.add_argument("--model", default="facebook/detr-resnet-50", help="its labels are COCO's ids")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    return parser.parse_args()


def by_feed(model: Any, processor: Any, feed: FeedDataset) -> Iterator[Record]:
    # This model's labels are COCO's ids. One that was trained on the feed has the feed's labels already.
    labels = {text: label for label, text in enumerate(feed.loader.source_class_ids)}
    for batch in feed:
        outputs = model(batch["pixel_values"], batch["pixel_mask"])
        sizes = torch.stack([target["size"] for target in batch["labels"]])
        found = processor.post_process_object_detection(outputs, 0, sizes)
        for each in found:
            each["labels"] = [labels.get(str(number), 0) for number in each["labels"].tolist()]
        yield from feed.loader.coco_results(found, batch)


def by_processor(model: Any, processor: Any, folder: Path, images: list[Record]) -> Iterator[Record]:
    """One batch."""
    pictures = [Image.open(folder / image["file_name"]).convert("RGB") for image in images]
    outputs = model(**processor(pictures, return_tensors="pt").to(model.device))
    found = processor.post_process_object_detection(outputs, 0, [each.size[::-1] for each in pictures])
    for image, each in zip(images, found, strict=True):
        columns = (each[name].tolist() for name in ("boxes", "labels", "scores"))
        for (x0, y0, x1, y1), label, score in zip(*columns, strict=True):
            box = [x0, y0, x1 - x0, y1 - y0]
            yield {"image_id": image["id"], "category_id": label, "bbox": box, "score": score}


def mean_average_precision(labels: Path, results: list[Record]) -> float:
    if not results:  # which pycocotools cannot load
        return 0
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports each of its steps
        truth = COCO(labels)
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return float(scorer.stats[0])


@torch.no_grad()
def main() -> None:
    options = parse_options()
    model = AutoModelForObjectDetection.from_pretrained(options.model).to(options.device).eval()
    processor = AutoImageProcessor.from_pretrained(options.model)
    images = {str(image["id"]): image for image in json.loads(options.labels.read_bytes())["images"]}
    wishes = {
        "recipe": "detr",
        "phase": "test",
        "targets": "hf",
        "pixel_mask": True,
        "device": options.device,
    }
    for size in options.batch_sizes:
        with FeedDataset.local(options.images, labels=options.labels, batch_size=size, **wishes) as feed:
            ours = list(by_feed(model, processor, feed))
            # Padding moves the score, so the processor gets the same batches.
            ordered = [images[text] for text in feed.loader.source_ids]
        batches = (ordered[start : start + size] for start in range(0, len(ordered), size))
        theirs = [each for batch in batches for each in by_processor(model, processor, options.images, batch)]
        scores = [mean_average_precision(options.labels, results) for results in (ours, theirs)]
        print(
            "batches of {}: mAP {:.4f} by augfeed, {:.4f} by the processor".format(size, *scores), flush=True
        )


if __name__ == "__main__":
    main()
