"""RAFT's presets from a real feeder, on generated scenes and on real pairs."""

import cv2
import grpc
import numpy as np
import pytest

from augfeed import Loader
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_server.demo import scenes
from tests.feeders import take, write_yaml
from tests.harness import FeederProcess

FLIPS = {"flip": {"p": 0.5}, "vertical_flip": {"p": 0.5, "only": None}}
SMALL_ERASER, NO_MIRROR = {"eraser": {"low": 8, "high": 16}}, {"flip": {"p": 0}}
# Their files, the preset, and whether the truth is sparse.
REAL = {
    "chairs": ("flyingchairs/0000000-{}", ("img0.ppm", "img1.ppm", "gt.flo"), "raft-chairs", False),
    "kitti-flow": ("kitti_flow/{}.png", ("frame1", "frame2", "flow_gt"), "raft-kitti", True),
    "kitti-stereo": (
        "kitti2015_stereo/training/{}/000046_10.png",
        ("image_2", "image_3", "disp_occ_0"),
        "raft-stereo",
        True,
    ),
    "middlebury": (
        "middlebury_stereo/trainingQ/Motorcycle/{}",
        ("im0.png", "im1.png", "disp0GT.pfm"),
        "raft-stereo",
        True,
    ),
}


def flipping_feed(folder, name, preset, dataset, changes, **fields):
    """The preset with both flips as likely as not."""
    steps = FLIPS | changes
    recipe = write_yaml(folder / f"{name}.yaml", {"preset": preset, "train": {"steps": steps}, **fields})
    return {"recipe": str(recipe), "datasets": [dataset]}


def generated_feeds(root):
    scenes.write_flow(root / "flow", 2, size=(150, 203))
    scenes.write_stereo(root / "stereo", 2, size=(150, 403))
    feeds = {}
    for task, preset in (("flow", "raft-things"), ("stereo", "raft-stereo")):
        for density, sparse in (("dense", "false"), ("sparse", "true")):
            dataset, name = {"path": task, "options": {"sparse": sparse}}, f"{task}-{density}"
            feeds[name] = flipping_feed(root, name, preset, dataset, SMALL_ERASER, size=[152, 112])
        feeds[f"{task}-test"] = {"recipe": preset, "phase": "test", "datasets": [{"path": task}]}
    return write_yaml(root / "feeds.yaml", {"feeds": feeds})


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return generated_feeds(tmp_path_factory.mktemp("raft"))


@pytest.fixture(scope="module")
def raft(config):
    with FeederProcess("--config", config, "--workers", 1) as process:
        yield process


def samples_of(address, feed, count):
    with Loader(address, feed=feed, batch_size=1, dtype="uint8", timeout=60) as loader:
        return [{name: array[0] for name, array in batch.items()} for batch in take(loader, count)]


def mismatches(sample, factors):
    """Between the first view and the second, warped by the truth times each factor."""
    stereo = "disparity" in sample
    u, v = (-sample["disparity"][0], 0 * sample["disparity"][0]) if stereo else sample["flow"]
    # Each view may have colours of its own.
    views = [
        np.float32(sample[name]).mean(axis=0)
        for name in (("left", "right") if stereo else ("first", "second"))
    ]
    y, x = np.indices(u.shape, np.float32)
    warped = [
        cv2.remap(views[1], x + factor * u, y + factor * v, cv2.INTER_LINEAR, borderValue=np.nan)
        for factor in np.float32(factors)
    ]
    seen = sample["valid"][0] & np.isfinite(warped).all(axis=0)
    first, *others = ((view[seen] - view[seen].mean()) / view[seen].std() for view in (views[0], *warped))
    return [np.abs(other - first).mean() for other in others]


def assert_the_truth_warps_best(samples, *, mirrors=True):
    """In each of the groups that a left-right flip, an up-down flip and enlarging make."""
    groups = {}
    for sample in samples:
        across, down = sample["to_source"].diagonal()
        groups.setdefault((across < 0, down < 0, abs(across) < 0.9), []).append(
            mismatches(sample, (1, 0.85, 1.15))
        )
    assert len(groups) == (8 if mirrors else 4)
    for group, errors in groups.items():
        exact, *off = np.mean(errors, axis=0)
        assert exact < min(off), group


@pytest.mark.parametrize("feed", ["flow-dense", "flow-sparse", "stereo-dense", "stereo-sparse"])
def test_the_truth_of_generated_scenes_warps_best_through_every_flip_and_scale(raft, feed):
    assert_the_truth_warps_best(samples_of(raft.address, feed, 80))


def test_the_truth_of_real_pairs_warps_best_through_every_flip_and_scale(real_samples, serve, tmp_path):
    feeds = {
        "things": flipping_feed(
            tmp_path, "things", "raft-stereo", {"path": str(real_samples / "flyingthings3d")}, {}
        )
    }
    for name, (pattern, files, preset, sparse) in REAL.items():
        (tmp_path / f"{name}.txt").write_text(" ".join(map(pattern.format, files)))
        dataset = {
            "path": f"{name}.txt",
            "options": {"root": str(real_samples), "sparse": str(sparse).lower()},
        }
        feeds[name] = flipping_feed(
            tmp_path, name, preset, dataset, NO_MIRROR if preset == "raft-stereo" else {}
        )
    feeder = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--workers", 1)
    for name in feeds:
        mirrors = name not in ("kitti-stereo", "middlebury")  # they have no truth for the right view
        assert_the_truth_warps_best(samples_of(feeder.address, name, 64 if mirrors else 24), mirrors=mirrors)


def test_images_travel_as_bytes_and_arrive_as_rgb_from_0_to_255(raft, config):
    with grpc.insecure_channel(raft.address, [("grpc.enable_http_proxy", 0)]) as channel:
        feeds = FeederStub(channel).Describe(pb.DescribeRequest(), metadata=raft.metadata).feeds
    sent_as = {each.type for feed in feeds for each in feed.tensors if each.role == pb.ROLE_IMAGE}
    assert sent_as == {pb.DATA_TYPE_UINT8}
    with Loader(raft.address, feed="flow-test", transport="grpc", batch_size=2) as loader:
        (batch,) = loader
    assert batch["first"].dtype == np.float32
    x0, y0, x1, y1 = batch["windows"][0]
    expected = cv2.imread(str(config.parent / "flow/data/00001_img2.ppm"))[..., ::-1].transpose(2, 0, 1)
    np.testing.assert_equal(batch["second"][0, :, y0:y1, x0:x1], expected)
    flow = cv2.readOpticalFlow(str(config.parent / "flow/data/00001_flow.flo"))
    np.testing.assert_equal(batch["flow"][0, :, y0:y1, x0:x1], flow.transpose(2, 0, 1))
    assert (batch["valid"].shape, batch["valid"].sum()) == ((2, 1, 152, 208), 2 * 150 * 203)


def test_a_gpu_feeder_serves_the_cpus_truth(raft, config, serve, cuda):
    own = serve("--config", config, "--device", cuda)
    for feed in ("flow-dense", "flow-sparse", "stereo-dense", "stereo-sparse", "stereo-test"):
        for ours, cpus in zip(
            samples_of(own.address, feed, 6), samples_of(raft.address, feed, 6), strict=True
        ):
            for name, array in ours.items():
                if name in ("first", "second", "left", "right"):
                    assert np.abs(np.float32(array) - cpus[name]).mean() < 0.1
                else:
                    assert array.tobytes() == cpus[name].tobytes()
