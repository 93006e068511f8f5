"""COCO's mean average precision of a feed. This module alone needs pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from augfeed.adapters.coco import Record
from augfeed.errors import OptionError
from augfeed.loader import Loader

_OF_BOXES = ("map", "map_50", "map_75", "map_small", "map_medium", "map_large")
_OF_KEYPOINTS = ("map", "map_50", "map_75", "map_medium", "map_large")


def coco_scores(
    loader: Loader, results: Sequence[Record], iou_type: str | None = None, sigmas: ArrayLike | None = None
) -> dict[str, float]:
    """Scores all ranks' records from `loader.coco_results`. A size that no object has scores -1.

    Args:
        iou_type: "bbox", "segm" or "keypoints". By default, masks if the records have them, or else boxes.
        sigmas: how far each keypoint may stray, if they are not COCO's 17.
    """
    # A record that has been through pycocotools' loadRes has its box as a polygon, and a mask is run lengths.
    iou_type = iou_type or (
        "segm" if results and isinstance(results[0].get("segmentation"), dict) else "bbox"
    )
    with contextlib.redirect_stdout(io.StringIO()):  # pycocotools reports each of its steps
        truth = COCO()
        truth.dataset = loader.coco_ground_truth()
        truth.createIndex()
        # It writes into the records, and cannot load an empty list.
        found = truth.loadRes([dict(record) for record in results]) if results else COCO()
        scorer = COCOeval(truth, found, iou_type)
        if sigmas is not None:
            scorer.params.kpt_oks_sigmas = np.asarray(sigmas)
        for annotation in truth.dataset["annotations"][:1]:
            _require_scorable(annotation, iou_type, scorer.params)
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    names = _OF_KEYPOINTS if iou_type == "keypoints" else _OF_BOXES
    return dict(zip(names, map(float, scorer.stats), strict=False))


def _require_scorable(annotation: Record, iou_type: str, settings: Any) -> None:
    if iou_type == "segm" and "segmentation" not in annotation:
        raise OptionError("masks are scored against the feed's: give the Loader masks=True")
    if iou_type == "keypoints" and "keypoints" not in annotation:
        raise OptionError("keypoints are scored against the feed's: give the Loader keypoints=True")
    if iou_type == "keypoints" and (count := len(annotation["keypoints"]) // 3) != len(
        settings.kpt_oks_sigmas
    ):
        raise OptionError(f"an object has {count} keypoints, so give as many sigmas")
