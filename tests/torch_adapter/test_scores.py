"""Ground truth that is given back as predictions scores 1, and under wrong classes 0."""

import json

import numpy as np
import pytest
import torch
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from augfeed import Loader, OptionError
from augfeed.scores import coco_scores
from augfeed.torch import FeedDataset
from tests.client.painted import IMAGES, image_id
from tests.client.painted import masks as painted_masks
from tests.client.painted import write as write_painted
from tests.torch_adapter import scored

PRESETS = ("ssd300", "ssd512", "ssdlite", "detr", "rtdetr", "yolox", "lsj")
PICTURES = scored.COUNTS["valid"]
OBJECTS = sum(len(scored.objects(number)) for number in range(PICTURES))


@pytest.fixture
def validation(scored_feeder, stack):
    def validation(feed, **options):
        with FeedDataset(scored_feeder.address, feed=feed, **{"targets": True, **options}) as train:
            return stack.enter_context(train.validation())

    return validation


def truth_as_results(feed, relabel=lambda labels: labels):
    records = []
    for _, targets in feed:
        found = [
            target | {"labels": relabel(target["labels"]), "scores": torch.ones(len(target["labels"]))}
            for target in targets
        ]
        records += feed.loader.coco_results(found, targets)
    return records


def against_file(path, records, kind="bbox"):
    truth = COCO(path)
    scorer = COCOeval(truth, truth.loadRes(json.loads(json.dumps(records))), kind)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[0]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("name", "parts"), [("coco", 1), ("voc", 1), ("yolo", 1), ("two-cocos", 2), ("all", 3)]
)
def test_the_truth_scores_one_on_two_ranks(validation, tmp_path, preset, name, parts):
    small = {} if preset.startswith("ssd") else {"override": {"size": 128}}
    ranks = [
        validation(name, recipe=preset, batch_size=4, rank=rank, world_size=2, **small) for rank in (0, 1)
    ]
    records = [record for feed in ranks for record in truth_as_results(feed)]
    truth = ranks[0].loader.coco_ground_truth(tmp_path / "truth.json")
    assert len({image["id"] for image in truth["images"]}) == parts * PICTURES
    assert len({each["id"] for each in truth["categories"]}) == len(ranks[0].loader.classes) - 1
    assert len(truth["annotations"]) == len(records) == parts * OBJECTS
    assert against_file(tmp_path / "truth.json", records) == pytest.approx(1)


@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "two-cocos", "all"])
def test_shuffled_classes_score_near_nothing(validation, name):
    feed = validation(name, override={"size": 64}, background=False)
    assert coco_scores(feed.loader, truth_as_results(feed))["map"] == pytest.approx(1)
    shuffled = truth_as_results(feed, lambda labels: (labels + 1) % len(feed.loader.classes))
    # Two of a picture's objects overlap, so the label of one may fit the other at a low threshold.
    assert coco_scores(feed.loader, shuffled)["map"] < 0.2
    assert coco_scores(feed.loader, [])["map"] == 0


def test_boxes_that_pycocotools_has_loaded_are_still_scored_as_boxes(validation, tmp_path):
    feed = validation("coco", override={"size": 64})
    feed.loader.coco_ground_truth(tmp_path / "truth.json")
    COCO(tmp_path / "truth.json").loadRes(records := truth_as_results(feed))
    assert "segmentation" in records[0]
    assert coco_scores(feed.loader, records)["map"] == pytest.approx(1)


@pytest.mark.parametrize("name", ["coco", "voc", "yolo"])
def test_exported_boxes_are_those_of_the_files(validation, name):
    truth = validation(name).loader.coco_ground_truth()
    names = {category["id"]: category["name"] for category in truth["categories"]}
    written = [each for number in range(PICTURES) for each in scored.objects(number)]
    for annotation, (kind, *box) in zip(truth["annotations"], written, strict=True):
        assert names[annotation["category_id"]] == scored.NAMES[name][kind]
        assert annotation["bbox"] == pytest.approx(box, abs=1e-2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("coco", {}),
        ("more", {}),
        ("fewer", {}),
        ("coco", {"classes": {0: "emu", 1: "dog", 2: "1", 3: "cat"}}),
        ("fewer", {"classes": ["fox", "N/A", "cat", "dog"]}),
    ],
    ids=str,
)
def test_a_coco_datasets_own_file_scores(validation, scored_feeder, name, options):
    """Classes that the file lacks take no id that it has."""
    path = scored_feeder.root / ("fewer" if name == "fewer" else "coco") / "valid/_annotations.coco.json"
    feed, own = validation(name, override={"size": 64}, **options), json.loads(path.read_text())["categories"]
    assert against_file(path, truth_as_results(feed)) == pytest.approx(1)
    categories = feed.loader.coco_ground_truth()["categories"]
    ids = {category["name"]: category["id"] for category in categories}
    assert all(type(id_) is int for id_ in ids.values())
    assert len(set(ids.values())) == len(categories)
    assert all(ids[category["name"]] == category["id"] for category in own)
    for lacking in (each for each in categories if each["name"] not in [other["name"] for other in own]):
        mislabelled = truth_as_results(feed, lambda labels: labels * 0 + lacking["label"])  # noqa: B023
        assert against_file(path, mislabelled) == 0


