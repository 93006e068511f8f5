"""The published stereo and flow trees. Each image is noise seeded by its frame, plus 100 for a right view."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from augfeed_server.demo import scenes
from tests.server.datasets.helpers import (
    flo,
    flow_field,
    noise,
    pfm,
    png,
    ramp,
    sample_of,
    says,
    write,
    write_image,
    write_voc,
)


def assert_sample(dataset, index, seeds, truth):
    sample = sample_of(dataset, index)
    assert_array_equal(sample.images, [noise(seed) for seed in seeds])
    assert_array_equal(sample.truth, np.reshape(truth, (-1, 40, 80)))


def write_sceneflow(root, scene, rendering="clean"):
    for frame in (6, 7):
        for view, seed in (("left", frame), ("right", frame + 100)):
            write_image(root / f"frames_{rendering}pass/{scene}/{view}/{frame:04d}.png", seed)
            write(root / f"disparity/{scene}/{view}/{frame:04d}.pfm", pfm(ramp(seed)))
            for direction, start in (("future", seed), ("past", -seed)):
                name = f"OpticalFlowInto{direction.title()}_{frame:04d}_{view[0].upper()}.pfm"
                flow = np.dstack([*flow_field(start), np.zeros((40, 80))])
                write(root / f"optical_flow/{scene}/into_{direction}/{view}/{name}", pfm(flow))


def test_sceneflow_stereo(root, load):
    write_sceneflow(root / "things", "TRAIN/A/0000")
    write_sceneflow(root / "things", "TEST/A/0000")
    write_sceneflow(root / "monkaa", "funnyworld")
    write_sceneflow(root / "driving", "15mm_focallength/scene_forwards/fast")
    dataset = load()
    assert [name.partition("/")[0] for name in dataset.names[::2]] == ["driving", "monkaa", "things"]
    assert load(training=False).names == ["things/TEST/A/0000/0006", "things/TEST/A/0000/0007"]
    assert_sample(dataset, 1, (7, 107), ramp(7))
    assert "right_disparity" in dataset.kinds
    assert_array_equal(sample_of(dataset, 1, right_truth=True).labels["right_disparity"], [ramp(107)])


def test_sceneflow_flow_never_crosses_scenes(root, load):
    for scene in ("TRAIN/A/0000", "TRAIN/A/0001"):
        write_sceneflow(root, scene)
    dataset = load(tasks=["flow"])
    assert len(dataset.names) == 2
    assert_sample(dataset, 0, (6, 7), flow_field(6))
    assert_sample(load(task="flow", view="right", direction="past"), 0, (107, 106), flow_field(-107))


def test_sceneflow_passes(root, load, refusal):
    write_sceneflow(root, "scene", "final")
    assert "final pass" in load().summary
    assert "no clean pass" in refusal(**{"pass": "clean"})
    write_sceneflow(root, "scene")
    assert "clean pass" in load().summary
    assert len(set(load(**{"pass": "both"}).names)) == 4


@pytest.mark.parametrize("sign", ["auto", "negative"])
def test_the_subsets_negative_left_and_positive_right_disparity(root, load, sign):
    for view, seed, values in (("left", 0, -ramp()), ("right", 100, ramp(2))):
        write_image(root / f"train/image_clean/{view}/0000000.png", seed)
        write(root / f"train/disparity/{view}/0000000.pfm", pfm(values))
    dataset = load(disparity_sign=sign)
    assert_sample(dataset, 0, (0, 100), ramp())
    assert_array_equal(sample_of(dataset, right_truth=True).labels["right_disparity"], [ramp(2)])


def test_the_subsets_scenes_end_where_flow_is_absent(root, load):
    for frame in range(4):
        write_image(root / f"train/image_clean/left/{frame:07d}.png", frame)
    for frame in (0, 2):
        write(root / f"train/flow/left/into_future/{frame:07d}.flo", flo(flow_field(frame)))
    dataset = load()
    assert len(dataset.names) == 2
    assert_sample(dataset, 1, (2, 3), flow_field(2))


@pytest.mark.parametrize(
    ("left", "right", "end"),
    [("image_2", "image_3", "_0"), ("colored_0", "colored_1", ""), ("image_0", "image_1", "")],
)
def test_kitti(root, load, left, right, end):
    for split in ("training", "testing"):
        for frame in (10, 11):
            write_image(root / split / left / f"000000_{frame}.png", frame)
            write_image(root / split / right / f"000000_{frame}.png", frame + 100)
    for folder, start in ((f"disp_occ{end}", 1), (f"disp_noc{end}", 2), ("disp_occ_1", 3)):
        write(root / "training" / folder / "000000_10.png", png((ramp(start) * 256).astype(np.uint16)))
    stored = np.dstack([*(flow_field() * 64 + 2**15), np.ones((40, 80))]).astype(np.uint16)
    write(root / "training/flow_occ/000000_10.png", png(stored))
    dataset = load()
    assert (dataset.names, "right_disparity" in dataset.kinds) == (["000000_10"], False)
    assert_sample(dataset, 0, (10, 110), ramp(1))
    assert_sample(load(truth="noc"), 0, (10, 110), ramp(2))
    assert_sample(load(tasks=["flow"]), 0, (10, 11), flow_field())
    assert sample_of(load(split="testing")).truth is None


def test_kitti_scenes_keep_their_own_sizes(root, load):
    for scene, size in enumerate([(37, 124), (38, 122)]):
        for view in ("image_2", "image_3"):
            write_image(root / view / f"00000{scene}_10.png", size=size)
        write(root / f"disp_occ_0/00000{scene}_10.png", png(np.ones(size, np.uint16)))
    dataset = load()
    assert dataset.sizes.tolist() == [[37, 124], [38, 122]]
    assert sample_of(dataset, 1).truth.shape == (1, 38, 122)


@pytest.mark.parametrize(("scene", "truth"), [("trainingQ/Piano", "disp0GT"), ("Piano-perfect", "disp0")])
def test_middlebury(root, load, scene, truth):
    write_image(root / scene / "im0.png", 0)
    write_image(root / scene / "im1.png", 100)
    for name, start in ((truth, 1), (f"{truth}y", 2), ("disp0-sd", 3)):
        write(root / scene / f"{name}.pfm", pfm(ramp(start)))
    mask = np.resize(np.uint8([255, 128, 0]), (40, 80))
    write(root / scene / "mask0nocc.png", png(mask))
    assert_sample(load(), 0, (0, 100), ramp())
    assert_sample(load(truth="noc"), 0, (0, 100), np.where(mask == 255, ramp(), np.nan))


def test_middlebury_2003(root, load):
    for view in range(9):
        write_image(root / f"cones/im{view}.ppm", view)
    write(root / "cones/disp2.png", png(np.full((40, 80), 42, np.uint8)))
    assert_sample(load(disparity_scale=4), 0, (2, 6), np.full((40, 80), 10.5))


def test_sintel_flow(root, load):
    for scene in ("alley_1", "cave_2"):
        for frame in (1, 2):
            write_image(root / f"training/clean/{scene}/frame_{frame:04d}.png", frame)
            write_image(root / f"training/final/{scene}/frame_{frame:04d}.png", frame + 10)
            write_image(root / f"test/clean/{scene}/frame_{frame:04d}.png")
        write(root / f"training/flow/{scene}/frame_0001.flo", flo(flow_field()))
    assert load().names == ["alley_1/frame_0001", "cave_2/frame_0001"]
    assert_sample(load(), 1, (1, 2), flow_field())
    assert_sample(load(**{"pass": "final"}), 1, (11, 12), flow_field())


def test_sintel_disparity_is_three_bytes(root, load):
    write_image(root / "training/clean_left/alley_1/frame_0001.png", 1)
    write_image(root / "training/clean_right/alley_1/frame_0001.png", 101)
    write(
        root / "training/disparities/alley_1/frame_0001.png",
        png(np.full((40, 80, 3), (200, 96, 64), np.uint8)),
    )
    assert_sample(load(), 0, (1, 101), np.full((40, 80), 800 + 1.5 + 1 / 256))


def test_flying_chairs_and_its_split_file(root, load, refusal):
    for pair in (1, 2, 3):
        write_image(root / f"data/{pair:05d}_img1.ppm", pair)
        write_image(root / f"data/{pair:05d}_img2.ppm", pair + 10)
        write(root / f"data/{pair:05d}_flow.flo", flo(flow_field(pair)))
    write(root / "FlyingChairs_train_val.txt", "1\n2\n1\n")
    assert load().names == ["00001", "00003"]
    assert_sample(load(training=False), 0, (2, 12), flow_field(2))
    write(root / "FlyingChairs_train_val.txt", "1\n2\n")
    assert says(refusal(), "FlyingChairs_train_val.txt", "2 labels for 3 samples")


def test_the_demos_scenes(root, load):
    scenes.write_detection(root / "voc", 2)
    scenes.write_stereo(root / "stereo", 2, size=(48, 64))
    scenes.write_flow(root / "flow", 2, size=(48, 64))
    found = [load(root / name) for name in ("voc", "stereo", "flow")]
    assert [(dataset.task, len(dataset.names)) for dataset in found] == [
        ("detection", 2),
        ("stereo", 2),
        ("flow", 2),
    ]


def test_data_of_another_task(root, refusal):
    write_sceneflow(root / "pairs", "scene")
    write_voc(root / "voc")
    assert says(refusal(root / "pairs", tasks=["detection"]), "SceneFlow", "needs detection")
    assert says(refusal(root / "pairs", root / "voc"), "cannot join", "SceneFlow", "VOC")
