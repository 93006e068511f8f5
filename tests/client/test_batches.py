"""What a batch holds, under each option."""

import cv2
import numpy as np
import pytest

from augfeed import OptionError
from tests.feeders import SAMPLES, digests, take

MEAN = np.array([104, 117, 123], np.float32)[:, None, None]
PAIR_MEAN = np.array([0.411, 0.432, 0.450], np.float32)[:, None, None]
TRANSPORTS = pytest.mark.parametrize("transport", ["shm", "grpc"])


def first(loader):
    return next(iter(loader))


def layout(batch):
    return {name: (array.dtype.name, array.shape) for name, array in batch.items()}


def common(count):
    return {
        "ids": ("int64", (count,)),
        "sizes": ("int32", (count, 2)),
        "to_source": ("float32", (count, 2, 3)),
        "filler": ("bool", (count,)),
        "replaced": ("bool", (count,)),
    }


@TRANSPORTS
def test_a_detection_batch(connect, transport):
    loader = connect("ssd300", transport=transport)
    batch = first(loader)
    boxes = len(batch["boxes"])
    assert loader.transport == transport
    assert layout(batch) == common(32) | {
        "images": ("float32", (32, 3, 300, 300)),
        "boxes": ("float32", (boxes, 4)),
        "labels": ("int64", (boxes,)),
        "difficult": ("bool", (boxes,)),
        "box_image": ("int64", (boxes,)),
    }
    assert all(array.flags.writeable and array.flags.c_contiguous for array in batch.values())
    assert loader.classes == ["background", "disc", "flower", "square", "star", "triangle"]
    assert loader.source_ids == [f"{number + 1:06d}" for number in range(SAMPLES)]
    assert len(set(loader.sample_names)) == SAMPLES
    assert loader.mean.tolist() == [104, 117, 123]


@pytest.mark.parametrize(
    ("feed", "views", "truth", "channels"),
    [("stereo", ("left", "right"), "disparity", 1), ("flow", ("first", "second"), "flow", 2)],
)
def test_a_pair_batch(connect, feed, views, truth, channels):
    assert layout(first(connect(feed, batch_size=5, with_plans=True))) == common(5) | {
        **dict.fromkeys(views, ("float32", (5, 3, 64, 128))),
        truth: ("float32", (5, channels, 64, 128)),
        "valid": ("bool", (5, 1, 64, 128)),
        "coefficients": ("float32", (5, 2, 42)),
    }


def test_the_test_phase_is_the_resized_files_in_order(connect, data):
    loader = connect("ssd-test")
    batch = first(loader)
    assert batch["ids"].tolist() == list(range(8))
    for image, name, size, to_source in zip(
        batch["images"], loader.source_ids, batch["sizes"], batch["to_source"], strict=False
    ):
        source = cv2.imread(str(data / "voc/JPEGImages" / f"{name}.jpg"))
        assert np.abs(image + MEAN - cv2.resize(source, (300, 300)).transpose(2, 0, 1)).max() <= 1
        assert size.tolist() == list(source.shape[:2])
        assert to_source @ [299.5, 299.5, 1] == pytest.approx(size[::-1] - 0.5, abs=1e-3)


@TRANSPORTS
@pytest.mark.parametrize("feed", ["ssd", "ssd300"])
def test_ssd_pixels_in_each_form(connect, transport, feed):
    def images(**options):
        return first(connect(feed, batch_size=11, transport=transport, **options))["images"]

    raw, mean, std = images(dtype="uint8"), np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    assert raw.dtype == np.uint8
    np.testing.assert_array_equal(images(), raw - MEAN, strict=True)
    np.testing.assert_array_equal(images(channels="rgb"), (raw - MEAN)[:, ::-1])
    np.testing.assert_array_equal(images(channels="rgb", dtype=np.uint8), raw[:, ::-1])
    np.testing.assert_array_equal(images(dtype="float16"), (raw - MEAN).astype(np.float16), strict=True)
    expected = (raw[:, ::-1] / 255 - mean[:, None, None]) / std[:, None, None]
    np.testing.assert_allclose(images(channels="rgb", mean=mean, std=std), expected, atol=2e-6)
    np.testing.assert_allclose(images(mean=0), raw / 255, atol=1e-7)
    np.testing.assert_allclose(images(std=2), (raw - MEAN) / 510, atol=1e-7)


