"""Each argument is honoured, or refused by its name."""

import inspect
import json
import logging
import shutil
import subprocess
import sys

import albumentations
import pytest
import torch
import ultralytics
from ultralytics import YOLO
from ultralytics.cfg import get_cfg
from ultralytics.models.yolo.detect import DetectionTrainer

from augfeed import OptionError
from augfeed.ultralytics import arguments, recipe, train
from augfeed.ultralytics.connection import Connection
from tests.harness import FeederProcess
from tests.ultralytics_adapter.helpers import IDENTITY, SMALL, before_training, changed


@pytest.fixture(scope="module")
def model():
    return YOLO("yolov8n.yaml")


@pytest.fixture(scope="module")
def shared(shapes, tmp_path_factory):
    """The options for a feeder that has a token, and numbers the classes in another order."""
    (token := tmp_path_factory.mktemp("token") / "token").write_text("a" * 32)
    options = ["--recipe", "rtdetr", "--classes", "disc,square,triangle", "--token-file", token]
    with FeederProcess(shapes("detect"), *options) as feeder:
        yield {"address": feeder.address, "token": "a" * 32}


def test_every_argument_of_theirs_is_known_and_the_recipe_has_their_defaults():
    theirs = vars(get_cfg())
    assert theirs.keys() == arguments.KNOWN - {"augmentations", "save_dir"}
    ours = {name: each.default for name, each in inspect.signature(recipe).parameters.items()}
    assert ours.pop("epochs") is None
    assert ours.items() <= theirs.items()


def test_an_argument_of_a_later_release_is_refused_once_it_is_set():
    args, defaults = get_cfg(), vars(get_cfg()) | {"sharpen": 0.0}
    args.sharpen = 0.0
    arguments.check(args, defaults, {"names": {0: "a"}}, is_shared=False)
    args.sharpen = 0.5
    with pytest.raises(OptionError, match=r"sharpen is 0\.5"):
        arguments.check(args, defaults, {"names": {0: "a"}}, is_shared=False)


class OwnDataTrainer(DetectionTrainer):
    def build_dataset(self, *given):
        return super().build_dataset(*given)


@pytest.mark.parametrize(
    "given",
    [
        {"rect": True},
        {"cache": "disk"},
        {"cache": True, "address": "unix:unused"},
        {"shear": 60.0},
        {"copy_paste_mode": "other"},
        {"classes": [7]},
        {"classes": [1], "single_cls": True, "address": "unix:unused"},
        {"trainer": OwnDataTrainer},
        {"feed": "coco"},
        {"feeder": {"recipe": "yolox"}},
        {"feeder": {"cache": "1G"}, "address": "unix:unused"},
    ],
    ids=lambda given: "-".join(given),
)
def test_what_cannot_be_honoured_is_refused(model, shapes, given):
    with pytest.raises(OptionError, match=f"^{next(iter(given))}"):
        train(model, data=str(shapes("detect")), **SMALL | given)


def test_transforms_of_albumentations_are_refused(model, shapes, monkeypatch):
    monkeypatch.setitem(sys.modules, "albumentations", albumentations)
    with pytest.raises(OptionError, match=r"^augmentations"):
        train(model, data=str(shapes("detect")), augmentations=[albumentations.Blur()], **SMALL)


def test_an_argument_from_a_file_is_refused_too(model, shapes, tmp_path):
    (tmp_path / "cfg.yaml").write_text("rect: true")
    with pytest.raises(OptionError, match=r"^rect"):
        train(model, data=str(shapes("detect")), cfg=str(tmp_path / "cfg.yaml"), **SMALL)


@pytest.mark.parametrize("change", [{"channels": 1}, {"train": "nowhere"}])
def test_a_yaml_that_cannot_be_served_is_refused(shapes, tmp_path, change):
    with pytest.raises(OptionError, match=f"^{next(iter(change))} is"):
        before_training(id, changed(shapes("detect"), tmp_path, **change))


