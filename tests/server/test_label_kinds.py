"""New kinds of label, from files through a real feeder to a batch. own_kinds.py is all that adds them.

A scene is four fields of flat colour, each with its own number. So the picture shows where labels belong.
"""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from augfeed import FeedError, Loader, OptionError, local
from tests.feeders import augfeed, feed, take, write_yaml
from tests.harness import FeederProcess

PLUGIN = Path(__file__).with_name("own_kinds.py")
KINDS = ["serial", "diagonal", "regions", "relief"]
SIZES = [(60, 80), (72, 56), (64, 64), (48, 96)]
STEP, BLACK = 14, {"fill": 0}  # a field's grey is its number times STEP
RECIPES = {
    "padded": [{"flip": {"p": 0.5}}, {"vertical_flip": {"p": 0.5}}],
    "resized": [{"quarter_turn": {}}, {"resize": {"size": [150, 37]}}],
    "rotated": [{"affine": {"degrees": 40, **BLACK}}, {"flip": {"p": 0.5}}],
    "mosaic": [{"mosaic": {"size": 64, **BLACK}}, {"affine": {"degrees": 20, **BLACK}}, {"flip": {"p": 0.5}}],
    "tilted": [{"affine": {"perspective": 0.01, **BLACK}}, {"flip": {"p": 0.5}}],
    "plugged": [{"mosaic": {"size": 64, **BLACK}}, {"plugin": {"use": "upend", "p": 0.5, "max_size": 128}}],
}


