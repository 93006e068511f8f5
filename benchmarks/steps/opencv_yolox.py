"""YOLOX's training steps in plain OpenCV, one after another."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.peers import Array
from benchmarks.steps.data import Photo, read_photos
from benchmarks.steps.libraries import stream_of
from benchmarks.timing import Stream

SIDE, GREY = 640, 114
Labelled = tuple[Array, Array]  # an image, and rows of x0, y0, x1, y1 and label


class Yolox:
    def __init__(self, photos: list[Photo], *, cached: bool) -> None:
        self._photos, self._rng = photos, np.random.default_rng()
        self._cache = {photo.path: _fitted(photo) for photo in photos if cached}

    def __call__(self, photo: Photo, out: Array) -> Array:
        image, rows = self._affine(*self._mosaic(photo))
        partner, more = self._partner()
        image, rows = self._shift_hsv(cv2.addWeighted(image, 0.5, partner, 0.5, 0)), np.vstack([rows, more])
        if self._rng.random() < 0.5:
            image, rows[:, [0, 2]] = cv2.flip(image, 1), SIDE - rows[:, [2, 0]]
        cv2.split(image, list(out))
        return rows[(rows[:, 2:4] - rows[:, :2]).min(axis=1) > 1]

    def _load(self, photo: Photo | None = None) -> Labelled:
        photo = photo or self._photos[self._rng.integers(len(self._photos))]
        return self._cache.get(photo.path) or _fitted(photo)

    def _mosaic(self, photo: Photo) -> Labelled:
        canvas, parts = np.full((2 * SIDE, 2 * SIDE, 3), GREY, np.uint8), []
        centre_x, centre_y = self._rng.integers(SIDE // 2, 3 * SIDE // 2, 2).tolist()
        for n in range(4):
            tile, rows = self._load(None if n else photo)
            x, y = centre_x - tile.shape[1] * (n % 2 == 0), centre_y - tile.shape[0] * (n < 2)
            place = canvas[max(y, 0) : y + tile.shape[0], max(x, 0) : x + tile.shape[1]]
            place[:] = tile[max(-y, 0) :, max(-x, 0) :][: place.shape[0], : place.shape[1]]
            parts.append(rows + np.float32([x, y, x, y, 0]))
        return canvas, _clipped(np.vstack(parts), 2 * SIDE)

    def _affine(self, canvas: Array, rows: Array) -> Labelled:
        uniform = self._rng.uniform
        matrix = cv2.getRotationMatrix2D((0, 0), uniform(-10, 10), uniform(0.1, 2))
        matrix += np.tan(uniform(-1, 1, (2, 1)) * math.radians(2)) * matrix[::-1]
        matrix[:, 2] = uniform(-0.1, 0.1, 2) * SIDE
        corners = rows[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ matrix[:, :2].T + matrix[:, 2]
        rows[:, :2], rows[:, 2:4] = corners.min(axis=1), corners.max(axis=1)
        return cv2.warpAffine(canvas, matrix, (SIDE, SIDE), borderValue=[GREY] * 3), _clipped(rows, SIDE)

    def _partner(self) -> Labelled:
        (image, rows), side = self._load(), int(SIDE * self._rng.uniform(0.5, 1.5))
        image, rows = (
            cv2.resize(_padded(image, GREY), (side, side)),
            rows * np.float32([side / SIDE] * 4 + [1]),
        )
        if self._rng.random() < 0.5:
            image, rows[:, [0, 2]] = cv2.flip(image, 1), side - rows[:, [2, 0]]
        x, y = self._rng.integers(0, max(side - SIDE, 1), 2).tolist()
        return _padded(image[y : y + SIDE, x : x + SIDE], 0), _clipped(
            rows - np.float32([x, y, x, y, 0]), SIDE
        )

    def _shift_hsv(self, image: Array) -> Array:
        offsets = (self._rng.uniform(-1, 1, 3) * (5, 30, 30) * self._rng.integers(0, 2, 3)).astype(int)
        table = np.arange(256)[:, None] + offsets
        table[:, 0] %= 180
        shifted = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.clip(0, 255).astype(np.uint8)[None])
        return cv2.cvtColor(shifted, cv2.COLOR_HSV2BGR)


def _fitted(photo: Photo) -> Labelled:
    image = cv2.imread(photo.path)
    ratio = SIDE / max(image.shape[:2])
    image = cv2.resize(image, (int(image.shape[1] * ratio), int(image.shape[0] * ratio)))
    return image, np.column_stack([photo.boxes * ratio, photo.labels])


def _padded(image: Array, level: int) -> Array:
    bottom, right = SIDE - image.shape[0], SIDE - image.shape[1]
    return cv2.copyMakeBorder(image, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=[level] * 3)


def _clipped(rows: Array, side: int) -> Array:
    rows[:, :4] = rows[:, :4].clip(0, side)
    return rows


@contextlib.contextmanager
def opencv_yolox(folder: Path, *, cached: bool) -> Iterator[Stream]:
    yield stream_of(folder, "yolox", SIDE, Yolox(read_photos(folder), cached=cached))
