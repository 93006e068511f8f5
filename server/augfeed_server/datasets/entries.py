"""What a reader lists: a dataset's samples, as its files describe them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from augfeed_server.datasets.decode.headers import FileHeader
from augfeed_server.datasets.decode.planes import Palette
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault, Note, StrPath

_NO_LABELS: Mapping[str, Any] = MappingProxyType({})

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[0-9A-Za-z]{16,}")

Task = Literal["detection", "semantic", "depth", "stereo", "flow"]


@dataclass(frozen=True)
class Database:
    """An LMDB. For pairs, each slice of a record has a number of channels and an encoding."""

    path: str
    channels: tuple[int, ...] = ()
    encodings: tuple[int, ...] = ()


# Class name, x0, y0, x1, y1, and whether it is difficult. A plain tuple, because COCO has a million of them.
Box = tuple[str, float, float, float, float, int]
CROWD = 2  # in place of True: a difficult box that covers many objects, or a region to ignore


@dataclass(slots=True)
class Annotated:
    """An image and its boxes. For semantic labels and depth it has none, but that kind's file in `labels`."""

    name: str
    image: StrPath
    boxes: Sequence[Box]  # a list, unless the reader keeps millions of them packed
    label_file: StrPath
    source_id: str | None = None  # the name, if None
    declared_size: tuple[int, int] | None = None  # height, width
    notes: Sequence[Note] = ()
    # For a record of a database, whose key is `image`: what it holds, and each box's group and instance.
    probe: FileHeader | Fault | None = None
    numbering: Sequence[tuple[int, int]] = ()
    # By the name of their kind: a value or None for each box, or the path of a per-pixel kind's file. Only
    # those among the request's `kinds` are needed. A box's "fields" are a dict of its annotation's values.
    labels: Mapping[str, Any] = field(default_factory=lambda: _NO_LABELS)
    # How many objects its labels hold, counted before any is judged. Those that are neither among the boxes
    # nor dropped by a note are reported as unexplained.
    objects: int | None = None
    group: str | None = None  # samples that are nearly the same, such as a video's frames, share one

    @property
    def files(self) -> tuple[StrPath]:
        return (self.image,)


@dataclass(slots=True)
class Pair:
    """Two views or two frames, and their ground truth."""

    name: str
    image: StrPath
    second: StrPath | None  # None only for a record of a database, whose key is `image`
    truth: StrPath | None = None
    right_truth: StrPath | None = None
    mask: StrPath | None = None  # truth is unknown wherever this is not the listing's `visible`
    source_id: str | None = None
    probe: FileHeader | Fault | None = None
    group: str | None = None  # samples that are nearly the same, such as a scene's frames, share one

    @property
    def files(self) -> tuple[StrPath | None, ...]:
        return self.image, self.second, self.truth, self.right_truth, self.mask


@dataclass(slots=True)
class Faulty:
    """A sample whose labels or files are wrong. It stops the dataset unless it is left out."""

    name: str
    fault: Fault
    source_id: str | None = None
    objects: int = 0  # how many its labels hold, as far as they can be read
    files: Sequence[StrPath] = ()  # its image and its own label file, where they are known
    is_image: bool = True  # False for an annotation that belongs to no image


Entry = Annotated | Pair | Faulty


def group_of(entry: Annotated | Pair) -> str | None:
    """Roboflow exports several altered copies of a photo, in any format, and starts their names alike."""
    copy = _ROBOFLOW_COPY.search(entry.name) if ".rf." in entry.name else None
    return entry.group or (copy[1] if copy else None)


class Legend(NamedTuple):
    """What a layout says of the values of its semantic masks."""

    names: Sequence[str] = ()  # of the values, from 0
    colours: Mapping[int, int] = MappingProxyType({})  # the value of each 0xRRGGBB
    is_numbered: bool = False  # the names' values are written down, and are not just their order
    values: str = "auto"  # its default for the option mask_values
    mapping: Mapping[int, int] = MappingProxyType({})  # stored values that stand for others
    palette: Palette = "index"


@dataclass
class Listing:
    """What a reader found."""

    task: Task
    entries: Sequence[Entry]
    details: Sequence[str] = ()  # for the summary, such as the split that was taken
    classes: ClassList | None = None  # if None, the boxes' names in alphabetical order
    fractions: bool = False  # corners are fractions of the image, not pixels
    packed_disparity: bool = False  # Sintel's three-byte PNG
    negated_disparity: bool = False
    visible: int = 255
    database: Database | None = None
    disparity_scale: float | None = None  # the format's own, which the option overrides
    sparse: bool | None = None  # truth is measured only here and there; if None, a few files are looked at
    kinds: Sequence[str] = ()  # the kinds of label that the files hold beside boxes, wanted or not
    # What the user's own YAML or split names, if one does. Images outside of that are no loss.
    selects: Literal["", "folders", "files"] = ""
    is_labelled: bool = True  # False for images that are published without their labels
    guesses: Mapping[str, Any] = field(default_factory=dict)  # the request's, once it is read
    keypoint_names: Sequence[str] = ()
    flipped: Sequence[int] = ()  # the row that each keypoint takes after a flip, if that is known
    # For semantic labels and depth. Their files look like images, so all of them are named, of every split.
    label_files: Sequence[StrPath] = ()
    legend: Legend = field(default_factory=Legend)
    depth_scale: float | None = None  # the layout's own, which the option overrides

    def own_classes(self) -> ClassList:
        used = (box[0] for entry in self.entries if isinstance(entry, Annotated) for box in entry.boxes)
        return self.classes.without_background(used) if self.classes else ClassList(sorted(set(used)))
