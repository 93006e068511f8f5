"""The release made stored/states.json, from the config and the recipe beside it and these datasets."""

import json
import shutil
from pathlib import Path

import pytest

from augfeed import MismatchError
from tests.client.small_sets import numbered, roboflow_copies, write_yolo
from tests.feeders import ids
from tests.harness import FeederProcess

STORED = Path(__file__).parent / "stored"
JOBS = json.loads((STORED / "states.json").read_text())


@pytest.fixture(scope="module")
def feeder(tmp_path_factory):
    root = shutil.copytree(STORED, tmp_path_factory.mktemp("stored") / "set")
    write_yolo(root / "plain", train=numbered("a", 24))
    write_yolo(root / "copies", train=roboflow_copies(10))
    with FeederProcess("--config", root / "feeds.yaml", "--workers", 1) as process:
        yield process


@pytest.mark.parametrize(
    ("name", "more", "said"),
    [
        ("own epochs", {}, ""),
        ("own epochs", {"epochs": 100}, ""),
        ("ssd300", {"epochs": 100}, ""),
        ("subset", {}, ""),
        ("rtdetr", {"epochs": 72}, ""),
        ("yolox", {"epochs": 300}, ""),
        ("rtdetr", {}, "no longer stop at a fixed epoch: give epochs="),
        ("yolox", {"epochs": 40}, "near the end of the job's 40 epochs"),
        ("yolox", {"epochs": 300, "batch_size": 5}, "is 2 in the state and 5 here"),
        ("rtdetr", {"batch_size": 3}, "is 2 in the state and 3 here"),
    ],
)
def test_a_stored_state_keeps_its_place_and_says_what_has_changed(connect, caplog, name, more, said):
    loader = connect(**JOBS[name]["options"] | more)
    caplog.clear()
    loader.load_state_dict(JOBS[name]["state"])
    assert (loader.epoch, ids(loader)) == (2, JOBS[name]["rest"])
    assert said in caplog.text
    assert bool(said) == bool(caplog.text)


def test_a_state_of_a_subset_whose_sides_have_changed_resumes_at_its_epochs_start(connect, caplog):
    loader, state = connect(**JOBS["copies"]["options"]), JOBS["copies"]["state"]
    with pytest.raises(MismatchError, match="start of its epoch, give strict=False"):
        loader.load_state_dict(state)
    loader.load_state_dict(state, strict=False)
    assert "epoch 2 starts again" in caplog.text
    assert (loader.epoch, len(ids(loader))) == (2, loader.samples)


def test_a_correction_lets_no_other_change_pass(connect):
    job = JOBS["rtdetr"]
    for more in ({"override": {"size": 96}}, {"seed": 4}, {"recipe": "yolox"}):
        with pytest.raises(MismatchError):
            connect(**job["options"] | more).load_state_dict(job["state"])
