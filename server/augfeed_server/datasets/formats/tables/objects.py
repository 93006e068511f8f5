"""One image's record, as Hugging Face's detection datasets and WebDataset shards hold it.

Its objects are lists side by side, {"bbox": [...], "category": [...]}, or a list with an item for each. They
lie under a key such as "objects", or in the record itself.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from augfeed_server.datasets.formats.parsing import declared_size, flag, number
from augfeed_server.datasets.formats.pending import PendingEntry, note_counts
from augfeed_server.datasets.locate.splits import split_details
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Listing, Request

from .box_formats import USUAL_FORMATS, convert_boxes
from .class_numbers import NO_CLASS, name_classes
from .fields import FLAGS, box_roles, roles_of, size_roles, unused_labels

Record = dict[str, Any]
_USUAL_KEYS = ("objects", "annotations", "annotation", "instances", "detections")


class _Keys(NamedTuple):
    roles: dict[str, str]  # the key of each
    box: list[str]
    formats: tuple[str, ...]
    unused: list[str]  # those that seem to hold other labels


@lru_cache(256)
def _keys_of(keys: tuple[str, ...]) -> _Keys:
    roles = {role: keys[at] for role, at in roles_of(keys).items()}
    box, formats = box_roles(roles)
    return _Keys(roles, [roles[role] for role in box], formats, unused_labels(keys))


def by_role(record: Record) -> Record:
    return {role: record[key] for role, key in _keys_of(tuple(record)).roles.items()}


def _has_box(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and bool(_keys_of(tuple(first)).box)


def has_objects(record: Record) -> bool:
    return _has_box(record) or any(map(_has_box, record.values()))


def _objects_key(record: Record) -> str | None:
    """The key of the objects, "" if they lie in the record itself, or None if it has none."""
    keys = [key for key, value in record.items() if _has_box(value)]
    usual = [key for key in keys or record if key.lower() in _USUAL_KEYS and (keys or not record[key])]
    return next(iter(usual or keys), "" if _has_box(record) else None)


def _unwrapped(record: Record) -> Record:
    """Some objects are JSON in a string, or lie deeper, as in {"detection": {"instances": [...]}}."""
    if has_objects(record):
        return record
    for name, value in record.items():
        if name.lower() in _USUAL_KEYS and isinstance(value, str):
            with suppress(ValueError, RecursionError):
                return record | {name: json.loads(value)}
    wrappers = ((name, value) for name, value in record.items() if isinstance(value, dict))
    inner = {f"{name}.{key}": own for name, value in wrappers for key, own in value.items() if _has_box(own)}
    return record | inner


class Objects:
    """Reads the records of one dataset, and keeps what they have in common."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._formats: set[tuple[str, ...]] = set()
        self._has_lists = False  # else each record is one box, as a CSV's row is
        self.counts: Counter[str] = Counter()

    def fill(self, entry: PendingEntry, record: Record) -> None:
        with entry.keeping_faults():
            record = _unwrapped(record)
            file, fields, key = Path(entry.label_file), by_role(record), _objects_key(record)
            if sides := size_roles(fields):
                entry.size = declared_size(fields[sides[0]], fields[sides[1]], file)
            if isinstance(source_id := record.get("image_id"), int | str):
                entry.source_id = str(source_id)
            if key is None:
                if others := [name for name in record if name.lower() in _USUAL_KEYS]:
                    raise Fault(file, f"its {others[0]} have no bbox: {quoted(record[others[0]])}")
                self.counts["records without objects served without boxes"] += 1
            elif found := record[key] if key else record:
                for at, item in enumerate(_items(found, file), 1):
                    self._has_lists |= item is not record
                    with entry.keeping_faults(", ".join(filter(None, (entry.place, f"object {at}")))):
                        self._add(item, entry, file)
            if key != "":
                others = [name for name, value in record.items() if _has_box(value)]
                others += _keys_of(tuple(record)).unused + _keys_of(tuple(record)).box
                self._count_unused({name: record[name] for name in others if name != key})

    def gathered(self, entries: list[PendingEntry]) -> list[PendingEntry]:
        """One for each image that is named, if each record is one box."""
        if self._has_lists:
            return entries
        firsts: dict[str, PendingEntry] = {}
        for entry in entries:
            if (first := firsts.setdefault(entry.image or entry.place, entry)) is not entry:
                first.boxes += entry.boxes
                first.areas += entry.areas
                first.fault = first.fault or entry.fault
        return list(firsts.values())

    def _add(self, item: object, entry: PendingEntry, file: Path) -> None:
        if not isinstance(item, dict) or not (keys := _keys_of(tuple(item))).box:
            raise Fault(file, f"expected a bbox, found {quoted(item)}")
        values, formats = [item[key] for key in keys.box], keys.formats
        while isinstance(values, list) and len(values) == 1:
            values = values[0]
        if isinstance(values, dict) and (inner := _keys_of(tuple(values))).box:
            values, formats = [values[key] for key in inner.box], inner.formats
        if not isinstance(values, list) or len(values) != 4:
            raise Fault(file, f"its bbox is {quoted(values)}, not four numbers")
        a, b, c, d = [number(value, file, "a value of its bbox") for value in values]
        fields = {role: value for role, key in keys.roles.items() if (value := item[key]) is not None}
        if fields.get("angle") and number(fields["angle"], file, "its angle"):
            raise Fault(file, "it is a rotated box; only upright boxes can be served")
        if fields.get("score", 1) != 1:
            self.counts["boxes with a score, which may be predictions, served as labels"] += 1
        if "class" not in keys.roles:
            self.counts[f"boxes without a category or label given the class {NO_CLASS}"] += 1
        name = _class_name(fields.get("class"), file) if "class" in keys.roles else NO_CLASS
        marks = [FLAGS[role] for role in FLAGS if role in fields and flag(fields[role], file, f"its {role}")]
        area = number(fields["area"], file, "its area") if "area" in fields else math.nan
        entry.boxes.append((name, a, b, c, d, max(marks, default=0)))
        entry.areas.append(area)
        self._formats.add(formats)
        if keys.unused:
            self._count_unused({key: item[key] for key in keys.unused})

    def _count_unused(self, fields: Record) -> None:
        self.counts.update(f"{quoted(name)} left unused" for name, value in fields.items() if value)

    def listing(
        self, entries: Sequence[PendingEntry], file: Path, split: str, home: Path, names: Sequence[str] | None
    ) -> Listing:
        """Once the images are found. `file` is the first label file, and `names` the classes from 0."""
        if len(self._formats) > 1:
            raise Fault(file, "its boxes are not all written alike; give them all the same keys")
        convert_boxes(entries, next(iter(self._formats), USUAL_FORMATS), self._request)
        classes = name_classes(entries, home, self._request, names)
        note_counts(self.counts, file, self._request)
        return Listing("detection", [entry.finished() for entry in entries], split_details(split), classes)


def _items(found: list[Any] | Record, file: Path) -> Iterable[object]:
    if isinstance(found, list):
        return found
    fields = by_role(found)
    boxes = fields[box_roles(fields)[0][0]]
    if boxes is None:
        return []
    if not isinstance(boxes, list) or (
        "box" in fields and boxes and not isinstance(boxes[0], list | dict | None)
    ):
        return [found]  # a single object
    known = _keys_of(tuple(found)).roles.values()
    lists = {key: value for key, value in found.items() if isinstance(value, list)}
    if uneven := [key for key in lists if key in known and len(lists[key]) != len(boxes)]:
        lengths = some(f"{len(lists[key]):,} in {key}" for key in uneven)
        raise Fault(file, f"its lists differ in length: {len(boxes):,} boxes, but {lengths}")
    even = {key: value for key, value in lists.items() if len(value) == len(boxes)}
    return (found | {key: value[at] for key, value in even.items()} for at in range(len(boxes)))


def _class_name(value: object, file: Path) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (int, str) or not str(value).strip():
        raise Fault(file, "its class is missing" if value is None else f"its class is {quoted(value)}")
    return str(value).strip()
