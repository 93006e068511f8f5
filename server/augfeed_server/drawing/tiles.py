"""Tiles that show one sample, before or after augmentation."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import KEYPOINTS, LABEL_KINDS, MASKS, ORIENTED_BOXES
from augfeed_augment.program import Masks
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.drawing import labels as draw
from augfeed_server.drawing.instances import enlarged, sent_masks, stored_mask
from augfeed_server.drawing.planes import PLANE_TILES
from augfeed_server.drawing.sheet import Tile
from augfeed_server.drawing.text import Image
from augfeed_server.feeds.feed import Feed

_VIEWS = {pb.TASK_STEREO: ("Left", "Right"), pb.TASK_FLOW: ("First", "Second")}

# How each kind of label is drawn on its picture, from one sample's values and its boxes' classes.
DRAWINGS: dict[str, Callable[[Image, Any, Array], Image]] = {
    MASKS.name: draw.draw_masks,
    KEYPOINTS.name: lambda image, points, _: draw.draw_keypoints(image, points),
    ORIENTED_BOXES.name: draw.draw_oriented_boxes,
}


def batch_tiles(
    arrays: Mapping[str, Array],
    row: int,
    feed: pb.Feed,
    *,
    subtracted: Array | float = 0,
    white: float = 255,
) -> list[Tile]:
    """One row of arrays, named as they are sent: an image with labels, or two views and their truth."""
    by_role: dict[int, list[Array]] = defaultdict(list)
    for spec in feed.tensors:
        if spec.name in arrays:
            by_role[spec.role].append(arrays[spec.name])
    views = _views(arrays, row, feed, subtracted, white)
    if (task := pb.Task.Name(feed.task).removeprefix("TASK_").lower()) in PLANE_TILES:
        plane = arrays[task][row]
        return PLANE_TILES[task](views[0], plane.reshape(1, *plane.shape[-2:]), feed.classes)
    if feed.task != pb.TASK_DETECTION:
        truths = zip(by_role[pb.ROLE_TRUTH], by_role[pb.ROLE_VALID], strict=True)
        return _view_tiles(views, feed) + [
            _truth_tile(truth[row] / feed.truth_scale, valid[row, 0]) for truth, valid in truths
        ]
    (image,), own = views, by_role[pb.ROLE_BOX_OWNER][0] == row
    boxes, labels, difficult = (arrays[name][own] for name in ("boxes", "labels", "difficult"))
    values: dict[str, Iterable[Array]] = {
        name: arrays[name][own if LABEL_KINDS[name].per == "box" else row]
        for name in DRAWINGS
        if name in arrays
    }
    ratio = max(1, *(spec.ratio for spec in feed.tensors))
    size = [max(side // ratio, 1) for side in image.shape[:2]]
    for windows, bits in zip(by_role[pb.ROLE_MASK_WINDOWS], by_role[pb.ROLE_MASK_BITS], strict=False):
        values[MASKS.name] = enlarged(sent_masks(windows, bits, own, size), image.shape[:2])
    for runs in by_role[pb.ROLE_INDEX_RUNS]:
        index_map = runs[:, 0].repeat(runs[:, 1]).reshape(-1, *size)[row]
        values[MASKS.name] = enlarged((index_map == 1 + n for n in range(len(boxes))), image.shape[:2])
    return [_labelled_tile(image, boxes, labels, difficult, values, feed.classes)]


def _labelled_tile(
    image: Image,
    boxes: Array,
    labels: Array,
    difficult: Array,
    values: Mapping[str, Any],
    classes: Sequence[str],
) -> Tile:
    """Areas lie under the boxes' frames, and points over them."""
    points = [name for name in values if LABEL_KINDS[name].has_points]
    for name in (name for name in values if name not in points):
        image = DRAWINGS[name](image, values[name], labels)
    image = draw.draw_frames(image, boxes, labels, difficult)
    for name in points:
        image = DRAWINGS[name](image, values[name], labels)
    return Tile(image, tags=draw.box_tags(boxes, labels, classes))


def block_pictures(feed: Feed, block: Mapping[str, Array], row: int) -> tuple[list[Tile], list[Image]]:
    """A row's tiles, and its views with nothing drawn on them."""
    pixels = feed.description.pixels
    subtracted = wire.from_tensor(pixels.mean) if pixels.normalised else 0
    if pixels.subtracted_first:
        subtracted = subtracted + np.reshape(pixels.subtracted_first, (3, 1, 1))
    tiles = batch_tiles(block, row, feed.description, subtracted=subtracted, white=pixels.white)
    return tiles, _views(block, row, feed.description, subtracted, pixels.white)


def source_tiles(feed: Feed, index: int) -> list[Tile]:
    """With the kinds of label that the feed serves."""
    sample, dataset = feed.loader.sample(index), feed.dataset
    if dataset.task in PLANE_TILES:
        kind, image = LABEL_KINDS[dataset.task], sample.images[0]
        blank = np.full((1, *image.shape[:2]), kind.fill, kind.dtype)
        return PLANE_TILES[dataset.task](image, sample.labels.get(kind.name, blank), dataset.classes)
    if dataset.task != "detection":
        truths = [] if sample.truth is None else [_truth_tile(sample.truth, np.isfinite(sample.truth[0]))]
        return _view_tiles(sample.images, feed.description) + truths
    image, served = (
        sample.images[0],
        {MASKS.name if spec.role == pb.ROLE_MASK_WINDOWS else spec.name for spec in feed.description.tensors},
    )
    own = np.arange(dataset.boxes.offsets[index], dataset.boxes.offsets[index + 1])
    boxes, labels = dataset.boxes.corners[own], dataset.boxes.labels[own]
    values: dict[str, Iterable[Array]] = {
        name: sample.labels[name] for name in DRAWINGS if name in sample.labels
    }
    for name in (name for name in DRAWINGS if name in served and LABEL_KINDS[name].per == "box"):
        if isinstance(column := dataset.column(name), Masks):
            values[name] = map(partial(stored_mask, column, size=image.shape[:2]), own)
        else:
            values[name] = column[0][own]
    return [_labelled_tile(image, boxes, labels, dataset.boxes.difficult[own], values, dataset.classes)]


def _views(
    arrays: Mapping[str, Array], row: int, feed: pb.Feed, subtracted: Array | float, white: float
) -> list[Image]:
    names = [spec.name for spec in feed.tensors if spec.role == pb.ROLE_IMAGE and spec.name in arrays]
    return [_image((arrays[name][row] + subtracted) * (255 / white)) for name in names]


def _image(planes: Array) -> Image:
    pixels = np.clip(np.rint(planes), 0, 255).astype(np.uint8).transpose(1, 2, 0)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _view_tiles(views: Sequence[Image], feed: pb.Feed) -> list[Tile]:
    return [Tile(view, name) for view, name in zip(views, _VIEWS[feed.task], strict=True)]


def _truth_tile(planes: Array, valid: Array) -> Tile:
    largest, is_flow = draw.largest_length(planes, valid), len(planes) == 2
    image = (
        draw.colour_flow(planes, valid, largest)
        if is_flow
        else draw.colour_disparity(planes[0], valid, largest)
    )
    reach = f"{'Flow' if is_flow else 'Disparity'}, 0 to {largest:.{int(largest < 10)}f} px"
    return Tile(image, reach if valid.any() else "No truth", scale=draw.colour_scale(is_flow=is_flow))
