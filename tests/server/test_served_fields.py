"""Fields and `box_index`, from a file through a real feeder to a batch.

Each object has a grey of its own, and a track id that tells its picture and its place there.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed import FeedError, Loader
from tests.feeders import augfeed, feed, take, write_yaml
from tests.harness import FeederProcess
from tests.server.datasets import conversions
from tests.server.datasets.helpers import encoded, png, write, write_image
from tests.server.field_steps import FIRST_ID

RECIPES = {
    "plain": [{"flip": {"p": 0.5}}],
    "mosaic": [{"mosaic": {"size": 48}}, {"affine": {"degrees": 10}}, {"flip": {"p": 0.5}}],
    "pasted": [{"copy_paste": {"p": 1, "share": 1, "max_cover": 1}}, {"mirror_paste": {"max_cover": 1}}],
    "plugged": [
        {"mosaic": {"size": 48}},
        {"flip": {"p": 0.5}},
        {"plugin": {"use": "drop_first"}},
        {"plugin": {"use": "double_weights"}},
    ],
    "added": [{"plugin": {"use": "add_box"}}],
}
CLASSES = np.arange(4, dtype=np.uint8).reshape(2, 2).repeat(20, 0).repeat(40, 1)
FIELDS = ["track_id", "weight"]


def grey(source, index):
    return 20 + 15 * (3 * source + index)


def weight(source, index):
    return np.where(index == 2, np.nan, source + index / 10)


def write_objects(root, *, with_fields=True):
    pictures = []
    for source in range(4):
        image, more = np.zeros((48, 64, 3), np.uint8), []
        boxes = [("thing", x, 6 + source, x + 16, 38 + source) for x in (4, 24, 44)]
        for index, (_, x0, y0, x1, y1) in enumerate(boxes):
            image[y0:y1, x0:x1] = grey(source, index)
            own = {"segmentation": [[x0, y0, x1, y0, x1, y1, x0, y1]]}
            own["keypoints"] = [x0 + 8, 24, 2, x0 + 2, 24, 2, x1 - 2, 24, 2]
            if with_fields:
                own |= {"track_id": FIRST_ID + 10 * source + index, "ids": index, "colour": "red"}
                own["weight"] = float(weight(source, index))
            more.append(own)
        pictures.append(conversions.Picture(f"{root.name}{source}", encoded(image), 48, 64, boxes, more))
    conversions.coco(root, pictures)
    return root


def write_turned(root):
    """CVAT turns clockwise, so the first box's highest corner is its left one."""
    write_image(root / "a.png")
    boxes = "".join(conversions.cvat_box("thing", 20, 15, 60, 25, f'rotation="{turn}"') for turn in (20, 160))
    write(root / "annotations.xml", f'<annotations><image name="a.png">{boxes}</image></annotations>')
    return root


def write_semantic(root):
    write_image(root / "images/a.png")
    write(root / "masks/a.png", png(CLASSES))
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_objects(tmp_path_factory.mktemp("fields") / "own")


@pytest.fixture(scope="module")
def arguments(root):
    recipes = {
        name: write_yaml(
            root.parent / f"{name}.yaml", {"size": 64, "train": {"shuffle": False, "steps": steps}}
        )
        for name, steps in RECIPES.items()
    }
    feeds = {name: feed(recipe, root) for name, recipe in recipes.items()}
    feeds["joined"] = feed(recipes["plain"], root, write_objects(root.parent / "bare", with_fields=False))
    for name, dataset in [("keep_steep", write_turned), ("paint_classes", write_semantic)]:
        recipe = write_yaml(root.parent / f"{name}.yaml", {"train": {"steps": [{"plugin": {"use": name}}]}})
        feeds[name] = feed(recipe, dataset(root.parent / name))
    config = write_yaml(root.parent / "feeds.yaml", {"feeds": feeds})
    return "--config", config, "--plugin", Path(__file__).with_name("field_steps.py"), "--workers", 1


@pytest.fixture(scope="module")
def own(arguments):
    with FeederProcess(*arguments) as process:
        yield process


def loader_of(feeder, name, fields=FIELDS, **options):
    return Loader(
        feeder.address, feed=name, fields=fields, batch_size=4, dtype="uint8", timeout=120, **options
    )


def batches(feeder, name, fields=FIELDS, count=3, **options):
    with loader_of(feeder, name, fields, **options) as loader:
        return take(loader, count)


def assert_belong(batch, factor=1):
    sources, places = batch["box_source"], batch["box_index"]
    assert places.dtype == np.int64
    assert_array_equal(batch["track_id"], FIRST_ID + 10 * sources + places, strict=True)
    assert_array_equal(batch["weight"], factor * weight(sources, places), strict=True)


@pytest.mark.parametrize("name", ["plain", "mosaic"])
def test_fields_and_places_are_those_of_the_object_in_the_box(own, name):
    checked = 0
    for batch in batches(own, name):
        assert_belong(batch)
        corners = batch["boxes"].reshape(-1, 2, 2) * batch["images"].shape[:1:-1]
        is_large = np.ptp(corners, axis=1).min(axis=1) > 10
        x, y = corners.mean(axis=1).astype(int).T
        shown = batch["images"][batch["box_image"], 0, y, x]
        assert_array_equal(shown[is_large], grey(batch["box_source"], batch["box_index"])[is_large])
        checked += is_large.sum()
    assert checked > 20