def test_a_refusal_names_the_way_out_as_an_argument(shapes, tmp_path):
    root = shutil.copytree(shapes("detect").parent, tmp_path / "set")
    for number, file in enumerate(root.glob("labels/train/*.txt")):
        file.unlink() if number > 4 else file.write_text("0 0.9 0.5 0.5 0.5\n1 0.9 0.5 0.5 0.5\n")
    data, way = changed(shapes("detect"), tmp_path, path=str(root)), {"options": {"accept": "box-clipped"}}
    with pytest.raises(OptionError, match=f"feeder={json.dumps(way)} serves it"):
        before_training(id, data)
    assert before_training(lambda trainer: len(trainer.train_loader.dataset), data, feeder=way) == 21


@pytest.mark.parametrize(
    ("device", "visible", "feeder", "seen"),
    [
        ("cuda:2", None, None, "2"),
        ("cuda:1", "4,6", None, "6"),
        ("cpu", "0", None, ""),
        ("cuda:1", None, {"device": "cuda:3"}, None),
    ],
)
def test_a_private_feeder_sees_only_the_trainers_gpu(monkeypatch, device, visible, feeder, seen):
    name = "CUDA_VISIBLE_DEVICES"
    monkeypatch.setenv(name, visible) if visible else monkeypatch.delenv(name)
    assert Connection(None, None, None, feeder).feeder_variables(torch.device(device)).get(name) == seen


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("yolov8n-cls.yaml", "task is 'classify'"),
        ("yolov8n-worldv2.yaml", "model is a YOLOWorld"),
    ],
)
def test_other_tasks_and_models_are_refused(name, cause):
    with pytest.raises(OptionError, match=cause):
        train(YOLO(name))


@pytest.mark.parametrize("kind", ["RTDETR", "YOLOE"])
def test_the_trainers_of_other_models_are_refused(model, kind):
    for trainer in (each["trainer"] for each in getattr(ultralytics, kind).task_map.fget(None).values()):
        with pytest.raises(OptionError, match=f"trainer is {trainer.__name__}"):
            train(model, trainer=trainer)


def test_an_older_release_is_refused(model, monkeypatch):
    monkeypatch.setattr(ultralytics, "__version__", "8.4.99")
    with pytest.raises(OptionError, match=r"8\.4\.99; upgrade it to 8\.4\.190"):
        train(model)


def test_a_shared_feeder_serves_the_yamls_classes_and_needs_no_training_files_here(shapes, shared, tmp_path):
    def classes(trainer):
        return {
            name.removeprefix("train/"): batch["cls"][batch["batch_idx"] == at].flatten().tolist()
            for batch in trainer.train_loader
            for at, name in enumerate(batch["im_file"])
        }

    found = before_training(classes, changed(shapes("detect"), tmp_path, train="far"), **IDENTITY | shared)
    files = shapes("detect").parent.glob("labels/train/*.txt")
    assert found == {file.stem: [int(row[0]) for row in file.read_text().splitlines()] for file in files}
    with pytest.raises(OptionError, match="classes lacks"):
        before_training(id, shapes("detect"), classes=[1], **shared)


def test_seed_compile_and_an_automatic_batch_size(shapes, shared, monkeypatch):
    def epoch(trainer):
        batches = list(trainer.train_loader)
        assert len(batches) == len(trainer.train_loader)
        return [batch["im_file"] for batch in batches]

    monkeypatch.setattr(torch, "compile", lambda model, **_: model)  # that takes minutes
    whole = before_training(epoch, shapes("detect"), batch=-1, **shared)
    assert [*map(len, whole)] == [16, 5]  # their choice on a CPU
    assert before_training(epoch, shapes("detect"), batch=16, compile=True, **shared) == whole[:1]
    assert before_training(epoch, shapes("detect"), batch=16, seed=1, **shared) != whole


def test_it_says_once_what_albumentations_would_have_added(shapes, shared, monkeypatch, caplog):
    def again(trainer):
        trainer.get_dataloader(trainer.data["train"], 4, -1, "train")

    with caplog.at_level(logging.WARNING, "augfeed"):
        before_training(again, shapes("detect"), **shared)
        assert "CLAHE" not in caplog.text
        monkeypatch.setitem(sys.modules, "albumentations", albumentations)
        before_training(again, shapes("detect"), **shared)
    assert caplog.text.count("CLAHE") == 1


def test_the_source_does_not_import_ultralytics():
    code = "import sys, augfeed.ultralytics.trainer; assert 'ultralytics' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
