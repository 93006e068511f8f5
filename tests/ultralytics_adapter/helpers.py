import contextlib
import os
from pathlib import Path

import numpy as np
import torch
import yaml
from ultralytics import YOLO

from augfeed.ultralytics import train

MODELS = {"detect": "yolo26n.yaml", "segment": "yolo26n-seg.yaml", "pose": "yolo26n-pose.yaml"}
MODELS |= {"obb": "yolo26n-obb.yaml", "semantic": "yolo26n-sem.yaml", "depth": "yolo26n-depth.yaml"}
SMALL = {"imgsz": 64, "batch": 8, "epochs": 1, "device": "cpu", "plots": False, "val": False}
SMALL["project"] = f"{os.environ['YOLO_CONFIG_DIR']}/runs"  # under pytest, theirs is in site-packages
IDENTITY = dict.fromkeys(["mosaic", "scale", "translate", "hsv_h", "hsv_s", "hsv_v", "fliplr"], 0.0)


class StopError(Exception):
    pass


def before_training(look, data, task="detect", **arguments):
    """What `look` makes of the trainer once that is set up. Nothing is trained."""
    model, found = YOLO(MODELS[task]), []

    def stop(trainer):
        found.append(look(trainer))
        raise StopError

    model.add_callback("on_train_start", stop)
    with contextlib.suppress(StopError):
        train(model, data=str(data), **SMALL | arguments)
    return found[0]


def stock_dataset(trainer):
    return trainer.build_dataset(trainer.data["train"], "train", trainer.batch_size)


def compare(trainer):
    """Holds one epoch against theirs, and returns the first batch of each."""
    stock, pairs = stock_dataset(trainer), []
    for row, label in enumerate(stock.labels):  # they leave a list's relative paths so
        label["im_file"] = stock.im_files[row] = str(Path(label["im_file"]).absolute())
    for ours in trainer.train_loader:
        theirs = stock.collate_fn([stock[stock.im_files.index(file)] for file in ours["im_file"]])
        for key in ("mask_file", "mode"):  # which only their semantic dataset reads
            theirs.pop(key, None)
        assert ours.keys() == theirs.keys()
        for key, value in theirs.items():
            if isinstance(value, torch.Tensor):
                torch.testing.assert_close(ours[key], value, rtol=0, atol=1e-5 * value.is_floating_point())
            else:
                assert ours[key] == value, key
        pairs.append((ours, theirs))
    assert sorted(file for ours, _ in pairs for file in ours["im_file"]) == stock.im_files
    assert len(trainer.train_loader.dataset) == len(stock)
    if "bboxes" not in theirs:
        return pairs[0]
    for ours, theirs in zip(trainer.train_loader.dataset.labels, stock.labels, strict=True):
        assert (ours["im_file"], ours["shape"]) == (theirs["im_file"], tuple(theirs["shape"]))
        for key in ("cls", "bboxes"):
            np.testing.assert_allclose(np.sort(ours[key], 0), np.sort(theirs[key], 0), atol=1e-4)
    return pairs[0]


def losses(trainer):
    return [trainer.model(trainer.preprocess_batch(batch))[0].detach() for batch in compare(trainer)]


def changed(data, folder, **changes):
    """A copy of a dataset's YAML. None removes a key."""
    content = yaml.safe_load(data.read_text()) | changes
    (folder / "changed.yaml").write_text(yaml.safe_dump({k: v for k, v in content.items() if v is not None}))
    return folder / "changed.yaml"
