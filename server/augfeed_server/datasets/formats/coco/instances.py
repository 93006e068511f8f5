"""COCO's polygons, run lengths, keypoints and fields. They fill most of a file, so are parsed if wanted."""

import re
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from math import isfinite
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from augfeed_augment.labels import FIELDS, ORIENTED_BOXES
from augfeed_server.datasets import limits
from augfeed_server.datasets.formats.parsing import number
from augfeed_server.datasets.labels.fields import fields_in
from augfeed_server.datasets.labels.instances import Floats, Mask, Runs
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Annotated, Code, Entry, Request

from .fields import Instance, annotations_of, coco_id, records_of

_SIGNS: dict[str, re.Pattern[bytes]] = {
    "masks": re.compile(rb'"segmentation"\s*:\s*(\[[\s\[\],]*+"?[-\d{]|\{\s*")'),
    "keypoints": re.compile(rb'"keypoints"\s*:\s*\[[\s\[\],.0"]*+[1-9]'),
}
_FIELDS = {"masks": "segmentation", "keypoints": "keypoints"}
_RUN_LENGTHS = re.compile(rb'[\s\[]*\{\s*"')
_MOST_RUN_CHARACTERS = 7  # of five bits each
# A box reaches this far past its keypoints, so that recipes do not drop it as too small.
_MARGIN_PIXELS, _MARGIN_FRACTION = 4, 0.01


def kinds_in(text: bytes, annotations: Sequence[Instance], known: Collection[str]) -> list[str]:
    """The text is searched only for a field that some annotation has, which is much quicker to see."""

    def is_there(kind: str) -> bool:
        lengths = map(len, map(attrgetter(_FIELDS[kind]), annotations))
        return max(lengths, default=0) > len("null") and bool(_SIGNS[kind].search(text))

    return [kind for kind in _SIGNS if kind in known or is_there(kind)]


def has_run_lengths(instance: Instance) -> bool:
    return bool(_RUN_LENGTHS.match(memoryview(instance.segmentation)))


def take_rotation(instance: Instance, file: Path) -> float:
    """Removes and returns the degrees of one of CVAT's rectangles. Its bbox is the one before the turn.

    Other tools turn about other points, and the bbox of a shape with a mask is that mask's.
    """
    attributes = instance.attributes if isinstance(instance.attributes, dict) else {}
    if not attributes.get("rotation") or "occluded" not in attributes or mask_bounds(instance):
        return 0
    return number(attributes.pop("rotation"), file, "its rotation")


def mask_bounds(instance: Instance) -> list[float] | None:
    with suppress(ValueError, TypeError, OverflowError):  # reported to those who ask for masks
        if mask := parse_mask(msgspec.json.decode(instance.segmentation), lambda _: None):
            return _bounds(mask)
    return None


def keypoint_bounds(instance: Instance) -> list[float] | None:
    with suppress(ValueError, TypeError, OverflowError):  # reported to those who ask for keypoints
        return around_keypoints(parse_keypoints(msgspec.json.decode(instance.keypoints)))
    return None


def around_keypoints(keypoints: Floats) -> list[float] | None:
    """With a margin, as one point or a row of them has no area."""
    rows = np.reshape(keypoints, (-1, 3))
    if not len(points := rows[rows[:, 2] > 0, :2]):
        return None
    margin = _MARGIN_FRACTION if points.max() <= 1 and (points % 1).any() else _MARGIN_PIXELS
    first, last = points.min(axis=0), points.max(axis=0)
    return [*np.maximum(first - margin, np.minimum(first, 0)).tolist(), *(last + margin).tolist()]


def _bounds(mask: Mask) -> list[float]:
    if isinstance(mask, Runs):
        is_inside = np.repeat(np.arange(len(mask.lengths)) % 2 == 1, mask.lengths).reshape(mask.size[::-1])
        xs, ys = (np.flatnonzero(is_inside.any(axis=axis)) for axis in (1, 0))
        return [float(xs.min()), float(ys.min()), float(xs.max() + 1), float(ys.max() + 1)]
    points = np.concatenate(mask).reshape(-1, 2)
    return [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()]


def attach_instances(
    file: Path,
    entries: Mapping[str, Entry],
    names: Mapping[str, str],
    wanted: set[str],
    corners_of: Callable[[Instance], Any],
    request: Request,
) -> None:
    """Gives each box that the entries already have its mask, keypoints, oriented box or fields."""

    def read(parse: Callable[[Any], Any], field: str, instance: Instance, position: int) -> Any:
        try:
            return parse(msgspec.json.decode(getattr(instance, field)))
        except (ValueError, TypeError, OverflowError) as error:
            cause = f"annotation {position} (id {quoted(instance.id)}): cannot read its {field}: {error}"
            request.refuse_label(Fault(file, cause))
            return parse(None)

    def mask(value: Any) -> Mask:
        return parse_mask(value, lambda repair: request.note(file, repair, Code.UNUSED_FIELD))

    for entry in entries.values():
        if isinstance(entry, Annotated):
            entry.labels = {kind: [] for kind in wanted}
    for position, instance, record, entry in _of_boxes(file, entries, names, request):
        if isinstance(masks := entry.labels.get("masks"), list):
            masks.append(read(mask, "segmentation", instance, position))
        if isinstance(keypoints := entry.labels.get("keypoints"), list):
            keypoints.append(read(parse_keypoints, "keypoints", instance, position))
        if isinstance(oriented := entry.labels.get(ORIENTED_BOXES.name), list):
            oriented.append(corners_of(instance))
        if isinstance(fields := entry.labels.get(FIELDS.name), list):
            fields.append(fields_in(record))


