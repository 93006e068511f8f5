"""Gives each image of a COCO file its packed boxes, or the fault of its first wrong annotation."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache

from augfeed_server.datasets.formats.packed_boxes import PackedBoxes, Tag
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import CROWD, Annotated, Box, Code, Entry, Faulty, Note, Request

from .content import CVAT_CROWD, NO_ID, RUNS_CROWD, WRONG, Content
from .fields import Instance, annotations_of, coco_id

_UNKNOWN = WRONG + 1  # the mark of a box that is left out for its class


def attach_boxes(
    content: Content,
    entries: dict[str, Entry],
    names: Mapping[str, str],
    single_marks: Collection[int],
    request: Request,
) -> list[Faulty]:
    """Returns the annotations that belong to no image. Those with one of `single_marks` are no crowds."""
    skips = request.options.choice("unknown_classes") == "skip"
    marks = dict.fromkeys((RUNS_CROWD, CVAT_CROWD), CROWD) | dict.fromkeys(single_marks, 0)

    def named(written: object, mark: int) -> Tag:
        if (category := content.id_of(written)) in names:
            return names[category], marks.get(mark, mark)
        return category, _UNKNOWN if skips and category != NO_ID else WRONG

    content.tags.change(named)
    are_all_served = not any(mark in (WRONG, _UNKNOWN) for _, mark in content.tags)
    to_explain: dict[str, int] = {}  # how many annotations each of these image ids has
    for image_id, entry in entries.items():
        assert isinstance(entry, Annotated | Faulty)
        boxes = content.boxes.pop(image_id, None)
        entry.objects = 0 if boxes is None else len(boxes)
        if isinstance(entry, Faulty) or boxes is None:
            continue
        entry.boxes = boxes
        if not are_all_served and any(box[5] == WRONG for box in boxes):
            to_explain[image_id] = len(boxes)
        elif not are_all_served:
            entry.notes = _drop_unknown(boxes)
        if (padded := content.around_keypoints.get(image_id)) and (size := entry.declared_size):
            boxes[:] = [_without_overshoot(box, *size) if box[1:5] in padded else box for box in boxes]
    to_explain |= {image_id: len(boxes) for image_id, boxes in content.boxes.items()}
    return _explain(to_explain, content, entries, names, request) if to_explain else []


def _drop_unknown(boxes: PackedBoxes) -> tuple[Note, ...]:
    if left_out := Counter(box[0] for box in boxes if box[5] == _UNKNOWN):
        boxes[:] = [box for box in boxes if box[5] != _UNKNOWN]
    return tuple(_unknown_class(*item) for item in left_out.items())


@lru_cache(1 << 14)
def _unknown_class(category: str, count: int) -> Note:
    return Note(Code.UNKNOWN_CLASS, f"box of an unknown class left out: {quoted(category)}", count)


def _without_overshoot(box: Box, height: int, width: int) -> Box:
    """The margin round a keypoint at the edge is ours, so it must not be reported as a clipped box."""
    name, x0, y0, x1, y1, mark = box
    return (name, x0, y0, min(x1, width), min(y1, height), mark) if x0 < width and y0 < height else box


def _explain(
    counts: dict[str, int],
    content: Content,
    entries: dict[str, Entry],
    names: Mapping[str, str],
    request: Request,
) -> list[Faulty]:
    """Reads the file again for the first wrong annotation of each, since packed ones have no position."""
    strays = []
    for position, each in annotations_of(request.disk, content.file):
        if (image_id := content.id_of(each.image_id)) not in counts:
            continue
        try:
            _check(each, content, entries, names, request)
        except Fault as fault:
            located = Fault(content.file, f"annotation {position} (id {quoted(each.id)}): {fault.cause}")
            objects = counts.pop(image_id)
            if isinstance(entry := entries.get(image_id), Annotated):
                entries[image_id] = Faulty(entry.name, located, image_id, objects, entry.files)
            else:
                strays.append(Faulty(f"annotation {position}", located, objects=objects, is_image=False))
        if not counts:
            return strays
    raise Fault(content.file, "it changed while it was read")


def _check(
    each: Instance, content: Content, entries: Mapping[str, Entry], names: Mapping[str, str], request: Request
) -> None:
    file = content.file
    if (image_id := coco_id(each.image_id, file, "its image_id")) not in entries:
        raise Fault(file, f"its image_id {quoted(image_id)} is not among the images")
    if (category := coco_id(each.category_id, file, "its category_id")) in names:
        content.box(each)
    elif request.options.choice("unknown_classes") != "skip":
        raise Fault(file, ClassList(f"{id_} ({name})" for id_, name in names.items()).why_unknown(category))
