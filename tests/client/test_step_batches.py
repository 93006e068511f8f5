"""What a step recipe's batches hold: padding, masks, keypoints and fixed shapes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from augfeed import Loader, OptionError
from augfeed_server.datasets.formats.coco.instances import _unpacked
from tests.client import painted as truth
from tests.feeders import take

TRANSPORTS = pytest.mark.parametrize("transport", ["shm", "grpc"])
MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
NORMALISED = {"output": {"mean": MEAN.ravel(), "std": STD.ravel()}}
EXTRAS = {"masks": True, "keypoints": True}


def first(loader):
    return next(iter(loader))


def padded(planes, size):
    return np.pad(planes, [(0, 0), *((0, more) for more in np.subtract(size, planes.shape[1:]))])


@TRANSPORTS
def test_mixed_sizes_are_padded_right_and_bottom_after_normalising(painted, transport):
    loader = painted(transport=transport, override=NORMALISED, **EXTRAS)
    # The first padded batch is put together otherwise than later ones, and each epoch ends with one picture.
    for batch in take(loader, 2 * len(loader)):
        ids, size = batch["ids"].tolist(), batch["images"].shape[2:]
        assert batch["out_sizes"].tolist() == [list(truth.size(number)) for number in ids]
        assert size == tuple(batch["out_sizes"].max(axis=0))
        assert ("pixel_mask" in batch) == (len(ids) > 1)
        assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
        for row, number in enumerate(ids):
            own, picture = batch["box_image"] == row, truth.picture(number)
            assert_allclose(batch["images"][row], padded((picture / 255 - MEAN) / STD, size), atol=2e-6)
            if "pixel_mask" in batch:
                assert_array_equal(batch["pixel_mask"][row], padded(picture, size)[0] > 0, strict=True)
            assert_allclose(batch["boxes"][own] * np.tile(size[::-1], 2), truth.corners(number), atol=1e-4)
            assert_array_equal(batch["masks"][own], padded(truth.masks(number), size), strict=True)
            points = batch["keypoints"][own]
            expected = np.reshape(truth.triangles(number), (-1, 3, 2))
            assert_allclose(points[..., :2] * size[::-1], expected, atol=1e-4)
            assert (points[..., 2] == [2, 1, 2]).all()
            assert (batch["box_source"][own] == number).all()


def test_only_what_was_asked_for_comes(painted):
    usual = {"ids", "sizes", "to_source", "filler", "replaced", "images", "out_sizes"}
    usual |= {"boxes", "labels", "difficult", "box_image", "box_source", "box_index"}
    assert first(painted(batch_size=1)).keys() == usual
    assert first(painted(**EXTRAS)).keys() == usual | {"pixel_mask", "masks", "has_mask", "keypoints"}


@TRANSPORTS
def test_a_batch_without_boxes_keeps_its_axes(painted, transport):
    name = painted().sample_names[2]
    batch = first(painted(subset=[name], transport=transport, **EXTRAS))
    assert (batch["masks"].shape, batch["keypoints"].shape) == ((0, *truth.size(2)), (0, 3, 3))


@TRANSPORTS
def test_pixels_come_in_the_recipes_form_unless_the_job_says_otherwise(painted, transport):
    def check(expected, order, **options):
        loader = painted(transport=transport, **options)
        image = first(loader)["images"][2, ..., : raw.shape[2]]  # the highest, and padded at the right
        assert_allclose(image, expected, atol=2e-3 if image.dtype == np.float16 else 2e-5)
        assert loader.channels == order
        return loader

    raw = truth.picture(2)
    check(raw / 255, "rgb")
    check(raw, "rgb", dtype="uint8", override=NORMALISED)
    check(raw[::-1], "bgr", override={"output": {"rgb": False, "white": 255}})
    check(((raw / 255 - MEAN) / STD)[::-1], "bgr", override=NORMALISED, channels="bgr", dtype="float16")
    check((raw / 255 - 0.5) / STD, "rgb", override=NORMALISED, mean=0.5)
    check((raw / 255 - MEAN) / 2, "rgb", override=NORMALISED, std=2)
    loader = check((raw / 255 - MEAN) / STD, "rgb", override=NORMALISED)
    assert_allclose([loader.mean, loader.std], [MEAN.ravel(), STD.ravel()], atol=1e-6)


def test_masks_lie_on_their_paint_after_a_whole_recipe(painted):
    loader = painted(recipe="detr", override={"size": 160, "flip.p": 1}, masks=True, dtype="uint8")
    for batch in loader:
        for mask, row, label in zip(batch["masks"], batch["box_image"], batch["labels"], strict=True):
            paint = batch["images"][row, label - 1] > 140
            assert (mask ^ paint).sum() <= 0.15 * paint.sum() + 40


@pytest.mark.parametrize("most", [2, 5])
def test_max_boxes_gives_fixed_shapes_and_counts_the_rest(painted, most, caplog):
    fixed, dropped = painted(max_boxes=most, **EXTRAS), 0
    for batch, flat in zip(fixed, painted(**EXTRAS), strict=True):
        counts = np.array([len(truth.triangles(number)) for number in batch["ids"]])
        assert_array_equal(batch["box_valid"], np.arange(most) < counts[:, None], strict=True)
        for name in ("boxes", "labels", "difficult", "box_image", "box_source", "masks", "keypoints"):
            assert batch[name].shape == (len(counts), most, *flat[name].shape[1:])
            assert not batch[name][~batch["box_valid"]].any()
            for row, valid in enumerate(batch["box_valid"]):
                assert_array_equal(batch[name][row, valid], flat[name][flat["box_image"] == row][:most])
        dropped += (counts - most).clip(0).sum()
        assert fixed.dropped_boxes == dropped
    assert caplog.text.count("dropped_boxes counts") == (most == 2) == bool(dropped)


def test_max_boxes_fits_released_recipes_too(connect):
    batch, flat = first(connect(max_boxes=40)), first(connect())
    assert batch["boxes"].shape == (32, 40, 4)
    assert_array_equal(batch["boxes"][batch["box_valid"]], flat["boxes"])
    with pytest.raises(OptionError, match="max_boxes is for detection"):
        connect("flow", max_boxes=4)
    with pytest.raises(OptionError, match="max_boxes is 0"):
        connect(max_boxes=0)


def test_kept_batches_of_changing_sizes_never_change(painted):
    loader = painted(shuffle=True, batch_size=3, **EXTRAS)
    kept = take(loader, 3)
    copies = [{name: array.copy() for name, array in batch.items()} for batch in kept]
    for _ in range(10):
        for batch in loader:
            batch["masks"][...] = True  # which no later batch may show
    np.testing.assert_equal(kept, copies)
    loader.set_epoch(0)
    np.testing.assert_equal(take(loader, 3), copies)


def test_results_have_the_files_pixels_and_the_datasets_ids(painted):
    loader = painted(recipe="yolox", phase="test", override={"size": 192}, batch_size=4, **EXTRAS)
    records, segmented = [], []
    for batch in loader:
        scaled = {"boxes": batch["boxes"] * 192, "keypoints": batch["keypoints"] * [192, 192, 1]}
        found = scaled | {"labels": batch["labels"], "scores": batch["labels"] / 4, "masks": batch["masks"]}
        rows = [batch["box_image"] == row for row in range(len(batch["ids"]))]
        predictions = [{name: found[name][own] for name in found} for own in rows]
        records += loader.coco_results(predictions, batch, "keypoints")
        segmented += loader.coco_results(predictions, batch)
    expected = [(number, kind) for number in range(truth.IMAGES) for kind in range(len(truth.masks(number)))]
    for record, with_mask, (number, kind) in zip(records, segmented, expected, strict=True):
        assert (record["image_id"], record["category_id"]) == (
            truth.image_id(number),
            truth.CATEGORY_IDS[kind],
        )
        x0, y0, x1, y1 = truth.corners(number)[kind]
        assert record["bbox"] == pytest.approx([x0, y0, x1 - x0, y1 - y0], abs=0.25)
        points = np.reshape(record["keypoints"], (3, 3))
        assert_allclose(points[:, :2], truth.triangles(number)[kind], atol=0.25)
        counts, size = _unpacked(with_mask["segmentation"]["counts"]), with_mask["segmentation"]["size"]
        mask = (np.arange(len(counts)) % 2).repeat(counts).reshape(size[::-1]).T
        assert (mask != truth.masks(number)[kind]).sum() < 0.1 * mask.sum()


def test_results_keep_ids_that_are_no_integers_and_leave_out_filler(connect):
    loader = connect("ssd-test", batch_size=30, rank=1, world_size=2)
    batch, found = first(loader), {"boxes": [[0, 0, 300, 300]] * 2, "labels": [0, 2], "scores": [0.9, 0.5]}
    records = loader.coco_results([found] * 19, batch)
    assert [record["image_id"] for record in records] == [f"{number:06d}" for number in range(20, 38)]
    assert {record["category_id"] for record in records} == {loader.source_class_ids[2]}
    assert records[0]["bbox"] == pytest.approx([0, 0, *batch["sizes"][0, ::-1]], abs=1e-3)
    with pytest.raises(OptionError, match="label 91, which is no index"):
        loader.coco_results([found | {"labels": [1, 91]}] * 19, batch)
    with pytest.raises(OptionError, match="1 predictions for 19 samples"):
        loader.coco_results([found], batch)
    with pytest.raises(OptionError, match="a pixel step has moved"):
        loader.coco_results([found] * 19, batch | {"to_source": batch["to_source"] * np.nan})


def test_on_a_gpu_every_form_has_the_bytes_of_grpc(cuda, stack, tmp_path):
    import cupy

    address = stack.enter_context(truth.start(tmp_path, "--device", cuda, "--queue-memory", "32M")).address
    for form in (
        {"override": NORMALISED, **EXTRAS},
        {"dtype": "uint8", "batch_size": 1, "masks": True},
        {"dtype": "float16", "channels": "bgr", "max_boxes": 2, **EXTRAS},
        {"recipe": "yolo", "override": {"size": 192, "affine.degrees": 30}, "epochs": 20, "masks": True},
        {"override": {"output.reduced_masks": {"ratio": 2}}, "masks": True},
        {"override": {"output.reduced_masks": {"index_map": True}}, "masks": True},
    ):
        with (
            Loader(address, transport="cuda", **form) as on_gpu,
            Loader(address, transport="grpc", **form) as on_host,
        ):
            for ours, theirs in zip(on_gpu, on_host, strict=True):
                assert list(ours) == list(theirs)
                for name, array in ours.items():
                    assert isinstance(array, cupy.ndarray)
                    assert_array_equal(array.get(), theirs[name], strict=True, err_msg=name)
            assert on_gpu.dropped_boxes == on_host.dropped_boxes
