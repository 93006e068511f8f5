"""Painted shapes stay under their boxes, masks and keypoints, through random lists of steps."""

import copy

import cv2
import numpy as np
import pytest

from augfeed_augment.program import Points
from augfeed_augment.recipes import RecipeError, override_recipe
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
    "sanitize": {"min_side": 5, "min_visibility": 0.3, "max_aspect_ratio": 4},
    "long_side": {},
    "refit": {},
    "ratio_resize": {"low": 0.7, "high": 1.4},
    "random_crop": {"size": [44, 36]},
    "trim": {"left": 0.1, "bottom": 0.2},
}
JOINING, PASTING = ["mosaic", "mixup", "cutmix", "one_of"], ["copy_paste", "mirror_paste"]
COLOUR = [
    "brightness",
    "contrast",
    "saturation",
    "hue",
    "shuffle_channels",
    "distort",
    "photometric",
    "hsv_shift",
    "hsv_gain",
    "swap_channels",
    "gamma",
    "jitter",
    "noise",
    "eraser",
]
COLOUR_FIELDS = {"gamma": {"low": 0.7, "high": 1.4}, "jitter": {"contrast": 0.4, "hue": 0.1}}


def random_steps(rng, kinds, most=5, depth=0):
    steps = []
    for kind in rng.choice([*GEOMETRY, *kinds * (depth < 1)], rng.integers(1, most + 1)):
        settings = copy.deepcopy(GEOMETRY.get(kind, {})) | {"p": float(rng.choice([0.6, 1]))}
        if kind == "affine":
            settings["perspective"] = float(rng.choice([0, 0.006]))
        elif kind == "one_of":
            settings["choices"] = [{"steps": random_steps(rng, kinds, 2, 1)} for _ in range(2)]
        elif kind not in [*GEOMETRY, "mirror_paste"]:
            settings |= {"partner": random_steps(rng, kinds, 2, 1), "same_steps": bool(rng.integers(2))}
        steps.append({str(kind): settings})
    return steps


def random_recipe(seed, draw=lambda rng: random_steps(rng, JOINING)):
    rng = np.random.default_rng(seed)
    while True:
        try:
            return (steps := draw(rng)), recipe_of(*steps, size=60)
        except RecipeError as error:
            if "rotates what" not in str(error) and "images in one sample" not in str(error):
                raise


def drops_boxes(steps):
    return any(kind in str(steps) for kind in ("iou_crop", "sanitize", "cutmix"))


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
            if not drops_boxes(steps):
                assert set(channels) >= set((shares > 0.9).nonzero()[2])


def steps_around_a_paste(rng):
    while drops_boxes(after := random_steps(rng, [], 3)):
        pass
    paste = {str(rng.choice(PASTING)): {"name": "paste", "share": 0.7, "max_cover": 0.9}}
    return [*random_steps(rng, ["mosaic"] * 4, 2), paste, *after]


@pytest.mark.parametrize("seed", range(30))
def test_pasted_objects_show_under_their_masks_and_nowhere_else(gpu, scene, seed):
    ((shapes, _, _), annotations), (_, recipe) = scene, random_recipe(seed, steps_around_a_paste)
    plan, pictures = Server(recipe, shapes, **annotations).serve(positions(SAMPLES), gpu)
    without = Server(override_recipe(recipe, {"paste.share": 0}), shapes, **annotations)
    plain, plain_pictures = without.serve(positions(SAMPLES), gpu)
    masks, channels = list(masks_of(plan)), (plan.labels["labels"] - 1) % 3
    for sample, (picture, covered) in enumerate(zip(pictures, plain_pictures, strict=True)):
        own = np.count_nonzero(plain.labels["box_image"] == sample)
        hidden = np.zeros(picture.shape[:2], bool)
        for row in np.flatnonzero(plan.labels["box_image"] == sample)[own:][::-1]:
            assert (picture[masks[row] & ~hidden, channels[row]] > 5).all()
            hidden |= masks[row]
        assert np.array_equal(picture[~hidden], covered[~hidden])


@pytest.mark.parametrize("seed", range(60, 90))
def test_colour_steps_change_no_label_and_batches_no_sample(gpu, scene, seed):
    (*_, photos), annotations = scene
    steps, recipe = random_recipe(seed, lambda rng: random_steps(rng, JOINING + PASTING))
    rng, plain = np.random.default_rng(seed), Server(recipe, photos, **annotations).plan(positions(SAMPLES))
    for kind in rng.choice(COLOUR, 3):
        steps.insert(rng.integers(len(steps) + 1), {str(kind): COLOUR_FIELDS.get(kind, {})})
    server = Server(recipe_of(*steps, size=60), photos, **annotations)
    plan, pictures = server.serve(positions(SAMPLES), gpu)
    np.testing.assert_equal(plan.labels, plain.labels)
    for sample, picture in enumerate(pictures):
        [single] = server.serve(positions(1, start=sample))[1]
        assert difference(picture, single).mean() <= (0.1 if gpu else 0)
