"""The mask of an object in CVAT's XML, from its polygons, ellipses and brush masks."""

import math
import re
from array import array
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lxml import etree
from numpy.typing import NDArray

from augfeed_server.datasets import limits
from augfeed_server.datasets.labels.instances import Floats, Mask, Runs, Size
from augfeed_server.datasets.problems import Fault

from .parsing import number

_Element = etree._Element
_ELLIPSE_CORNERS = 128  # its outline is then off by less than a 3,000th of its radius


def numbers_of(shape: _Element, file: Path, *names: str) -> list[float]:
    return [number(shape.get(name), file, f"the {shape.tag}'s {name}") for name in names]


def points_of(shape: _Element, file: Path, least: int) -> list[float]:
    """x and y in turn."""
    points = [number(text, file, "a point") for text in re.findall(r"[^\s,;]+", shape.get("points", ""))]
    if len(points) < 2 * least or len(points) % 2:
        raise Fault(file, f"the {shape.tag}'s points are not pairs of x and y")
    return points


def mask_of(outlines: Sequence[_Element], size: Size | None, file: Path) -> Mask:
    """Their union. Run lengths cannot be joined with polygons, so a brush may be given as rectangles."""
    if size and len(outlines) == 1 and outlines[0].tag == "mask" and math.prod(size) <= limits.IMAGE_PIXELS:
        return _runs(*_columns(outlines[0], file), size)
    polygons: list[Floats] = []
    for shape in outlines:
        if shape.tag == "mask":
            columns = zip(*(each.tolist() for each in _columns(shape, file)), strict=True)
            polygons += (array("f", (x, y0, x + 1, y0, x + 1, y1, x, y1)) for x, y0, y1 in columns)
        else:
            points = _ellipse(shape, file) if shape.tag == "ellipse" else points_of(shape, file, 2)
            polygons += [array("f", points)] * (len(points) >= 6)
    return polygons


def _ellipse(shape: _Element, file: Path) -> list[float]:
    x, y, rx, ry = numbers_of(shape, file, "cx", "cy", "rx", "ry")
    turn = math.radians(numbers_of(shape, file, "rotation")[0]) if shape.get("rotation") else 0
    cos, sin, points = math.cos(turn), math.sin(turn), list[float]()
    for angle in (math.tau * at / _ELLIPSE_CORNERS for at in range(_ELLIPSE_CORNERS)):
        along, across = rx * math.cos(angle), ry * math.sin(angle)
        points += x + along * cos - across * sin, y + along * sin + across * cos
    return points


def _columns(shape: _Element, file: Path) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The x, first y and end of each upright stretch of a brush. Its runs go along the rows of its window."""
    left, top, width, height = map(round, numbers_of(shape, file, "left", "top", "width", "height"))
    texts = re.findall(r"[^\s,]+", shape.get("rle", ""))
    if not all(re.fullmatch(r"[0-9]{1,9}", text) for text in texts):
        raise Fault(file, "the mask's rle is not a list of whole numbers")
    lengths, reach = [*map(int, texts)], max(abs(left), abs(top), width * height)
    if min(width, height) < 1 or reach > limits.IMAGE_PIXELS or sum(lengths) != width * height:
        raise Fault(file, f"the mask's run lengths do not add up to its size of {width}x{height}")
    inside = (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(height, width)
    xs, ys = np.nonzero(np.diff(inside.T, axis=1, prepend=False, append=False))
    return left + xs[0::2], top + ys[0::2], top + ys[1::2]


def _runs(xs: NDArray[np.int64], firsts: NDArray[np.int64], ends: NDArray[np.int64], size: Size) -> Mask:
    height, width = size
    stretches = np.column_stack([firsts, ends]).clip(0, height)
    shows = (xs >= 0) & (xs < width) & (stretches[:, 0] < stretches[:, 1])
    edges = (xs[:, None] * height + stretches)[shows].ravel()
    return (
        Runs(np.diff(edges, prepend=0, append=height * width).astype(np.uint32), size) if shows.any() else ()
    )
