"""Painted shapes stay under their boxes, masks and keypoints, through random lists of steps."""

import copy

import cv2
import numpy as np
import pytest

from augfeed_augment.program import Points
from augfeed_augment.recipes import RecipeError
from tests.augment.steps.helpers import (
    Server,
    bitmap,
    boxes_in_pixels,
    difference,
    masks_of,
    photo,
    polygon_masks,
    positions,
    recipe_of,
)

SIZES, COPIES, SAMPLES = [(48, 64), (71, 40), (50, 50)], 100, 4
# Each source has three instances, in 0..1. The first fills its box, and the last is given as run lengths.
SHAPES = [
    np.array([[0.1, 0.15], [0.55, 0.15], [0.55, 0.6], [0.1, 0.6]]),
    np.array([[0.3, 0.95], [0.45, 0.3], [1, 0.35], [0.95, 0.7], [0.65, 0.6], [0.7, 1]]),
    np.array([[0, 0.5], [0.5, 0.7], [0.9, 0.05], [0.2, 0]]),
]
POINTS = np.array([[0.5, 0.2], [0.2, 0.7], [0.85, 0.8]])  # a nose, and a left and a right foot
GEOMETRY = {
    "flip": {},
    "vertical_flip": {},
    "quarter_turn": {},
    "resize": {"size": [70, 45]},
    "letterbox": {"size": [50, 66], "centred": True},
    "short_side": {"sides": [40, 75], "cap": 90},
    "scale_jitter": {"low": 0.6, "high": 1.6},
    "multi_scale": {"multiple": 8},
    "zoom_out": {"high": 1.6},
    "pad": {"multiple": 16, "fill": 0, "centred_y": True},
    "iou_crop": {"low": 0.5},
    "size_crop": {"low": 30, "high": 60},
    "fixed_crop": {"size": [56, 44]},
    "affine": {"degrees": 180, "shear": 15, "low": 0.7},
    "sanitize": {"min_side": 5},
}
COLOUR = [
    "brightness",
    "contrast",
    "saturation",
    "hue",
    "shuffle_channels",
    "distort",
    "hsv_shift",
    "gamma",
    "jitter",
    "noise",
    "eraser",
]
COLOUR_FIELDS = {"gamma": {"low": 0.7, "high": 1.4}, "jitter": {"contrast": 0.4, "hue": 0.1}}


def random_steps(rng, most=5, depth=0):
    steps = []
    for kind in rng.choice(
        [*GEOMETRY, *["mosaic", "mixup", "one_of"] * (depth < 1)], rng.integers(1, most + 1)
    ):
        settings = copy.deepcopy(GEOMETRY.get(kind, {})) | {"p": float(rng.choice([0.6, 1]))}
        if kind == "one_of":
            settings["choices"] = [{"steps": random_steps(rng, 2, 1)} for _ in range(2)]
        elif kind not in GEOMETRY:
            settings["partner"] = random_steps(rng, 2, 1)
        steps.append({str(kind): settings})
    return steps


def random_recipe(seed):
    rng = np.random.default_rng(seed)
    while True:
        try:
            return (steps := random_steps(rng)), recipe_of(*steps, size=60)
        except RecipeError as error:
            if "rotates what" not in str(error):
                raise


def painted(size):
    """A channel for each shape: white well inside, black well outside, and grey on its outline."""
    image = np.dstack([bitmap(shape, size) for shape in SHAPES]).astype(np.uint8)
    near = np.ones((3, 3))
    return cv2.erode(image, near, borderValue=0) * np.uint8(127) + cv2.dilate(image, near) * np.uint8(128)


def ramps(size):
    """Blue is x and green is y, in 0..255 across the source."""
    y, x = (np.indices(size) + 0.5) / np.reshape(size, (2, 1, 1))
    return np.rint(np.dstack([x, y, x * 0 + 1]) * 255).astype(np.uint8)


@pytest.fixture(scope="module")
def scene():
    """The images, three ways, and the arguments that annotate them."""
    kinds = [[make(size) for size in SIZES] * COPIES for make in (painted, ramps, lambda size: photo(*size))]
    boxes = [
        [np.ravel([shape.min(0), shape.max(0)] * np.array(size[::-1])) for shape in SHAPES] for size in SIZES
    ]
    bitmaps = [each for size in SIZES for each in (None, None, bitmap(SHAPES[2], size))]
    masks = polygon_masks([[SHAPES[0]], [SHAPES[1]], []] * len(SIZES) * COPIES, bitmaps * COPIES)
    points = np.tile(np.c_[POINTS, [2, 2, 1]].astype(np.float32), (len(bitmaps) * COPIES, 1, 1))
    more = {"masks": lambda: masks, "keypoints": lambda: Points(points, np.array([0, 2, 1]))}
    return kinds, {"boxes": boxes * COPIES, "kinds": ["masks", "keypoints"], **more}


