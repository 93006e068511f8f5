"""One pass over a COCO file, which packs each annotation as it comes. Its lists may come in any order."""

import struct
from collections import Counter, defaultdict
from itertools import count
from math import isnan
from pathlib import Path
from typing import Any, NamedTuple

from augfeed_augment.labels import ORIENTED_BOXES
from augfeed_server.datasets.formats.packed_boxes import ROW, BoxRows
from augfeed_server.datasets.labels.instances import Floats
from augfeed_server.datasets.labels.oriented import note_rotated, turned
from augfeed_server.datasets.problems import Fault, Problem
from augfeed_server.datasets.reader import CROWD, Box, Code, Request

from .fields import Category, CocoImage, Instance, coco_box, coco_id, coco_mark, pieces_of
from .instances import has_run_lengths, keypoint_bounds, kinds_in, mask_bounds, take_rotation
from .warnings import Unused

# Marks that only the whole file can settle. COCO writes a crowd as run lengths with iscrowd, and so some
# tools set iscrowd on every mask that has run lengths.
RUNS_CROWD, CVAT_CROWD, WRONG = 3, 4, 5
NO_ID = ""
_SURVEYED_BOXES = 200


class Surveyed(NamedTuple):
    image_id: Any
    bbox: Any
    area: Any
    has_mode: bool


