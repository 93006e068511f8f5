"""Which steps and fields go with two views, and which with one."""

from collections.abc import Sequence

from augfeed_augment.recipes.errors import RecipeError, require
from augfeed_augment.recipes.step_tree import NamedStep
from augfeed_protos.v1.recipe_pb2 import Recipe

_NEED_TWO_VIEWS = ("scale", "pair_crop")
_TWO_VIEW_FIELDS = ("only", "apart")
_DETECTION_FIELDS = ("keep_difficult", "skip_empty", "min_keypoints", "needs_boxes")
_PLANE_FIELDS = ("labels", "source_labels", "divide_depth")
_NEED_ONE_VIEW = {
    "affine": "turns the picture",
    "rotate": "turns the picture",
    "quarter_turn": "turns the picture",
    "mosaic": "joins several pictures",
    "mixup": "joins several pictures",
    "cutmix": "joins several pictures",
    "copy_paste": "joins several pictures",
    "mirror_paste": "needs masks",
    "refit": "needs boxes",
    "iou_crop": "needs boxes",
    "sanitize": "needs boxes",
    "plugin": "is a plug-in, which gets one picture and its boxes",
}


def check_views(recipe: Recipe, steps: Sequence[NamedStep]) -> None:
    fields = [field.name for field, _ in recipe.ListFields()]
    fields += [f"{step.name}.{field.name}" for step in steps for field, _ in step.settings.ListFields()]
    if not recipe.HasField("truth"):
        misfits = [step.name for step in steps if step.kind in _NEED_TWO_VIEWS]
        misfits += [name for name in fields if name.split(".")[-1] in (*_TWO_VIEW_FIELDS, "truth_limit")]
        if misfits:
            raise RecipeError(f"{misfits[0]} is for two views: set truth to FLOW or DISPARITY, or remove it")
        return
    if recipe.HasField("truth_limit"):
        require(recipe.truth_limit > 0, "truth_limit", recipe.truth_limit, "use more than 0, or remove it")
    for name in fields:
        if name in _PLANE_FIELDS:
            raise RecipeError(f"{name} is for semantic labels or depth, not stereo and flow: remove it")
        if name.split(".")[-1] in _DETECTION_FIELDS:
            raise RecipeError(f"{name} is about boxes, which stereo and flow do not have: remove it")
    for step in steps:
        if reason := _NEED_ONE_VIEW.get(step.kind):
            raise RecipeError(f"{step.name} {reason}, so it cannot run on stereo or flow: remove it")
