"""Makes a pixel step's sample from the feeder's arrays, and turns it back into them."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import DTypeLike, NDArray

from augfeed_augment.crowds import CROWDS
from augfeed_augment.labels import KEYPOINTS, MASKS, ORIENTED_BOXES, LabelKind
from augfeed_augment.plugins.picture import WrongResultError
from augfeed_augment.plugins.sample import Sample
from augfeed_augment.steps.oriented import cut_oriented


class Packed(NamedTuple):
    """One sample as the feeder holds it."""

    planes: dict[str, NDArray[Any]]  # each (channels, H, W); those of `images` are B, G, R
    labels: dict[str, NDArray[Any]]  # its rows of a plan's labels, and its `mask_bits`

    @property
    def size(self) -> tuple[int, ...]:
        return self.planes["images"].shape[1:]


def unpack(
    packed: Packed, kinds: Sequence[LabelKind], rgb: bool, flipped: NDArray[np.int64] | None, epoch: int
) -> Sample:
    (height, width), labels = packed.size, packed.labels
    box_labels, pixel_labels = dict[str, NDArray[Any]](), {}
    for kind in kinds:
        if kind.per == "pixel":
            pixel_labels[kind.name] = packed.planes[kind.name].reshape(*kind.shape, height, width)
        elif kind.moves == "masks":
            box_labels[kind.name] = _unpack_masks(labels, height, width)
        elif kind.has_points:
            box_labels[kind.name] = labels[kind.name] * np.array([width, height, 1.0])[: kind.shape[-1]]
        elif not kind.field:
            box_labels[kind.name] = labels[kind.name]
    return Sample(
        np.asarray(cv2.merge(list(packed.planes["images"][:: -1 if rgb else 1])), np.uint8),
        labels["boxes"] * np.array([width, height, width, height], np.float64),
        labels["labels"],
        labels["difficult"],
        labels["box_source"],
        box_labels.pop(MASKS.name, None),
        box_labels.pop(KEYPOINTS.name, None),
        flipped,
        epoch,
        labels["mask_windows"][:, 2] > 0 if MASKS in kinds else None,
        box_labels,
        pixel_labels,
        {kind.field: labels[kind.name] for kind in kinds if kind.field},
        labels["box_index"],
    )


def pack(
    sample: object, given: Packed, kinds: Sequence[LabelKind], rgb: bool, largest: tuple[int, int] | None
) -> Packed:
    """Cuts boxes to the picture, and drops those outside it and those whose mask is gone.

    Raises WrongResultError.
    """
    if not isinstance(sample, Sample):
        raise WrongResultError(f"returned {type(sample).__name__}, not the sample")
    height, width = (image := _checked_image(sample.image, given.size, largest)).shape[:2]
    boxes = _checked("boxes", sample.boxes, (np.size(sample.boxes) // 4, 4)) / [width, height, width, height]
    if (boxes[:, 2:] < boxes[:, :2]).any():
        raise WrongResultError("returned a box that ends before it starts: give x0, y0, x1, y1")
    labels, count = {"boxes": boxes.clip(0, 1).astype(np.float32)}, len(boxes)
    for name in ("labels", "difficult", "box_source"):
        labels[name] = _cast(name, _checked(name, getattr(sample, name), (count,)), given.labels[name].dtype)
    places = np.asarray(sample.box_index)
    places = places if places.shape == (count,) else np.full(count, -1)
    labels["box_index"] = _cast("box_index", _checked("box_index", places, (count,)), np.int64)
    if (crowds := given.labels.get(CROWDS.name)) is not None:
        # A step may rebuild its rows, so a crowd is known again by its source, its class and its mark.
        ours, theirs = (each["box_source"] << 24 | each["labels"] for each in (labels, given.labels))
        labels[CROWDS.name] = labels["difficult"] & np.isin(ours, theirs[crowds])
    planes = {"images": np.ascontiguousarray(image.transpose(2, 0, 1)[:: -1 if rgb else 1])}
    own = {**sample.box_labels, **sample.pixel_labels, KEYPOINTS.name: sample.keypoints}
    for kind in kinds:
        name = kind.name
        if kind.per == "pixel":
            plane = _checked(name, own.get(name), (*kind.shape, height, width))
            planes[name] = _cast(name, plane, kind.dtype).reshape(-1, height, width)
            if kind.valid:
                planes[kind.valid] = planes[name] != kind.fill
        elif kind.field:
            labels[name] = _pack_field(kind.field, sample.fields.get(kind.field), count, given.labels[name])
        elif kind.moves != "masks":
            values = _checked(name, own.get(name), (count, *given.labels[name].shape[1:]))
            values = _pack_points(values, height, width) if kind.has_points else values
            labels[name] = _cast(name, values, kind.dtype)
    if ORIENTED_BOXES in kinds:
        _cut_oriented(labels, given, height, width)
    kept = (labels["boxes"][:, 2:] > labels["boxes"][:, :2]).all(axis=1)
    if MASKS not in kinds:
        return Packed(planes, {name: array[kept] for name, array in labels.items()})
    windows, bits = _pack_masks(_checked("masks", sample.masks, (count, height, width)))
    has_mask = np.asarray(
        sample.has_mask if getattr(sample.has_mask, "shape", None) == (count,) else True, np.bool_
    )
    kept &= (windows[:, 2] > 0) | ~has_mask
    labels = {name: array[kept] for name, array in (labels | {"mask_windows": windows}).items()}
    labels["mask_bits"] = np.concatenate([np.zeros(0, np.uint8), *itertools.compress(bits, kept)])
    return Packed(planes, labels)


def _cut_oriented(labels: dict[str, NDArray[Any]], given: Packed, height: int, width: int) -> None:
    """Each is cut to its box, which is then fitted to what is left, so that the two agree."""
    name, size, old_size = ORIENTED_BOXES.name, np.array([width, height]), np.array(given.size[::-1])
    corners, boxes = labels[name] * size, labels["boxes"].reshape(-1, 2, 2) * size
    old_boxes = np.minimum(given.labels["boxes"].reshape(-1, 2, 2) * old_size, size)
    old_corners = given.labels[name] * old_size
    for own, box in zip(corners, boxes, strict=True):
        unmoved = np.abs(old_corners - own).max(axis=(1, 2)) < 0.01
        if unmoved.any() and np.abs(old_boxes[unmoved] - box).max(axis=(1, 2)).min() > 1:
            raise WrongResultError(f"moved a box without its corners: move sample.box_labels[{name!r}] too")
    corners, shown = cut_oriented(corners, boxes.reshape(-1, 4))
    labels[name] = (corners / size).astype(np.float32)
    labels["boxes"] = (shown / np.tile(size, 2)).clip(0, 1).astype(np.float32)


def _pack_field(name: str, values: Any, count: int, given: NDArray[Any]) -> NDArray[Any]:
    """NaN stays among floats, where it means no value. Floats must not round a large id."""
    array = _checked(name, values, (count,), allows_nan=given.dtype.kind == "f")
    if given.dtype.kind == "f":
        return array.astype(given.dtype)
    if array.dtype.kind == "f" and (np.abs(array) >= 2.0 ** (np.finfo(array.dtype).nmant + 1)).any():
        raise WrongResultError(f"returned {name} as {array.dtype}, which rounds it: keep it {given.dtype}")
    return _cast(name, array, given.dtype)


def _pack_points(in_pixels: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    points: NDArray[Any] = in_pixels / [width, height, 1][: in_pixels.shape[-1]]
    if points.shape[-1] == 2:
        return points
    shows = (points[..., 2:] > 0) & (np.abs(points[..., :2] - 0.5) <= 0.5).all(axis=2, keepdims=True)
    return np.where(shows, points, 0)


def _checked_image(image: object, size: tuple[int, ...], largest: tuple[int, int] | None) -> NDArray[Any]:
    if not isinstance(image, np.ndarray):
        raise WrongResultError(f"returned an image that is a {type(image).__name__}, not a NumPy array")
    if image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        raise WrongResultError(f"returned an image of {image.dtype} {image.shape}, not of uint8 (H, W, 3)")
    height, width = image.shape[:2]
    if (height, width) != size and not (largest and width <= largest[0] and height <= largest[1]):
        raise WrongResultError(
            f"returned an image of {width}x{height} for one of {size[1]}x{size[0]}: "
            "give the step a max_size that holds it"
        )
    return image


def _checked(name: str, value: Any, shape: tuple[int, ...], *, allows_nan: bool = False) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except ValueError:
        raise WrongResultError(f"returned {name} of several shapes") from None
    if array.dtype.kind not in "biuf" or (np.isinf(array) if allows_nan else ~np.isfinite(array)).any():
        raise WrongResultError(f"returned {name} that are not finite numbers")
    if array.shape != shape and (array.size or shape[0]):
        raise WrongResultError(
            f"returned {name} of shape {array.shape}, where its image and boxes need {shape}; "
            "sample.keep() drops boxes with all that belongs to them"
        )
    return array.reshape(shape)


def _cast(name: str, values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """A cast alone would turn the label 2.7 into 2, 300 into the byte 44, and 1e300 into infinity."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = np.ascontiguousarray(values, dtype)
    lost = cast != values if cast.dtype.kind in "iu" else ~np.isfinite(cast)
    if lost.any():
        raise WrongResultError(f"returned {values[lost][0]} in {name}, which {cast.dtype} cannot hold")
    return cast


def _unpack_masks(labels: dict[str, NDArray[Any]], height: int, width: int) -> NDArray[np.bool_]:
    masks, at = np.zeros((len(labels["mask_windows"]), height, width), np.bool_), 0
    for mask, (x, y, across, down) in zip(masks, labels["mask_windows"].tolist(), strict=True):
        length = (across + 7) // 8
        rows = labels["mask_bits"][at : (at := at + length * down)].reshape(down, length)
        mask[y : y + down, x : x + across] = np.unpackbits(rows, axis=1, count=across)
    return masks


def _pack_masks(masks: NDArray[Any]) -> tuple[NDArray[np.int32], list[NDArray[np.uint8]]]:
    """Each one's window and bits."""
    windows, bits = np.zeros((len(masks), 4), np.int32), []
    for window, mask in zip(windows, masks, strict=True):
        inside = np.ascontiguousarray(mask > 0.5 if mask.dtype.kind == "f" else mask, np.bool_)
        x, y, across, down = window[:] = cv2.boundingRect(inside.view(np.uint8))
        bits.append(np.packbits(inside[y : y + down, x : x + across], axis=1).ravel())
    return windows, bits
