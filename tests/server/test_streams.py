"""A sample is a function of its place, and its labels fit its pixels."""

import time

import cv2
import numpy as np
import pytest

from augfeed.stream.lane import LaneConnection
from augfeed_augment.dispnet import apply_coefficients
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.demo import scenes
from tests.feeders import SMALL_CROP, digests, epochs, feed, take, write_yaml

COLOUR_GENERATORS = [
    f"{part}_{step}" for part in ("lmult", "sat", "col", "ladd") for step in ("pow", "mult", "add")
]
NO_COLOUR = dict.fromkeys([*COLOUR_GENERATORS, "col_rotate", "noise"])
SAME_COLOUR = dict.fromkeys(["gamma", "brightness", "contrast", "color"])
EIGVEC = [0.51, 0.56, 0.65, 0.79, 0.01, -0.62, 0.35, -0.83, 0.44]
COIN = {"rand_type": "bernoulli", "prob": 0.5}


def test_bytes_depend_on_no_setting_of_the_feeder_or_the_job(serve, data, device):
    one = serve(
        "--config", data / "feeds.yaml", "--device", device, "--workers", 1, "--cache", 0, "--prefetch", 1
    )
    four = serve("--config", data / "feeds.yaml", "--device", device, "--workers", 4)
    assert f"device {device}" in one.log
    for name in ("ssd", "stereo", "flow"):
        expected = epochs(one.address, feed=name, batch_size=1)
        for options in (
            {"batch_size": 5},
            {"batch_size": 32, "transport": "grpc"},
            {"batch_size": 11, "transport": "grpc", "connections": 3},
        ):
            assert epochs(four.address, feed=name, **options) == expected


def test_a_stream_may_acknowledge_many_batches_of_the_others_at_once(feeder, monkeypatch):
    """A late thread sends only the newest totals. Here they pass all that its lane had looked ahead to."""
    expected, requests = epochs(feeder.address, feed="ssd", batch_size=1), LaneConnection._requests

    def late_requests(lane):
        is_late = pb.StreamRequest.FromString(lane._job).open.lane == 3
        for request in requests(lane):
            yield request
            time.sleep(0.2 * is_late)

    monkeypatch.setattr(LaneConnection, "_requests", late_requests)
    assert epochs(feeder.address, feed="ssd", batch_size=1, transport="grpc", connections=4) == expected


@pytest.mark.parametrize("name", ["ssd", "stereo", "flow"])
def test_another_epoch_or_seed_gives_other_draws(feeder, name):
    samples = [
        digest for seed in (0, 1) for digest in epochs(feeder.address, feed=name, seed=seed, shuffle=False)
    ]
    assert len(set(samples)) == len(samples)


def warp_errors(one, other, motion, valid):
    """Levels between `one` and `other` moved back along the motion, at each pixel that has a match."""
    y, x = np.indices(one.shape[1:], np.float32)
    x, y = x + motion[0], y + motion[1]
    inside = valid[0] & (x >= 0) & (y >= 0) & (x <= one.shape[2] - 1) & (y <= one.shape[1] - 1)
    moved = np.stack([cv2.remap(plane, x, y, cv2.INTER_LINEAR) for plane in other])
    return 255 * np.abs(moved - one).mean(axis=0)[inside]


def assert_views_match(batches):
    """By the median, since what one view hides cannot match. A motion two pixels off must be worse."""
    errors = {0: [], 2: []}
    for batch in batches:
        if "flow" in batch:
            views, motions = (batch["first"], batch["second"]), batch["flow"]
        else:
            views, motions = (
                (batch["left"], batch["right"]),
                batch["disparity"] * np.float32([-1, 0])[:, None, None],
            )
        for one, other, motion, valid in zip(*views, motions, batch["valid"], strict=True):
            for shift, found in errors.items():
                found.append(np.median(warp_errors(one, other, motion + shift, valid)))
    assert max(errors[0]) < 3
    assert np.mean(errors[0]) < 0.6 * np.mean(errors[2])


def geometry_only(path, preset, **first):
    return write_yaml(
        path, {"preset": preset, "train": {"pair": {"first": NO_COLOUR | first, "change": SAME_COLOUR}}}
    )