def numbers_of(scene):
    height, width = SIZES[scene]
    return (
        (1 + 4 * scene + np.arange(4, dtype=np.uint8).reshape(2, 2))
        .repeat(height // 2, 0)
        .repeat(width // 2, 1)
    )


def write_scenes(root, suffix=".png", labelled=True):
    """Each field has a box in its middle, whose serial is the field's number, as are its regions."""
    root.mkdir()
    scenes = {}
    for scene, (height, width) in enumerate(SIZES):
        numbers = numbers_of(scene)
        cv2.imwrite(str(root / f"{scene}{suffix}"), np.dstack([numbers * STEP] * 3))
        corners = (
            [[x + 1, y + 1, x + 3, y + 3] for y in (0, 4) for x in (0, 4)] * np.array([width, height] * 2) / 8
        )
        own = scenes[f"{root.name}{scene}"] = {"image": f"{scene}{suffix}", "boxes": corners.tolist()}
        own["labels"], own["planes"] = {}, {}
        if labelled:
            indexed = Image.fromarray(numbers)
            indexed.putpalette(bytes(range(255, 0, -1)))
            indexed.save(root / f"{scene}-regions.png")
            np.save(root / f"{scene}.npy", numbers / np.float32(4))
            own["labels"] = {"serial": np.unique(numbers).tolist(), "diagonal": corners.tolist()}
            own["planes"] = {"regions": f"{scene}-regions.png", "relief": f"{scene}.npy"}
    (root / "scenes.own").write_text(json.dumps(scenes))
    return root


def recipe(name):
    return {"size": 96, "train": {"shuffle": False, "steps": RECIPES[name]}}


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    plain, scenes = write_yaml(root / "padded.yaml", recipe("padded")), write_scenes(root / "png")
    feeds = {name: feed(write_yaml(root / f"{name}.yaml", recipe(name)), scenes) for name in RECIPES}
    feeds["joined"] = feed(
        plain, write_scenes(root / "bare", labelled=False), write_scenes(root / "jpg", ".jpg")
    )
    return "--config", write_yaml(root / "feeds.yaml", {"feeds": feeds}), "--plugin", PLUGIN, "--workers", 2


@pytest.fixture(scope="module")
def own(arguments):
    with FeederProcess(*arguments) as process:
        yield process


def batches(feeder, name, labels=KINDS, count=4, **options):
    with Loader(
        feeder.address, feed=name, labels=labels, batch_size=4, dtype="uint8", timeout=120, **options
    ) as loader:
        return take(loader, count)


@pytest.mark.parametrize("name", RECIPES)
def test_planes_stay_on_their_pixels(own, name):
    for batch in batches(own, name):
        greys, regions = batch["images"][:, 0], batch["regions"]
        assert (regions.dtype, regions.shape) == (np.uint8, greys.shape)
        assert set(np.unique(regions).tolist()) <= {*range(1, 17), 255}
        # Where fields meet, the picture is blended.
        is_flat = np.array(
            [cv2.morphologyEx(each, cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0 for each in greys]
        )
        assert is_flat.mean() > 0.6
        assert_array_equal(regions[is_flat], np.where(greys, greys // STEP, 255)[is_flat])
        assert_array_equal(batch["has_relief"][:, 0], regions != 255, strict=True)
        assert_array_equal(batch["relief"][:, 0], np.where(regions == 255, 0, regions / 4))


def test_planes_are_exact_under_flips_and_padding(own):
    for batch in batches(own, "padded"):
        assert_array_equal(
            batch["regions"], np.where(batch["pixel_mask"], batch["images"][:, 0] // STEP, 255)
        )


@pytest.mark.parametrize("name", RECIPES)
def test_values_and_points_stay_with_their_boxes(own, name):
    checked = 0
    for batch in batches(own, name):
        assert_array_equal((batch["serial"] - 1) // 4, batch["box_source"])
        if name in ("padded", "resized"):
            assert_allclose(np.sort(batch["diagonal"], axis=1).reshape(-1, 4), batch["boxes"], atol=1e-6)
        extent = np.array(batch["images"].shape[:1:-1])
        for row, serial, ends in zip(batch["box_image"], batch["serial"], batch["diagonal"], strict=True):
            for x, y in np.floor(ends * extent).astype(int):
                if 0 <= x < extent[0] and 0 <= y < extent[1] and batch["regions"][row, y, x] != 255:
                    assert batch["images"][row, 0, y, x] == serial * STEP
                    checked += 1
    assert checked > 50


def assert_same(ours, theirs, names=None):
    for one, other in zip(ours, theirs, strict=True):
        for name in names or one:
            assert_array_equal(one[name], other[name], name, strict=True)


def test_the_cache_and_the_transport_change_nothing(own, arguments, serve):
    uncached = serve(*arguments, "--cache", 0)
    assert_same(batches(own, "mosaic"), batches(uncached, "mosaic", transport="grpc"))


def test_a_gpu_gives_the_same_labels(own, arguments, serve, cuda):
    on_gpu = serve(*arguments, "--device", cuda)
    for name in RECIPES:
        assert_same(batches(own, name), batches(on_gpu, name), [*KINDS, "has_relief"])
    (on_host,), (direct,) = (
        batches(own, "padded", count=1),
        batches(on_gpu, "padded", count=1, transport="cuda"),
    )
    assert_array_equal(direct["regions"].get(), on_host["regions"], strict=True)


def test_a_job_gets_only_the_kinds_that_it_asks_for_and_the_same_pictures(own):
    plain, one = batches(own, "joined", None), batches(own, "joined", ["relief"])
    assert one[0].keys() - plain[0].keys() == {"relief", "has_relief"}
    assert_same(plain, one)
    assert_same(one, batches(own, "joined"))


def test_a_dataset_without_a_kind_gives_its_fill(own):
    bare, labelled = batches(own, "joined", count=2, max_boxes=4)
    assert (bare["regions"] == 255).all()
    assert (bare["serial"] == -1).all()
    assert not bare["diagonal"].any()
    assert not bare["has_relief"].any()
    assert_array_equal(labelled["serial"], np.arange(1, 17).reshape(4, 4))
    assert_array_equal(labelled["regions"] != 255, labelled["pixel_mask"])


def test_a_kind_that_cannot_be_served_is_refused(own):
    with pytest.raises(FeedError, match="'colour', which is no kind of label: use keypoints, masks"):
        batches(own, "padded", ["colour"])
    with pytest.raises(FeedError, match="the dataset has no masks"):
        batches(own, "padded", ["masks"])
    with pytest.raises(OptionError, match="give a list of kinds of label"):
        batches(own, "padded", "regions")


def test_a_wrong_plane_stops_only_the_jobs_that_ask_for_it(tmp_path, serve):
    root = write_scenes(tmp_path / "scenes")
    cv2.imwrite(str(root / "1-regions.png"), np.zeros((5, 7), np.uint8))
    feeder = serve(root, "--recipe", write_yaml(tmp_path / "r.yaml", recipe("padded")), "--plugin", PLUGIN)
    assert batches(feeder, None, ["relief"], 1)[0]["has_relief"].any()
    with pytest.raises(FeedError, match=r"1-regions.png: its size is 7x5, but .*1.png is 56x72"):
        batches(feeder, None, ["regions"])
    assert "1-regions.png: its size is 7x5" in augfeed("check", root, "--plugin", PLUGIN).stdout


def test_a_private_feeder_shrinks_planes_with_their_pictures(tmp_path):
    root, options = write_scenes(tmp_path / "scenes"), {"options": {"max_side": 32}, "plugin": [str(PLUGIN)]}
    steps = {"train": {"shuffle": False, "steps": [{"flip": {"p": 1}}]}}
    with local(root, recipe=steps, labels=["regions"], batch_size=1, progress=False, **options) as loader:
        (regions,) = take(loader, 1)[0]["regions"]
    assert_array_equal(regions, np.kron([[2, 1], [4, 3]], np.ones((12, 16))))
