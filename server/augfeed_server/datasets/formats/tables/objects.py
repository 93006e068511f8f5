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
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

from augfeed_server.datasets.formats.parsing import declared_size, flag, number
from augfeed_server.datasets.formats.pending import PendingEntry, note_counts
from augfeed_server.datasets.labels.oriented import UNKNOWN_TURN
from augfeed_server.datasets.locate.splits import split_details
from augfeed_server.datasets.problems import Fault, quoted, some
from augfeed_server.datasets.reader import Code, Listing, Request

from .box_formats import USUAL_FORMATS, convert_boxes
from .class_numbers import NO_CLASS, name_classes
from .dataset_card import ClassLabel
from .fields import (
    FLAGS,
    PERCENTAGES,
    are_percentages,
    box_roles,
    class_id_among,
    from_percentages,
    roles_of,
    size_roles,
    split_named,
    unknown_among,
    unused_labels,
)
from .object_labels import ObjectLabels
from .shapes import Uneven, shape_keys

Record = dict[str, Any]
OPTIONS = ("box_format", "class_field", "first_class")
_USUAL_KEYS = ("objects", "annotations", "annotation", "instances", "detections")


class _Keys(NamedTuple):
    roles: dict[str, str]  # the key of each
    box: list[str]
    formats: tuple[str, ...]
    unused: list[str]  # those that seem to hold other labels
    unknown: list[str]
    class_id: str | None
    shapes: dict[str, list[str]]


@lru_cache(256)
def _keys_of(keys: tuple[str, ...]) -> _Keys:
    roles = {role: keys[at] for role, at in roles_of(keys).items()}
    box, formats = box_roles(roles)
    return _Keys(
        roles,
        [roles[role] for role in box],
        formats,
        unused_labels(keys),
        unknown_among(keys),
        class_id_among(keys),
        shape_keys(keys),
    )


def by_role(record: Record) -> Record:
    return {role: record[key] for role, key in _keys_of(tuple(record)).roles.items()}


