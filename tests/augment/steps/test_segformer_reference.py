"""The preset segformer beside a plain version of mmsegmentation's steps, in OpenCV and NumPy."""

import cv2
import numpy as np
import pytest

from augfeed_augment.recipes import load_recipe, override_recipe
from tests.augment.steps.helpers import positions
from tests.augment.steps.plane_helpers import PlaneServer
from tests.reference import share_gap

SIDE, DRAWS, MOST_GAP = 64, 6000, 0.04
BGR = (60, 110, 190)


def label_map(height, width):
    """One class fills most of it, so that many windows are turned down."""
    labels = np.zeros((height, width), np.uint8)
    labels[: height // 3, : width // 2], labels[height // 2 :, -width // 4 :] = 1, 2
    labels[-height // 4 :, : width // 3] = 255
    return labels


def is_balanced(window):
    counts = np.bincount(window.ravel(), minlength=256)[:255]
    return np.count_nonzero(counts) > 1 and counts.max() / counts.sum() < 0.75


def measures(window, width, left, top, flipped):
    counts = np.bincount(window.ravel(), minlength=256) / SIDE**2
    shares = {"share_0": counts[0], "share_1": counts[1], "share_2": counts[2], "labelled": counts[:3].sum()}
    return shares | {
        "width": width,
        "left": left,
        "top": top,
        "flipped": flipped,
        "balanced": is_balanced(window),
    }


def plain_geometry(labels, rng):
    ratio = rng.uniform(0.5, 2)
    factor = min(int(4 * SIDE * ratio) / max(labels.shape), int(SIDE * ratio) / min(labels.shape))
    height, width = (int(side * factor + 0.5) for side in labels.shape)
    labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    for _ in range(11):
        top, left = rng.integers(max(height - SIDE, 0) + 1), rng.integers(max(width - SIDE, 0) + 1)
        if is_balanced(window := labels[top : top + SIDE, left : left + SIDE]):
            break
    return measures(window, width, left, top, rng.random() < 0.5)


def plain_colour(rng):
    def changed(values, factor=1.0, added=0.0):
        return np.clip(values.astype(np.float32) * factor + added, 0, 255).astype(np.uint8)

    def contrast(image):
        return changed(image, rng.uniform(0.5, 1.5)) if rng.integers(2) else image

    image, contrast_first = np.uint8([[BGR]]), rng.integers(2)
    image = changed(image, added=rng.uniform(-32, 32)) if rng.integers(2) else image
    image = contrast(image) if contrast_first else image
    if rng.integers(2):
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
        hsv[..., 1] = changed(hsv[..., 1], rng.uniform(0.5, 1.5))
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
    if rng.integers(2):
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
        hsv[..., 0] = (hsv[..., 0].astype(int) + rng.integers(-18, 18)) % 180
        image = cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)
    return (image if contrast_first else contrast(image))[0, 0]


def serve(labels, side):
    recipe = override_recipe(load_recipe("segformer"), {"size": side})
    image = np.full((*labels.shape, 3), BGR, np.uint8)
    return PlaneServer(recipe, [image], {"semantic": [labels]}).serve(positions(DRAWS))


def gap(ours, theirs, slack=1e-5):
    return share_gap(
        np.float64(ours), np.quantile(np.float64(theirs), np.linspace(0, 1, 101), method="lower"), slack
    )


@pytest.mark.parametrize("size", [(60, 80), (150, 30)], ids=["wide", "capped"])
def test_sizes_windows_and_flips_are_distributed_alike(size):
    labels, rng, ours = label_map(*size), np.random.default_rng(0), []
    plan, served = serve(labels, SIDE)
    for ((a, _, x), (_, d, y)), (window,) in zip(plan.labels["to_source"], served["semantic"], strict=True):
        width = round(size[1] / abs(a))
        left = round((x + 0.5) / abs(a) - 0.5) if a > 0 else round((x + 0.5) / -a + 0.5) - min(width, SIDE)
        ours.append(measures(window, width, left, round((y + 0.5) / d - 0.5), a < 0))
    theirs = [plain_geometry(labels, rng) for _ in range(DRAWS)]
    gaps = {name: gap(*([row[name] for row in rows] for rows in (ours, theirs))) for name in ours[0]}
    assert {name: value for name, value in gaps.items() if value > MOST_GAP} == {}


def test_colours_are_distributed_alike():
    ours = np.array(serve(label_map(8, 8), 4)[1]["images"])[:, :, 0, 0]
    rng = np.random.default_rng(0)
    theirs = np.array([plain_colour(rng) for _ in range(DRAWS)])
    # Differences between channels show hue and saturation, whatever the brightness.
    mixes = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, -1, 0], [0, -1, 1], [-1, 0, 1]])
    # One level of slack, which `share_gap` takes as absolute below 1.
    gaps = [gap(ours @ mix / 256, theirs @ mix / 256, 1 / 256) for mix in mixes]
    assert max(gaps) <= MOST_GAP