def _of_boxes(
    file: Path, entries: Mapping[str, Entry], names: Mapping[str, str], request: Request
) -> Iterator[tuple[int, Instance, Mapping[str, Any], Annotated]]:
    records = records_of(request.disk, file) if FIELDS.name in request.kinds else repeat(dict[str, Any]())
    for (position, each), record in zip(annotations_of(request.disk, file), records, strict=False):
        with suppress(Fault):  # reported with the boxes
            entry = entries.get(coco_id(each.image_id, file, "its image_id"))
            if isinstance(entry, Annotated) and coco_id(each.category_id, file, "its category_id") in names:
                yield position, each, record, entry


def parse_mask(value: Any, note: Callable[[str], None]) -> Mask:
    if not value:
        return ()
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        value = value[0]
    if isinstance(value, dict):
        return _runs(value)
    if not isinstance(value, list):
        raise ValueError(f"{quoted(value)} is neither polygons nor run lengths")
    # Some tools leave out the outer list, or write each point as a pair.
    is_one = any(not isinstance(each, list) for each in value[:1]) or _are_rows(value, 2)
    polygons = [_numbers(polygon, 2) for polygon in ([value] if is_one else value) if polygon]
    if any(len(polygon) < 6 for polygon in polygons):
        note("polygon of fewer than three points left out")
    return [polygon for polygon in polygons if len(polygon) >= 6]


def parse_keypoints(value: Any) -> Floats:
    if value and not isinstance(value, list):
        raise ValueError(f"{quoted(value)} is not a list of numbers")
    return _numbers(value or [], 3)


def _are_rows(values: list[Any], width: int) -> bool:
    return all(isinstance(row, list) and len(row) == width and not isinstance(row[0], list) for row in values)


def _numbers(values: Any, width: int) -> Floats:
    try:
        numbers = array("f", values)
    except TypeError:
        try:
            numbers = array(
                "f", map(float, chain.from_iterable(values) if _are_rows(values, width) else values)
            )
        except (TypeError, ValueError):
            raise ValueError(f"{quoted(values)} is not a list of numbers") from None
    if len(numbers) % width:
        point = "x and y" if width == 2 else "x, y and visibility"
        raise ValueError(f"{len(numbers)} numbers are not the {point} of some points")
    if not isfinite(sum(numbers)):
        raise ValueError("a number is too large")
    return numbers


def _runs(value: dict[str, Any]) -> Mask:
    size, counts = value.get("size"), value.get("counts")
    if not counts and "counts" in value:
        return ()
    if not isinstance(size, list) or len(size) != 2 or not isinstance(counts, list | str):
        raise ValueError("run lengths need counts, and a size of height and width")
    height, width = map(int, size)
    lengths = (
        _unpacked(counts) if isinstance(counts, str) else np.array(counts, np.int64).reshape(len(counts))
    )
    if min(height, width) < 1 or height * width > limits.IMAGE_PIXELS:
        raise ValueError(f"its size is {quoted(size)}")
    if not 0 <= lengths.min() <= lengths.max() <= height * width or lengths.sum() != height * width:
        raise ValueError(f"its run lengths do not add up to its size of {width}x{height}")
    return Runs(lengths.astype(np.uint32), (height, width))


def _unpacked(text: str) -> NDArray[np.int64]:
    """Each character holds five bits of a signed number, lowest first, and whether more follow.

    From the fourth on, a number is the difference from the run two before it.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    (ends,) = np.nonzero(codes & 32 == 0)
    widths = np.diff(ends, prepend=-1)
    if not 0 <= codes.min() <= codes.max() < 64 or codes[-1] & 32 or widths.max() > _MOST_RUN_CHARACTERS:
        raise ValueError(f"{quoted(text)} is not COCO's compressed run lengths")
    starts = ends + 1 - widths
    places = np.arange(len(codes)) - np.repeat(starts, widths)
    lengths: NDArray[np.int64] = np.add.reduceat((codes & 31) << 5 * places, starts)
    lengths -= (codes[ends] >> 4 & 1) << 5 * widths
    for first in (1, 2):
        np.cumsum(lengths[first::2], out=lengths[first::2])
    return lengths
