"""The class names that a Hugging Face dataset keeps apart from its records."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from augfeed_server.datasets import limits
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Request

from .fields import roles_of

_LISTS = ("feature", "sequence", "list", "large_list")
_WRAPPERS = ("info", "dataset_info", "features", "struct", "dtype", "class_label")
_MOST_NODES = 100_000  # YAML's aliases can make the tree endless


class ClassLabel(NamedTuple):
    key: str  # the field that holds the numbers
    names: list[str]
    is_at_top: bool  # it labels the whole image, unless each record is one box


def class_label_on_card(home: Path, request: Request) -> ClassLabel | None:
    """The classes in the YAML that starts a dataset's README.md."""
    for folder in (home, *home.parents[:2]):
        if folder.is_relative_to(request.root.parent) and "README.md" in request.disk.folder(folder).files:
            with suppress(Fault, yaml.YAMLError, RecursionError, ValueError):
                text = request.disk.text(folder / "README.md", limits.CONFIG_FILE_BYTES)
                if front := re.match(r"---\s*\n(.*?)\n---", text, re.DOTALL):
                    return class_label_in(yaml.load(front[1], yaml.BaseLoader))
    return None


def class_label_in(features: object) -> ClassLabel | None:
    """The objects' ClassLabel, in Hugging Face's description of a dataset's features."""
    found: defaultdict[tuple[bool, str], set[tuple[str, ...]]] = defaultdict(set)
    for path, names in _named_features(features):
        if isinstance(names, dict):
            names = [names.get(str(at), at) for at in range(len(names))]
        found[not path[1:], next(key for key in reversed(path) if key not in _LISTS)].add(
            tuple(name.strip() if isinstance(name, str) else str(at) for at, name in enumerate(names))
        )
    for is_at_top in (False, True):
        keys = tuple(key for own, key in found if own == is_at_top)
        if (at := roles_of(keys).get("class")) is not None:
            lists = found[is_at_top, keys[at]]  # a card's configurations may differ
            return ClassLabel(keys[at], list(lists.pop()), is_at_top) if len(lists) == 1 else None
    return None


def _named_features(features: object) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each list or mapping of names, with the features and the lists that it lies in."""
    pending: list[tuple[object, tuple[str, ...]]] = [(features, ())]
    for node, path in pending:
        if len(pending) > _MOST_NODES:
            return
        if isinstance(node, list):
            pending += ((child, path) for child in node)
        elif isinstance(node, dict):
            path += (node["name"],) if isinstance(node.get("name"), str) else ()
            if isinstance(node.get("names"), list | dict) and set(path) - set(_LISTS):
                yield path, node["names"]
            else:
                pending += (
                    (child, path if key in _WRAPPERS else (*path, key)) for key, child in node.items()
                )
