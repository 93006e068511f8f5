"""The guide's commands and its script, as the page has them, on a zip of generated scenes."""

import json
import re
import shlex
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
import torchvision.models.detection

from augfeed.torch import FeedDataset
from augfeed_server.demo import scenes
from tests.docs.snippets import GUIDE, blocks
from tests.examples.helpers import annotated_boxes
from tests.feeders import augfeed
from tests.harness import FeederProcess


def write_split(scratch, folder, count, seed):
    scenes.write_detection(scratch, count, seed=seed)
    shutil.copytree(scratch / "JPEGImages", folder)
    images, annotations = [], []
    for number, (stem, boxes) in enumerate(sorted(annotated_boxes(scratch).items())):
        images.append({"id": number, "file_name": f"{stem}.jpg"})
        for x0, y0, x1, y1 in boxes:
            box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            ids = {"id": len(annotations) + 1, "image_id": number, "category_id": 7 if x0 % 2 else 3}
            annotations.append(ids | box)
    categories = [{"id": 3, "name": "even"}, {"id": 7, "name": "odd"}]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / "_annotations.coco.json").write_text(json.dumps(content))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The folder and the feeder's address, after all the guide's commands but those that install."""
    folder, scratch = tmp_path_factory.mktemp("guide"), tmp_path_factory.mktemp("scenes")
    write_split(scratch / "train", scratch / "shapes/train", 17, seed=0)
    write_split(scratch / "valid", scratch / "shapes/valid", 5, seed=1)
    shutil.make_archive(folder / "shapes", "zip", scratch / "shapes")
    lines = "".join(blocks(GUIDE, "sh")).splitlines()
    *commands, serve = (shlex.split(line)[1:] for line in lines if line.startswith("augfeed "))
    for command in commands:
        done = augfeed(*command, cwd=folder)
        assert done.returncode == 0, done.stderr
    assert (folder / "preview.png").exists()
    with FeederProcess(*serve[1:], prefix=["env", f"--chdir={folder}"]) as feeder:
        yield folder, feeder.address


@pytest.fixture
def train(served, monkeypatch):
    """Runs the script with fewer epochs and no download, and returns its variables."""
    folder, address = served
    monkeypatch.chdir(folder)
    (folder / "checkpoint.pt").unlink(missing_ok=True)

    def train(epochs, subset=None):
        (code, _), names = blocks(GUIDE, "python"), {}
        changes = {"localhost:50051": address, "EPOCHS = 30": f"EPOCHS = {epochs}", '"DEFAULT"': "None"}
        changes["train.validation()"] = f"train.validation(subset={subset!r})"
        for old, new in changes.items():
            assert old in code
            code = code.replace(old, new)
        exec(code, names)
        return names

    return train


def test_it_trains_resumes_and_scores(train, capsys):
    train(1)
    assert "epoch 0: loss" in capsys.readouterr().out
    names = train(2)
    printed = capsys.readouterr().out
    assert "epoch 0" not in printed
    assert "epoch 1: loss" in printed
    assert "mAP 0." in printed
    assert {result["image_id"] for result in names["results"]} == set(range(5))


def test_the_model_finds_on_a_new_photo_what_it_found_in_validation(train, capsys):
    """The photo is a copy of a validation picture, so that the feeder's result says what is right."""
    results = [each["bbox"] for each in train(1)["results"] if each["image_id"] == 0]
    with zipfile.ZipFile("shapes.zip") as archive:
        first = min(name for name in archive.namelist() if re.fullmatch(r"valid/.*\.jpg", name))
        Path("photo.jpg").write_bytes(archive.read(first))
    capsys.readouterr()
    exec(blocks(GUIDE, "python")[1].replace('"DEFAULT"', "None"), names := {})
    assert re.fullmatch(r"((even|odd) \d\.\d\d at \[.*\]\n){5}", capsys.readouterr().out)
    x0, y0, x1, y1 = names["boxes"][0]
    assert any(each == pytest.approx([x0, y0, x1 - x0, y1 - y0], abs=0.1) for each in results)


@pytest.mark.parametrize("subset", [None, ":2"])
def test_a_detector_that_is_always_right_scores_one(train, served, monkeypatch, subset):
    class Oracle(torch.nn.Linear):
        def forward(self, images):
            with FeedDataset(served[1], targets=True) as data, data.validation(subset=subset) as valid:
                ((_, targets),) = valid
            return [target | {"scores": torch.ones(len(target["labels"]))} for target in targets]

    monkeypatch.setattr(
        torchvision.models.detection, "ssdlite320_mobilenet_v3_large", lambda **_: Oracle(1, 1)
    )
    assert train(0, subset)["scores"]["map"] == pytest.approx(1)
