"""Oriented boxes, from DOTA's text through a real feeder to a batch, a report and a picture."""

import base64
import json
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed import FeedError, Loader
from augfeed_server.drawing.labels import class_colour
from tests.augment.steps.test_oriented import bounds, depths
from tests.feeders import augfeed, feed, take, write_yaml
from tests.harness import FeederProcess, eventually
from tests.server.monitoring.helpers import get

PLUGIN = Path(__file__).parents[1] / "augment/steps/own_steps.py"
SHIP, SIZES = np.array([[42, 14], [90, 50], [78, 66], [30, 30]]), [(80, 120), (100, 96)]
EVERY_STEP = {"affine.degrees": 180, "affine.shear": 5, "affine.perspective": 0.001, "size": 96}
EVERY_STEP |= {f"{name}.p": 0.5 for name in ("mirror_paste", "copy_paste", "cutmix", "vertical_flip")}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each picture is black, with one white ship."""
    root = tmp_path_factory.mktemp("dota")
    for split in ("train", "val"):
        for folder in ("images", "labelTxt"):
            (root / "set" / split / folder).mkdir(parents=True)
        for number, size in enumerate(SIZES):
            image = cv2.fillConvexPoly(np.zeros((*size, 3), np.uint8), 2 * SHIP - 1, (255,) * 3, shift=1)
            cv2.imwrite(str(root / f"set/{split}/images/{split}{number}.png"), image)
            (root / f"set/{split}/labelTxt/{split}{number}.txt").write_text(
                f"{' '.join(map(str, SHIP.flat))} ship 0\n"
            )
    steps = {"mirror": {"flip": {"p": 1}}, "unaware": {"plugin": {"use": "cut_left", "max_size": 120}}}
    steps["cropped"] = {"plugin": {"use": "cut_turned", "max_size": 120}}
    feeds = {"yolo": feed("yolo", root / "set")}
    for name, step in steps.items():
        recipe = {"train": {"shuffle": False, "steps": [step]}, "test": {"steps": [{"flip": {"p": 0}}]}}
        feeds[name] = feed(write_yaml(root / f"{name}.yaml", recipe), root / "set")
    write_yaml(root / "feeds.yaml", {"feeds": feeds})
    return root


@pytest.fixture(scope="module")
def own(root):
    with FeederProcess("--config", root / "feeds.yaml", "--plugin", PLUGIN, "--workers", 1) as process:
        yield process


def loader_of(feeder, name, **options):
    return Loader(
        feeder.address, feed=name, **{"oriented_boxes": True, "batch_size": 2, "timeout": 300, **options}
    )


def batches(feeder, name, count=1, **options):
    with loader_of(feeder, name, dtype="uint8", **options) as loader:
        return take(loader, count)


def in_pixels(batch, name):
    return batch[name].reshape(len(batch[name]), -1, 2) * batch["images"].shape[:1:-1]


def test_they_are_in_the_units_of_boxes_in_a_padded_batch(own):
    (batch,) = batches(own, "mirror")
    expected = [SHIP * [-1, 1] + [width, 0] for _, width in SIZES]
    assert (batch["oriented_boxes"].dtype, batch["images"].shape[2:]) == (np.float32, (100, 120))
    assert_allclose(in_pixels(batch, "oriented_boxes"), expected, atol=1e-3)
    assert_allclose(in_pixels(batch, "boxes").reshape(-1, 4), [*map(bounds, expected)], atol=1e-3)
    (fixed,) = batches(own, "mirror", max_boxes=3)
    assert_array_equal(fixed["oriented_boxes"][fixed["box_valid"]], batch["oriented_boxes"])


def test_validation_has_them_and_only_a_job_without_them_is_told_of_bounds(own):
    with loader_of(own, "mirror") as loader, loader.validation() as valid:
        assert_allclose(in_pixels(take(valid, 1)[0], "oriented_boxes"), [SHIP] * 2, atol=1e-3)
        assert "rotated-box" not in [problem.code for problem in (*loader.problems, *valid.problems)]
    with loader_of(own, "mirror", oriented_boxes=False) as loader:
        assert "oriented_boxes" not in take(loader, 1)[0]
        assert [problem.code for problem in loader.problems] == ["rotated-box"]


def test_under_every_step_of_yolo_their_middles_are_white(own):
    middles = []
    for batch in batches(own, "yolo", 8, override=EVERY_STEP | {"hsv_gain": None}):
        points = np.indices((96, 96))[::-1].reshape(2, -1).T + 0.5
        shapes = in_pixels(batch, "oriented_boxes"), in_pixels(batch, "boxes")
        for row, corners, (low, high) in zip(batch["box_image"], *shapes, strict=True):
            assert (corners.min(axis=0) < low + 0.02).all()
            assert (corners.max(axis=0) > high - 0.02).all()
            inside = np.hstack([depths(corners, points), points - low, high - points]).min(axis=1) > 2
            middles += (batch["images"][row, 0].ravel()[inside] > 200).tolist()
    assert len(middles) > 5000
    assert np.mean(middles) > 0.95


def test_a_gpu_gives_the_same(own, root, serve, cuda):
    on_gpu = serve("--config", root / "feeds.yaml", "--plugin", PLUGIN, "--workers", 1, "--device", cuda)
    for name, override in (("yolo", EVERY_STEP), ("cropped", None)):
        both = (batches(each, name, 3, override=override) for each in (own, on_gpu))
        for ours, theirs in zip(*both, strict=True):
            assert len(ours["boxes"])
            for key in ("oriented_boxes", "boxes", "box_image"):
                assert_array_equal(ours[key], theirs[key], strict=True)
    (direct,), (on_host,) = batches(on_gpu, "mirror", transport="cuda"), batches(own, "mirror")
    assert_array_equal(direct["oriented_boxes"].get(), on_host["oriented_boxes"], strict=True)


def test_they_are_cut_after_a_pixel_step(own):
    """It cuts at x = 54, which the upper side meets a quarter of the way along."""
    (batch,) = batches(own, "cropped")
    assert_allclose(
        in_pixels(batch, "oriented_boxes"), [[[0, 23], [36, 50], [24, 66], [-12, 39]]] * 2, atol=1e-3
    )
    assert_allclose(in_pixels(batch, "boxes"), [[[0, 23], [36, 66]]] * 2, atol=1e-3)


def test_a_pixel_step_that_leaves_them_behind_is_refused(own):
    with pytest.raises(FeedError, match=r"cut_left moved a box without its corners: move sample.box_labels"):
        batches(own, "unaware")


def test_check_counts_them(root):
    report = json.loads(augfeed("check", root / "set", "--json").stdout)
    assert (report["oriented_boxes"], [problem["code"] for problem in report["problems"]]) == (
        2,
        ["rotated-box"],
    )


def test_the_status_page_draws_them(own):
    ask = partial(get, own.metrics_url, "/samples.json?feed=mirror", Authorization=f"Bearer {own.token}")
    eventually(lambda: own.metric("augfeed_jobs") == 0)  # or it would draw under another test's choices
    # From the same answer, as a further request may start a new drawing.
    sample = json.loads(eventually(lambda: (answer := ask())[0] == 200 and answer[1]))["samples"][0]
    for part in ("source", "served"):
        jpeg = base64.b64decode(sample[part][0]["url"].partition(",")[2])
        image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[
            :, :: -1 if part == "served" else 1
        ]
        # The ship is white and all else black, so only a line has colour. These are its long sides' middles.
        for x, y in ((66, 32), (54, 48)):
            near = image[y - 2 : y + 3, x - 2 : x + 3].reshape(-1, 3).astype(int)
            assert (near[:, 0] - near[:, 2]).max() > np.subtract(*class_colour(1)[::2]) / 8 > 10
