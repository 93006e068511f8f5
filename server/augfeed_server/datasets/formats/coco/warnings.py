"""What a COCO file holds that is not used."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import msgspec

from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Code, Request

_SURVEYED_BYTES = 1 << 20
_NUMBERS_UNDER = re.compile(rb'"([\w-]{1,40})"\s*:\s*\[[\s\[]*+-?\d')
_SHAPE = re.compile(rb"box|poly|point|kpt|landmark|obb|rect|quad|mask|contour|line", re.IGNORECASE)


class Unused:
    def __init__(self, file: Path) -> None:
        self.lists = Counter[str]()  # how many boxes lie under each key but annotations
        self._file = file
        self._shapes: dict[bytes, int] | None = None  # by the keys that the first annotations have

    def search(self, text: bytes, annotations: int) -> None:
        """In one piece of the file after another."""
        if self._shapes is None and annotations:
            self._shapes = dict.fromkeys(self._shape_keys(text), 0)
        if self._shapes:
            self._shapes = {key: count + text.count(b'"%b"' % key) for key, count in self._shapes.items()}
        if text.count(b'"bbox"') > annotations:
            with suppress(msgspec.DecodeError):
                for key, value in msgspec.json.decode(text, type=dict[str, msgspec.Raw]).items():
                    if key != "annotations" and (boxes := re.findall(rb'"bbox"\s*:\s*\[', memoryview(value))):
                        self.lists[key] += len(boxes)

    def _shape_keys(self, text: bytes) -> list[bytes]:
        start = max(text.find(b'"annotations"'), 0)
        surveyed = text[start : start + _SURVEYED_BYTES]
        if b'"segments_info"' in surveyed:
            raise Fault(self._file, "this is COCO's panoptic form; give the file of instances with --labels")
        keys = set(_NUMBERS_UNDER.findall(surveyed)) - {b"bbox", b"keypoints"}
        return sorted(filter(_SHAPE.search, keys))

    def report(self, request: Request) -> None:
        for shape, count in (self._shapes or {}).items():
            message = f"shapes of another kind left unused: {count:,} under {quoted(shape.decode())}"
            request.note(self._file, message, Code.UNUSED_FIELD)
        for key, count in self.lists.items():
            message = f"boxes outside the annotations left unused: {count:,} under {quoted(key)}"
            request.note(self._file, message, Code.UNUSED_FIELD)
