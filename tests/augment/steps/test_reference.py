"""The presets' distributions beside those of the originals, on one flat picture with four boxes."""

import cv2
import numpy as np
import pytest

from augfeed_augment.recipes import load_recipe, override_recipe
from augfeed_augment.recipes.schedules import for_epochs
from tests.augment.steps.helpers import (
    Server,
    boxes_in_pixels,
    polygon_masks,
    positions,
    recipe_of,
    windows_of,
)
from tests.reference import figures, share_gap

FIGURES = figures("successors/distributions")
SOURCE = FIGURES["sources"]["detection"]
SIZE, BOXES = np.array([SOURCE["width"], SOURCE["height"]]), np.array(SOURCE["boxes"])
MOST_GAP = 0.04
COLOURS, SHARES = (
    ("r", "g", "b", "mean_r", "mean_g", "mean_b"),
    ("source_share", "mask_area", "mask_over_box"),
)


def preset(name, **override):
    return override_recipe(load_recipe(name), override)


def server_of(recipe, rgb=SOURCE["rgb"], **more):
    return Server(recipe, [np.full((*SIZE[::-1], 3), rgb[::-1], np.uint8)], [BOXES], **more)


def geometry(recipe):
    plan = server_of(recipe).plan(positions(12_000))
    boxes, owners, labels = (plan.labels[name] for name in ("boxes", "box_image", "labels"))
    centres, sides, pixels = (
        (boxes[:, :2] + boxes[:, 2:]) / 2,
        boxes[:, 2:] - boxes[:, :2],
        boxes_in_pixels(plan),
    )
    margins = np.hstack([pixels[:, :2], plan.sizes[owners, ::-1] - pixels[:, 2:]])
    inner = np.flatnonzero(margins.min(axis=1) > 0.01)
    inner = inner[np.unique(owners[inner], return_index=True)[1]]
    scales = (pixels[inner, 2:] - pixels[inner, :2]) / (BOXES[:, 2:] - BOXES[:, :2])[labels[inner] - 1]
    pairs = np.flatnonzero((labels[:-1] == 1) & (labels[1:] == 2) & (owners[:-1] == owners[1:]))
    values = [np.bincount(owners, minlength=len(plan.sizes)), *plan.sizes.T, *centres.T, *sides.T, *scales.T]
    names = ("n_boxes", "out_h", "out_w", "box_cx", "box_cy", "box_w", "box_h", "scale_x", "scale_y")
    return dict(zip(names, values, strict=True), flipped=centres[pairs, 0] > centres[pairs + 1, 0])


def small_pictures(server, count=4000, epoch=0):
    """Each RGB picture, and its first box."""
    for start in range(0, count, 500):
        plan, pictures = server.serve(positions(500, start=start, epoch=epoch))
        for owner, row in zip(*np.unique(plan.labels["box_image"], return_index=True), strict=True):
            yield pictures[owner][..., ::-1], plan.labels["boxes"][row]


def colours(recipe, epoch=0):
    rows = []
    for picture, box in small_pictures(server_of(recipe), epoch=epoch):
        x, y = ((box[:2] + box[2:]) / 2 * picture.shape[1::-1]).astype(int)
        rows.append([*picture[y, x], *cv2.mean(picture[::4, ::4].copy())[:3]])
    return dict(zip(COLOURS, np.transpose(rows), strict=True))


def source_share(recipe):
    recipe.steps.add().resize.size.append(128)
    pictures = small_pictures(server_of(recipe, [255] * 3))
    return {"source_share": [np.count_nonzero(picture[..., 0] == 255) / 128**2 for picture, _ in pictures]}


def masks(recipe):
    polygons = polygon_masks([[np.reshape(SOURCE["polygon"], (-1, 2)) / SIZE], [], [], []])
    plan, rows, centres = (
        server_of(recipe, kinds=["masks"], masks=lambda: polygons).plan(positions(3000)),
        [],
        [],
    )
    for (x, y, mask), label, box in zip(
        windows_of(plan), plan.labels["labels"], boxes_in_pixels(plan), strict=True
    ):
        if label == 1:
            across, down = mask.sum(axis=0, dtype=np.uint16), mask.sum(axis=1, dtype=np.uint16)
            rows.append((down.sum() / 1024**2, down.sum() / np.prod(box[2:] - box[:2])))
            if down.any():
                centres.append(
                    [at + 0.5 + np.arange(len(n)) @ n / n.sum() for at, n in ((x, across), (y, down))]
                )
    names = ("mask_area", "mask_over_box", "mask_cx", "mask_cy")
    return dict(zip(names, [*np.transpose(rows), *np.transpose(centres) / 1024], strict=True))


def rtdetr():
    # Its last step renders at a small size, but the boxes are judged at 640.
    small = preset("rtdetr", multi_scale={"low": 0.25, "high": 0.25})
    plain = preset("rtdetr", multi_scale=None, distort=None)
    return geometry(plain) | colours(small) | source_share(plain)


def tv_ssd():
    steps = {"zoom_out": {"fill": [123, 117, 104]}}, {"iou_crop": {}}, {"flip": {}}, {"sanitize": {}}
    return geometry(recipe_of(*steps)) | source_share(recipe_of(*steps))


def yolox():
    small = preset("yolox", multi_scale={"low": 0.25, "high": 0.25})
    return geometry(preset("yolox", multi_scale=None)) | colours(small)


MEASURES = {
    "rtdetr": rtdetr,
    "tv_ssd": tv_ssd,
    "tv_ssdlite": lambda: geometry(preset("ssdlite", resize=None)),
    "detr": lambda: geometry(preset("detr")),
    "lsj": lambda: geometry(preset("lsj")) | masks(preset("lsj")) | source_share(preset("lsj")),
    "yolox": yolox,
    "yolox_late": lambda: colours(for_epochs(preset("yolox", size=32, multi_scale=None), 300), epoch=284),
}


def gap(name, values, quantiles):
    if name in COLOURS:  # two levels of slack, which `share_gap` takes as absolute below 1
        return share_gap(np.divide(values, 256), np.divide(quantiles, 256), 2 / 256)
    return share_gap(values, quantiles, 0.003 if name in SHARES else 1e-4)


@pytest.mark.parametrize("name", MEASURES)
def test_every_quantity_is_distributed_as_in_the_original(name):
    ours, theirs = MEASURES[name](), FIGURES["recipes"][name]
    gaps = {each: gap(each, ours[each], figure["q"]) for each, figure in theirs["quantities"].items()}
    gaps |= {each: abs(ours[each].mean() - figure["value"]) for each, figure in theirs["shares"].items()}
    assert {each: value for each, value in gaps.items() if value > MOST_GAP} == {}
