"""Gives each image of a COCO file its packed boxes, or the fault of its first wrong annotation."""

from collections import Counter
from collections.abc import Collection, Mapping

from augfeed_server.datasets.formats.packed_boxes import ROW, PackedBoxes
from augfeed_server.datasets.index.classes import ClassList
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import CROWD, Annotated, Code, Entry, Faulty, Note, Request

from .content import CVAT_CROWD, NO_ID, RUNS_CROWD, WRONG, Content
from .fields import Instance, annotations_of, coco_id


def attach_boxes(
    content: Content,
    entries: dict[str, Entry],
    names: Mapping[str, str],
    single_marks: Collection[int],
    request: Request,
) -> list[Faulty]:
    """Returns the annotations that belong to no image. Those with one of `single_marks` are no crowds."""
    unknown, wrong = _name_tags(content, names, single_marks, request)
    _clip_margins(content, entries)
    to_explain: dict[str, int] = {}  # how many annotations each of these image ids has
    for image_id, entry in entries.items():
        rows = content.rows.pop(image_id, bytearray())
        assert isinstance(entry, Annotated | Faulty)
        entry.objects = len(rows) // ROW.size
        if isinstance(entry, Faulty):
            continue
        tags = [row[4] for row in ROW.iter_unpack(rows)] if unknown or wrong else []
        if not wrong.isdisjoint(tags):
            to_explain[image_id] = entry.objects
        elif left_out := Counter(unknown[tag] for tag in tags if tag in unknown):
            entry.notes = [
                Note(Code.UNKNOWN_CLASS, f"box of an unknown class left out: {quoted(category)}", count)
                for category, count in left_out.items()
            ]
            rows = bytearray().join(ROW.pack(*row) for row in ROW.iter_unpack(rows) if row[4] not in unknown)
        entry.boxes = PackedBoxes(content.tags, rows)
    to_explain |= {image_id: content.count_of(image_id) for image_id in content.rows}
    return _explain(to_explain, content, entries, names, request) if to_explain else []


def _name_tags(
    content: Content, names: Mapping[str, str], single_marks: Collection[int], request: Request
) -> tuple[dict[int, str], set[int]]:
    """Returns the category ids of the tags that are left out, and the tags that make their image faulty."""
    skips = request.options.choice("unknown_classes") == "skip"
    marks = dict.fromkeys((RUNS_CROWD, CVAT_CROWD), CROWD) | dict.fromkeys(single_marks, 0)
    unknown, wrong = {}, set()
    for tag, (written, mark) in enumerate(content.tags.listed):
        category = content.id_of(written)
        if category not in names and category != NO_ID and skips:
            unknown[tag] = category
        elif category not in names or mark == WRONG:
            wrong.add(tag)
        else:
            content.tags.listed[tag] = names[category], marks.get(mark, mark)
    return unknown, wrong


def _clip_margins(content: Content, entries: Mapping[str, Entry]) -> None:
    """The margin round a keypoint at the edge is ours, so it must not be reported as a clipped box."""
    for image_id, row in content.around_keypoints:
        if isinstance(entry := entries.get(image_id), Annotated) and entry.declared_size:
            x0, y0, x1, y1, tag = ROW.unpack_from(rows := content.rows[image_id], row * ROW.size)
            height, width = entry.declared_size
            if x0 < width and y0 < height:
                ROW.pack_into(rows, row * ROW.size, x0, y0, min(x1, width), min(y1, height), tag)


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
