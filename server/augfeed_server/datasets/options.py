"""What a user says of a dataset: where it is, and its `options`."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from augfeed_server.datasets.labels.keypoint_flips import SWAPS_RULE, parse_swaps
from augfeed_server.storage.urls import location

from .codes import BY_NAME, Code
from .problems import DatasetError, quoted

# The first word is the default.
_CHOICES = {
    "task": ("auto", "stereo", "flow", "detection", "semantic", "depth"),
    "faulty_samples": ("error", "skip"),
    "unknown_classes": ("error", "skip"),
    "boxes_refer_to": ("both", "declared", "image"),
    "exif": ("displayed", "stored"),
    "long_rows": ("auto", "polygons", "keypoints", "oriented"),
    "box_format": ("auto", "xyxy", "xywh", "cxcywh", "yxyx"),
    "first_class": ("auto", "0", "1"),
    "first_pixel": ("0", "1"),
    "crowds": ("auto", "marked", "none"),
    "disparity_sign": ("auto", "positive", "negative"),
    "sparse": ("auto", "true", "false"),
    "pass": ("auto", "clean", "final", "both"),
    "truth": ("occ", "noc"),
    "view": ("left", "right", "both"),
    "direction": ("future", "past", "both"),
}
_NUMBERS = ("disparity_scale", "flow_scale", "depth_scale", "max_truth")
_WHOLE_NUMBERS = {"max_side": range(1, 1 << 27), "image_bits": range(8, 17)}
PATHS = ("label_map", "root")

COMMON = ("task", "accept", "faulty_samples", *_WHOLE_NUMBERS)
_PAIRS = ("disparity_sign", "sparse", "disparity_scale", "flow_scale", "max_truth")
OF_TASK = {
    "detection": ("unknown_classes", "boxes_refer_to", "exif", "label_map", "flip_idx", "crowds"),
    "semantic": ("mask_values", "unknown_classes", "exif"),
    "depth": ("depth_scale", "max_truth", "exif"),
    "stereo": _PAIRS,
    "flow": _PAIRS,
}


@dataclass(frozen=True)
class Source:
    """Where a dataset is, and which part of it to serve."""

    path: Path  # a folder, a list file, an LMDB, an archive or a pattern of shards
    labels: Path | None = None  # annotations kept elsewhere, or a Caffe label map
    split: str | None = None
    format: str | None = None  # a reader's name; recognised from the content if None
    include: Path | None = None  # a file of the sample names to keep
    options: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("path", "labels", "include"):  # each may be a URL
            if given := getattr(self, name):
                object.__setattr__(self, name, location(given))


class Options:
    def __init__(self, given: Mapping[str, object]) -> None:
        self.given = {name: value for name, value in given.items() if value is not None}
        for name, value in self.given.items():
            # YAML makes bools and numbers of some words, and Python writes True with a capital.
            if name in _CHOICES and (isinstance(value, int) or "true" in _CHOICES[name]):
                self.given[name] = str(value).lower()
        self.accepted()
        self.swaps("flip_idx")
        for name, value in self.given.items():
            if name in _CHOICES and value not in _CHOICES[name]:
                raise DatasetError(f"option {name} is {quoted(value)}; use {' or '.join(_CHOICES[name])}")
            if name in _NUMBERS:
                self.number(name)
            if name in _WHOLE_NUMBERS:
                self.whole_number(name)

    def accepted(self) -> list[Code]:
        names = re.findall(r"[\w-]+", str(self.given.get("accept", "")))
        if unknown := [name for name in names if name not in BY_NAME]:
            raise DatasetError(f"option accept has {quoted(unknown[0])}; use codes of {', '.join(BY_NAME)}")
        return [BY_NAME[name] for name in names]

    def allow_only(self, names: Collection[str], title: str) -> None:
        for name in self.given:
            if name not in names:
                raise DatasetError(f"{title} has no option {quoted(name)}; it has {', '.join(sorted(names))}")

    def choice(self, name: str) -> str:
        return str(self.given.get(name, _CHOICES[name][0]))

    def either(self, name: str, first: str, second: str) -> list[str]:
        """The words that a choice with "both" stands for."""
        return [first, second] if self.choice(name) == "both" else [self.choice(name)]

    def number(self, name: str) -> float | None:
        if name not in self.given:
            return None
        try:
            number = float(str(self.given[name]))
        except ValueError:
            number = math.nan
        if not 1e-6 <= number <= 1e30:
            raise DatasetError(f"option {name} is {quoted(self.given[name])}; use a positive number")
        return number

    def whole_number(self, name: str) -> int | None:
        if name not in self.given:
            return None
        text, allowed = str(self.given[name]).strip().removesuffix(".0"), _WHOLE_NUMBERS[name]
        if not (text.isdecimal() and len(text) < 10 and int(text) in allowed):
            rule = f"use a whole number from {allowed[0]} to {allowed[-1]:,}"
            raise DatasetError(f"option {name} is {quoted(self.given[name])}; {rule}")
        return int(text)

    def swaps(self, name: str) -> list[int] | None:
        if name not in self.given:
            return None
        if not (rows := parse_swaps(self.given[name])):
            raise DatasetError(f"option {name} is {quoted(self.given[name])}; {SWAPS_RULE}")
        return rows

    def path(self, name: str) -> Path | None:
        return location(str(self.given[name])).absolute() if name in self.given else None