def alone(server, images, source, sample, gpu):
    """A sample in which every other source is black."""
    blacks = [np.zeros_like(image) for image in images[: len(SIZES)]] * COPIES
    server.images = [*blacks[:source], images[source], *blacks[source + 1 :]]
    return server.serve(positions(1, start=sample), gpu)[1][0].astype(float)


def check_shape(share, gain, box, mask):
    inside, outside = (share > 0.9) & (gain > 0), (share < 0.02) | (gain == 0)
    assert mask[inside].all()
    assert not mask[outside].any()
    rows, columns = mask.nonzero()
    assert ((columns > box[0] - 1.5) & (columns < box[2] + 0.5)).all()
    assert ((rows > box[1] - 1.5) & (rows < box[3] + 0.5)).all()


def check_keypoints(ramp, points):
    shown = points[:, 2] > 0
    assert not points[~shown].any()
    spots = np.minimum(points[:, :2] * ramp.shape[1::-1], np.array(ramp.shape[1::-1]) - 1).astype(int)
    for row in shown.nonzero()[0]:
        if (pixel := ramp[spots[row, 1], spots[row, 0]])[2]:
            distances = np.abs(POINTS - pixel[:2] / pixel[2]).max(axis=1)
            assert (distances[1:] if row else distances[:1]).min() < 0.09
            assert points[row, 2] == (2, 2, 1)[distances.argmin()]
    if shown.all():  # left stays on the same side of the nose
        assert np.linalg.det(points[1:, :2] - points[0, :2]) * np.linalg.det(POINTS[1:] - POINTS[0]) > 0


@pytest.mark.parametrize("seed", range(60))
def test_shapes_stay_under_their_labels(gpu, scene, seed):
    ((shapes, coordinates, _), annotations), (steps, recipe) = scene, random_recipe(seed)
    server = Server(recipe, shapes, **annotations)
    plan = server.plan(positions(SAMPLES))
    labels, masks, boxes = plan.labels, list(masks_of(plan)), boxes_in_pixels(plan)
    for sample, sources in enumerate(plan.draws["plans.sources"].tolist()):
        for source in (each for each in sources if each >= 0 and sources.count(each) == 1):
            picture, ramp = (alone(server, each, source, sample, gpu) for each in (shapes, coordinates))
            rows = np.flatnonzero((labels["box_image"] == sample) & (labels["box_source"] == source))
            shares, channels = picture / np.maximum(ramp[..., 2:], 1), (labels["labels"][rows] - 1) % 3
            for row, channel in zip(rows, channels, strict=True):
                check_shape(shares[..., channel], ramp[..., 2], boxes[row], masks[row])
                check_keypoints(ramp, labels["keypoints"][row])
                if channel == 0 and "affine" not in str(steps) and masks[row].any():
                    x, y, width, height = cv2.boundingRect(masks[row].view(np.uint8))
                    assert boxes[row] == pytest.approx([x, y, x + width, y + height], abs=0.501)
            if "iou_crop" not in str(steps) and "sanitize" not in str(steps):
                assert set(channels) >= set((shares > 0.9).nonzero()[2])


@pytest.mark.parametrize("seed", range(60, 90))
def test_colour_steps_change_no_label_and_batches_no_sample(gpu, scene, seed):
    ((*_, photos), annotations), (steps, recipe) = scene, random_recipe(seed)
    rng, plain = np.random.default_rng(seed), Server(recipe, photos, **annotations).plan(positions(SAMPLES))
    for kind in rng.choice(COLOUR, 3):
        steps.insert(rng.integers(len(steps) + 1), {str(kind): COLOUR_FIELDS.get(kind, {})})
    server = Server(recipe_of(*steps, size=60), photos, **annotations)
    plan, pictures = server.serve(positions(SAMPLES), gpu)
    assert all(np.array_equal(plan.labels[name], plain.labels[name]) for name in plain.labels)
    for sample, picture in enumerate(pictures):
        [single] = server.serve(positions(1, start=sample))[1]
        assert difference(picture, single).mean() <= (0.1 if gpu else 0)
