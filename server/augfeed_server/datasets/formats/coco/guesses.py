"""Where a COCO file is not what COCO defines: corners in its bbox, or single objects marked as crowds."""

from contextlib import suppress
from typing import Any, NamedTuple

from augfeed_server.datasets.problems import Fault, counted
from augfeed_server.datasets.reader import Code, Request

from .content import CVAT_CROWD, RUNS_CROWD, Content

_OPTION = "the option box_format=xyxy says that they are, and box_format=xywh that they are not"
# One box may leave its image by a slip. If this many do, and all fit as corners, it is no chance.
_DOUBTFUL_BOXES, _DECISIVE_BOXES = 2, 20
_FEWEST_CROWDS = 3


class _Evidence(NamedTuple):
    """Of boxes that all fit their images as corners."""

    overshoots: int = 0  # how many leave their image as x, y, width and height, if a quarter do
    has_areas_of_sizes: bool = False


def settle_box_format(content: Content, request: Request) -> Any:
    """The bbox_mode of annotations that have none, or None for COCO's own. All splits are read alike."""
    if request.options.choice("box_format") != "auto":
        return None
    if content.file_mode is not None or not content.surveyed or any(e.has_mode for e in content.surveyed):
        return content.file_mode
    evidence = _Evidence()
    with suppress(TypeError, ValueError, OverflowError):  # reported with the box
        evidence = _weigh(content)
    trained = request.training_guess("box_format")
    fit = (
        f"bbox fit their images better as two corners: {evidence.overshoots:,} of "
        f"{counted(len(content.surveyed), 'box')} would leave them as x, y, width and height"
    )
    is_decisive = evidence.overshoots >= _DECISIVE_BOXES and not evidence.has_areas_of_sizes
    if trained == "xyxy" or (trained is None and is_decisive):
        cause = "the training split's are" if trained else f"its {fit}"
        message = f"bbox read as two corners, unless box_format=xywh says otherwise, since {cause}"
        request.note(content.file, message, Code.BOX_FORMAT)
        request.guesses["box_format"] = "xyxy"
        return "xyxy"
    if evidence.overshoots >= _DOUBTFUL_BOXES and not content.is_skimmed:
        raise Fault(content.file, f"its {fit}; {_OPTION}")
    request.note(content.file, f"{fit}; {_OPTION}", Code.ODD_BOXES, evidence.overshoots)
    request.guesses["box_format"] = "xywh"
    return None


def _weigh(content: Content) -> _Evidence:
    """Raises a Fault if the areas are those of corners."""
    surveyed = content.surveyed
    boxes = [tuple(map(float, each.bbox)) for each in surveyed]
    if not all(x0 < x1 and y0 < y1 for x0, y0, x1, y1 in boxes):
        return _Evidence()
    # Near the origin, both readings give the same area.
    areas = [
        (float(each.area or -1), (x1 - x0) * (y1 - y0), x1 * y1)
        for each, (x0, y0, x1, y1) in zip(surveyed, boxes, strict=True)
        if x0 + y0 > 0.01 * (x1 + y1)
    ]
    if areas[1:] and all(_is_near(area, own) for area, own, _ in areas) and not content.is_skimmed:
        cause = "by their areas, its bbox are two corners, not x, y, width and height"
        raise Fault(content.file, f"{cause}; {_OPTION}")
    ids = {content.id_of(each.image_id) for each in surveyed}
    images = {own: image for image in content.images if (own := content.id_of(image.id)) in ids}
    overshoots = 0
    for each, (x0, y0, x1, y1) in zip(surveyed, boxes, strict=True):
        image = images.get(content.id_of(each.image_id))
        width, height = (float(image.width), float(image.height)) if image else (0, 0)
        if x1 > width + 1 or y1 > height + 1:
            return _Evidence()
        overshoots += x0 + x1 > 1.05 * width or y0 + y1 > 1.05 * height
    of_sizes = bool(areas) and all(_is_near(area, own) for area, _, own in areas)
    return _Evidence(overshoots if 4 * overshoots >= len(boxes) else 0, of_sizes)


def _is_near(area: float, other: float) -> bool:
    return abs(area - other) < 1e-3 * other


def settle_crowd_marks(content: Content, request: Request) -> list[int]:
    """The marks that a tool has set for the form of a mask, and that do not mean a crowd."""
    if request.options.choice("crowds") != "auto":
        return []
    count = content.marks[RUNS_CROWD]
    # Real crowds are one annotation in a hundred.
    are_most = 2 * count > content.count and (count >= _FEWEST_CROWDS or count == content.count > 1)
    trained = request.training_guess("crowd_marks") if count else None
    causes = {CVAT_CROWD: "CVAT marks every painted mask so"}
    if are_most if trained is None else trained:
        causes[RUNS_CROWD] = f"most annotations of {'the training split' if trained else 'it'} are marked so"
    if count:
        request.guesses["crowd_marks"] = RUNS_CROWD in causes
    for mark, cause in causes.items():
        what = f"masks with iscrowd served as single objects, since {cause}: {content.marks[mark]:,}"
        message = f"{what}; the option crowds=marked keeps them crowds"
        request.note(content.file, message, Code.CROWD_MARKS, content.marks[mark])
    return [mark for mark in causes if content.marks[mark]]