def test_fields_follow_pasted_objects(own):
    served = batches(own, "pasted", masks=True)
    for batch in served:
        assert_belong(batch)
    assert any((batch["box_source"] != batch["ids"][batch["box_image"]]).any() for batch in served)


def test_fixed_shapes_and_a_dataset_without_the_fields(own):
    with loader_of(own, "joined", max_boxes=2, transport="grpc") as loader:
        (labelled, bare), problems = take(loader, 2), loader.problems
    assert_belong(labelled)
    assert labelled["box_index"].tolist() == bare["box_index"].tolist() == [[0, 1]] * 4
    assert bare["track_id"].tolist() == [[-1, -1]] * 4
    assert np.isnan(bare["weight"]).all()
    assert [(each.code, each.count) for each in problems] == [("missing-label", 12 + 16)]


def test_a_job_without_fields_gets_the_same_samples_and_the_feeds_fingerprint(own):
    with loader_of(own, "mosaic", None) as plain, loader_of(own, "mosaic", []) as empty:
        (without,), state = take(plain, 1), plain.state_dict()
        assert empty.state_dict()["fingerprint"] == state["fingerprint"]
        assert not state.get("choices")
    with loader_of(own, "mosaic") as loader:
        (batch,) = take(loader, 1)
        with pytest.raises(FeedError, match=r"fields is None in the state and \['track_id', 'weight'\] here"):
            loader.load_state_dict(state)
    assert batch.keys() - without.keys() == set(FIELDS)
    for name, array in without.items():
        assert_array_equal(batch[name], array)


def test_a_field_can_have_another_key_which_validation_keeps(own):
    fields = {"place": "ids", "track": "track_id"}
    recipe = {phase: {"steps": RECIPES["plain"]} for phase in ("train", "test")}
    with loader_of(own, "plain", fields, subset=":2", recipe=recipe) as train, train.validation() as valid:
        (batch,) = valid
    assert (batch["ids"].tolist(), batch["place"].tolist()) == ([2, 3], [0, 1, 2] * 2)
    assert (batch["track"] - FIRST_ID).tolist() == [20, 21, 22, 30, 31, 32]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fields": "track_id"}, "give a list"),
        ({"fields": [""]}, "give a list"),
        ({"fields": ["track"]}, "has the field 'track': their numeric fields are id, .*track_id"),
        ({"fields": ["colour"]}, "its 'colour' is 'red', not a number"),
        ({"fields": ["ids"]}, "'ids', which is a key of a batch already: .*{'my_ids': 'ids'}"),
        ({"fields": {"masks": "weight"}}, "a key of a batch already"),
        ({"recipe": "ssd300"}, "only step recipes"),
    ],
)
def test_fields_that_cannot_be_served_are_refused(own, options, words):
    with pytest.raises(FeedError, match=words):
        loader_of(own, "plain", **options)


def test_plug_in_steps_see_and_change_them(own):
    served = batches(own, "plugged", keypoints=True)
    for batch in served:
        assert_belong(batch, factor=2)
    assert set(np.concatenate([batch["box_index"] for batch in served]).tolist()) == {1, 2}


def test_a_plan_step_sees_oriented_boxes_and_a_pixel_step_planes(own):
    (batch,) = batches(own, "keep_steep", None, count=1, oriented_boxes=True)
    assert batch["box_index"].tolist() == [0]
    (batch,) = batches(own, "paint_classes", None, count=1)
    assert_array_equal(batch["images"][0], [CLASSES] * 3)
    assert_array_equal(batch["semantic"][0], CLASSES + 1)


def test_a_step_that_adds_boxes_need_not_know_their_places_but_must_not_round_ids(own):
    (batch,) = batches(own, "added", count=1)
    assert batch["track_id"][:4].tolist() == [FIRST_ID, FIRST_ID + 1, FIRST_ID + 2, 5]
    assert batch["box_index"].tolist() == [-1] * 16
    with pytest.raises(FeedError, match="returned track_id as float64, which rounds it"):
        batches(own, "added", override={"add_box.options": {"as_floats": 1}})


def test_a_gpu_gives_the_same_fields(arguments, serve, cuda):
    on_gpu = serve(*arguments, "--device", cuda)
    (batch,) = batches(on_gpu, "mosaic", count=1, transport="cuda")
    assert len(batch["track_id"])
    assert_belong({name: array.get() for name, array in batch.items()})
    assert_belong(batches(on_gpu, "plugged", count=1, keypoints=True)[0], factor=2)


def test_check_lists_the_numeric_fields(root):
    counts = {"id": 12, "image_id": 12, "category_id": 12, "track_id": 12, "ids": 12, "weight": 8}
    assert json.loads(augfeed("check", root, "--json").stdout)["fields"] == counts
    assert "track_id (12), ids (12), weight (8)\n" in augfeed("check", root).stdout
