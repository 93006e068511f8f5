"""Real detectors, with small random backbones, take a FeedDataset's targets."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import KeypointRCNN, MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from transformers.image_transforms import center_to_corners_format

from augfeed import OptionError
from augfeed.huggingface import FeedTrainer
from augfeed.torch import FeedDataset
from tests.client import painted as truth
from tests.torch_adapter.helpers import tiny_detr
from tests.torch_adapter.jobs import arguments

EXTRAS = {"masks": True, "keypoints": True}


@pytest.fixture
def painted_set(painted_feeder, stack):
    torch.manual_seed(0)
    return lambda **options: stack.enter_context(FeedDataset(painted_feeder.address, **options))


def rcnn(kind, **options):
    backbone = torch.nn.Conv2d(3, 8, 8, stride=8)
    backbone.out_channels = 8
    few = {"rpn_post_nms_top_n_train": 8, "rpn_post_nms_top_n_test": 8, "box_detections_per_img": 2}
    few["box_batch_size_per_image"] = 4
    anchors = AnchorGenerator(((16, 32),), ((1.0, 2.0),))
    return kind(backbone, 4, min_size=64, max_size=128, rpn_anchor_generator=anchors, **few, **options)


def score(labels, records, kind):
    index = COCO(labels)
    scorer = COCOeval(index, index.loadRes(records), kind)
    scorer.params.kpt_oks_sigmas = np.full(3, 0.05)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats[0]


def test_torchvision_gets_each_picture_without_padding(painted_set):
    for images, targets in painted_set(targets=True, **EXTRAS):
        for image, target in zip(images, targets, strict=True):
            number = int(target["image_id"])
            np.testing.assert_allclose(image, truth.picture(number) / 255, atol=1e-7)
            np.testing.assert_allclose(target["boxes"], truth.corners(number), atol=1e-4)
            np.testing.assert_array_equal(
                target["masks"].numpy(), truth.masks(number).view("u1"), strict=True
            )
            points = np.reshape(truth.triangles(number), (-1, 3, 2))
            np.testing.assert_allclose(target["keypoints"][..., :2], points, atol=1e-4)


@pytest.mark.parametrize("recipe", [{}, {"recipe": "lsj", "override": {"size": 96}}], ids=["padded", "lsj"])
@pytest.mark.parametrize(
    ("extra", "kind", "options", "loss", "scored"),
    [
        ("masks", MaskRCNN, {}, "loss_mask", "segm"),
        ("keypoints", KeypointRCNN, {"num_keypoints": 3}, "loss_keypoint", "keypoints"),
    ],
)
def test_mask_and_keypoint_rcnn_train_and_are_scored(
    painted_set, painted_feeder, recipe, extra, kind, options, loss, scored
):
    model, feed = rcnn(kind, **options), painted_set(targets=True, batch_size=4, **{extra: True}, **recipe)
    losses = model(*next(iter(feed)))
    sum(losses.values()).backward()
    assert 0 < losses[loss] < torch.inf
    images, targets = next(iter(feed))
    records = feed.loader.coco_results(model.eval()(images), targets)
    assert len(records) == 8
    assert 0 <= score(painted_feeder.labels, records, scored) < 0.5


def test_mask_rcnn_keeps_the_scale_of_lsj_as_the_manual_sets_it_up(painted_set):
    images, targets = next(iter(painted_set(targets=True, recipe="lsj", override={"size": 96})))
    assert rcnn(MaskRCNN).transform(images, targets)[0].image_sizes[0] == (64, 64)
    assert rcnn(MaskRCNN, _skip_resize=True).transform(images, targets)[0].image_sizes[0] == (96, 96)


@pytest.mark.parametrize(("kind", "least"), [("bbox", 0.99), ("segm", 0.9), ("keypoints", 0.99)])
def test_the_truth_as_predictions_scores_in_full(painted_set, painted_feeder, kind, least):
    feed, records = painted_set(targets=True, recipe="lsj", phase="test", batch_size=4, **EXTRAS), []
    for _, targets in feed:
        found = [target | {"scores": torch.ones(len(target["labels"]))} for target in targets]
        records += feed.loader.coco_results(found, targets, kind)
    assert score(painted_feeder.labels, records, kind) > least


def test_hf_targets_are_those_of_detrs_processor(painted_set, painted_feeder):
    index = COCO(painted_feeder.labels)
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 160, "longest_edge": 267})
    options = {"recipe": "detr", "phase": "test", "override": {"size": 160}, "batch_size": 4}
    feed = painted_set(targets="hf", pixel_mask=True, **options)
    for batch in feed:
        numbers = [int(target["image_id"]) for target in batch["labels"]]
        pictures = [Image.fromarray(truth.picture(number).transpose(1, 2, 0)) for number in numbers]
        theirs = processor(pictures, return_tensors="pt")
        torch.testing.assert_close(batch["pixel_mask"], theirs["pixel_mask"])
        assert (batch["pixel_values"] - theirs["pixel_values"]).abs().mean() < 1 / 255 / 0.225  # one level
        for number, picture, ours in zip(numbers, pictures, batch["labels"], strict=True):
            # One at a time, as the processor would otherwise count the padding, which the model does not.
            labels = {"image_id": number, "annotations": index.imgToAnns[truth.image_id(number)]}
            (target,) = processor(picture, annotations=labels, return_tensors="pt")["labels"]
            categories = [truth.CATEGORY_IDS[label - 1] for label in ours["class_labels"]]
            assert categories == target["class_labels"].tolist()
            for name in ("boxes", "iscrowd", "image_id", "size", "orig_size"):
                torch.testing.assert_close(ours[name], target[name])


def test_hf_targets_count_from_all_that_a_model_gets(painted_set):
    """As YOLOS and RT-DETR do, which ignore `pixel_mask`. DETR does too, if that hides nothing."""
    for batch in painted_set(targets="hf", masks=True):
        height, width = batch["pixel_values"].shape[2:]
        assert height % 32 == width % 32 == 0
        assert batch["pixel_mask"].shape[1:] == (height, width)
        assert batch["pixel_mask"].all()
        for pixels, target in zip(batch["pixel_values"], batch["labels"], strict=True):
            corners = center_to_corners_format(target["boxes"]) * torch.tensor([width, height] * 2)
            np.testing.assert_allclose(corners, truth.corners(int(target["image_id"])), atol=1e-4)
            assert target["size"].tolist() == [height, width]
            assert torch.equal(target["masks"], pixels[: len(corners)] > 0.9 * pixels.max().clamp(min=1))


@pytest.mark.parametrize("kind", ["ObjectDetection", "Segmentation"])
def test_detr_trains_and_is_evaluated_by_the_trainer(painted_set, tmp_path, kind):
    model = getattr(transformers, f"DetrFor{kind}")(tiny_detr(4))
    options = {"targets": "hf", "recipe": "detr", "override": {"size": 160}, "masks": kind == "Segmentation"}
    settings = arguments(tmp_path, max_steps=2, save_strategy="no", eval_do_concat_batches=False)
    trainer = FeedTrainer(model, settings, train_dataset=painted_set(**options))
    assert 0 < trainer.train().training_loss < np.inf
    assert 0 < trainer.evaluate(painted_set(phase="test", subset="50%:", **options))["eval_loss"] < np.inf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "yolo"}, "targets is 'yolo'"),
        ({"targets": "hf", "channels": "bgr"}, "takes no channels"),
        ({"targets": "hf", "dtype": "uint8"}, "cannot be uint8"),
        ({"targets": True, "pixel_mask": True}, "pixel_mask is for targets='hf'"),
        ({"targets": True, "max_boxes": 4}, "takes no max_boxes"),
    ],
)
def test_targets_refuse_what_contradicts_them(painted_set, options, message):
    with pytest.raises(OptionError, match=message):
        painted_set(**options)


def test_a_state_may_keep_its_place_under_another_recipe(painted_set):
    feed = painted_set(override={"flip.p": 1})
    feed.load_state_dict(painted_set().state_dict() | {"position": 8}, strict=False)
    assert [batch["ids"].tolist() for batch in feed] == [[8]]
