"""The JSON that ExportCoco streams. It is made piece by piece, since a dataset may have millions of boxes."""

import base64
import json
from collections.abc import Iterable, Iterator
from typing import Any, cast

import numpy as np

from augfeed_augment.labels import KEYPOINTS, MASKS
from augfeed_augment.program import Masks, Points
from augfeed_server.datasets.problems import DatasetError
from augfeed_server.feeds.feed import Feed
from augfeed_server.scoring.ids import Id, category_ids, image_ids
from augfeed_server.scoring.segmentations import segmentation

Record = dict[str, Any]

_PIECE_BYTES = 1 << 20


def export_coco(feed: Feed, *, with_annotations: bool) -> Iterator[bytes]:
    export = _Export(feed)
    lists = {"images": export.images(), "categories": export.categories()}
    if with_annotations:
        lists["annotations"] = export.annotations()
    return _pieces(_texts(lists))


def export_arrays(feed: Feed) -> Iterator[bytes]:
    dataset, members = feed.dataset, feed.annotations.members
    samples = np.arange(len(dataset.sizes)) if members is None else members
    starts, counts = dataset.boxes.offsets[samples], np.diff(dataset.boxes.offsets)[samples]
    owners = np.repeat(np.arange(len(samples)), counts)
    rows = np.arange(len(owners)) + (starts - (np.cumsum(counts) - counts))[owners]
    kept = ~dataset.crowds[rows]
    arrays = {
        "samples": samples.astype("<i4"),
        "sizes": dataset.sizes[samples].astype("<i4"),
        "counts": np.bincount(owners[kept], minlength=len(samples)).astype("<i4"),
        "labels": feed.numbering.labels[dataset.boxes.labels[rows[kept]]].astype("<i4"),
        "corners": dataset.boxes.corners[rows[kept]].astype("<f4"),
    }
    texts = {name: base64.b64encode(each.tobytes()).decode() for name, each in arrays.items()}
    return _pieces([json.dumps(texts)])


def _pieces(texts: Iterable[str]) -> Iterator[bytes]:
    pending = bytearray()
    for text in texts:
        pending += text.encode()
        while len(pending) >= _PIECE_BYTES:
            yield bytes(pending[:_PIECE_BYTES])
            del pending[:_PIECE_BYTES]
    yield bytes(pending)


def _texts(lists: dict[str, Iterator[Record]]) -> Iterable[str]:
    yield '{"info": {}'  # some versions of pycocotools need it
    for name, records in lists.items():
        yield f', "{name}": ['
        for number, record in enumerate(records):
            yield f"{', ' if number else ''}{json.dumps(record)}"
        yield "]"
    yield "}"


class _Export:
    def __init__(self, feed: Feed) -> None:
        self._dataset = dataset = feed.dataset
        self._numbering = feed.numbering
        members = feed.annotations.members
        self._samples: list[int] = (np.arange(len(dataset.sizes)) if members is None else members).tolist()
        self._image_ids = image_ids(dataset)
        self._category_ids: dict[int, Id] = category_ids(dataset, feed.numbering)
        roles = {spec.role for spec in feed.program.outputs}
        self._with_masks, self._with_keypoints = "mask_windows" in roles, "keypoints" in roles

    def images(self) -> Iterator[Record]:
        for sample in self._samples:
            (height, width), name = self._dataset.sizes[sample].tolist(), self._dataset.names[sample]
            id_ = self._image_ids[sample]
            yield {"id": id_, "file_name": name, "height": height, "width": width, "sample": sample}

    def categories(self) -> Iterator[Record]:
        for label, id_ in self._category_ids.items():
            yield {"id": id_, "name": self._numbering.classes[label], "label": label}

    def annotations(self) -> Iterator[Record]:
        masks = self._masks()
        keypoints = cast(Points, self._dataset.column(KEYPOINTS.name)) if self._with_keypoints else None
        for sample in self._samples:
            height, width = self._dataset.sizes[sample].tolist()
            for box in range(*self._dataset.boxes.offsets[sample : sample + 2].tolist()):
                record: Record = {"id": box + 1, "image_id": self._image_ids[sample]}
                record |= self._box(box, height, width)
                if masks is not None:
                    record |= self._mask(segmentation(masks, box, height, width), record["bbox"])
                if keypoints is not None:
                    points = (keypoints.points[box].astype(np.float64) * (width, height, 1)).round(3)
                    record["keypoints"] = points.ravel().tolist()
                    record["num_keypoints"] = int(np.count_nonzero(points[:, 2]))
                yield record

    def _masks(self) -> Masks | None:
        """COCO sorts objects into small, medium and large by their masks, also when it scores boxes."""
        try:
            return cast(Masks, self._dataset.column(MASKS.name))
        except DatasetError:  # a feed that serves masks has read them already
            return None

    def _box(self, box: int, height: int, width: int) -> Record:
        boxes, is_crowd = self._dataset.boxes, bool(self._dataset.crowds[box])
        x0, y0, x1, y1 = boxes.corners[box].tolist()
        bbox = [round(side, 3) for side in (x0 * width, y0 * height, (x1 - x0) * width, (y1 - y0) * height)]
        return {
            "category_id": self._category_ids[self._numbering.labels.item(boxes.labels.item(box))],
            "bbox": bbox,
            "area": bbox[2] * bbox[3],
            "iscrowd": int(is_crowd),
            "difficult": int(boxes.difficult[box] and not is_crowd),
        }

    def _mask(self, mask: tuple[Any, float] | None, bbox: list[float]) -> Record:
        if mask is not None:
            return {"area": round(mask[1], 3)} | ({"segmentation": mask[0]} if self._with_masks else {})
        if not self._with_masks:
            return {}
        # Nothing says which of its pixels are the object, so its box is a region that scores leave out.
        x, y, width, height = bbox
        return {"segmentation": [[x, y, x + width, y, x + width, y + height, x, y + height]], "iscrowd": 1}
