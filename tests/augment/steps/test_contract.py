"""Every kind of label through every geometric step, on both devices.

A picture's colours say which source a pixel shows, and where in it. Each kind is held against that, by how it
moves. So a new row of LABEL_KINDS is tested with no change here, and a new step has to be listed.
"""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed_augment.labels import FLOW, LABEL_KINDS, PLANE_OF, RIGHT_DISPARITY, field_kind
from augfeed_augment.program import Points, Values
from augfeed_augment.recipes import RecipeError
from augfeed_protos.v1.steps_pb2 import Step
from tests.augment.steps.helpers import masks_of, polygon_masks, positions, recipe_of
from tests.augment.steps.pair_helpers import Pair, PairServer, pair_recipe
from tests.augment.steps.plane_helpers import PlaneServer
from tests.augment.steps.test_properties import COLOUR, GEOMETRY

KINDS = [*LABEL_KINDS.values(), field_kind("track_id")]
SAMPLES, SIZES = 8, np.array([(9, 12), (12, 9)])
SOURCES = 120  # of those two sizes in turn, so that a sample seldom shows one twice
LEVELS, RED = 20, 2  # of blue and green for each source pixel, and of red for each source
# The sources are so small that a byte can number all their pixels. Enlarged, they show fractions of a pixel.
ENLARGE = {"short_side": {"name": "enlarge", "sides": 54, "filter": "LINEAR"}}
PASTE = {"share": 1, "max_cover": 1}
SETTINGS = GEOMETRY | {
    "iou_crop": {"low": 0.5, "thresholds": [0.1]},
    "rotate": {"degrees": 180},
    "mosaic": {"then": [{"rotate": {}}]},
    "mixup": {"low": 1, "high": 1, "same_steps": True},
    "cutmix": {"same_steps": True, "min_visibility": 0.01},
    "copy_paste": {"same_steps": True, **PASTE},
    "mirror_paste": PASTE,
    "one_of": {"choices": [{"steps": [{"flip": {}}]}, {"steps": [{"affine": {"perspective": 0.004}}]}]},
    "scale": {"size": 8},
    "pair_crop": {"size": [40, 30]},
}
# One object, in 0..1 of its source: a rectangle, and four points inside it, clockwise.
BOX = np.array([0.15, 0.2, 0.45, 0.55])
CORNERS = BOX[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)
POINTS = np.array([[0.3, 0.25], [0.4, 0.35], [0.3, 0.5], [0.2, 0.4]])
LEFT_AND_RIGHT = np.array([0, 3, 2, 1])
SLACK = 0.04  # of a source: an output pixel, and the rounding of its colour
FOR_PAIRS = ("scale", "pair_crop")


def size_of(source):
    return SIZES[source % 2]


def picture(source):
    y, x = np.indices(size_of(source))
    return np.dstack([x * LEVELS, y * LEVELS, np.full_like(x, RED * (source + 1))]).astype(np.uint8)


def numbers(source):
    """From 1, over the pixels of both sizes."""
    return 1 + source % 2 * SIZES[0].prod() + np.arange(SIZES[0].prod()).reshape(size_of(source))