def _has_box(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and bool(_keys_of(tuple(first)).box)


def has_objects(record: Record) -> bool:
    return _has_box(record) or any(map(_has_box, record.values()))


def count_objects(record: Record) -> int:
    key = _objects_key(record := _unwrapped(record))
    found = None if key is None else record[key] if key else record
    return sum(1 for _ in _items(found, Path())) if found else 0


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

    def __init__(self, request: Request, class_label: ClassLabel | None) -> None:
        self._request, self._class_label = request, class_label
        self._class_field = request.options.given.get("class_field")
        self._formats: set[tuple[str, ...]] = set()
        self.has_lists = False  # else each record is one box, as a CSV's row is
        self._class_keys: set[str] = set()  # those that were read
        self._names_by_id: dict[tuple[str, str], str] = {}
        self._doubt = ""  # why the classes may be in another field
        self.counts: Counter[tuple[Code, str]] = Counter()
        self._labels = ObjectLabels(request)

    def fill(self, entry: PendingEntry, record: Record) -> None:
        with entry.keeping_faults():
            record = _unwrapped(record)
            file, fields, key = Path(entry.label_file), by_role(record), _objects_key(record)
            if sides := size_roles(fields):
                entry.size = declared_size(fields[sides[0]], fields[sides[1]], file)
            if isinstance(source_id := record.get("image_id"), int | str):
                entry.source_id = str(source_id)
            if split := _keys_of(tuple(record)).roles.get("split"):
                entry.split = split_named(split, record[split])
            if key is None:
                if others := [name for name in record if name.lower() in _USUAL_KEYS]:
                    raise Fault(file, f"its {others[0]} have no bbox: {quoted(record[others[0]])}")
                self.counts[Code.UNUSED_FIELD, "records without objects served without boxes"] += 1
            elif found := record[key] if key else record:
                for at, item in enumerate(_items(found, file), 1):
                    self.has_lists |= item is not record
                    entry.objects += 1
                    place = ", ".join(filter(None, (entry.place, f"object {at}")))
                    with entry.keeping_faults(place):
                        self._add(item, entry, file, place)
            if key != "":
                others = [name for name, value in record.items() if _has_box(value)]
                others += _keys_of(tuple(record)).unused + _keys_of(tuple(record)).box
                self._count_unused({name: record[name] for name in others if name != key})

    def gathered(self, entries: list[PendingEntry]) -> list[PendingEntry]:
        """One for each image that is named, if each record is one box."""
        if self.has_lists:
            return entries
        firsts: dict[str, PendingEntry] = {}
        for entry in entries:
            if (first := firsts.setdefault(entry.image or entry.place, entry)) is not entry:
                for box, labels in zip(entry.boxes, entry.labels or repeat({}), strict=False):
                    first.add(box, labels)
                first.areas += entry.areas
                first.objects += entry.objects
                first.fault = first.fault or entry.fault
        return list(firsts.values())

    def _add(self, item: object, entry: PendingEntry, file: Path, place: str) -> None:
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
            raise Fault(file, UNKNOWN_TURN)
        if fields.get("score", 1) != 1:
            self.counts[Code.ODD_BOXES, "boxes with a score, which may be predictions, served as labels"] += 1
        if are_percentages(fields):
            entry.size = declared_size(fields["percent height"], fields["percent width"], file)
            (a, b, c, d), formats = from_percentages((a, b, c, d), entry.size or (0, 0)), ("xywh",)
            self.counts[Code.BOX_FORMAT, PERCENTAGES] += 1
        name = self._class_of(item, keys, file)
        marks = [FLAGS[role] for role in FLAGS if role in fields and flag(fields[role], file, f"its {role}")]
        area = number(fields["area"], file, "its area") if "area" in fields else math.nan
        shapes = {} if are_percentages(fields) else self._labels.shapes_of(item, keys.shapes)
        entry.add((name, a, b, c, d, max(marks, default=0)), self._labels.of(item, shapes, file, place))
        entry.areas.append(area)
        self._formats.add(formats)
        if keys.unused:
            self._count_unused({key: item[key] for key in keys.unused if key not in shapes.values()})

    def _class_of(self, item: Record, keys: _Keys, file: Path) -> str:
        if self._class_field is not None:
            if self._class_field != "none" and self._class_field not in item:
                raise Fault(file, f"it has no {quoted(self._class_field)}, only {some(item)}")
            key = None if self._class_field == "none" else str(self._class_field)
        elif (label := self._class_label) and label.key in item and not (label.is_at_top and self.has_lists):
            key = label.key
        else:
            key = keys.roles.get("class")
            self._doubt = self._doubt or self._why_doubtful(item, key, keys)
        if key is None:
            self.counts[
                Code.ODD_CLASSES, f"boxes without a category or label given the class {NO_CLASS}"
            ] += 1
            return NO_CLASS
        self._class_keys.add(key)
        return _class_name(item[key], file)

    def _why_doubtful(self, item: Record, key: str | None, keys: _Keys) -> str:
        if key is None:
            other = next((name for name in keys.unknown if isinstance(item[name], str)), None)
            return f"no field is named class or label, but {quoted(other)} may be one" if other else ""
        if keys.class_id in (None, key):
            return ""
        name = self._names_by_id.setdefault((key, str(item[str(keys.class_id)])), str(item[key]))
        if name == str(item[key]):
            return ""
        return f"objects of one {keys.class_id} differ in their {key}, such as {quoted(name)}"

    def _count_unused(self, fields: Record) -> None:
        unused = (name for name, value in fields.items() if value and name not in self._class_keys)
        self.counts.update((Code.UNUSED_FIELD, f"{quoted(name)} left unused") for name in unused)

    def listing(self, entries: Sequence[PendingEntry], file: Path, split: str, home: Path) -> Listing:
        """Once the images are found. `file` is the first label file."""
        if len(self._formats) > 1:
            raise Fault(file, "its boxes are not all written alike; give them all the same keys")
        if self._doubt:
            raise Fault(file, f"{self._doubt}; set the option class_field to the class's field, or to none")
        label = self._class_label
        is_used = label and (label.key in self._class_keys or not (self._class_keys or label.is_at_top))
        names = label.names if label and is_used and not (label.is_at_top and self.has_lists) else None
        convert_boxes(entries, next(iter(self._formats), USUAL_FORMATS), self._request)
        classes = name_classes(entries, home, self._request, names)
        note_counts(self.counts, file, self._request)
        self._labels.check(entries, file)
        finished, kinds = [entry.finished() for entry in entries], sorted(self._labels.kinds)
        return Listing("detection", finished, split_details(split), classes, kinds=kinds)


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
    # All objects share what is not even, but a shape of one must not pass for that of each.
    shapes = (key for own in _keys_of(tuple(found)).shapes.values() for key in own if lists.get(key))
    found = found | {key: Uneven(len(lists[key]), len(boxes)) for key in shapes if key not in even}
    return (found | {key: value[at] for key, value in even.items()} for at in range(len(boxes)))


def _class_name(value: object, file: Path) -> str:
    if isinstance(value, list) and len(value) == 1:  # as Label Studio writes it
        value = value[0]
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) not in (int, str) or not str(value).strip():
        raise Fault(file, "its class is missing" if value is None else f"its class is {quoted(value)}")
    return str(value).strip()
