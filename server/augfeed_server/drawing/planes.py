"""Tiles of a picture with its semantic labels, or beside its depth."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.labels import DEPTH, SEMANTIC
from augfeed_server.datasets.decode.shrinking import shrink_plane
from augfeed_server.drawing import labels as draw
from augfeed_server.drawing.sheet import Tile
from augfeed_server.drawing.text import Image

_IGNORED = int(SEMANTIC.fill)
_COLOURS = np.array([draw.class_colour(label) for label in range(_IGNORED + 1)], np.uint8)
_MOST_TAGS = 8
_TAG_GRID = 96  # rows of the copy on which a class's name finds its place


def semantic_tiles(image: Image, labels: Array, classes: Sequence[str]) -> list[Tile]:
    """Each class tints its pixels, and the largest are named. What is ignored gets black stripes."""
    (own,) = shrink_plane(labels, image.shape[:2])
    picture = np.asarray(cv2.addWeighted(image, 0.45, _COLOURS[own], 0.55, 0), np.uint8)
    rows, columns = np.nonzero(own == _IGNORED)
    is_stripe = (rows + columns) // max(2, len(own) // 80) % 2 == 0
    picture[rows, columns] = image[rows, columns] * ~is_stripe[:, None]
    return [Tile(picture, tags=_class_tags(own, classes))]


def _class_tags(labels: Array, classes: Sequence[str]) -> list[draw.Tag]:
    """Each lies where its class is thickest."""
    step = max(1, len(labels) // _TAG_GRID)
    coarse = labels[::step, ::step]
    counts = np.bincount(coarse.reshape(-1), minlength=_IGNORED)[:_IGNORED]
    largest = [label for label in np.argsort(-counts)[:_MOST_TAGS].tolist() if counts[label]]
    places = []
    for label in largest:
        inside = cv2.distanceTransform(np.pad(coarse == label, 1).astype(np.uint8), cv2.DIST_L2, 3)[
            1:-1, 1:-1
        ]
        y, x = divmod(int(inside.argmax()), coarse.shape[1])
        places.append([x / coarse.shape[1], y / len(coarse)] * 2)
    return draw.box_tags(places, largest, classes)


def depth_tiles(image: Image, depth: Array, classes: Sequence[str]) -> list[Tile]:
    is_known = depth[0] > 0
    farthest = draw.largest_length(depth, is_known)
    reach = f"Depth, 0 to {farthest:.{int(farthest < 10)}f} m" if is_known.any() else "No depth"
    colours = draw.colour_disparity(depth[0], is_known, farthest)
    return [Tile(image, "Picture"), Tile(colours, reach, scale=draw.colour_scale(is_flow=False))]


# By task: from a picture, its (1, H, W) plane and the classes' names.
PLANE_TILES: dict[str, Callable[[Image, Array, Sequence[str]], list[Tile]]] = {
    SEMANTIC.name: semantic_tiles,
    DEPTH.name: depth_tiles,
}
