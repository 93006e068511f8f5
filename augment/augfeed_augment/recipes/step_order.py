"""Which orders of steps one pass can render, and how many sources it may take."""

from augfeed_augment.recipes.errors import RecipeError
from augfeed_augment.recipes.limits import MAX_MIX_DEPTH, MAX_SOURCES
from augfeed_augment.recipes.step_tree import NamedStep

PARTNERS = {"mosaic": 3, "mixup": 1}


def check_order(steps: list[NamedStep]) -> None:
    if (sources := 1 + _count_partners(steps)) > MAX_SOURCES:
        raise RecipeError(f"steps join {sources} images in one sample: use at most {MAX_SOURCES}")
    _check_after([], steps, 0)


def _count_partners(steps: list[NamedStep]) -> int:
    total = 0
    for step in steps:
        own = PARTNERS.get(step.kind, 0)
        total += own
        for field, inner in step.lists.items():
            total += _count_partners(inner) * (own if field == "partner" else 1)
    return total


def _check_after(earlier: list[NamedStep], steps: list[NamedStep], depth: int) -> list[NamedStep]:
    """Returns all steps that may have run on the picture by the end of these."""
    for step in steps:
        for other in earlier:
            _check_pair(other, step)
        if step.kind == "mixup" and depth == MAX_MIX_DEPTH:
            raise RecipeError(f"{step.name} lies inside {depth} other mixups: use fewer")
        partner = _check_after([], step.lists.get("partner", []), depth + (step.kind == "mixup"))
        before = [*earlier, step, *partner]
        earlier = before.copy()
        for field, inner in step.lists.items():
            if field != "partner":
                earlier += _check_after(before, inner, depth)[len(before) :]
    return earlier


def _check_pair(first: NamedStep, second: NamedStep) -> None:
    """A layer's outline is one rectangle of its own, which may be rotated, within one of the output."""
    if _ends_before(first, second) or _ends_before(second, first):
        return
    if _rotates(first) and _rotates(second):
        raise RecipeError(
            f"{second.name} rotates what {first.name} has rotated, which one pass cannot do: "
            "merge the two, or set degrees and shear to 0 in one"
        )
    for pad, other in ((first, second), (second, first)):
        if pad.kind == "pad" and not pad.settings.fill and _rotates(other):
            raise RecipeError(
                f"{second.name} follows {first.name}, but one pass cannot both rotate a picture and repeat "
                f"its edges: give {pad.name} a fill"
            )


def _ends_before(one: NamedStep, other: NamedStep) -> bool:
    first, second = one.settings, other.settings
    if first.until_end and second.from_end:
        return bool(first.until_end <= second.from_end)
    return bool(first.HasField("until_epoch") and first.until_epoch <= second.from_epoch)


def _rotates(step: NamedStep) -> bool:
    return step.kind == "affine" and bool(step.settings.degrees or step.settings.shear)
