import contextlib
import os

import yaml
from ultralytics import YOLO

from augfeed.ultralytics import train

MODELS = {"detect": "yolo26n.yaml", "segment": "yolo26n-seg.yaml", "pose": "yolo26n-pose.yaml"}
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


def changed(data, folder, **changes):
    """A copy of a dataset's YAML. None removes a key."""
    content = yaml.safe_load(data.read_text()) | changes
    (folder / "changed.yaml").write_text(yaml.safe_dump({k: v for k, v in content.items() if v is not None}))
    return folder / "changed.yaml"
