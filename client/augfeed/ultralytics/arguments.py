"""What becomes of each of a trainer's arguments. One that is in no list here is refused once it is set."""

import inspect
from collections.abc import Mapping
from typing import Any

from augfeed.errors import OptionError
from augfeed.ultralytics.recipes import recipe

# The trainer says when the mosaics end, since under `time` it changes its mind.
IN_RECIPE = frozenset(inspect.signature(recipe).parameters) - {"epochs", "close_mosaic"}
FOR_FEEDER = frozenset(
    {"data", "batch", "seed", "workers", "cache", "fraction", "classes", "single_cls", "compile"}
    | {"rect", "augmentations"}
)
# These act on the model, on finished batches, on validation, or in other modes and tasks.
_FOR_TRAINER = """
    mode model cfg epochs time close_mosaic patience save save_period save_dir device project name exist_ok
    pretrained cls_remap optimizer verbose deterministic cos_lr resume amp profile freeze multi_scale
    channels_last dropout quantize distill_model lr0 lrf momentum weight_decay warmup_epochs warmup_momentum
    warmup_bias_lr nbs box cls cls_pw dfl pose kobj rle angle dis dlog dgrad dlam val split save_json conf iou
    max_det dnn plots nms augment agnostic_nms source vid_stride stream_buffer visualize retina_masks embed
    show save_frames save_txt save_conf save_crop show_labels show_conf show_boxes line_width format optimize
    dynamic simplify opset workspace tracker auto_augment erasing
"""
KNOWN = IN_RECIPE | FOR_FEEDER | frozenset(_FOR_TRAINER.split())


def check(args: Any, defaults: Mapping[str, Any], data: Mapping[str, Any], *, is_shared: bool) -> None:
    """`args` are the trainer's, and so have what came from a checkpoint or a `cfg` file too."""
    for name, value in vars(args).items():
        if name not in KNOWN and name in defaults and value != defaults[name]:
            raise OptionError(f"{name} is {value!r}, but augfeed does not know that argument: leave it out")
    if args.rect:
        raise OptionError("rect is True, but augfeed serves only square training batches")
    if getattr(args, "augmentations", None):
        raise OptionError(
            "augmentations has transforms of Albumentations, which a feeder does not run: leave it out"
        )
    if args.cache and is_shared:
        raise OptionError(f"cache is {args.cache!r}, but a shared feeder has its own: give that --cache")
    if args.cache and str(args.cache).lower() not in ("true", "ram"):
        raise OptionError(f"cache is {args.cache!r}; augfeed caches only in memory, so use 'ram' or False")
    if data.get("channels", 3) != 3:
        raise OptionError(f"channels is {data['channels']!r} in the dataset's YAML; augfeed serves only 3")
    if args.task == "semantic" and not data.get("masks_dir"):
        raise OptionError(
            "masks_dir is missing in the dataset's YAML; augfeed reads semantic labels from masks, "
            "and not from polygons"
        )
    kept_classes(args, data)
    recipe(**{name: getattr(args, name) for name in IN_RECIPE - {"imgsz"}})  # the trainer rounds imgsz later


def recipe_of(args: Any, data: Mapping[str, Any], *, mixes: bool) -> dict[str, Any]:
    """Without `mixes`, it is that of the last epochs."""
    own = {name: getattr(args, name) for name in IN_RECIPE}
    if not mixes:
        own |= dict.fromkeys(("mosaic", "copy_paste", "mixup", "cutmix"), 0)
    if args.task == "pose" and not data.get("flip_idx"):
        own |= {"fliplr": 0, "flipud": 0}
    return recipe(close_mosaic=0, **own)


def kept_classes(args: Any, data: Mapping[str, Any]) -> list[int] | None:
    """The class numbers whose objects are served. None is for all, however many there are."""
    if args.classes is None:
        return None if args.single_cls else list(data["names"])
    given = args.classes if isinstance(args.classes, list | tuple) else [args.classes]
    # Under single_cls, the trainer has only one name left.
    kept = {each for each in given if each in (range(100_000) if args.single_cls else data["names"])}
    if not kept:
        raise OptionError(f"classes is {args.classes!r}; give the numbers of some of the dataset's classes")
    return sorted(map(int, kept))


def kept_samples(args: Any, samples: int) -> int:
    """`fraction` is a share or a count, or a list of those in which training's comes first."""
    fraction = args.fraction[0] if isinstance(args.fraction, list | tuple) else args.fraction
    return int(min(fraction, samples) if fraction > 1 else max(round(samples * fraction), 1))
