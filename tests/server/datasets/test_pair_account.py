"""What the stereo and flow layouts report as lost, and which of their samples belong together."""

import shutil

import numpy as np
import pytest

from augfeed_server.datasets import Source
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.opening import Purpose, index_source
from tests.server.datasets.helpers import flo, flow_field, pfm, png, ramp, says, write, write_image
from tests.server.datasets.test_pair_folders import write_hd1k
from tests.server.datasets.test_pair_layouts import write_sceneflow


def indexed(path, training=True, **options):
    return index_source(Source(path, options=options), Purpose(("stereo", "flow"), training), Disk())


def reported(path, **keywords):
    amounts = {}
    for problem in indexed(path, **keywords).problems:
        if problem.code.outcome == "dropped":
            amounts[str(problem.code)] = amounts.get(str(problem.code), 0) + problem.amount
    return amounts


def groups(path, **keywords):
    """Numbered as they come; None for a sample without one."""
    numbers = indexed(path, **keywords).groups.tolist()
    return [list(dict.fromkeys(numbers)).index(number) if number else None for number in numbers]


def write_sintel(root, scenes="abc"):
    for scene in scenes:
        for frame in (1, 2, 3):
            for rendering in ("clean", "final"):
                write_image(root / f"training/{rendering}/{scene}/frame_{frame:04d}.png", frame)
        for frame in (1, 2):
            write(root / f"training/flow/{scene}/frame_{frame:04d}.flo", flo(flow_field()))


def write_middlebury(root, *scenes, truths=("disp0", "disp1")):
    for scene in scenes:
        for view in (0, 1):
            write_image(root / scene / f"im{view}.png", view)
        for truth in truths:
            write(root / scene / f"{truth}.pfm", pfm(ramp()))


def write_views(root, *names, truth=None):
    for name in names:
        for seed, view in enumerate(("left", "right")):
            write_image(root / view / f"{name}.png", seed)
        write(root / f"disp/{name}.pfm", pfm(ramp() if truth is None else truth))


def list_of(*names):
    return "".join(f"left/{name}.png right/{name}.png disp/{name}.pfm\n" for name in names)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"task": "flow"},
        {"task": "flow", "direction": "past"},
        {"task": "flow", "view": "both", "direction": "both"},
    ],
)
def test_a_whole_sceneflow_loses_nothing(root, training, options):
    for scene in ("TRAIN/A/0000", "TRAIN/B/0000", "TEST/A/0000"):
        write_sceneflow(root, scene)
    assert reported(root, training=training, **options) == {}


def test_sceneflow_scenes_without_frames(root, refusal):
    for scene in range(4):
        write_sceneflow(root, f"TRAIN/A/000{scene}")
    shutil.rmtree(root / "frames_cleanpass/TRAIN/A/0003")
    assert reported(root) == {"unused-label-file": 4}
    assert groups(root, task="flow", direction="both") == [0, 0, 1, 1, 2, 2]
    for scene in (1, 2):
        shutil.rmtree(root / f"frames_cleanpass/TRAIN/A/000{scene}/left")
    assert says(refusal(), "truth without its images", "accept=unused-label-file")


def test_monkaas_versions_of_a_scene(root):
    for scene in ("eating_camera2_x2", "eating_x2", "family_x2"):
        write_sceneflow(root, scene)
    assert groups(root) == [0, 0, 0, 0, 1, 1]


def test_sintel(root):
    write_sintel(root)
    assert reported(root) == reported(root, **{"pass": "both"}) == {}
    assert groups(root, **{"pass": "both"}) == [0, 0, 1, 1, 2, 2] * 2
    shutil.rmtree(root / "training/clean/c")
    (root / "training/clean/b/frame_0003.png").unlink()
    assert reported(root) == {"unused-label-file": 3}


def test_hd1k(root):
    write_hd1k(root)
    assert (indexed(root).problems, groups(root)) == ([], [0, 0, 1])


@pytest.mark.parametrize("training", [True, False])
def test_the_other_split_of_chairs_is_no_loss(root, training):
    for pair in (1, 2, 3):
        for image in (1, 2):
            write_image(root / f"data/{pair:05d}_img{image}.ppm", image)
        write(root / f"data/{pair:05d}_flow.flo", flo(flow_field()))
    write(root / "FlyingChairs_train_val.txt", "1\n2\n1\n")
    books = indexed(root, training).books["label file"]
    assert (books["found"], books["dropped"], set(groups(root))) == (3, {}, {None})


def test_middlebury(root):
    write_middlebury(root, "Piano-imperfect", "Piano-perfect", "PianoL", "Pipes-perfect")
    for scene in root.iterdir():
        write(scene / "mask0nocc.png", png(np.full((40, 80), 255, np.uint8)))
    assert reported(root) == reported(root, truth="noc") == {}
    assert groups(root) == [0, 0, 0, 1]
    write_middlebury(root, "Hoops-perfect", "Pipes-perfect/Illum1", "Shelves", truths=())
    (root / "PianoL/im1.png").unlink()
    assert reported(root) == {"other-image": 2, "unlisted-image": 1, "unused-label-file": 2}


def test_most_scenes_without_disparity(root, refusal):
    write_middlebury(root, "a")
    write_middlebury(root, "b", "c", "d", truths=())
    assert says(refusal(), "scene without disparity", "accept=unlisted-image")


def test_middleburys_flow_as_downloaded(root):
    scenes = (
        "other-data/Venus",
        "other-data-gray/Venus",
        "other-data/Walking",
        "eval-data/Army",
        "eval-data/Teddy",
    )
    for scene in scenes:
        for frame in (10, 11):
            write_image(root / scene / f"frame{frame}.png", frame)
    write(root / "other-gt-flow/Venus/flow10.flo", flo(flow_field()))
    assert reported(root) == {"other-image": 4}
    write(root / "other-gt-flow/Urban2/flow10.flo", flo(flow_field()))
    assert reported(root)["unused-label-file"] == 1


def test_the_subsets_scenes_and_missing_flow(root):
    for frame in range(5):
        write_image(root / f"train/image_clean/left/{frame:07d}.png", frame)
    for frame in (0, 1, 3):
        write(root / f"train/flow/left/into_future/{frame:07d}.flo", flo(flow_field()))
    assert (reported(root), groups(root)) == ({}, [0, 0, 1])
    (root / "train/flow/left/into_future/0000003.flo").unlink()
    assert reported(root) == {"unlisted-image": 2}


def test_folders_and_lists(root):
    write_views(root, "a/1", "a/2", "b/3", "b/4")
    assert (reported(root), groups(root)) == ({}, [0, 0, 1, 1])
    train = write(root / "train.txt", list_of("a/1", "a/2", "b/3"))
    val = write(root / "val.txt", list_of("b/4"))
    assert reported(train) == reported(val, training=False) == {}
    assert (groups(train), groups(val)) == ([0, 0, 1], [None])
    val.unlink()
    assert reported(train) == {"other-label-file": 1}
    train.unlink()
    (root / "left/b/4.png").unlink()
    assert reported(root) == {"unused-label-file": 1}


@pytest.mark.parametrize(("val_unknown", "sparse"), [(0.45, True), (0, False)])
def test_sparse_follows_training_unless_the_truth_is_of_another_kind(root, load, val_unknown, sparse):
    for split, unknown in (("train", 0.6), ("val", val_unknown)):
        write_views(root / split, "1", truth=np.where(np.arange(80) < 80 * unknown, np.inf, ramp()))
    assert (load().sparse.all(), load(training=False).sparse.all()) == (True, sparse)