class Content:
    """`mode` is the bbox_mode of the annotations that have none."""

    def __init__(self, file: Path, request: Request, mode: Any = None, *, skimming: bool) -> None:
        self.file, self.is_skimmed = file, skimming
        self.images: list[CocoImage] = []
        self.categories: list[Category] = []
        self.kinds: list[str] = []
        self.has_annotations, self.count, self.marks = False, 0, Counter[int]()
        self.rotated = 0  # how many boxes are
        self.file_mode: Any = None  # the one that stands beside the lists
        self._rows, self._numbers = BoxRows(), defaultdict[str, int](count().__next__)
        self.tags = self._rows.tags  # with category ids as they are written
        self.surveyed: list[Surveyed] = []  # evenly spread over the file
        self.around_keypoints = defaultdict[str, list[tuple[float, ...]]](list)  # corners, by image id
        self._mode, self._chosen = mode, request.options.choice("box_format")
        self._unused, self._bounded, self._stride = Unused(file), Counter[str](), 1
        for piece, text in pieces_of(request.disk, file, skimming=skimming):
            self.images += piece.images or ()
            self.categories += piece.categories or ()
            self.has_annotations |= piece.annotations is not None
            modes = (piece.bbox_mode, self.file_mode, piece.bbox_format)
            self.file_mode = next((each for each in modes if each is not None), None)
            self.kinds = kinds_in(text, piece.annotations or (), self.kinds)
            self._unused.search(text, len(piece.annotations or ()))
            self._survey(piece.annotations or [])
            self._pack(piece.annotations or [])
        self.boxes = dict(
            zip(self._numbers, self._rows.by_image(len(self._numbers)), strict=True)
        )  # by image id
        self._numbers.clear()
        self.kinds += [ORIENTED_BOXES.name] * bool(self.rotated)

    def id_of(self, value: object) -> str:
        try:
            return coco_id(value, self.file, "an id")
        except Fault:
            return NO_ID

    def report(self, request: Request) -> None:
        self._unused.report(request)
        note_rotated({self.file: self.rotated}, "rotated boxes", request)
        for shape, amount in self._bounded.items():
            message = f"annotation without a usable bbox served as the bounds of its {shape}: {amount:,}"
            request.note(self.file, message, Code.BOX_FROM_SHAPE, amount)
        if not self.has_annotations:
            # A split that is published without labels loses nothing, unless its boxes are under another key.
            lost = len(self.images) if self._unused.lists else 0
            message = "images served without boxes, as there is no list of annotations"
            request.account.add(Problem(str(self.file), message, Code.NO_OBJECTS, lost))

    def box(self, each: Instance) -> tuple[Box, str | None, "Floats | None"]:
        """Without a class. With the shape that it was taken from, and its oriented box. May raise a Fault."""
        degrees = take_rotation(each, self.file)
        box, shape = self._unturned_box(each)
        bounds, corners = turned(box[1:5], degrees)
        return ("", *bounds, box[5]) if corners else box, shape, corners

    def _unturned_box(self, each: Instance) -> tuple[Box, str | None]:
        if self._chosen != "auto":
            each.bbox_mode = self._chosen
        elif each.bbox_mode is None:
            each.bbox_mode = self._mode
        box = None if _is_placeholder(each.bbox) else coco_box(each, "", self.file)
        if box and _has_area(box[1:5]):
            return box, None
        corners, shape = mask_bounds(each), "mask"
        if not (corners and _has_area(corners)) and (around := keypoint_bounds(each)):
            corners, shape = around, "keypoints"
        if corners and (_has_area(corners) or not each.bbox):
            x0, y0, x1, y1 = corners
            return ("", x0, y0, x1, y1, coco_mark(each, self.file)), shape
        return box or coco_box(each, "", self.file), None

    def _survey(self, annotations: list[Instance]) -> None:
        while self.count + len(annotations) > 2 * _SURVEYED_BOXES * self._stride:
            self.surveyed, self._stride = self.surveyed[::2], 2 * self._stride
        for each in annotations[-self.count % self._stride :: self._stride]:
            has_mode = each.bbox_mode is not None or each.bbox_format is not None
            self.surveyed.append(Surveyed(each.image_id, each.bbox, each.area, has_mode))
        self.count += len(annotations)

    def _pack(self, annotations: list[Instance]) -> None:
        rows, images, numbers, tags, pack = (
            self._rows.rows,
            self._rows.images,
            self._numbers,
            self.tags,
            ROW.pack,
        )
        is_usual = self._mode is None and self._chosen in ("auto", "xywh")
        for each in annotations:
            image = str(each.image_id) if type(each.image_id) is int else self.id_of(each.image_id)
            is_marked = each.iscrowd or each.ignore or each.difficult or each.attributes or each.is_crowd
            has_mode = each.bbox_mode is not None or each.bbox_format is not None
            if is_usual and not (is_marked or has_mode or each.rotation or each.angle):
                try:  # nearly all are like this, and are spared the calls of a closer look
                    x, y, width, height = each.bbox
                    if width > 0 and height > 0:
                        rows += pack(x, y, x + width, y + height, tags[each.category_id, 0])
                        images.append(numbers[image])
                        continue
                except (TypeError, ValueError, OverflowError, struct.error):
                    pass
            self._rows.add(numbers[image], self._unusual_box(each, image))

    def _unusual_box(self, each: Instance, image: str) -> Box:
        category = self.id_of(each.category_id)
        try:
            (_, x0, y0, x1, y1, mark), shape, corners = self.box(each)
        except Fault:  # it is met again once it is known whether this annotation matters
            return category, 0, 0, 0, 0, WRONG
        if mark == CROWD and has_run_lengths(each):
            mark = _crowd_mark(each)
            self.marks[mark] += 1
        self.rotated += corners is not None
        if shape:
            self._bounded[shape] += 1
        if shape == "keypoints":
            self.around_keypoints[image].append((x0, y0, x1, y1))
        return category, x0, y0, x1, y1, mark


def _crowd_mark(each: Instance) -> int:
    """For a crowd of run lengths. No tool sets any other of these fields by itself."""
    attributes = each.attributes if isinstance(each.attributes, dict) else {}
    others = (each.is_crowd, each.ignore, *map(attributes.get, ("iscrowd", "is_crowd", "ignore")))
    if any(value and str(value).lower() not in ("0", "false", "no") for value in others):
        return CROWD
    return CVAT_CROWD if "occluded" in attributes else RUNS_CROWD


def _is_placeholder(bbox: Any) -> bool:
    """Tools that only draw masks or points write nothing, or 0, -1, null or NaN four times."""
    if not bbox or not isinstance(bbox, list) or len(bbox) != 4:
        return not bbox
    first = bbox[0]
    if isinstance(first, float) and isnan(first):
        return all(isinstance(value, float) and isnan(value) for value in bbox)
    return first in (None, -1) and bbox.count(first) == 4


def _has_area(corners: Any) -> bool:
    """A box that ends before it starts is no placeholder, and is reported later."""
    return bool(corners[0] != corners[2] and corners[1] != corners[3])
