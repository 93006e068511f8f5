"""A job's own class numbers."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from augfeed.errors import OptionError

Classes = Iterable[str] | Mapping[Any, str]

_BACKGROUND_NAMES = ("background", "__background__", "_background_", "none_of_the_above", "n/a")
_MOST_LABELS = 1 << 20


def names_by_label(classes: Classes | None, background: bool | None) -> tuple[list[str], bool]:
    """The name of each label from 0, or none for the dataset's own, and whether label 0 is the background."""
    if classes is None:
        return [], background is None or bool(background)
    if isinstance(classes, Mapping):
        given = {_label(key): _name(name) for key, name in classes.items()}
    elif isinstance(classes, Iterable) and not isinstance(classes, str | set | frozenset):
        names = [*map(_name, classes)]
        follows_background = names and (background is None or background) and not _is_background(names[0])
        given = dict(enumerate(names, 1 if follows_background else 0))
    else:
        given = {}
    if not given:
        raise OptionError(f"classes is {classes!r}; give a list of names, or a mapping from labels to names")
    is_free = _is_background(given.get(0, "background"))
    if background and not is_free:
        raise OptionError(f"classes gives label 0 to {given[0]!r}, so it cannot be the background too")
    if has_background := is_free if background is None else bool(background):
        given.setdefault(0, "background")
    return [given.get(label, f"unused {label}") for label in range(max(given) + 1)], has_background


def _is_background(name: str) -> bool:
    return name.lower() in _BACKGROUND_NAMES


def _label(key: Any) -> int:
    """A mapping that was read from JSON has its numbers as text."""
    try:
        if 0 <= (label := int(key) if isinstance(key, str) else operator.index(key)) < _MOST_LABELS:
            return label
    except (TypeError, ValueError):
        pass
    raise OptionError(f"classes has the key {key!r}; map labels from 0 to names, as id2label does")


def _name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise OptionError(f"classes has {name!r}, which is not a name")
    return name.strip()
