"""Class lists, and matching the names in label files to them."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from google.protobuf import text_format

from augfeed_protos.v1.records_pb2 import LabelMap
from augfeed_server.datasets import limits
from augfeed_server.datasets.disk import Disk
from augfeed_server.datasets.problems import DatasetError, Fault, folded, quoted, some

_BACKGROUND_NAMES = ("background", "__background__", "_background_", "none_of_the_above")


class ClassList:
    """Names, without the background, and what the files call each. The first has label 1."""

    def __init__(self, names: Iterable[str], source_ids: Iterable[str] | None = None) -> None:
        self.names = list(names)
        self.source_ids = self.names if source_ids is None else list(source_ids)
        if len(self.names) > limits.CLASSES:
            raise DatasetError(f"{len(self.names):,} classes is over the limit of {limits.CLASSES:,}")

    @classmethod
    def distinct(cls, names: Iterable[str], source_ids: Iterable[str]) -> "ClassList":
        """Classes that share a name become one."""
        ids = dict(zip(names, source_ids, strict=True))
        return cls(ids, ids.values())

    @classmethod
    def numbered(cls, labels: Iterable[int]) -> "ClassList":
        """For labels that have no names: each keeps its number."""
        return cls(map(str, range(1, max(labels, default=0) + 1)))

    @functools.cached_property
    def labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.names, 1)}

    @functools.cached_property
    def _labels_in_any_case(self) -> dict[str, list[int]]:
        labels = defaultdict(list)
        for name, label in self.labels.items():
            labels[folded(name)].append(label)
        return labels

    @functools.cached_property
    def _labels_by_source_id(self) -> dict[str, int]:
        return {source_id: label for label, source_id in enumerate(self.source_ids, 1)}

    def label_of(self, name: str) -> int | None:
        if label := self.labels.get(name) or self._labels_by_source_id.get(name):
            return label
        fitting = self._labels_in_any_case.get(folded(name), [])
        return fitting[0] if len(fitting) == 1 else None

    def label_of_id(self, source_id: str) -> int | None:
        """Ids come first, as the class with id 1 may be the digit 0."""
        return self._labels_by_source_id.get(source_id) or self.label_of(source_id)

    def why_unknown(self, name: str) -> str:
        if fitting := self._labels_in_any_case.get(folded(name)):
            return f"class {quoted(name)} could be any of {some(self.names[label - 1] for label in fitting)}"
        return (
            f"class {quoted(name)} is not among {some(self.names, 25) or 'the classes'}; "
            "the option unknown_classes=skip leaves such boxes out"
        )

    def without_background(self, used: Iterable[str]) -> "ClassList":
        """Many lists start with a background of their own, which is not a second class."""
        if self.names and folded(self.names[0]) in _BACKGROUND_NAMES and self.names[0] not in used:
            return ClassList(self.names[1:], self.source_ids[1:])
        return self

    def first(self, count: int) -> "ClassList":
        return ClassList(self.names[:count], self.source_ids[:count])

    def followed_by(self, other: "ClassList") -> "ClassList":
        """These classes, and then those of the other list that are not among them."""
        known = ClassList(self.names)
        new = [at for at, name in enumerate(other.names) if known.label_of(name) is None]
        names, source_ids = [other.names[at] for at in new], [other.source_ids[at] for at in new]
        return ClassList(self.names + names, self.source_ids + source_ids)

    def source_ids_in(self, other: "ClassList") -> list[str]:
        """What the other list's files call these classes."""
        ids = {self.label_of(name): id_ for name, id_ in zip(other.names, other.source_ids, strict=True)}
        return [ids.get(label, id_) for label, id_ in enumerate(self.source_ids, 1)]


def fixed_classes(names: Sequence[str]) -> ClassList:
    trimmed = [str(name).strip() for name in names]
    seen: set[str] = set()
    for name in trimmed:
        if not name or name in seen:
            raise DatasetError(f"classes: {quoted(name)} is {'repeated' if name else 'not a name'}")
        seen.add(name)
    return ClassList(trimmed).without_background(())


def read_label_map(disk: Disk, path: Path) -> ClassList:
    """Caffe's label map. Labels keep their numbers, so one that the map skips is named by its number."""
    try:
        label_map = text_format.Parse("\n".join(disk.text(path).splitlines()), LabelMap())
    except text_format.ParseError as error:
        raise Fault(path, f"not a label map: {str(error)[:200]}") from None
    items = {}
    for item in label_map.item:
        if not item.HasField("label") or not 0 <= item.label <= limits.CLASSES:
            raise Fault(path, f"{quoted(item.name)} needs a label from 0 to {limits.CLASSES:,}")
        if item.label in items:
            raise Fault(path, f"label {item.label} is given twice")
        items[item.label] = (item.display_name.strip() or item.name.strip(), item.name.strip())
    rows = [items.get(label, (f"unused {label}",) * 2) for label in range(1, max(items, default=0) + 1)]
    if not rows:
        raise Fault(path, "the label map has no classes")
    names, source_ids = zip(*rows, strict=True)
    # Labels are looked up by name, so display names that repeat would merge classes.
    if len(set(names)) < len(names):
        names = source_ids
    if len(set(names)) < len(names):
        raise Fault(path, "two labels have the same name")
    return ClassList(names, source_ids)


def merge_classes(lists: Sequence[ClassList]) -> ClassList:
    """The classes of joined datasets: in order of appearance, or alphabetical if every list is."""
    merged = functools.reduce(ClassList.followed_by, lists)
    if any(classes.names != sorted(classes.names) for classes in lists):
        return merged
    rows = sorted(zip(merged.names, merged.source_ids, strict=True))
    return ClassList((name for name, _ in rows), (source_id for _, source_id in rows))
