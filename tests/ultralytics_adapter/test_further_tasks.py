"""Their oriented, semantic and depth tasks."""

import shutil

import cv2
import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from ultralytics import YOLO

from augfeed import OptionError
from augfeed.ultralytics import train
from augfeed.ultralytics.batches import _rotated
from benchmarks.yolo.shapes import write_shapes
from tests.augment.steps.yolo_helpers import MOST_GAP
from tests.harness import FeederProcess
from tests.ultralytics_adapter.helpers import (
    IDENTITY,
    MODELS,
    SMALL,
    before_training,
    changed,
    compare,
    losses,
    stock_dataset,
)


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    """A semantic set that is neither cut nor padded at 64 pixels."""
    return write_shapes(tmp_path_factory.mktemp("squares"), "semantic", 6, 2, size=(64, 64))


@pytest.mark.parametrize(("task", "imgsz"), [("obb", 128), ("semantic", 96), ("depth", 128)])
def test_batches_and_losses_equal_theirs_and_a_run_ends(shapes, task, imgsz, caplog):
    model, found = YOLO(MODELS[task]), []

    def look(trainer):
        found.extend(losses(trainer))
        trainer.plot_training_labels()
        found.append([each.detach().clone() for each in trainer.model.parameters()])

    model.add_callback("on_train_start", look)
    arguments = SMALL | IDENTITY | {"imgsz": imgsz, "fliplr": 1.0, "nbs": 8, "cls_pw": 0.5, "close_mosaic": 0}
    result = train(model, data=str(shapes(task)), **arguments)
    ours, theirs, before = found
    assert theirs.sum() > 0
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=0)
    assert not all(map(torch.equal, before, model.trainer.model.parameters()))
    assert not [each.message for each in caplog.records if each.name == "augfeed"]
    assert np.isfinite(result.fitness)
    assert cv2.imread(str(model.trainer.save_dir / "labels.jpg")).std() > 10


def counts_of_both(trainer):
    compare(trainer)
    ours, loader = trainer.get_class_counts(), trainer.train_loader
    trainer.train_loader = torch.utils.data.DataLoader(stock_dataset(trainer))
    theirs = type(trainer).__bases__[-1].get_class_counts(trainer)
    trainer.train_loader = loader
    return ours.tolist(), theirs.tolist()


def test_a_label_mapping_and_classes_give_their_labels_and_counts(squares, tmp_path):
    mapping = {-1: "ignore_label", 0: "ignore_label", 3: 0}
    data = changed(squares, tmp_path, label_mapping=mapping, masks_dir=None)
    ours, theirs = before_training(counts_of_both, data, "semantic", classes=[0, 2], **IDENTITY)
    assert ours == theirs
    assert np.sign(ours).tolist() == [1, 0, 1, 0]


def test_masks_of_one_class(squares, tmp_path):
    root = shutil.copytree(squares.parent, tmp_path / "set", ignore=shutil.ignore_patterns("*.cache"))
    for number, file in enumerate(sorted(root.glob("masks/*/*.png"))):
        inside = (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) < 3).astype(np.uint8)
        cv2.imwrite(str(file), inside * (1, 255, 1)[number % 3], [cv2.IMWRITE_PNG_BILEVEL, number % 3 // 2])
    data = changed(squares, tmp_path, path=str(root), names=["shape"])
    ours, theirs = before_training(counts_of_both, data, "semantic", classes=[0], **IDENTITY)
    assert ours == theirs


def test_a_shared_feeders_classes_are_matched_by_name(squares, tmp_path):
    def labels(trainer):
        (batch,) = trainer.train_loader
        return batch["semantic_mask"][np.argsort(batch["im_file"])]

    stored = np.array([cv2.imread(str(file), 0) for file in sorted(squares.parent.glob("masks/train/*.png"))])
    with FeederProcess(squares, "--recipe", "yolo") as feeder:
        arguments = IDENTITY | {"address": feeder.address}
        backwards = changed(squares, tmp_path, names=["ground", "disc", "square", "triangle"])
        found = before_training(labels, backwards, "semantic", **arguments)
        assert np.array_equal(found, np.where(stored == 255, 255, 3 - stored))
        with pytest.raises(OptionError, match="lacks 'ground'"):
            before_training(
                id, changed(squares, tmp_path, names=["disc", "square", "triangle"]), "semantic", **arguments
            )
        with pytest.raises(OptionError, match="task is 'depth', but the feeder serves semantic data"):
            before_training(id, squares, "depth", **arguments)


def test_polygons_as_semantic_labels_are_refused(shapes):
    with pytest.raises(OptionError, match=r"^masks_dir is missing"):
        before_training(id, shapes("segment"), "semantic")


@pytest.mark.parametrize("task", ["semantic", "depth"])
def test_augmented_labels_are_distributed_as_theirs(tmp_path, task):
    """The pictures are twice as wide as high, so it shows which side is fitted."""
    key, unknown = ("semantic_mask", 255) if task == "semantic" else ("depth", 0)

    def measured(batches):
        planes = torch.cat([batch[key] for batch in batches]).flatten(1)
        known, edges = planes != unknown, planes.diff() != 0
        return [each.float().mean(1) for each in (known, edges, planes * known)]

    def gaps(trainer):
        stock, ours = stock_dataset(trainer), []
        for trainer.epoch in range(10):
            ours += trainer.train_loader
        theirs = [stock.collate_fn([stock[at] for at in range(200)]) for _ in range(10)]
        pairs = zip(measured(ours), measured(theirs), strict=True)
        return [ks_2samp(*pair, method="asymp").statistic for pair in pairs]

    data = write_shapes(tmp_path, task, 200, 1, size=(128, 64))
    arguments = {"batch": 50, "mosaic": 0.7, "mixup": 0.5, "cutmix": 0.5, "degrees": 20.0}
    assert max(before_training(gaps, data, task, **arguments)) < MOST_GAP


def test_sheared_and_cut_boxes_become_their_smallest_rectangles():
    corners = np.random.default_rng(0).uniform(0, 1, (200, 4, 2)).astype(np.float32)
    for own, (x, y, long, short, angle) in zip(corners, _rotated(corners).tolist(), strict=True):
        assert long * short == pytest.approx(np.prod(cv2.minAreaRect(own)[1]), abs=1e-5)
        along, across = np.cos([angle, angle - np.pi / 2]), np.sin([-angle, np.pi / 2 - angle])
        assert (np.abs((own - (x, y)) @ np.array([along, across]).T) <= np.add([long, short], 1e-5) / 2).all()
        assert long >= short
        assert -np.pi / 4 <= angle < 3 * np.pi / 4
    assert _rotated(corners[:0]).shape == (0, 5)
