"""What a reader lists: a dataset's samples, as its files describe them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from augfeed_augment.program import Extra
from augfeed_server.datasets.decode.headers import FileHeader
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.labels.instances import Floats, Mask
from augfeed_server.datasets.problems import Fault, StrPath

Task = Literal["detection", "stereo", "flow"]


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
    """An image and its boxes."""

    name: str
    image: StrPath
    boxes: list[Box]
    label_file: StrPath
    source_id: str | None = None  # the name, if None
    declared_size: tuple[int, int] | None = None  # height, width
    repairs: Sequence[str] = ()
    # For a record of a database, whose key is `image`: what it holds, and each box's group and instance.
    probe: FileHeader | Fault | None = None
    numbering: Sequence[tuple[int, int]] = ()
    # One for each box, or none at all. They are needed only if they are among the request's `extras`.
    masks: Sequence[Mask] = ()
    keypoints: Sequence[Floats] = ()  # x, y and visibility in turn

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

    @property
    def files(self) -> tuple[StrPath | None, ...]:
        return self.image, self.second, self.truth, self.right_truth, self.mask


@dataclass(slots=True)
class Faulty:
    """A sample whose labels or files are wrong. It stops the dataset unless it is left out."""

    name: str
    fault: Fault
    source_id: str | None = None


Entry = Annotated | Pair | Faulty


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
    extras: Sequence[Extra] = ()  # those that the files hold, wanted or not
    keypoint_names: Sequence[str] = ()
    flipped: Sequence[int] = ()  # the row that each keypoint takes after a flip, if that is known

    def own_classes(self) -> ClassList:
        used = (box[0] for entry in self.entries if isinstance(entry, Annotated) for box in entry.boxes)
        return self.classes.without_background(used) if self.classes else ClassList(sorted(set(used)))
