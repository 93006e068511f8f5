"""A Preprocessor gives the bytes of a feeder's test phase, with no feeder."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from augfeed import OptionError, Preprocessor
from augfeed_augment.programs import requirements_of
from augfeed_augment.recipes import PRESETS, load_recipe
from augfeed_server.demo import scenes
from tests.feeders import feed, write_yaml
from tests.harness import FeederProcess

STORED = Path(__file__).with_name("stored") / "preprocessor-1.json"
ALONE = """
import pickle, sys
from augfeed import Preprocessor
cases = pickle.load(sys.stdin.buffer)
pickle.dump([dict(Preprocessor.load(file)(photos)) for file, photos in cases], sys.stdout.buffer)
"""


def task_of(preset):
    tasks = requirements_of(load_recipe(preset, "test")).tasks
    return "detection" if "detection" in tasks else min(tasks)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("inference")
    scenes.write_detection(root / "detection", 3)
    scenes.write_stereo(root / "stereo", 2, size=(100, 180))
    scenes.write_flow(root / "flow", 2, size=(120, 180))
    rng = np.random.default_rng(0)
    for task, folder, dtype in (("semantic", "masks", np.uint8), ("depth", "depth", np.uint16)):
        shutil.copytree(root / "detection/JPEGImages", root / task / "images")
        (root / task / folder).mkdir()
        for photo in (root / task / "images").iterdir():
            labels = rng.integers(1, 4, Image.open(photo).size[::-1]).astype(dtype)
            Image.fromarray(labels * (1 if task == "semantic" else 999)).save(
                root / task / folder / f"{photo.stem}.png"
            )
    feeds = {preset: feed(preset, task_of(preset), phase="test") for preset in PRESETS}
    for each in feeds.values():
        if each["datasets"][0]["path"] == "depth":
            each["datasets"][0]["options"] = {"depth_scale": "1000"}
    feeds["train"] = feed("rtdetr", "detection")
    feeds["shrunk"] = feed("yolox", "detection", phase="test")
    feeds["shrunk"]["datasets"][0]["options"] = {"max_side": "100"}
    first = {"mean": None, "recompute_mean": 9, "mean_per_pixel": False}
    train = {"pair": {"first": first | {"crop_width": 64, "crop_height": 32}}}
    write_yaml(root / "mean.yaml", {"preset": "dispnet", "train": train, "test": {"pair": {"first": first}}})
    feeds["joined"] = feed("yolox", "detection", "detection", phase="test")
    feeds["joined"]["datasets"][0]["options"] = {"max_side": "100"}
    feeds["mean"] = feed("mean.yaml", "stereo")
    write_yaml(root / "feeds.yaml", {"feeds": feeds})
    return root


@pytest.fixture(scope="module")
def feeder(root):
    with FeederProcess("--config", root / "feeds.yaml", "--workers", 1, "--queue-memory", "1G") as process:
        yield process


def photos_of(loader, batch):
    files = [
        loader.explain(batch, row).split("Files:\n")[1].splitlines()[:2] for row in range(len(batch["ids"]))
    ]
    return [
        tuple(map(str.strip, each)) if loader.task in ("stereo", "flow") else each[0].strip()
        for each in files
    ]


def assert_same(ours, served):
    assert {"to_source", "sizes"} < ours.keys() <= served.keys()
    assert ours.keys() & {"images", "left", "first"}
    for name, array in ours.items():
        assert (array.dtype, array.shape) == (served[name].dtype, served[name].shape), name
        assert array.tobytes() == served[name].tobytes(), name


def test_every_preset_has_its_test_phases_bytes_in_a_process_of_its_own(connect, tmp_path):
    cases, batches = [], []
    for name in (*PRESETS, "shrunk"):
        with connect(name, batch_size=2) as loader:
            batches.append(next(iter(loader)))
            loader.preprocessor().save(file := tmp_path / name / "preprocessor.json")
            cases.append((file, photos_of(loader, batches[-1])))
        assert str(tmp_path.parent) not in file.read_text()
    done = subprocess.run([sys.executable, "-c", ALONE], input=pickle.dumps(cases), stdout=subprocess.PIPE)
    for ours, served in zip(pickle.loads(done.stdout), batches, strict=True):
        assert_same(ours, served)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("train", {"override": {"size": 96}, "mean": 0.5, "std": [0.2, 0.3, 0.4], "background": False}),
        ("train", {"recipe": "detr", "dtype": "float16", "channels": "bgr"}),
        ("train", {"recipe": "ssd300", "dtype": "uint8"}),
        ("mean", {}),
        ("mean", {"dtype": "float16"}),
    ],
)
def test_a_training_jobs_is_its_validations(connect, name, options):
    train = connect(name, subset="1:", batch_size=1, **options)
    prepare = pickle.loads(pickle.dumps(train.preprocessor()))
    with train.validation() as valid:
        batch = next(iter(valid))
        assert_same(prepare(photos_of(valid, batch)), batch)
        assert valid.preprocessor().fields == prepare.fields
    assert (prepare.classes, prepare.background) == (train.classes, train.background)


def test_a_photo_is_upright_in_any_form_and_boxes_lead_back_to_it(tmp_path):
    prepare, pixels = Preprocessor.load(STORED), np.zeros((40, 80, 3), np.uint8)
    pixels[10:20, 40:60, 0] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.rot90(pixels)).save(file := tmp_path / "turned.png", exif=exif)
    batch = prepare([pixels, file, file.read_bytes(), Image.open(file), Image.fromarray(pixels).quantize()])
    assert prepare.classes == ["background", "cat"]
    assert batch["sizes"].tolist() == [[40, 80]] * 5
    assert (batch["images"] == batch["images"][0]).all()
    rows, columns = np.nonzero(batch["images"][0, 0] > 0.5)
    box = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(prepare.boxes_in_photo([box], batch, 0), [[40, 10, 60, 20]], atol=1e-4)


@pytest.mark.parametrize(
    ("photos", "message"),
    [
        ("photo.jpg", "give a list"),
        ([], "give a list"),
        ([np.zeros((8, 8, 3))], "sample 0: give a path, or uint8 RGB"),
        ([np.zeros((3, 8, 8), np.uint8)], r"not uint8 of \(3, 8, 8\)"),
        ([Image.new("I;16", (8, 8), 4000)], "mode I;16 has over 8 bits"),
        ([STORED], "preprocessor-1.json: "),
    ],
)
def test_what_is_no_photo_is_refused(photos, message):
    with pytest.raises(OptionError, match=message):
        Preprocessor.load(STORED)(photos)


def test_joined_datasets_give_the_rules_that_lose_least(connect):
    assert connect("joined").preprocessor().fields["max_side"] is None


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("max_side", 0),
        ("max_side", "100"),
        ("images", []),
        ("images.channels", "RGB"),
        ("images.dtype", "uint8"),
        ("images.factor", [1, 2]),
        ("images.offset", 5),
    ],
)
def test_an_edit_that_cannot_work_is_named(tmp_path, key, value):
    fields = json.loads(STORED.read_text())
    (fields["images"] if "." in key else fields)[key.rpartition(".")[2]] = value
    (file := tmp_path / "edited.json").write_text(json.dumps(fields))
    with pytest.raises(OptionError, match=f"{key} has a value that"):
        Preprocessor.load(file)


def test_one_plug_in_needs_no_list(tmp_path):
    with pytest.raises(OptionError, match=r"absent\.py"):
        Preprocessor.load(STORED, plugins=str(tmp_path / "absent.py"))([np.zeros((8, 8, 3), np.uint8)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"version": 2}, "has version 2.*upgrade"),
        ({"size": 3}, "not a file that"),
        ({"version": 1}, "has no"),
    ],
)
def test_another_file_is_refused(tmp_path, content, message):
    (file := tmp_path / "other.json").write_text(json.dumps(content))
    with pytest.raises(OptionError, match=message):
        Preprocessor.load(file)
