"""The labels that a record's objects have beside their boxes. They are parsed only if they are wanted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from augfeed_augment.labels import FIELDS, KEYPOINTS, MASKS
from augfeed_server.datasets.formats.pending import PendingEntry
from augfeed_server.datasets.labels.boxes import LARGEST_FRACTION
from augfeed_server.datasets.labels.fields import fields_in
from augfeed_server.datasets.problems import Fault
from augfeed_server.datasets.reader import Code, Request

from .shapes import has_points, is_shape, read_keypoints, read_mask


class ObjectLabels:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.kinds: set[str] = set()  # those that have come up
        self._widths: set[int] = set()  # how many numbers a keypoint was written with

    def shapes_of(self, item: Mapping[str, Any], keys: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """The key that holds each kind. Others, such as a mask's path, are not read."""
        shapes = {}
        for kind, own in keys.items():
            if key := next((key for key in own if is_shape(item[key])), None):
                shapes[kind] = key
                if kind not in self.kinds and has_points(item[key]):
                    self.kinds.add(kind)
        return shapes

    def of(
        self, item: Mapping[str, Any], shapes: Mapping[str, str], file: Path, place: str
    ) -> dict[str, Any]:
        """A wrong label is a Fault until `check`, since its object may yet prove to be another split's."""
        labels: dict[str, Any] = {}
        for kind, key in shapes.items():
            try:
                if kind in self._request.kinds:
                    labels[kind] = self._read(kind, item[key], file)
            except (ValueError, TypeError, OverflowError, RecursionError) as error:
                labels[kind] = Fault(file, f"{place}: cannot read its {key}: {str(error)[:200]}")
        if FIELDS.name in self._request.kinds:
            labels[FIELDS.name] = fields_in(item)
        return labels

    def _read(self, kind: str, shape: Any, file: Path) -> Any:
        if kind == MASKS.name:
            return read_mask(shape, lambda repair: self._request.note(file, repair, Code.UNUSED_FIELD))
        keypoints, width = read_keypoints(shape)
        self._widths.add(width)
        return keypoints

    def check(self, entries: Sequence[PendingEntry], file: Path) -> None:
        """Reports the wrong labels of the entries that are served, and takes them out."""
        reach = 0.0  # of all keypoints
        for labels in (entry.labels for entry in entries if entry.labels and not entry.fault):
            for at, own in enumerate(labels):
                if wrong := [value for value in own.values() if isinstance(value, Fault)]:
                    self._request.refuse_label(wrong[0])
                    labels[at] = {kind: value for kind, value in own.items() if not isinstance(value, Fault)}
                points = labels[at].get(KEYPOINTS.name, ())
                reach = max((reach, *points[0::3], *points[1::3]))
        if {2, 3} <= self._widths:
            cause = "some keypoints are x and y, and others have a visibility too; write them all alike"
            self._request.refuse(file, cause, Code.MISSING_LABEL)
        corners = (max(box[1:5]) for entry in entries for box in entry.boxes)
        if reach and (reach <= LARGEST_FRACTION) != (max(corners) <= LARGEST_FRACTION):
            cause = "of the boxes and the keypoints, only one is in fractions of the image; write both alike"
            self._request.refuse(file, cause, Code.MISSING_LABEL)
