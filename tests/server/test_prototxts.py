"""Caffe's own files, streamed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.feeders import SMALL_CROP, feed, take, write_yaml

LMDB = Path(__file__).parents[1] / "reference/ssd/lmdb"
NETWORK = """
layer {
  name: "data" type: "AnnotatedData" top: "data" top: "label" include { phase: TEST }
  transform_param { mean_value: 104 mean_value: 117 mean_value: 123 resize_param { height: 300 width: 300 } }
  data_param { source: "records" batch_size: %d backend: LMDB }
}
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" convolution_param { num_output: 8 } }
"""
# The dataset, and the shape of an image, for each real prototxt.
REAL = {
    "mobilenet_ssd_train": ("bccd3", (3, 300, 300)),
    "dispnet_corr1d_train": ("flyingthings3d", (3, 384, 768)),
    "flownet_s_train": ("flyingchairs", (3, 320, 448)),
    "flownet_c_train": ("flyingchairs", (3, 320, 448)),
    "iresnet_rob_train": ("flyingthings3d", (3, 256, 576)),
    "two_calling_modes": ("kitti2015_stereo", (3, 256, 960)),
}


def test_every_real_prototxt_streams(serve, connect, real_samples, tmp_path):
    files = sorted((real_samples / "prototxt").glob("*.prototxt"))
    feeds = {file.stem: feed(file, real_samples / REAL[file.stem][0]) for file in files}
    own = serve("--config", write_yaml(tmp_path / "feeds.yaml", {"feeds": feeds}), "--queue-memory", "400M")
    for name, (_, shape) in REAL.items():
        for batch in take(connect(name, own.address), 2):
            images = next(batch[key] for key in ("images", "left", "first") if key in batch)
            assert images.shape[1:] == shape
            assert images.std() > 0.01
            assert all(np.isfinite(array).all() for array in batch.values())


def test_a_prototxts_own_lmdb_gives_caffes_label_blobs(serve, connect, tmp_path):
    blobs = json.loads((LMDB / "expected.json").read_text())["label_blobs"]
    shutil.copytree(LMDB, tmp_path / "records")
    (tmp_path / "net.prototxt").write_text(NETWORK % 2)
    own = serve("--recipe", tmp_path / "net.prototxt", "--phase", "test")
    assert connect("net", own.address).batch_size == 2
    assert blobs
    (tmp_path / "net.prototxt").write_text(NETWORK.replace("TEST", "TRAIN") % 2)
    own = serve("--recipe", tmp_path / "net.prototxt")
    for case in blobs:
        size = case["batch_size"]
        for number, rows in enumerate(case["batches"]):
            # Caffe's batches run on across the end of the records, as those of a training rank do.
            loader = connect("net", own.address, batch_size=size, shuffle=False, rank=0, world_size=2)
            loader.load_state_dict(loader.state_dict() | {"position": number * size % 4})
            np.testing.assert_allclose(next(iter(loader)).caffe_label()[0, 0], rows, atol=1e-6)


@pytest.mark.parametrize("per_pixel", [False, True])
def test_a_recomputed_mean_is_estimated_once_and_serves_both_phases(
    serve, connect, data, tmp_path, per_pixel
):
    first = SMALL_CROP["pair"]["first"] | {"mean": None, "recompute_mean": 1000, "mean_per_pixel": per_pixel}
    phase = {"batch_size": 4, "pair": {"first": first, "pad_to_multiple": 1}}
    recipe = write_yaml(tmp_path / "recipe.yaml", {"preset": "dispnet", "train": phase, "test": phase})
    state = ("--recipe", recipe, "--state-dir", tmp_path / "state", "--name", "pairs")
    training = serve(data / "stereo", *state)
    loader = connect("pairs", training.address, batch_size=1)
    assert loader.mean.shape == ((3, 64, 128) if per_pixel else (3,))
    views = np.concatenate([batch[name] for batch in take(loader, 256) for name in ("left", "right")])
    assert np.abs(views.mean(axis=0 if per_pixel else (0, 2, 3), dtype=np.float64)).max() < 6e-4
    testing = serve(data / "stereo", *state, "--phase", "test")
    np.testing.assert_array_equal(connect("pairs", testing.address).mean, loader.mean)
    assert ["estimating" in own.log for own in (training, testing)] == [True, False]
