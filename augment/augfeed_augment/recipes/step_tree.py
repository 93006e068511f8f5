"""A recipe's steps as a tree with names. Steps such as one_of and mosaic hold lists of further steps."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, MutableSequence
from typing import Any, NamedTuple

from augfeed_protos.v1.recipe_pb2 import Recipe
from augfeed_protos.v1.steps_pb2 import Step

_NOT_REPEATED = ("mixup", "cutmix")
_USE_MASKS = ("refit", "copy_paste", "mirror_paste")


class NamedStep(NamedTuple):
    name: str  # its own, or else its kind or plug-in; a second step of that kind is KIND_2
    kind: str  # empty for an item that names none
    settings: Any  # the kind's message
    path: str  # as in a file: steps[1].one_of.choices[0].steps[2].flip
    lists: dict[str, list["NamedStep"]]  # the lists inside it: partner, then, choices[0].steps
    partner: list["NamedStep"]  # all that a partner goes through, with what `same_steps` repeats
    siblings: MutableSequence[Step]
    index: int  # type: ignore[assignment]  # among them


def tree(steps: MutableSequence[Step]) -> list[NamedStep]:
    return _named(steps, "steps", Counter())


def walk(steps: MutableSequence[Step]) -> list[NamedStep]:
    """Every step, each before those inside it."""
    return list(flattened(tree(steps)))


def flattened(steps: list[NamedStep]) -> Iterator[NamedStep]:
    for step in steps:
        yield step
        for inner in step.lists.values():
            yield from flattened(inner)


def name_apart(lists: list[list[Step]], taken: set[str]) -> None:
    """Names new steps so that no other has to take another name, which would change its draws."""
    for step in (step for steps in lists for step in walk(steps) if step.kind):
        if not step.settings.name:
            word = getattr(step.settings, "use", "") or step.kind
            if word not in taken:
                taken.add(word)
                continue
            step.settings.name = next(
                name for n in itertools.count(2) if (name := f"{word}_{n}") not in taken
            )
        taken.add(step.settings.name)


def uses_masks(recipe: Recipe) -> bool:
    """Whether its samples depend on a dataset's masks, even if a job does not ask for them."""
    return any(step.kind in _USE_MASKS and step.settings.p > 0 for step in walk(recipe.steps))


def line_of(field: str, recipe: Recipe, phase: str, lines: Mapping[str, int]) -> int | None:
    """Where a file sets a field that is named as in an error, such as zoom_out.p, or else its step."""
    if not recipe.steps:
        return None
    name, _, rest = field.partition(".")
    paths = [f"{phase}.{field}", field]
    for step in walk(recipe.steps):
        if step.name == name:
            paths += [f"{phase}.{step.path}.{rest}", f"{phase}.steps.{field}", f"{phase}.{step.path}"]
    return next((lines[path] for path in paths if path in lines), None)


def _named(steps: MutableSequence[Step], path: str, seen: Counter[str]) -> list[NamedStep]:
    result: list[NamedStep] = []
    for index, step in enumerate(steps):
        kind = step.WhichOneof("kind") or ""
        settings: Any = getattr(step, kind, None)
        if not (name := getattr(settings, "name", "")):
            word = getattr(settings, "use", "") or kind
            seen[word] += 1
            name = word if seen[word] == 1 else f"{word}_{seen[word]}"
        inner = {field: getattr(settings, field) for field in ("partner", "then") if hasattr(settings, field)}
        inner |= {
            f"choices[{n}].steps": each.steps for n, each in enumerate(getattr(settings, "choices", ()))
        }
        own_path = f"{path}[{index}].{kind}"
        lists = {field: _named(items, f"{own_path}.{field}", seen) for field, items in inner.items()}
        repeated = result if getattr(settings, "same_steps", False) and settings.p > 0 else []
        partner = [each for each in repeated if _is_repeated(each)] + lists.get("partner", [])
        result.append(NamedStep(name, kind, settings, own_path, lists, partner, steps, index))
    return result


def _is_repeated(step: NamedStep) -> bool:
    return step.kind not in _NOT_REPEATED and getattr(step.settings, "p", 0) > 0