class Seen(NamedTuple):
    """What a served picture shows."""

    sources: np.ndarray  # (h, w), with -1 for padding
    places: np.ndarray  # (h, w, 2): x and y, where whole numbers are the centres of source pixels

    @staticmethod
    def of(image):
        return Seen(image[..., 2].astype(int) // RED - 1, image[..., :2] / LEVELS)

    def shares(self, source):
        """The places in 0..1 of this source, and NaN where it does not show."""
        return np.where(
            self.sources[..., None] == source, (self.places + 0.5) / size_of(source)[::-1], np.nan
        )

    def under(self, points, source):
        """Those at these points, which are in 0..1 of the output."""
        x, y = np.floor(points.clip(0, 0.9999) * self.sources.shape[::-1]).astype(int).T
        return np.where(
            ((points >= 0) & (points < 1)).all(axis=1)[:, None], self.shares(source)[y, x], np.nan
        )


def depth_in_box(shares):
    return np.minimum(shares - BOX[:2], BOX[2:] - shares).min(axis=-1)


def column_of(kind):
    if kind.moves == "masks":
        return polygon_masks([[CORNERS]] * SOURCES)
    if kind.moves == "kept":
        return Values(np.arange(SOURCES).astype(kind.dtype) + 7)
    points = np.c_[POINTS, [2] * 4] if kind.has_sides else POINTS if kind.moves == "points" else CORNERS
    return Points(np.float32([points] * SOURCES), LEFT_AND_RIGHT)


@pytest.fixture(scope="module")
def dataset():
    """The arguments of a server whose dataset has every kind."""
    return {
        "images": [picture(source) for source in range(SOURCES)],
        "planes": {
            kind.name: [numbers(source).astype(kind.dtype) for source in range(SOURCES)]
            for kind in KINDS
            if kind.moves == "nearest"
        },
        "boxes": [BOX * size_of(source)[[1, 0, 1, 0]] for source in range(SOURCES)],
        "columns": {kind.name: column_of(kind) for kind in KINDS if kind.per == "box"},
    }


# Each of these gets the labels of one source's objects in one picture, and returns how much it could check.
def check_kept(values, seen, source):
    assert (values == source + 7).all()
    return len(values)


def check_points(objects, seen, source):
    checked = 0
    for points in objects:
        places, orders = seen.under(points[:, :2], source), [POINTS]
        if points.shape[1] == 3:
            shown, orders = points[:, 2] > 0, [POINTS, POINTS[LEFT_AND_RIGHT]]
            assert not points[~shown].any()
            if shown.all():  # they stay clockwise, since a mirror swaps left and right
                assert np.linalg.det(points[1:3, :2] - points[0, :2]) > 0
            places[~shown] = np.nan
        assert any(not (np.abs(places - order) > SLACK).any() for order in orders)
        checked += np.isfinite(places).sum()
    return checked


def check_masks(masks, seen, source):
    depths, covered = depth_in_box(seen.shares(source)), np.any(list(masks), axis=0)
    assert covered[depths > SLACK].all()
    assert not covered[depths < -SLACK].any()
    return (depths > SLACK).sum()


def check_corners(objects, seen, source):
    inside = depth_in_box(seen.shares(source)) > SLACK
    points = (np.argwhere(inside) + 0.5)[:, ::-1] / inside.shape[::-1]
    covered = np.zeros(len(points), bool)
    for corners in objects:
        sides, offsets = np.roll(corners, -1, axis=0) - corners, points[:, None] - corners
        turns = sides[:, 0] * offsets[..., 1] - sides[:, 1] * offsets[..., 0]
        covered |= (turns > -1e-6).all(axis=1) | (turns < 1e-6).all(axis=1)
        if ((corners > 0) & (corners < 1)).all():  # the rectangle round a cut box may reach past it
            # A fifth of the way to the centre, a corner lies 0.03 within the box.
            depths = depth_in_box(seen.under(0.8 * corners + 0.2 * corners.mean(axis=0), source))
            assert not (np.abs(depths - 0.03) > SLACK).any()
    assert covered.all()
    return len(points)


BOX_CHECKS = {"kept": check_kept, "points": check_points, "masks": check_masks, "corners": check_corners}


def check_box_kind(kind, plan, seen):
    labels, checked = plan.labels, 0
    values = list(masks_of(plan)) if kind.moves == "masks" else labels[kind.name]
    for sample, sources in enumerate(plan.draws["plans.sources"].tolist()):
        for source in (each for each in sources if sources.count(each) == 1):
            rows = np.flatnonzero((labels["box_image"] == sample) & (labels["box_source"] == source))
            if len(rows):
                checked += BOX_CHECKS[kind.moves](
                    np.array([values[row] for row in rows]), seen[sample], source
                )
    assert checked


def check_plane(kind, served, seen):
    for sample, own in enumerate(seen):
        (plane,), shows = served[kind.name][sample], own.sources >= 0
        assert plane.dtype == kind.dtype
        assert_array_equal(plane != kind.fill, shows)
        if kind.valid:
            assert_array_equal(served[kind.valid][sample][0], shows)
        assert np.isin(plane[shows], [numbers(0).flat, numbers(1).flat]).all()
        sizes, pixels = np.divmod(plane[shows].astype(int) - 1, SIZES[0].prod())
        assert_array_equal(sizes, own.sources[shows] % 2)
        y, x = np.divmod(pixels, SIZES[sizes, 1])
        assert_allclose(np.c_[x, y], own.places[shows], rtol=0, atol=0.5 + 1 / LEVELS)


def steps_of(name):
    return ENLARGE, {name: SETTINGS[name] | {"p": 1}}


def test_every_geometric_step_is_listed():
    assert SETTINGS.keys() == set(Step.DESCRIPTOR.fields_by_name) - {*COLOUR, "plugin"}


@pytest.mark.parametrize("step", [name for name in SETTINGS if name not in FOR_PAIRS])
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.moves != "vectors"], ids=lambda kind: kind.name
)
def test_labels_stay_on_their_pixels(gpu, dataset, kind, step):
    recipe = recipe_of(*steps_of(step), size=60)
    for task in ["detection", *(task for task, own in PLANE_OF.items() if own is kind)]:
        sources = (
            dataset if task == "detection" else {"images": dataset["images"], "planes": dataset["planes"]}
        )
        plan, served = PlaneServer(recipe, **sources, task=task, asked=[kind.name]).serve(
            positions(SAMPLES), gpu
        )
        seen = [Seen.of(image.transpose(1, 2, 0)) for image in served["images"]]
        if kind.per == "box":
            check_box_kind(kind, plan, seen)
        else:
            check_plane(kind, served, seen)


@pytest.mark.parametrize("step", SETTINGS)
@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind.moves == "vectors"], ids=lambda kind: kind.name
)
def test_vectors_stay_on_their_pixels_and_scale_with_them_or_are_refused(gpu, kind, step):
    """The right view's disparity is served once a flip has swapped the views."""
    steps = *steps_of(step), *[{"flip": {"name": "swap", "p": 1}}] * (kind is RIGHT_DISPARITY)
    try:
        recipe = pair_recipe(*steps, truth="FLOW" if kind is FLOW else "DISPARITY", size=60)
    except RecipeError as error:
        assert "cannot run on stereo or flow" in str(error)  # noqa: PT017
        return
    image, truth = picture(0), np.indices(SIZES[0], np.float32)[::-1][: kind.channels] + 1
    for served in PairServer(recipe, Pair(image, image, truth, truth + 20)).serve(SAMPLES, gpu):
        seen, factors = Seen.of(served.first), 1 / served.labels["to_source"].diagonal()[: kind.channels]
        assert_array_equal(served.valid, seen.sources == 0)
        values, expected = served.truth[:, served.valid].T / factors, seen.places[served.valid] + 1
        if kind is not FLOW:
            values, expected = np.abs(values), expected[:, :1] + 20 * (factors < 0)
        assert_allclose(values, expected, rtol=0, atol=1 / LEVELS)