def test_served_labels_fit_served_pixels(serve, connect, data, tmp_path, device):
    image = np.zeros((200, 300, 3), np.uint8)
    image[60:150, 90:200] = 255
    cv2.imwrite(str(tmp_path / "white.png"), image)
    corners = "<xmin>90</xmin><ymin>60</ymin><xmax>200</xmax><ymax>150</ymax>"
    (tmp_path / "painted").mkdir()
    (tmp_path / "white.png").rename(tmp_path / "painted/white.png")
    (tmp_path / "painted/white.xml").write_text(
        f"<annotation><object><name>white</name><bndbox>{corners}</bndbox></object></annotation>"
    )
    plain = {"preset": "ssd300", "train": {"detection": {"transform_param": {"distort_param": None}}}}
    crop = SMALL_CROP["pair"]["first"]
    feeds = {
        "painted": feed(write_yaml(tmp_path / "plain.yaml", plain), "painted"),
        "stereo": feed(
            geometry_only(tmp_path / "stereo.yaml", "dispnet", mirror=COIN, **crop), data / "stereo"
        ),
        "flow": feed(geometry_only(tmp_path / "flow.yaml", "flownet", mirror=COIN, **crop), data / "flow"),
    }
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--device", device)
    boxed = [
        batch for batch in take(connect("painted", own.address, dtype="uint8"), 40) if len(batch["boxes"])
    ]
    assert len(boxed) > 25
    for batch in boxed:
        rows, columns = np.nonzero(batch["images"][0, 0] > 140)
        found = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        source_pixel = 1 / float(np.abs(batch["to_source"][0, [0, 1], [0, 1]]).min())
        assert batch["boxes"][0] * 300 == pytest.approx(found, abs=1 + 1.5 * source_pixel)
    for name in ("stereo", "flow"):
        assert_views_match(take(connect(name, own.address), 4))


def test_real_pairs_match_under_their_served_truth(serve, connect, real_samples, tmp_path):
    feeds = {
        "stereo": feed(geometry_only(tmp_path / "stereo.yaml", "dispnet"), real_samples / "flyingthings3d"),
        "flow": feed(
            geometry_only(tmp_path / "flow.yaml", "flownet", mirror=COIN), real_samples / "flyingchairs"
        ),
    }
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    for name in feeds:
        assert_views_match(take(connect(name, own.address), 12))


def test_the_mean_includes_what_a_recipe_subtracts_first(serve, connect, data, tmp_path):
    recipe = {"preset": "dispnet", "test": {"pair": {"subtract": [100, 50, 20] * 2}}}
    own = serve(data / "stereo", "--recipe", write_yaml(tmp_path / "pairs.yaml", recipe), "--phase", "test")
    loader, plain = connect("pairs", own.address), next(iter(connect("stereo-test", mean=0)))["left"]
    np.testing.assert_allclose(next(iter(loader))["left"] + loader.mean[:, None, None], plain, atol=1e-6)
    np.testing.assert_allclose(next(iter(connect("pairs", own.address, mean=0)))["left"], plain, atol=1e-6)


def test_emitted_coefficients_reproduce_the_batch(serve, connect, data, tmp_path):
    quiet = {"batch_size": 4, "pair": {"first": SMALL_CROP["pair"]["first"] | {"noise": None}}}
    own = serve(
        data / "flow", "--recipe", write_yaml(tmp_path / "flow.yaml", {"preset": "flownet", "train": quiet})
    )
    loader = connect("flow", own.address, with_plans=True)
    batch = next(iter(loader))
    for view, name in enumerate(("first", "second")):
        images = np.stack(
            [cv2.imread(str(data / f"flow/data/{index + 1:05d}_img{view + 1}.ppm")) for index in batch["ids"]]
        )
        again = apply_coefficients(
            images, batch["coefficients"][:, view], crop_width=128, crop_height=64, eigvec=EIGVEC
        )
        np.testing.assert_allclose(again - loader.mean[:, None, None], batch[name], atol=1e-6)


@pytest.mark.parametrize("transport", ["shm", "grpc"])
def test_whole_frames_are_padded_to_the_largest_of_their_batch(serve, connect, tmp_path, transport):
    for name, size in (("low", (60, 400)), ("high", (330, 300))):
        scenes.write_stereo(tmp_path / name, 1, size=size)
    feeds = {"frames": feed("dispnet", "low", "high", phase="test")}
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}))
    options = {"transport": transport, "channels": "rgb", "mean": 0}
    low, high = connect("frames", own.address, **options)
    (both,) = connect("frames", own.address, batch_size=2, **options)
    assert [batch["left"].shape[2:] for batch in (low, high, both)] == [(64, 448), (384, 320), (384, 448)]
    assert both["valid"].sum(axis=(1, 2, 3)).tolist() == [60 * 400, 330 * 300]
    assert not both["disparity"][~both["valid"]].any()
    stored = cv2.imread(str(next((tmp_path / "high").rglob("right/*.png"))))
    np.testing.assert_allclose(
        both["right"][1, :, :330, :300] * 255, stored.transpose(2, 0, 1)[::-1], atol=1e-3
    )
    np.testing.assert_array_equal(both["left"][0, :, :64], low["left"][0])
    assert len(set(digests([low, high]))) == 2
