"""Scores a detector on a test feed, in the pixels of the source images, with pycocotools."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor, nn

from augfeed.torch import FeedDataset

Record = dict[str, Any]

# COCO's "small" and "medium" together: everything that it does not call large.
SMALL_AREA = 96**2
_AREAS = {"all": [0, 1e10], "small": [0, SMALL_AREA], "large": [SMALL_AREA, 1e10]}


def boxes_in_source(boxes: Tensor, to_source: Tensor) -> Tensor:
    """(M, 4) corners in output pixels to (M, 4) corners in source pixels."""
    # `to_source` maps pixel centres, and a box's coordinates count from a pixel's edge.
    corners = (boxes.reshape(-1, 2, 2) - 0.5) @ to_source[:, :2].T + to_source[:, 2] + 0.5
    return torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)  # a mirror swaps the corners


@torch.no_grad()
def detect(model: nn.Module, feed: FeedDataset) -> tuple[list[Record], list[Record]]:
    """One epoch's true and found boxes, as COCO's records. `feed` has `targets=True`."""
    model.eval()
    truths: list[Record] = []
    detections: list[Record] = []
    for images, targets in feed:
        for found, target in zip(model(images), targets, strict=True):
            if not target["filler"]:
                truths += _records(target, target)
                detections += _records(found, target)
    return truths, detections


def mean_average_precision(truths: list[Record], detections: list[Record]) -> dict[str, float]:
    """`map` averages over IoU 0.5 to 0.95. The others are at IoU 0.5. NaN where there is no true box."""
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports each of its steps
        scorer = COCOeval(_index(truths, truths + detections), _index(detections, detections), "bbox")
        scorer.params.areaRngLbl, scorer.params.areaRng = list(_AREAS), list(_AREAS.values())
        scorer.params.maxDets = [100]
        scorer.evaluate()
        scorer.accumulate()
    precision = torch.from_numpy(scorer.eval["precision"][..., 0])  # IoU, recall, class, area
    precision[precision < 0] = torch.nan
    at_half = {f"map50_{name}": precision[0, ..., n].nanmean().item() for n, name in enumerate(_AREAS)}
    return {"map": precision[..., 0].nanmean().item(), **at_half}


def _records(objects: dict[str, Tensor], target: dict[str, Tensor]) -> Iterator[Record]:
    boxes = boxes_in_source(objects["boxes"], target["to_source"]).tolist()
    scores = objects["scores"].tolist() if "scores" in objects else [1.0] * len(boxes)
    for (x0, y0, x1, y1), label, score in zip(boxes, objects["labels"].tolist(), scores, strict=True):
        yield {
            "image_id": int(target["image_id"]),
            "category_id": label,
            "bbox": [x0, y0, x1 - x0, y1 - y0],
            "area": (x1 - x0) * (y1 - y0),
            "iscrowd": 0,
            "score": score,
        }


def _index(records: list[Record], covering: list[Record]) -> COCO:
    """The images of `covering` count too, so that a detection in an empty image is a false one."""
    index = COCO()
    index.dataset = {
        "images": [{"id": image} for image in {record["image_id"] for record in covering}],
        "categories": [{"id": label} for label in {record["category_id"] for record in records}],
        "annotations": [{**record, "id": number} for number, record in enumerate(records, 1)],
    }
    index.createIndex()
    return index