@TRANSPORTS
def test_pair_pixels_in_each_form(connect, transport):
    def batch(**options):
        return first(connect("stereo", transport=transport, **options))

    plain, half = batch(), batch(dtype="float16")
    np.testing.assert_array_equal(half["right"], plain["right"].astype(np.float16), strict=True)
    np.testing.assert_array_equal(half["disparity"], plain["disparity"], strict=True)
    other = batch(channels="rgb", mean=0.5, std=0.25)
    np.testing.assert_allclose(other["left"], ((plain["left"] + PAIR_MEAN)[:, ::-1] - 0.5) * 4, atol=2e-6)
    np.testing.assert_array_equal(other["disparity"], plain["disparity"])
    assert connect("stereo", channels="rgb").mean == pytest.approx([0.450, 0.432, 0.411])


def test_a_mean_or_std_in_the_wrong_unit_is_refused(connect):
    for options, start in (
        ({"mean": (123.7, 116.3, 103.5)}, r"mean is \(123.7, 116.3, 103.5\)"),
        ({"mean": connect().mean}, "mean"),
        ({"mean": 0.5, "std": (58.4, 57.1, 57.4)}, "std"),
    ):
        with pytest.raises(OptionError, match=f"^{start}.*looks like 0..255.*divide it by 255"):
            connect(**options)
    for options in (
        {},
        {"mean": 1, "std": 1},
        {"std": 2},
        {"feed": "stereo", "mean": connect("stereo").mean},
    ):
        connect(**options).close()


def test_detection_plans_explain_the_map_to_the_source(connect):
    batch = first(connect(with_plans=True))
    plans = batch["plans"]
    assert 0 < plans["mirror"].sum() < 32
    assert (plans["mirror"] == (batch["to_source"][:, 0, 0] < 0)).all()
    assert (plans["source_size"][:, ::-1] == batch["sizes"]).all()


def test_the_caffe_label_has_a_row_for_each_box(connect):
    batch = first(connect())
    rows = batch.caffe_label()
    assert (rows.dtype, rows.shape) == (np.float32, (1, 1, len(batch["boxes"]), 8))
    expected = np.column_stack([batch[name] for name in ("box_image", "labels", "boxes", "difficult")])
    assert sorted(np.delete(rows[0, 0], 2, axis=1).tolist()) == sorted(expected.tolist())
    with pytest.raises(OptionError, match="only detection"):
        first(connect("flow")).caffe_label()


@TRANSPORTS
def test_kept_batches_and_views_of_them_never_change(connect, transport):
    loader = connect(batch_size=4, transport=transport)
    kept = take(loader, 5)
    before = digests(kept)
    views = [batch["images"][1:, 2].T for batch in take(loader, 5)]
    copies = [view.copy() for view in views]
    for _ in range(100):
        assert sum(1 for _ in loader) == 10
    assert digests(kept) == before
    np.testing.assert_array_equal(views, copies)


@TRANSPORTS
def test_writing_into_a_batch_reaches_no_other_job(connect, transport):
    batch = first(connect(transport=transport))
    before = digests([batch])
    for array in batch.values():
        array[...] = 0
    assert digests([first(connect(transport=transport))]) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feed": None}, "several feeds.*flow, ssd"),
        ({"feed": "voc"}, "no feed 'voc'"),
        ({"address": "localhost"}, "neither HOST:PORT"),
        ({"address": "http://localhost:1"}, "neither HOST:PORT"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "batch_size is 2.5"),
        ({"batch_size": 10**6}, "from 1 to 65536"),
        ({"feed": "ssd300", "batch_size": 60_000}, "the limit is 4.0 GiB"),
        ({"batch_size": 64, "drop_last": True}, "make no step"),
        ({"seed": -1}, "seed is -1"),
        ({"rank": 2, "world_size": 2}, "rank is 2"),
        ({"world_size": 2}, "no rank"),
        ({"transport": "tcp"}, "transport is 'tcp'"),
        ({"dtype": "int8"}, "dtype is 'int8'"),
        ({"feed": "stereo", "dtype": "uint8"}, "do not fit 8 bits"),
        ({"dtype": "uint8", "mean": 0}, "takes no mean"),
        ({"channels": "gbr"}, "channels is 'gbr'"),
        ({"mean": (1, 2)}, "each of 3 channels"),
        ({"std": 0}, "above 0"),
        ({"trainer": "x" * 200}, "at most 128"),
        ({"token": "two\nlines"}, "one line"),
        ({"tls": "missing.pem"}, "cannot read missing.pem"),
        ({"timeout": -1}, "timeout is -1"),
    ],
)
def test_a_bad_option_is_named(connect, options, message):
    with pytest.raises(OptionError, match=message):
        connect(**options)
