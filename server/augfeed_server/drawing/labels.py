"""Draws boxes, masks and keypoints, and colours disparity and flow. Arguments are left unchanged."""

import colorsys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from augfeed_server.drawing.text import Colour, Image, paste, text_picture

_MOST_NAME_LENGTH = 40
_DASH = 6
_SCALE_SIDE = 48


class Tag(NamedTuple):
    """A box's name, at its top left corner in 0..1."""

    name: str
    label: int
    x: float
    y: float


def class_colour(label: int) -> Colour:
    # Steps of the golden ratio keep neighbouring labels far apart in hue.
    red, green, blue = colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.6, 255)
    return int(blue), int(green), int(red)


def draw_boxes(
    image: Image, boxes: ArrayLike, labels: ArrayLike, classes: Sequence[str], difficult: ArrayLike
) -> Image:
    """The image with its boxes ((M, 4): x0, y0, x1, y1 in 0..1), named, and dashed where difficult."""
    return draw_tags(draw_frames(image, boxes, labels, difficult), box_tags(boxes, labels, classes))


def draw_frames(image: Image, boxes: ArrayLike, labels: ArrayLike, difficult: ArrayLike) -> Image:
    picture, sides = image.copy(), np.tile(image.shape[1::-1], 2)
    # The far corner is the last pixel inside the box.
    corners = np.clip(np.round(np.reshape(boxes, (-1, 4)) * sides) - (0, 0, 1, 1), 0, sides - 1).astype(int)
    thickness = _thickness(image)
    for (x0, y0, x1, y1), label, dashed in zip(corners, np.ravel(labels), np.ravel(difficult), strict=True):
        inside = picture[y0 : max(y0, y1) + 1, x0 : max(x0, x1) + 1]
        frame = np.ones(inside.shape[:2], bool)
        frame[thickness:-thickness, thickness:-thickness] = False
        if dashed:
            frame &= np.indices(frame.shape).sum(axis=0) // _DASH % 2 == 0
        inside[frame] = class_colour(int(label))
    return picture


def box_tags(boxes: ArrayLike, labels: ArrayLike, classes: Sequence[str]) -> list[Tag]:
    tags, corners = [], np.clip(np.reshape(boxes, (-1, 4))[:, :2], 0, 1).tolist()
    for (x, y), label in zip(corners, np.ravel(labels).astype(int).tolist(), strict=True):
        name = classes[label].strip() if 0 <= label < len(classes) else ""
        if len(name) > _MOST_NAME_LENGTH:
            name = f"{name[: _MOST_NAME_LENGTH - 1]}\N{HORIZONTAL ELLIPSIS}"
        tags.append(Tag(name or f"class {label}", label, x, y))
    return tags


def draw_tags(image: Image, tags: Iterable[Tag]) -> Image:
    picture, (height, width) = image.copy(), image.shape[:2]
    size = max(11, min(height, width) // 19)
    for name, label, across, down in tags:
        tag = text_picture(name, size, (0, 0, 0), class_colour(label), otherwise=f"class {label}")
        x, y = round(across * width), min(round(down * height), height - 1)
        paste(picture, tag, max(0, min(x, width - tag.shape[1])), y - len(tag) if y >= len(tag) else y)
    return picture


def draw_masks(image: Image, masks: Iterable[NDArray[np.bool_]], labels: ArrayLike) -> Image:
    """Tints each (H, W) mask, and outlines it, so that two of one class can be told apart."""
    picture = image.copy()
    for mask, label in zip(masks, np.ravel(labels), strict=True):
        colour = class_colour(int(label))
        picture[mask] = (picture[mask] + np.array(colour)) // 2
        outlines, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(picture, outlines, -1, (255, 255, 255))
    return picture


def draw_keypoints(image: Image, keypoints: NDArray[np.float32]) -> Image:
    """(M, K, 3), in 0..1. Each of the K has a colour, which shows a wrong flip. Hidden ones are rings."""
    picture, radius = image.copy(), _thickness(image) + 2
    for box, number in zip(*np.nonzero(keypoints[..., 2]), strict=True):
        x, y, visibility = keypoints[box, number].tolist()
        centre = int(x * image.shape[1]), int(y * image.shape[0])
        cv2.circle(picture, centre, radius + 1, (0, 0, 0), cv2.FILLED)
        cv2.circle(picture, centre, radius, class_colour(int(number)), 1 if visibility == 1 else cv2.FILLED)
    return picture


def draw_oriented_boxes(image: Image, corners: NDArray[np.float32], labels: ArrayLike) -> Image:
    """(M, 4, 2), in 0..1, or NaN. A dot marks corner 0."""
    picture, thickness = image.copy(), _thickness(image)
    for own, label in zip(corners, np.ravel(labels), strict=True):
        if np.isfinite(own).all():
            outline = (own.clip(-100, 100) * image.shape[1::-1]).astype(np.int32)
            cv2.polylines(picture, [outline], True, colour := class_colour(int(label)), thickness)
            cv2.circle(picture, outline[0].tolist(), thickness + 1, colour, cv2.FILLED)
    return picture


def largest_length(truth: ArrayLike, valid: ArrayLike) -> float:
    """Where the colours of (1 or 2, H, W) truth end, so that a few outliers do not wash out the rest."""
    values = np.asarray(truth, np.float32)
    lengths = np.hypot(*values) if len(values) == 2 else values[0]
    known = np.reshape(valid, lengths.shape).astype(bool) & np.isfinite(lengths)
    return max(float(np.percentile(lengths[known], 99.5)) if known.any() else 0, 1e-6)


def colour_disparity(disparity: ArrayLike, valid: ArrayLike, largest: float | None = None) -> Image:
    """(H, W) disparity, from blue at 0 to red at the largest; black where not valid."""
    values = np.asarray(disparity, np.float32)
    known = np.reshape(valid, values.shape).astype(bool) & np.isfinite(values)
    shares = np.clip(np.where(known, values, 0) / (largest or largest_length([values], valid)), 0, 1)
    # The map's darkest blues are skipped, so that far is not mistaken for unknown.
    levels = (20 + 235 * shares).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO) * known[..., None], np.uint8)


def colour_flow(flow: ArrayLike, valid: ArrayLike, largest: float | None = None) -> Image:
    """(2, H, W) flow: hue is direction (red: right), white is at rest; black where not valid."""
    values = np.asarray(flow, np.float32)
    known = np.reshape(valid, values.shape[1:]).astype(bool) & np.isfinite(values).all(axis=0)
    u, v = np.where(known, values, 0)
    hue = np.round(np.degrees(np.arctan2(v, u)) / 2) % 180
    shares = np.clip(np.hypot(u, v) / (largest or largest_length(values, valid)), 0, 1)
    hsv = np.dstack([hue, 255 * shares, 255 * known]).astype(np.uint8)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR), np.uint8)


def colour_scale(*, is_flow: bool) -> Image:
    """A wheel of directions for flow, or a bar from 0 to the largest disparity."""
    if is_flow:
        flow = np.array(np.meshgrid(*[np.linspace(-1, 1, _SCALE_SIDE)] * 2))
        return colour_flow(flow, np.hypot(*flow) <= 1, 1)
    bar = np.tile(np.linspace(0, 1, 4 * _SCALE_SIDE), (_SCALE_SIDE, 1))
    return colour_disparity(bar, np.ones(bar.shape), 1)


def _thickness(image: Image) -> int:
    return max(1, round(min(image.shape[:2]) / 170))
