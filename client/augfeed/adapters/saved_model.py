"""What FeedTrainer keeps beside a model's weights, so that the model can be used on new photos."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from augfeed.adapters.targets import STRIDE
from augfeed.preprocessor import Preprocessor

_BILINEAR = 2  # Pillow's number for it
# For each type of model, a processor that resizes as Pillow does. RF-DETR's does not.
_PROCESSORS = {
    **dict.fromkeys(("detr", "table-transformer"), "DetrImageProcessor"),
    **dict.fromkeys(("conditional_detr", "dab-detr"), "ConditionalDetrImageProcessor"),
    **dict.fromkeys(("deformable_detr", "lw_detr"), "DeformableDetrImageProcessor"),
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine", "deimv2"), "RTDetrImageProcessor"),
    "yolos": "YolosImageProcessor",
}
# These also take the pictures of the step `short_side`, and their processors scale as it does.
_KEEP_ASPECT = ("detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer")
_FILE, _SIGNATURE = "preprocessor_config.json", '"saved_by": "augfeed"'


def name_classes(config: Any, classes: list[str]) -> None:
    """Replaces the names that Transformers makes up, but none that the user gave."""
    if classes and getattr(config, "id2label", None) == {n: f"LABEL_{n}" for n in range(len(classes))}:
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: label for label, name in enumerate(classes)}


def save_image_processor(prepare: Preprocessor, model_type: str, folder: Path) -> bool:
    """Writes settings for the model's own processor, if that can do what the test phase does."""
    images, size = prepare.fields["images"], _size(prepare, model_type)
    if size is None or model_type not in _PROCESSORS:
        return False
    offset, factor = (np.array(images[name] or [unit] * 3) for name, unit in (("offset", 0), ("factor", 1)))
    settings = {"do_resize": True, "size": size, "resample": _BILINEAR, "do_pad": "shortest_edge" in size}
    settings |= {"do_rescale": True, "rescale_factor": 1 / 255, "do_normalize": True}
    settings |= {"image_mean": (offset / 255).tolist(), "image_std": (1 / (255 * factor)).tolist()}
    settings |= {"image_processor_type": _PROCESSORS[model_type], "saved_by": "augfeed"}
    (folder / _FILE).write_text(json.dumps(settings, indent=2) + "\n")
    return True


def remove_image_processor(folder: Path) -> None:
    """One that an earlier run of ours left there would pass for this model's."""
    if (file := folder / _FILE).is_file() and _SIGNATURE.encode() in file.read_bytes():
        file.unlink()


def _size(prepare: Preprocessor, model_type: str) -> dict[str, int] | None:
    test = prepare.fields["recipe"]["test"]
    steps = [item for step in test.get("steps", ()) for item in step.items() if item[0] != "sanitize"]
    if len(steps) != 1 or prepare.fields["task"] != "detection" or prepare.fields["max_side"]:
        return None
    ((kind, fields),) = steps
    sides = fields.get("size") or test.get("size")
    if kind == "resize" and fields.keys() <= {"size"} and not any(side % STRIDE for side in sides):
        return {"height": sides[-1], "width": sides[0]}
    if kind == "short_side" and model_type in _KEEP_ASPECT and fields.keys() == {"sides", "cap", "for_size"}:
        short, long = (
            round(side * sides[0] / fields["for_size"]) for side in (fields["sides"][0], fields["cap"])
        )
        return {"shortest_edge": short, "longest_edge": long} if len(fields["sides"]) == 1 else None
    return None
