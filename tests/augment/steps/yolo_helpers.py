"""Measures the preset yolo as Ultralytics' figures were measured."""

import numpy as np

from augfeed_augment.recipes import load_recipe, override_recipe
from tests.augment.steps.helpers import Server, polygon_masks, positions

MOST_GAP = 0.06
# What the preset yolo has switched off.
SWITCHED_ON = {
    **{f"{step}.p": 0.5 for step in ("mirror_paste", "copy_paste", "mixup", "cutmix", "swap_channels")},
    **{"affine.degrees": 20, "affine.shear": 5, "affine.perspective": 0.002, "vertical_flip.p": 0.5},
}


def yolo(**override):
    """Partners come from the whole dataset, as Ultralytics' do under cache="ram"."""
    return override_recipe(load_recipe("yolo"), {"mosaic.partners": "uniform"} | override)


def server_of(recipe, images, boxes=None, polygons=None, **more):
    """Each image has `boxes` in pixels, or one polygon in 0..1 for each object."""
    if polygons is not None:
        masks = polygon_masks([[each] for own in polygons for each in own])
        more["masks"] = lambda: masks
        boxes = [
            [np.ravel([each.min(axis=0), each.max(axis=0)] * np.array(image.shape[1::-1])) for each in own]
            for image, own in zip(images, polygons, strict=True)
        ]
    return Server(recipe, images, boxes, **more)


def quantities(counts, boxes, means):
    """Of each sample's number of boxes, all boxes' centres and sizes, and each sample's mean R, G and B."""
    names = ("boxes_per_sample", "box_cx", "box_cy", "box_w", "box_h", "mean_r", "mean_g", "mean_b")
    return dict(zip(names, [counts, *np.transpose(boxes), *np.transpose(means)], strict=True))


def measure(server, samples, stride=4):
    counts, boxes, means = [], [], []
    for start in range(0, samples, 100):
        plan, pictures = server.serve(positions(100, start=start))
        corners = plan.labels["boxes"]
        counts += np.bincount(plan.labels["box_image"], minlength=100).tolist()
        boxes += [*np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])]
        means += [picture[::stride, ::stride].mean(axis=(0, 1))[::-1] for picture in pictures]
    return quantities(counts, boxes, means)
