"""Depth in each layout, in metres."""

import json
from functools import partial

import numpy as np
import pytest

from augfeed_server.datasets.truth.digest import truth_of
from tests.harness import eventually
from tests.server.datasets.helpers import (
    decoding_error,
    noise,
    pfm,
    png,
    ramp,
    sample_of,
    says,
    write,
    write_image,
)
from tests.server.datasets.semantic_helpers import (
    STEPS,
    array_file,
    books_of,
    load_for_steps,  # noqa: F401 (a fixture)
)

STORED = (ramp(0) * 32).astype(np.uint16)  # 0, which is unknown, and each value up to 3,199
DRIVE = "2011_09_26_drive_{:04}_sync"


def has_metres(dataset, expected, index=0):
    plane = sample_of(dataset, index).labels["depth"]
    return (plane.dtype, plane.shape) == (np.float32, (1, *expected.shape)) and np.allclose(
        plane[0], expected, rtol=2e-7, atol=0
    )


def test_whole_numbers_need_their_scale(root, load, refusal):
    write_image(root / "rgb/a.jpg")
    write(root / "depth/a.png", png(STORED))
    assert says(refusal(), "depth/a.png", "depth_scale", "3,199")
    dataset = load(depth_scale=5000)
    assert (dataset.task, dataset.classes, dataset.problems) == ("depth", [], [])
    assert has_metres(dataset, STORED / 5000)
    assert has_metres(load(depth_scale=1000, max_truth=2), np.where(STORED <= 2000, STORED / 1000, 0))
    assert dataset.fingerprint != load(depth_scale=1000).fingerprint


@pytest.mark.parametrize(("name", "encode"), [("depth/a.pfm", pfm), ("images/a_depth.npy", array_file)])
def test_floats_are_metres_and_what_is_no_depth_is_unknown(root, load, refusal, name, encode):
    stored, expected = ramp(), ramp()
    stored[0, :4], expected[0, :4] = (np.nan, np.inf, -1, 0), 0
    write_image(root / "images/a.jpg")
    write(root / name, encode(stored))
    assert has_metres(load(), expected)
    write(root / name, encode(stored * 1000))
    assert says(refusal(), name, "hardly metres", "depth_scale")
    assert has_metres(load(depth_scale=1000), expected)


def test_a_picture_of_depth_is_not_depth(root, load, refusal):
    write_image(root / "images/a.jpg")
    write(root / "depth/a.png", png(noise()))
    assert says(refusal(), "depth/a.png", "only a picture of depth")
    assert says(decoding_error(load(depth_scale=25.5)), "depth/a.png", "not colours")
    write(root / "depth/a.npy", array_file(ramp()))
    assert has_metres(load(), ramp())


def test_nyu_as_folders_and_as_a_list(root, load):
    scenes = ["train/kitchen", "train/kitchen", "train/office", "test/office"]
    for at, scene in enumerate(scenes):
        write_image(root / scene / f"rgb_{at % 2:05}.jpg", at)
        write(root / scene / f"sync_depth_{at % 2:05}.png", png(STORED + at))
    dataset = load()
    assert all(has_metres(dataset, (STORED + at) / 1000, at) for at in range(3))
    assert books_of(dataset) == [(3, 1, {})] * 2
    assert dataset.groups[0] == dataset.groups[1] != dataset.groups[2]
    listed = write(root / "nyu.txt", "/office/rgb_00000.jpg /office/sync_depth_00000.png 518.8579\n")
    assert has_metres(load(listed, root=root / "train", tasks=(*STEPS, "stereo")), (STORED + 2) / 1000)


def test_kitti_finds_its_pictures_in_the_raw_data(root, load, refusal):
    for drive, split in ((1, "train"), (2, "val")):
        for kind in ("groundtruth", "velodyne_raw"):
            folder = root / "data_depth_annotated" / split / DRIVE.format(drive) / "proj_depth" / kind
            write(folder / f"image_02/{5:010}.png", png(STORED + drive + (kind != "groundtruth")))
    assert "raw data" in refusal()
    for drive in (1, 2):
        for frame in range(6):
            write_image(root / "2011_09_26" / DRIVE.format(drive) / f"image_02/data/{frame:010}.png", drive)
    for drive, dataset in ((1, load()), (2, load(training=False))):
        assert list(dataset.names) == [f"{DRIVE.format(drive)}/image_02/{5:010}"]
        assert has_metres(dataset, (STORED + drive) / 256)
        assert books_of(dataset) == [(1, 1, {"other-image": 10}), (1, 1, {})]
    picture = f"2011_09_26/{DRIVE.format(1)}/image_02/data/{{:010}}.png"
    depth = f"{DRIVE.format(1)}/proj_depth/groundtruth/image_02/{5:010}.png"
    listed = write(root / "eigen.txt", f"{picture.format(0)} None 721.5\n{picture.format(5)} {depth} 721.5\n")
    dataset = load(listed, labels=root / "data_depth_annotated/train")
    assert has_metres(dataset, (STORED + 1) / 256)
    assert books_of(dataset)[0][2]["ignored-image"] == 1


def test_virtual_kitti_lies_deep_and_has_centimetres(root, load):
    frames = root / "Scene01/clone/frames"
    write_image(frames / "rgb/Camera_0/rgb_00000.jpg")
    write(frames / "depth/Camera_0/depth_00000.png", png(STORED))
    assert has_metres(load(tasks=["depth"]), STORED / 100)


def test_replicas_can_compare_every_byte_of_depth(root, load):
    digests = set()
    for name, last in {"a": 1, "b": 2}.items():
        (depth := ramp())[-1, -1] = last
        write_image(root / name / "images/a.jpg")
        write(root / name / "depth/a.npy", array_file(depth))
        truth = truth_of(load(root / name))
        digests.add(eventually(partial(truth.digest, read=True)))
    assert len(digests) == 2


def test_a_list_of_two_images_stays_a_pair_unless_depth_is_needed(root, load):
    write_image(root / "a.png")
    write(root / "b.png", png(STORED))
    listed = write(root / "list.txt", "a.png b.png\n")
    assert load(listed, tasks=(*STEPS, "stereo", "flow")).task == "stereo"
    assert has_metres(load(listed, depth_scale=100), STORED / 100)


def test_ultralytics_yaml(root, load):
    for split in ("train", "val"):
        write_image(root / f"images/{split}/a.jpg", len(split))
    write(root / "depth/train/a.png", png(STORED))
    write(root / "depth/val/a.npy", array_file(ramp()))
    content = {"train": "images/train", "val": "images/val", "names": ["depth"]}
    write(root / "data.yaml", json.dumps(content))
    assert has_metres(load(), STORED / 1000)
    write(root / "data.yaml", json.dumps(content | {"depth_scale": 256}))
    assert has_metres(load(), STORED / 256)
    assert has_metres(load(training=False), ramp())
    assert books_of(load()) == [(1, 1, {})] * 2
