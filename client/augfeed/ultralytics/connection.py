"""Which feeder a trainer gets its batches from, and how that one numbers the classes."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from augfeed.errors import OptionError
from augfeed.private_feeder import PrivateFeeder
from augfeed.security import TlsOption
from augfeed.ultralytics.arguments import kept_classes
from augfeed.ultralytics.recipes import PLANE_TASKS

# Ultralytics writes the trainer's class to a file for its ranks, so the token takes another way.
TOKEN_VARIABLE = "AUGFEED_ULTRALYTICS_TOKEN"
# Ultralytics trains on such datasets: a picture without labels is a background.
_ACCEPTED = "missing-label-file,no-objects,unused-label-file"
_RECENT_PICTURES, _DEFAULT_QUEUE = 256, 1 << 30
_READ_KEYS = ("kpt_shape", "flip_idx", "masks_dir", "label_mapping", "depth_scale")
_FROM_YAML = ("dataset", "config", "recipe", "phase", "labels", "split", "format", "classes")


@dataclass(frozen=True)
class Connection:
    """As the user gave it. Without an address, the feeder is a private one."""

    address: str | Sequence[str] | None
    feed: str | None
    tls: TlsOption
    feeder: Mapping[str, Any] | None

    def __post_init__(self) -> None:
        if not isinstance(self.feeder or {}, Mapping):
            raise OptionError(f"feeder is {self.feeder!r}; give a dict such as {{'cache': '20GiB'}}")
        if fixed := [name for name in _FROM_YAML if name in (self.feeder or {})]:
            raise OptionError(f"feeder has {fixed[0]}, which follows from the other arguments: leave it out")

    def loader_options(self, args: Any, data: Mapping[str, Any]) -> dict[str, Any]:
        """A private feeder's classes are named by their numbers, since a YAML's names may repeat."""
        options = {"feed": self.feed, "tls": self.tls, "token": os.environ.get(TOKEN_VARIABLE)}
        if args.task in PLANE_TASKS:
            return options
        kept, is_shared = kept_classes(args, data), self.address is not None
        if is_shared and args.classes is not None and args.single_cls:
            raise OptionError("classes and single_cls cannot both be given to a shared feeder")
        classes = kept and {each: data["names"][each] if is_shared else str(each) for each in kept}
        return options | {"background": False, "classes": None if args.single_cls else classes}

    def feeder_options(self, args: Any, data: Mapping[str, Any], ranks: int) -> dict[str, Any]:
        """For a private feeder of so many ranks. `data` is the dataset's YAML, with its paths resolved."""
        splits = {split: _places(data[split]) for split in ("train", "val") if data.get(split)}
        if missing := [place for place in splits["train"] if not Path(place).exists()]:
            raise OptionError(f"train is {missing[0]!r} in the dataset's YAML, and that does not exist")
        content: dict[str, Any] = splits | {key: data[key] for key in _READ_KEYS if key in data}
        if not all(Path(place).is_dir() for place in splits["train"]):
            content["path"] = str(Path.cwd())  # for the relative paths in a list
        # Their validation reads deep pictures as 16 bits, whatever their values.
        options: dict[str, Any] = {"image_bits": 16}
        if args.task != "semantic":
            options["max_side"] = args.imgsz  # they too shrink a picture to that as they load it
        first = Path(splits["train"][0])
        served = {
            "dataset": first if first.is_dir() else first.parent,
            "format": f"{args.task}-yaml" if args.task in PLANE_TASKS else "yolo",
            "recipe": "yolo",
            "cache": "50%" if args.cache else "0",
            "workers": min(max(args.workers * ranks, 1), os.cpu_count() or 1),
        }
        # Half of the queue holds the pictures from which a mosaic takes its partners.
        if (needed := 2 * _RECENT_PICTURES * 3 * args.imgsz**2) > _DEFAULT_QUEUE:
            served["queue_memory"] = needed
        if args.task in PLANE_TASKS:
            # No sample is skipped here, since they train on labels of another size than the picture.
            content["nc"] = data["nc"]
        else:
            long_rows = "keypoints" if "kpt_shape" in data else "polygons"
            options |= {
                "long_rows": "oriented" if args.task == "obb" else long_rows,
                "faulty_samples": "skip",
            }
            if kept := kept_classes(args, data):
                content["nc"] = kept[-1] + 1
            if kept and args.classes is not None:
                content["names"] = list(range(kept[-1] + 1))
                served["classes"], options["unknown_classes"] = kept, "skip"
        options["yaml"] = json.dumps(content, ensure_ascii=False)
        own = dict(self.feeder or {})
        options |= dict(own.get("options", {}))
        options["accept"] = ",".join(filter(None, [_ACCEPTED, options.get("accept")]))
        return served | own | {"options": options}

    def feeder_variables(self, device: Any) -> dict[str, str]:
        """A feeder takes the first GPU that it sees. That must be the trainer's, and not somebody else's."""
        if "device" in (self.feeder or {}):
            return {}
        if device.type != "cuda":
            return {"CUDA_VISIBLE_DEVICES": ""}
        index, visible = device.index or 0, os.environ.get("CUDA_VISIBLE_DEVICES")
        own = visible.split(",")[index : index + 1] if visible else [str(index)]
        return {"CUDA_VISIBLE_DEVICES": "".join(own)}


def await_start(feeder: PrivateFeeder, *, progress: bool) -> str:
    """A refusal names options as `train` takes them, since its user has no command line."""
    try:
        return feeder.await_start(progress=progress)
    except OptionError as error:
        advice = r'feeder={"options": {"\1": "\2"}}'
        raise OptionError(re.sub(r"--option (\w+)=([\w,-]+)", advice, str(error))) from None


def _places(written: Any) -> list[str]:
    return [str(Path(each).absolute()) for each in (written if isinstance(written, list) else [written])]
