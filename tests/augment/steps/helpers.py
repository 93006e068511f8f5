"""Step recipes run as the server runs them, on sources that a test makes."""

from types import SimpleNamespace

import cv2
import numpy as np

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.draws import sample_keys
from augfeed_augment.labels import LABEL_KINDS
from augfeed_augment.mask_spans import by_sample, byte_counts, to_bits
from augfeed_augment.program import Annotations, Masks, PixelTable, Positions
from augfeed_augment.programs import build_program
from augfeed_augment.recipes import recipe_from_job


def recipe_of(*steps, **fields):
    return recipe_from_job({"train": {"steps": list(steps), **fields}}, "train")


def annotate(images, boxes=None, *, difficult=(), crowds=(), **more):
    """`boxes` has each image's corners in pixels. Labels count all boxes, from 1."""
    sizes = np.int32([image.shape[:2] for image in images])
    boxes = [np.reshape(each, (-1, 4)) for each in boxes or [[]] * len(images)]
    corners = np.concatenate([each / size[[1, 0, 1, 0]] for each, size in zip(boxes, sizes, strict=True)])
    table = SimpleNamespace(
        offsets=np.cumsum([0, *map(len, boxes)]),
        corners=corners.astype(np.float32),
        labels=np.arange(1, len(corners) + 1, dtype=np.int32),
        difficult=np.isin(np.arange(len(corners)), [*difficult, *crowds]),
    )
    more["crowds"] = np.isin(np.arange(len(corners)), crowds)
    columns = {kind: more.pop(kind) for kind in LABEL_KINDS if kind in more}
    more |= {"kinds": frozenset(columns), "column": lambda kind: columns[kind]()}
    return Annotations("detection", [str(n) for n in range(len(images))], sizes, table, **more)


def positions(count, *, start=0, epoch=0, seed=0, step_size=1):
    places, epochs = np.arange(start, start + count), np.full(count, epoch)
    keys = sample_keys(seed, epochs, places)
    return Positions(keys, epochs, places, places - places % step_size, step_size, seed)


class Server:
    def __init__(self, recipe, images, boxes=None, *, training=True, kinds=(), **more):
        self.images, self.annotations = images, annotate(images, boxes, **more)
        self.program = build_program(recipe, self.annotations, training=training, kinds=frozenset(kinds))

    def sources(self, at):
        return self.program.sources(at, at.positions % len(self.images))

    def plan(self, at, sources=None):
        sources = sources or self.sources(at)
        plan = self.program.plan(at, sources, self.annotations)
        assert (plan.sizes <= self.program.outputs[0].shape[1:]).all()
        assert plan.sizes.prod(axis=1).max() <= self.program.most_pixels
        specs = [spec for spec in self.program.outputs if not spec.is_plane and spec.name not in plan.ragged]
        assert {name: (array.dtype, array.shape[1:]) for name, array in plan.labels.items()} == {
            spec.name: (spec.dtype, spec.shape) for spec in specs
        }
        return plan

    def serve(self, at, gpu=None, sources=None):
        """The plan, and each picture as (height, width, 3) BGR."""
        sources = sources or self.sources(at)
        plan = self.plan(at, sources)
        planes = [np.full((3, *size), 77, np.uint8) for size in plan.sizes]
        with launch_on(gpu) as launch:
            images = np.array([[source_address(image, launch)] for image in self.images])[sources.values]
            outputs = np.array([[output_address(plane, launch)] for plane in planes])
            if launch:
                launch.upload()
            pixels = PixelTable(images, self.annotations.sizes[sources.values])
            self.program.render(plan, pixels, PixelTable(outputs, plan.sizes), gpu)
        return plan, [plane.transpose(1, 2, 0) for plane in planes]


def boxes_in_pixels(plan):
    return plan.labels["boxes"] * plan.sizes[plan.labels["box_image"]][:, [1, 0, 1, 0]]


def polygon_masks(polygons, bitmaps=None):
    """For each box, its polygons in 0..1, and a bitmap or None, which is given as run lengths."""
    flat, bitmaps = [each for own in polygons for each in own], bitmaps or [None] * len(polygons)
    runs = [[] if each is None else _run_lengths(each) for each in bitmaps]
    return Masks(
        np.cumsum([0, *map(len, polygons)]),
        np.cumsum([0, *map(len, flat)]),
        np.concatenate([np.zeros((0, 2)), *flat]).astype(np.float32),
        np.cumsum([0, *map(len, runs)]),
        np.concatenate(runs).astype(np.uint32),
        np.int32([(0, 0) if each is None else each.shape for each in bitmaps]),
    )


def _run_lengths(bitmap):
    changes = np.flatnonzero(np.diff(bitmap.T.ravel().astype(int), prepend=0))
    return np.diff([0, *changes, bitmap.size])


def bits_of(plan):
    """Each sample's masks, as a client on a CPU gets them."""
    (spans, offsets), owners = plan.ragged["mask_spans"], plan.labels["box_image"]
    windows, counts = plan.labels["mask_windows"], plan.labels["span_counts"]
    assert np.diff(offsets).tolist() == np.bincount(owners, counts, len(plan.sizes)).tolist()
    (y, left, right), (x0, y0, width, height) = spans.T, windows.repeat(counts, axis=0).T
    assert ((y0 <= y) & (y < y0 + height) & (x0 <= left) & (left < right) & (right <= x0 + width)).all()
    return by_sample(to_bits(windows, counts, spans), byte_counts(windows), owners, len(plan.sizes))


def windows_of(plan):
    """Each box's window: its left, its top and its pixels."""
    (bits, offsets), owners, at = bits_of(plan), plan.labels["box_image"], 0
    for (x, y, width, height), owner in zip(plan.labels["mask_windows"].tolist(), owners, strict=True):
        end = at + (width + 7) // 8 * height
        assert offsets[owner] <= at <= end <= offsets[owner + 1]
        rows, at = np.unpackbits(bits[at:end].reshape(height, (width + 7) // 8), axis=1), end
        assert not rows[:, width:].any()
        yield x, y, rows[:, :width]
    assert at == len(bits) == offsets[-1]


def masks_of(plan, ratio=1):
    """Each box's mask, at its picture's size over the ratio."""
    for (x, y, window), owner in zip(windows_of(plan), plan.labels["box_image"], strict=True):
        mask = np.zeros(np.maximum(plan.sizes[owner] // ratio, 1), bool)
        mask[y : y + window.shape[0], x : x + window.shape[1]] = window
        yield mask


def noise_image(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def photo(height, width, seed=0):
    """Smooth, with all hues, and a little grain."""
    smooth = cv2.resize(noise_image(6, 8, seed), (width, height), interpolation=cv2.INTER_CUBIC)
    return cv2.add(smooth, noise_image(height, width, seed) >> 4)


def difference(ours, theirs):
    theirs = np.asarray(theirs)
    assert ours.shape == theirs.shape
    return np.abs(ours.astype(int) - theirs)


def bitmap(shape, size):
    """The pixels whose centres lie in a polygon, which is given in 0..1."""
    centres = (np.indices(size)[::-1].reshape(2, -1).T + 0.5) / size[::-1]
    inside = [cv2.pointPolygonTest(shape.astype(np.float32), each, False) > 0 for each in centres.tolist()]
    return np.reshape(inside, size)