def test_box_arrays_have_a_subsets_boxes_without_its_crowds(tmp_path, serve, stack):
    write_painted(tmp_path / "coco")
    labels = json.loads((file := tmp_path / "coco/instances.json").read_text())
    labels["annotations"][7]["iscrowd"] = 1
    file.write_text(json.dumps(labels))
    feeder = serve(file, "--recipe", "rtdetr", "--workers", 1)
    loader = stack.enter_context(Loader(feeder.address, subset="2:", background=False))
    truth, arrays = loader.coco_ground_truth(), loader._scoring.box_arrays()
    objects = [each for each in truth["annotations"] if not each["iscrowd"]]
    assert 0 < len(objects) < len(truth["annotations"])
    assert arrays["samples"].tolist() == [image["sample"] for image in truth["images"]]
    owners = np.repeat([image["id"] for image in truth["images"]], arrays["counts"])
    assert owners.tolist() == [each["image_id"] for each in objects]
    ids = {each["label"]: each["id"] for each in truth["categories"]}
    assert [ids[label] for label in arrays["labels"]] == [each["category_id"] for each in objects]
    sizes = arrays["sizes"].reshape(-1, 2).repeat(arrays["counts"], axis=0)
    corners = arrays["corners"].reshape(-1, 2, 2) * sizes[:, None, ::-1]
    boxes = np.hstack([corners[:, 0], corners[:, 1] - corners[:, 0]])
    np.testing.assert_allclose(boxes, [each["bbox"] for each in objects], atol=1e-2)


def test_a_subset_exports_its_own_pictures(painted):
    truth = painted(subset="2:5").coco_ground_truth()
    assert [image["id"] for image in truth["images"]] == [*map(image_id, range(2, 5))]
    assert {each["image_id"] for each in truth["annotations"]} == {image_id(3), image_id(4)}


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_exported_masks_and_keypoints_score_as_the_files_do(painted_feeder, kind):
    with FeedDataset(painted_feeder.address, targets=True, masks=True, keypoints=True) as feed:
        truth, records = feed.loader.coco_ground_truth(), []
        for _, targets in feed:
            found = [target | {"scores": torch.ones(len(target["labels"]))} for target in targets]
            records += feed.loader.coco_results(found, targets, kind)
        assert coco_scores(feed.loader, records, kind, [0.05] * 3)["map"] > (0.9 if kind == "segm" else 0.99)
    own = json.loads(painted_feeder.labels.read_text())["annotations"]
    for ours, theirs in zip(truth["annotations"], own, strict=True):
        for name in ("bbox", "area", "segmentation", "keypoints", "num_keypoints", "category_id", "image_id"):
            np.testing.assert_allclose(ours[name], theirs[name], atol=0.01, err_msg=name)
    if kind == "segm":
        areas = [each["area"] for each in COCO(painted_feeder.labels).loadRes(records).dataset["annotations"]]
        assert areas == [mask.sum() for number in range(IMAGES) for mask in painted_masks(number)]


def test_crowds_are_told_from_difficult_boxes(tmp_path):
    root = scored.write_coco(tmp_path / "own", ("cat", "dog"), splits=["train"])
    labels = json.loads((path := root / "train/_annotations.coco.json").read_text())
    region = np.zeros(scored.SIZES[0], np.uint8, "F")
    x, y, across, down = labels["annotations"][1]["bbox"]
    region[y : y + down, x : x + across] = 1
    runs = {"size": [*region.shape], "counts": rle.encode(region)["counts"].decode()}
    labels["annotations"][0] |= {"difficult": 1}
    labels["annotations"][1] |= {"iscrowd": 1, "segmentation": runs}
    path.write_text(json.dumps(labels))
    options = {"phase": "test", "subset": ":1", "targets": "hf"}
    with FeedDataset.local(root, recipe="ssd300", progress=False, **options) as feed:
        with FeedDataset(feed.loader.address, recipe="rtdetr", **options) as of_steps:
            for batch in (next(iter(feed)), next(iter(of_steps))):
                assert batch["labels"][0]["iscrowd"].tolist() == [0, 1]
        annotations = feed.loader.coco_ground_truth()["annotations"]
        assert [(each["iscrowd"], each["difficult"]) for each in annotations] == [(0, 1), (1, 0)]
        with FeedDataset(feed.loader.address, recipe="rtdetr", masks=True, **options) as masked:
            crowd = masked.loader.coco_ground_truth()["annotations"][1]
    np.testing.assert_array_equal(rle.decode(rle.frPyObjects(crowd["segmentation"], *region.shape)), region)
    assert crowd["area"] == region.sum()


@pytest.mark.parametrize("targets", [True, "hf"])
def test_a_stand_in_for_a_bad_sample_is_marked_and_counted(tmp_path, targets):
    root = scored.write_coco(tmp_path / "own", ("cat", "dog"), splits=["train"])
    whole = (path := root / "train/train02.jpg").read_bytes()
    path.write_bytes(whole[: whole.index(b"\xff\xda") + 4] + b"\xff" * 64 + b"\xff\xd9")
    options = {"recipe": "rtdetr", "override": {"size": 64}, "shuffle": False, "targets": targets}
    with FeedDataset.local(root, progress=False, **options) as feed:
        (batch,) = feed
        marks = [bool(target["replaced"]) for target in (batch["labels"] if targets == "hf" else batch[1])]
        assert marks == [number == 2 for number in range(6)]
        assert feed.loader.replaced_samples == 1


def test_what_cannot_be_scored_is_refused(connect, validation):
    with pytest.raises(OptionError, match="is for detection, but stereo is a stereo feed"):
        connect("stereo").coco_ground_truth()
    with pytest.raises(OptionError, match="give the Loader masks=True"):
        coco_scores(validation("coco").loader, [], "segm")
