"""Scoring in COCO's form: a detector's results, and the ground truth that has the same ids."""

import base64
import functools
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from augfeed.batch import Array
from augfeed.errors import OptionError
from augfeed.replicas.cluster import Cluster
from augfeed_protos.v1 import feeder_pb2 as pb

Fields = Mapping[str, Any]
Record = dict[str, Any]

_OF_A_TARGET = {
    "image_id": "ids",
    "to_source": "to_source",
    "size": "sizes",
    "filler": "filler",
    "replaced": "replaced",
}
_SCORED = {"bbox": "boxes", "segm": "masks", "keypoints": "keypoints"}


class Scoring:
    """The feeder chooses the ids, for results and ground truth alike."""

    def __init__(self, cluster: Cluster, choices: pb.Choices) -> None:
        self._cluster, self._choices = cluster, choices
        # From the fingerprint's first part, which is the data's. It is short enough to survive as a float.
        self.data_id = zlib.crc32(cluster.feed.fingerprint.partition("-")[0].encode()) >> 8

    def ground_truth(self, path: str | os.PathLike[str] | None) -> Record:
        text = self._export()
        if path is not None:
            Path(path).write_bytes(text)
        return dict(json.loads(text))

    def box_arrays(self) -> dict[str, Array]:
        """They are flat. `ExportCocoRequest.as_arrays` lists them."""
        return {
            name: np.frombuffer(base64.b64decode(text), "<f4" if name == "corners" else "<i4")
            for name, text in json.loads(self._export(as_arrays=True)).items()
        }

    def results(
        self, predictions: Sequence[Fields], targets: Fields | Sequence[Fields], iou_type: str | None
    ) -> list[Record]:
        if iou_type is not None and iou_type not in _SCORED:
            raise OptionError(f"iou_type is {iou_type!r}; use one of {', '.join(_SCORED)}")
        if isinstance(targets, Mapping):
            targets = targets["labels"] if "pixel_values" in targets else _by_sample(targets)
        if len(predictions) != len(targets):
            raise OptionError(f"there are {len(predictions)} predictions for {len(targets)} samples")
        return [
            record
            for found, target in zip(predictions, targets, strict=True)
            # Each of these repeats a picture that is scored in its own place.
            if not (_array(target["filler"]) or _array(target.get("replaced", False)))
            for record in self._records(found, target, iou_type)
        ]

    def _records(self, found: Fields, target: Fields, iou_type: str | None) -> Iterator[Record]:
        image_ids, category_ids = self._ids
        labels, count = _array(found["labels"]), len(self._cluster.feed.classes)
        if len(wrong := labels[(labels < 0) | (labels >= count)]):
            raise OptionError(f"a prediction has the label {wrong[0]}, which is no index into loader.classes")
        is_own = _array(target.get("data_id", 0)).item() in (0, self.data_id)
        if not is_own or (image_id := image_ids.get(_array(target["image_id"]).item())) is None:
            raise OptionError(
                "these targets are another Loader's: call coco_results on the one that gave them"
            )
        columns = _columns(found, target, iou_type)
        for label, *values in zip(labels.tolist(), *columns.values(), strict=True):
            if label in category_ids:  # the background is not
                ids = {"image_id": image_id, "category_id": category_ids[label]}
                yield ids | dict(zip(columns, values, strict=True))

    @functools.cached_property
    def _ids(self) -> tuple[dict[int, int | str], dict[int, int | str]]:
        """Of the images by their samples, and of the categories by their labels."""
        listed = json.loads(self._export(without_annotations=True))
        return (
            {image["sample"]: image["id"] for image in listed["images"]},
            {category["label"]: category["id"] for category in listed["categories"]},
        )

    def _export(self, *, without_annotations: bool = False, as_arrays: bool = False) -> bytes:
        feed = self._cluster.feed
        request = pb.ExportCocoRequest(
            feed=feed.name,
            fingerprint=feed.fingerprint,
            choices=self._choices,
            without_annotations=without_annotations,
            as_arrays=as_arrays,
        )
        return self._cluster.ask(
            lambda stub, metadata: b"".join(
                piece.json for piece in stub.ExportCoco(request, metadata=metadata)
            )
        )


def _columns(found: Fields, target: Fields, iou_type: str | None) -> dict[str, list[Any]]:
    """One picture's predictions, in the pixels of its file."""
    to_source = _array(target["to_source"]).astype(np.float64)
    if np.isnan(to_source).any():
        raise OptionError(
            "a pixel step has moved this picture, so its boxes cannot be mapped back: score without it"
        )
    if iou_type is not None and _SCORED[iou_type] not in found:
        raise OptionError(f"iou_type is {iou_type!r}, but a prediction has no {_SCORED[iou_type]}")
    columns = {"score": _array(found["scores"]).tolist()}
    # pycocotools takes a result's area from its box if it has one, so a mask goes without.
    if "masks" in found and iou_type in (None, "segm"):
        size = _array(target.get("orig_size", target["size"])).tolist()
        columns["segmentation"] = list(_run_lengths(_array(found["masks"]), to_source, size))
    else:
        boxes = boxes_in_source(found["boxes"], to_source)
        columns["bbox"] = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    if "keypoints" in found and iou_type in (None, "keypoints"):
        points = _array(found["keypoints"]).astype(np.float64)
        points[..., :2] = _in_source(points[..., :2], to_source)
        columns["keypoints"] = [each.ravel().tolist() for each in points]
    return columns


def boxes_in_source(boxes: Any, to_source: Any) -> Array:
    corners = _in_source(_array(boxes).reshape(-1, 2, 2), _array(to_source).astype(np.float64))
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])  # a mirror swaps the corners


def _by_sample(batch: Fields) -> list[Fields]:
    columns = {name: _array(batch[key]) for name, key in _OF_A_TARGET.items()}
    columns["data_id"] = np.full(len(columns["filler"]), getattr(batch, "data_id", 0))
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _array(values: Any) -> Array:
    """From PyTorch or CuPy, on any device."""
    if hasattr(values, "detach"):
        values = (values.float() if values.is_floating_point() else values).detach().cpu().numpy()
    return np.asarray(values.get() if hasattr(values, "get") else values)


def _in_source(points: Array, to_source: Array) -> Array:
    # `to_source` maps pixel centres, and these coordinates count from a pixel's edge.
    mapped: Array = (points - 0.5) @ to_source[:, :2].T + to_source[:, 2] + 0.5
    return mapped


def _run_lengths(masks: Array, to_source: Array, size: list[int]) -> Iterator[Record]:
    """COCO's RLE. Each pixel of the file takes the nearest pixel of the mask."""
    centres = np.indices(size[::-1]).reshape(2, -1)  # x and y, down the columns
    x, y = np.rint(np.linalg.inv(to_source[:, :2]) @ (centres - to_source[:, 2:])).astype(np.int64)
    height, width = masks.shape[-2:]
    shown = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    nearest = np.where(shown, y * width + x, 0)
    for mask in masks.reshape(len(masks), height * width):
        changes = np.flatnonzero(np.diff((mask > 0.5)[nearest] & shown, prepend=False))
        yield {"size": size, "counts": _compressed(np.diff(changes, prepend=0, append=len(shown)))}


def _compressed(runs: Array) -> str:
    """Five bits to a character. pycocotools can measure a mask only in this form."""
    values, text = runs.copy(), bytearray()
    values[3:] -= runs[1:-2]
    for value in values.tolist():
        while not -16 <= value < 16:
            text.append(48 + (value & 31 | 32))
            value >>= 5
        text.append(48 + (value & 31))
    return text.decode()
