"""YOLO's keypoints, and how to tell them from a polygon. Rows come without their class."""

from array import array
from collections.abc import Sequence

from augfeed_server.datasets.labels.instances import Floats
from augfeed_server.datasets.labels.keypoint_flips import SWAPS_RULE, parse_swaps
from augfeed_server.datasets.problems import Fault, quoted
from augfeed_server.datasets.reader import Annotated, Listing, Request

from .config import Config

Point = tuple[float, float]

_MARGIN = 0.25  # of a box's side: landmarks stray a little outside it
_MOST_FRACTION = 2
_FITTING_SHARE = 0.9
_VISIBILITIES = {0, 1, 2}


def settle_keypoints(listing: Listing, config: Config, request: Request) -> None:
    """Turns the values after each box into x, y and visibility. One row seldom tells whether it has three."""
    entries = [each for each in listing.entries if isinstance(each, Annotated) and "keypoints" in each.labels]
    rows = [row for entry in entries for row in entry.labels["keypoints"] if row]
    count, width = config.kpt_shape or (0, 0)
    if not count:
        length = max(map(len, rows))
        width = 3 if length % 3 == 0 and (length % 2 or all(map(_has_visibility, rows))) else 2
        count = length // width
    for entry in entries:
        own = entry.labels["keypoints"]
        if cause := next(filter(None, (_why_wrong(row, count, width) for row in own)), None):
            request.refuse_label(Fault(entry.label_file, cause))
        entry.labels = {**entry.labels, "keypoints": [] if cause else [_triples(row, width) for row in own]}
    listing.flipped = parse_swaps(config.flip_idx) or ([0] if count == 1 else [])
    if config.flip_idx and "flip_idx" not in request.options.given and len(listing.flipped) != count:
        request.refuse_label(Fault(config.file, f"flip_idx is {quoted(config.flip_idx)}; {SWAPS_RULE}"))


def _why_wrong(row: Floats, count: int, width: int) -> str | None:
    if row and len(row) != count * width:
        return (
            f"a row has {len(row)} values after its box, but {count} keypoints of {width} values are expected"
        )
    if row and max(*row[0::width], *row[1::width]) > _MOST_FRACTION:
        return "its keypoints look like pixels; YOLO needs fractions of the image"
    return None


def _triples(row: Floats, width: int) -> Floats:
    if width == 3:
        return row
    points = zip(row[0::2], row[1::2], strict=True)
    return array("f", [value for x, y in points for value in (x, y, 2 * (min(x, y) >= 0 and x + y > 0))])


def has_marks(values: Sequence[float]) -> bool:
    """Whether the row holds what no polygon can: -1 for an absent point, or points with a visibility."""
    rest = values[4:]
    if len(rest) < 2 or not 0 <= min(values[:4]) <= max(values[:4]) <= 1.5:
        return False
    return rest.count(-1) >= 2 or (_has_visibility(rest) and (2 in rest[2::3] or len(rest) % 2 == 1))


def are_keypoints(rows: Sequence[Sequence[float]]) -> bool | None:
    """None if either reading would do."""
    if len({len(row) for row in rows}) != 1:
        return False  # keypoints are the same for all objects, and outlines are not
    if any(map(has_marks, rows)):
        return True
    if 2 * sum(map(_is_parallelogram, rows)) > len(rows):
        return False  # rotated boxes, which fractions of the image have sheared
    fitting = [(row, points) for row in rows if (points := _points_within_box(row)) is not None]
    if len(fitting) < _FITTING_SHARE * len(rows):
        return False
    return True if 2 * sum(_is_no_outline(row, points) for row, points in fitting) >= len(fitting) else None


def _is_parallelogram(values: Sequence[float]) -> bool:
    if len(values) != 8:
        return False
    return all(abs(values[at] + values[at + 4] - values[at + 2] - values[at + 6]) < 0.003 for at in (0, 1))


def _has_visibility(rest: Sequence[float]) -> bool:
    return len(rest) >= 3 and _VISIBILITIES.issuperset(rest[2::3])


def _points_within_box(values: Sequence[float]) -> list[Point] | None:
    """The keypoints, if the row starts with a box in the image that holds them all. (0, 0) is absent."""
    x, y, width, height = values[:4]
    if not (0 < width / 2 <= min(x, 1 - x) + 0.05 and 0 < height / 2 <= min(y, 1 - y) + 0.05):
        return None
    rest = values[4:]
    for step in (3, 2) if _has_visibility(rest) else (2,):
        points = [point for point in zip(rest[0::step], rest[1::step], strict=False) if point != (0, 0)]
        reach = 0.5 + _MARGIN
        if all(abs(px - x) <= reach * width and abs(py - y) <= reach * height for px, py in points):
            return points
    return None


def _is_no_outline(values: Sequence[float], points: list[Point]) -> bool:
    """As a polygon, it would start in its own middle, or its second corner would be a long spike."""
    if 2 * len(points) < len(values) - 4:
        return True  # some are absent, or have a visibility
    x, y, width, height = values[:4]
    xs, ys = [x, *(px for px, _ in points)], [y, *(py for _, py in points)]
    wide, high = max(xs) - min(xs), max(ys) - min(ys)
    is_central = abs(2 * x - min(xs) - max(xs)) <= wide / 2 and abs(2 * y - min(ys) - max(ys)) <= high / 2
    spike = max(min(xs) - width, width - max(xs), min(ys) - height, height - max(ys))
    return is_central or spike > 1.01 * max(wide, high)
