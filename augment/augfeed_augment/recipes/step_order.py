"""Which orders of steps one pass can render, and how many sources it may take."""

from augfeed_augment.recipes.errors import RecipeError
from augfeed_augment.recipes.limits import MAX_MIX_DEPTH, MAX_SOURCES
from augfeed_augment.recipes.step_tree import NamedStep

PARTNERS = {"mosaic": 3, "mixup": 1, "cutmix": 1, "copy_paste": 1}
_PAINTED_APART = ("mixup", "copy_paste")  # their partner is a picture of its own, one deeper


def check_order(steps: list[NamedStep]) -> None:
    if (sources := 1 + _count_partners(steps, {})) > MAX_SOURCES:
        raise RecipeError(f"steps join {sources} images in one sample: use at most {MAX_SOURCES}")
    _check_depth(steps, 0, 0)
    _check_after([], steps)


def _own_lists(step: NamedStep) -> list[list[NamedStep]]:
    """Those that run on the picture itself."""
    return [inner for field, inner in step.lists.items() if field != "partner"]


def _count_partners(steps: list[NamedStep], known: dict[str, int]) -> int:
    """Counts each step once, since steps that repeat each other would otherwise take exponential time."""
    for step in steps:
        if step.name not in known:
            own = PARTNERS.get(step.kind, 0) * (1 + _count_partners(step.partner, known))
            known[step.name] = own + sum(_count_partners(inner, known) for inner in _own_lists(step))
    return sum(known[step.name] for step in steps)


def _check_depth(steps: list[NamedStep], depth: int, deepest: int) -> int:
    """For a picture at this depth, returns how deep its layers reach by the end of these steps."""
    for step in steps:
        below = depth + (step.kind in _PAINTED_APART)
        if below > MAX_MIX_DEPTH:
            raise RecipeError(f"{step.name} lies inside {depth} other mixups or pastes: use fewer")
        deepest = max(deepest + (step.kind == "mirror_paste"), _check_depth(step.partner, below, below))
        if deepest > MAX_MIX_DEPTH:
            raise RecipeError(f"{step.name} stacks more than {MAX_MIX_DEPTH} mixups and pastes: use fewer")
        deepest = max((_check_depth(inner, depth, deepest) for inner in _own_lists(step)), default=deepest)
    return deepest


def _check_after(earlier: list[NamedStep], steps: list[NamedStep]) -> list[NamedStep]:
    """Returns all steps that may have run on the picture by the end of these."""
    for step in steps:
        for other in earlier:
            _check_pair(other, step)
        before = [*earlier, step, *_check_after([], step.partner)]
        earlier = before.copy()
        for inner in _own_lists(step):
            earlier += _check_after(before, inner)[len(before) :]
    return earlier


def _check_pair(first: NamedStep, second: NamedStep) -> None:
    """A layer's outline is one rectangle of its own, which may be rotated, within one of the output."""
    if _ends_before(first, second) or _ends_before(second, first):
        return
    if _rotates(first) and _rotates(second):
        raise RecipeError(
            f"{second.name} rotates what {first.name} has rotated, which one pass cannot do: "
            "merge the two, or set degrees, shear and perspective to 0 in one"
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
    settings = step.settings
    return any(getattr(settings, name, 0) for name in ("degrees", "shear", "perspective"))
