"""Semantic labels and depth, from files through a real feeder to a batch, on both devices."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed import FeedError, Loader
from tests.feeders import feed, take, write_yaml
from tests.harness import FeederProcess
from tests.server.datasets.helpers import png, write

SIZES = [(40, 60), (48, 36), (40, 60), (30, 50)]
SMALL = {"size": 32, "random_crop.trials": 100, "ratio_resize.low": 1.5, "photometric": None}
KEYS = {"images", "ids", "sizes", "out_sizes", "to_source", "filler", "replaced"}


def labels_of(number):
    """The right half has another class, and the top row is ignored."""
    labels = np.full(SIZES[number], 1 + number, np.uint8)
    labels[:, labels.shape[1] // 2 :], labels[0] = 9, 255
    return labels


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    root = tmp_path_factory.mktemp("planes")
    for number in range(len(SIZES)):
        labels = labels_of(number)
        write(root / f"set/images/{number}.png", png(np.dstack([labels] * 3)))
        write(root / f"set/masks/{number}.png", png(labels))
        (root / "set/depth").mkdir(exist_ok=True)
        np.save(root / f"set/depth/{number}.npy", np.float32(labels % 255))
    feeds = {"semantic": feed("segformer", "set"), "depth": feed("bts", "set")}
    return "--config", write_yaml(root / "feeds.yaml", {"feeds": feeds}), "--workers", 2


@pytest.fixture(scope="module")
def feeder(arguments):
    with FeederProcess(*arguments) as process:
        yield process


def loader_of(feeder, name, **options):
    return Loader(feeder.address, feed=name, batch_size=4, timeout=300, **options)


def batches(feeder, name, **options):
    with loader_of(feeder, name, **options) as loader:
        return take(loader, 3)


def test_segformer_serves_balanced_crops_and_no_boxes(feeder):
    with loader_of(feeder, "semantic", override=SMALL) as loader:
        assert (loader.task, loader.background, len(loader.classes)) == ("semantic", False, 10)
        for batch in take(loader, 3):
            assert batch.keys() == KEYS | {"semantic"}
            assert (batch["semantic"].dtype, batch["semantic"].shape) == (np.uint8, (4, 32, 32))
            for number, labels in zip(batch["ids"], batch["semantic"], strict=True):
                assert set(np.unique(labels)) - {255} == {1 + number, 9}
                assert 0.24 < (labels == 9).sum() / (labels != 255).sum() < 0.76


def test_bts_pads_small_pictures_with_unknown_depth(feeder):
    for batch in batches(feeder, "depth"):
        assert batch.keys() == KEYS | {"depth", "valid", "pixel_mask"}
        assert (batch["depth"].dtype, batch["depth"].shape[:2]) == (np.float32, (4, 1))
        assert_array_equal(batch["valid"], batch["depth"] > 0, strict=True)
        assert not batch["valid"][:, 0][~batch["pixel_mask"]].any()
        assert not batch["images"][:, 0][~batch["pixel_mask"]].any()


@pytest.mark.parametrize("transport", ["shm", "grpc"])
@pytest.mark.parametrize(("name", "fill"), [("semantic", 255), ("depth", 0)])
def test_a_validation_has_the_labels_of_its_files(feeder, name, fill, transport):
    with (
        loader_of(feeder, name, subset=":1", override={"size": 32}, transport=transport) as training,
        training.validation(override={"source_labels": True}, batch_size=2) as loader,
    ):
        served = list(loader)
    assert [len(batch["ids"]) for batch in served] == [2, 1]
    for batch in served:
        planes = batch[f"source_{name}"]
        assert (planes.dtype, planes.ndim) == (batch[name].dtype, batch[name].ndim)
        for number, plane in zip(batch["ids"], planes, strict=True):
            expected = np.full(batch["sizes"].max(axis=0), 255)
            expected[: SIZES[number][0], : SIZES[number][1]] = labels_of(number)
            assert_array_equal(plane.squeeze(), np.where(expected == 255, fill, expected))


def test_what_is_for_another_task_is_refused(feeder):
    with pytest.raises(FeedError, match="that recipe is for depth, and this is semantic data"):
        batches(feeder, "semantic", recipe="bts")
    with pytest.raises(FeedError, match="the dataset has no masks"):
        batches(feeder, "semantic", masks=True)


def test_a_gpu_gives_the_same_labels(feeder, arguments, serve, cuda):
    on_gpu = serve(*arguments, "--device", cuda)
    for name, override in (("semantic", SMALL), ("depth", {"divide_depth": True})):
        both = (batches(each, name, override=override | {"source_labels": True}) for each in (feeder, on_gpu))
        for one, other in zip(*both, strict=True):
            for key in (name, f"source_{name}", "to_source"):
                assert_array_equal(one[key], other[key], strict=True)
            assert np.abs(one["images"] - other["images"]).mean() < 0.01
