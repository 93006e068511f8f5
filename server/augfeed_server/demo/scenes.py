"""Generated scenes with exact labels, written as VOC, mask, SceneFlow and FlyingChairs folders.

Scene i depends only on the seed and i, so a longer dataset starts with the scenes of a shorter one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
Floats = NDArray[np.float64]
Field = NDArray[np.float32]
Rng = np.random.Generator


def _radial(radii: Sequence[float]) -> Floats:
    """A polygon with these distances from its centre, at even angles."""
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False)
    return np.stack([np.cos(angles) * radii, np.sin(angles) * radii], axis=1)


SHAPES = {
    "disc": _radial([1] * 64),
    "flower": _radial([0.55 + 0.45 * abs(np.sin(np.pi * step / 16)) for step in range(96)]),
    "square": _radial([1] * 4),
    "star": _radial([1, 0.48] * 5),
    "triangle": _radial([1] * 3),
}
# Height and width, as often as in VOC's photos.
_PHOTO_SIZES = ((375, 500), (375, 500), (375, 500), (333, 500), (500, 375), (360, 480))
_DIFFICULT_BELOW = 48  # pixels on the shorter side of the box
_FRAMES_PER_SCENE, _FIRST_FRAME = 10, 6
_SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class _SceneObject:
    name: str
    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class _Surface:
    outline: Floats  # (points, 2), in the first view
    texture: Image  # its top left pixel lies at `origin` in the first view
    origin: Floats
    motion: Floats  # (3, 3), from the first view to the second


def write_detection(root: Path, count: int, *, seed: int = 0) -> None:
    """Writes JPEGImages and Annotations, with one to five shapes an image."""
    for index in range(count):
        image, objects = _detection_scene(np.random.default_rng([seed, index]))
        stem = f"{index + 1:06d}"
        _write_image(root / "JPEGImages" / f"{stem}.jpg", image)
        _write(root / "Annotations" / f"{stem}.xml", _voc_annotation(f"{stem}.jpg", image, objects))


def write_semantic(root: Path, count: int, *, seed: int = 0, size: tuple[int, int] = (96, 128)) -> None:
    """Writes images, masks and classes.txt, with shapes over land and sky. `size` is height and width."""
    height, width = size
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        ridge = rng.uniform(0.3, 0.7) + 0.15 * _clouds(rng, 1, width, width / 3)
        labels = (np.arange(height)[:, None] > ridge * height).astype(np.uint8)
        grain = _clouds(rng, height, width, 11)
        sky = _colourise(grain, _colour(rng.uniform(98, 114), 95, 205), _colour(20, 15, 235))
        land = _colourise(grain, _colour(hue := rng.uniform(15, 65), 85, 80), _colour(hue - 8, 60, 150))
        image = np.where(labels[..., None], land, sky)
        for name in rng.choice(list(SHAPES), rng.integers(1, 4)):
            outline = _outline(rng, str(name), rng.uniform(0.2, 0.35) * height) + rng.random(2) * (
                width,
                height,
            )
            inside = _mask(outline, height, width) > 0
            image[inside], labels[inside] = _pattern(rng, height, width)[inside], 2
        _write_image(root / "images" / f"{index + 1:06d}.jpg", image)
        _write_image(root / "masks" / f"{index + 1:06d}.png", labels)
    _write(root / "classes.txt", b"sky\nland\nshape\n")


def write_stereo(root: Path, count: int, *, seed: int = 0, size: tuple[int, int] = (540, 960)) -> None:
    """Writes FlyingThings3D's tree, with both views' disparity. `size` is height and width."""
    for index in range(count):
        surfaces = _surfaces(np.random.default_rng([seed, index]), size, _stereo_motion)
        scene, frame = divmod(index, _FRAMES_PER_SCENE)
        for side, sign in (("left", -1), ("right", 1)):
            image, offsets = _render(surfaces, size, second=side == "right")
            name = f"TRAIN/A/{scene:04d}/{side}/{_FIRST_FRAME + frame:04d}"
            _write_image(root / "frames_cleanpass" / f"{name}.png", image)
            header = f"Pf\n{size[1]} {size[0]}\n-1.0\n".encode()
            bottom_up = (sign * offsets[::-1, :, 0]).astype("<f4")
            _write(root / "disparity" / f"{name}.pfm", header + bottom_up.tobytes())


def write_flow(root: Path, count: int, *, seed: int = 0, size: tuple[int, int] = (384, 512)) -> None:
    """Writes FlyingChairs' data folder. `size` is height and width."""
    for index in range(count):
        surfaces = _surfaces(np.random.default_rng([seed, index]), size, _flow_motion)
        first, flow = _render(surfaces, size, second=False)
        second, _ = _render(surfaces, size, second=True)
        stem = f"data/{index + 1:05d}"
        _write_image(root / f"{stem}_img1.ppm", first)
        _write_image(root / f"{stem}_img2.ppm", second)
        header = b"PIEH" + np.array(size[::-1], "<i4").tobytes()
        _write(root / f"{stem}_flow.flo", header + flow.astype("<f4").tobytes())


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def _write_image(path: Path, image: Image) -> None:
    _write(path, cv2.imencode(path.suffix, image)[1].tobytes())


def _voc_annotation(filename: str, image: Image, objects: Sequence[_SceneObject]) -> bytes:
    def add(parent: ElementTree.Element, **children: object) -> None:
        for tag, value in children.items():
            ElementTree.SubElement(parent, tag).text = str(value)

    root = ElementTree.Element("annotation")
    add(root, filename=filename)
    add(ElementTree.SubElement(root, "size"), width=image.shape[1], height=image.shape[0], depth=3)
    for item in objects:
        element = ElementTree.SubElement(root, "object")
        add(element, name=item.name, difficult=int(min(item.width, item.height) < _DIFFICULT_BELOW))
        corners = {"xmin": item.x, "ymin": item.y, "xmax": item.x + item.width, "ymax": item.y + item.height}
        add(ElementTree.SubElement(element, "bndbox"), **corners)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root))


def _clouds(rng: Rng, height: int, width: int, cell: float) -> Field:
    """Smooth noise of about -1..1, with features `cell` pixels wide."""
    grid = rng.random((int(height / cell) + 2, int(width / cell) + 2), dtype=np.float32) * 2 - 1
    return np.asarray(cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC), np.float32)


def _colour(hue: float, saturation: float, value: float) -> Image:
    hsv = np.array([[[hue % 180, saturation, value]]], np.uint8)
    return np.asarray(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0], np.uint8)


def _colourise(field: Field | Floats, dark: Image, light: Image) -> Image:
    """Maps -1..1 to the colours from `dark` to `light`."""
    levels = np.clip(field * 127.5 + 127.5, 0, 255).astype(np.uint8)
    palette = np.linspace(dark, light, 256).astype(np.uint8)[:, None]
    return np.asarray(cv2.applyColorMap(levels, palette), np.uint8)


def _pattern(rng: Rng, height: int, width: int) -> Image:
    """An object's vivid skin: wavy stripes, a weave or spots."""
    period = rng.uniform(16, 36)
    y, x = (np.arange(side, dtype=np.float32) * np.float32(2 * np.pi / period) for side in (height, width))
    sway = _clouds(rng, height, width, 2.5 * period)
    match rng.integers(3):
        case 0:
            slant = rng.uniform(-1, 1)
            field = np.sin(x * slant + y[:, None] * (1 - abs(slant)) + 2.5 * sway)
        case 1:
            field = np.sin(x + sway) * np.sin(y[:, None] - sway)
        case _:
            field = np.tanh(2 * _clouds(rng, height, width, period / 2))
    hue = rng.uniform(0, 180)
    dark, light = _colour(hue, 235, rng.uniform(130, 190)), _colour(hue + rng.uniform(-14, 14), 150, 255)
    return _colourise(0.75 * field + 0.25 * sway, dark, light)


def _landscape(rng: Rng, height: int, width: int) -> Image:
    """Muted hills under a cloudy sky, so that objects stand out."""
    grain = 0.5 * _clouds(rng, height, width, 60) + 0.3 * _clouds(rng, height, width, 11)
    rows = np.arange(height, dtype=np.float32)[:, None] / height
    image = _colourise(grain + 3 * rows - 0.7, _colour(rng.uniform(98, 114), 95, 205), _colour(20, 15, 235))
    hue = rng.uniform(15, 65)
    for level, value in ((0.42, 165), (0.58, 135), (0.78, 110)):
        ridge = level + 0.09 * _clouds(rng, 1, width, width / 3)
        top = int(ridge.min() * height)
        hill = _colourise(grain[top:], _colour(hue, 85, value - 45), _colour(hue - 8, 60, value + 30))
        cv2.copyTo(hill, (rows[top:] > ridge).view(np.uint8), image[top:])
        grain = grain[:, ::-1]
    # Soft ridges survive resampling.
    return np.asarray(cv2.GaussianBlur(image, (5, 5), 1.2), np.uint8)


def _outline(rng: Rng, name: str, radius: float) -> Floats:
    """The shape, turned and a little stretched, about (0, 0)."""
    turn = cv2.getRotationMatrix2D((0, 0), rng.uniform(0, 360), radius)[:, :2]
    return np.asarray(SHAPES[name] @ turn * rng.uniform(0.8, 1, 2), np.float64)


def _mask(outline: Floats, height: int, width: int) -> Image:
    mask = np.zeros((height, width), np.uint8)
    points = np.round(outline * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.fillPoly(mask, [points], (255,), shift=_SUBPIXEL_BITS)
    return mask


def _detection_scene(rng: Rng) -> tuple[Image, list[_SceneObject]]:
    height, width = _PHOTO_SIZES[rng.integers(len(_PHOTO_SIZES))]
    image = _landscape(rng, height, width)
    taken = np.zeros((height, width), np.uint8)
    objects: list[_SceneObject] = []
    count = rng.integers(1, 6)
    for radius in sorted(rng.uniform(24, 165 - 14 * count, count), reverse=True):
        name = str(rng.choice(list(SHAPES)))
        side = 2 * int(radius) + 4
        mask = _mask(_outline(rng, name, radius) + side / 2, side, side)
        left, top, box_width, box_height = cv2.boundingRect(mask)
        mask = mask[top : top + box_height, left : left + box_width]
        # Shapes never cover each other, so each box is tight around what can be seen.
        for x, y in rng.integers(0, (width - box_width + 1, height - box_height + 1), (20, 2)).tolist():
            box = np.s_[y : y + box_height, x : x + box_width]
            if not (taken[box] & mask).any():
                taken[box] |= mask
                cv2.copyTo(_pattern(rng, box_height, box_width), mask, image[box])
                objects.append(_SceneObject(name, x, y, box_width, box_height))
                break
    return image, objects


def _stereo_motion(rng: Rng, size: tuple[int, int], centre: Floats, nearness: float) -> Floats:
    """A slanted plane: its disparity is linear in x and y, and positive all over the frame."""
    disparity = size[1] * (0.012 + 0.06 * nearness)
    # The ground comes closer toward the bottom of the frame.
    tilt = np.array([0, 1.2]) if nearness == 0 else rng.uniform(-0.45, 0.45, 2)
    slope = tilt * disparity / size[::-1]
    motion = np.eye(3)
    motion[0] -= [*slope, disparity - slope @ centre]
    return motion


def _flow_motion(rng: Rng, size: tuple[int, int], centre: Floats, nearness: float) -> Floats:
    """A turn, a zoom and a shift, larger for nearer objects."""
    angle, zoom, *shift = rng.uniform(-1, 1, 4) * (0.25 + nearness)
    motion = np.eye(3)
    motion[:2] = cv2.getRotationMatrix2D(tuple(centre), 6 * angle, 1 + 0.06 * zoom)
    motion[:2, 2] += 0.035 * size[1] * np.array(shift)
    return motion


def _surfaces(
    rng: Rng, size: tuple[int, int], draw_motion: Callable[[Rng, tuple[int, int], Floats, float], Floats]
) -> list[_Surface]:
    """A background and the objects before it, farthest first."""
    frame = np.array(size[::-1], np.float64)
    everywhere = frame / 2 + 4 * frame.max() * SHAPES["square"]
    motion = draw_motion(rng, size, frame / 2, 0)
    surfaces = [_Surface(everywhere, _landscape(rng, *size), np.zeros(2), motion)]
    for nearness in np.sort(rng.uniform(0.2, 1, rng.integers(6, 11))):
        centre = rng.uniform(0.08, 0.92, 2) * frame
        radius = min(size) * rng.uniform(0.12, 0.18 + 0.16 * nearness)
        outline = centre + _outline(rng, str(rng.choice(list(SHAPES))), radius)
        side = 2 * int(radius) + 2
        motion = draw_motion(rng, size, centre, nearness)
        surfaces.append(_Surface(outline, _pattern(rng, side, side), np.floor(centre - radius), motion))
    return surfaces


def _render(surfaces: Sequence[_Surface], size: tuple[int, int], *, second: bool) -> tuple[Image, Field]:
    """One view, and (H, W, 2) offsets from each of its pixels to the same point in the other view."""
    image, offsets = np.zeros((*size, 3), np.uint8), np.zeros((*size, 2), np.float32)
    for surface in surfaces:
        to_view = surface.motion if second else np.eye(3)
        outline = surface.outline @ to_view[:2, :2].T + to_view[:2, 2]
        x0, y0 = np.maximum(outline.min(axis=0), 0).astype(int)
        x1, y1 = np.minimum(outline.max(axis=0) + 2, size[::-1]).astype(int)
        if x0 >= x1 or y0 >= y1:
            continue
        mask = _mask(outline - (x0, y0), y1 - y0, x1 - x0)
        placement = to_view[:2].copy()
        placement[:, 2] += to_view[:2, :2] @ surface.origin - (x0, y0)
        texture = cv2.warpAffine(surface.texture, placement, mask.shape[::-1], borderMode=cv2.BORDER_REFLECT)
        cv2.copyTo(texture, mask, image[y0:y1, x0:x1])
        to_other = np.linalg.inv(surface.motion) if second else surface.motion
        x, y = np.arange(x0, x1, dtype=np.float32), np.arange(y0, y1, dtype=np.float32)[:, None]
        planes = [a * x + (b * y + c) for a, b, c in (to_other - np.eye(3))[:2].tolist()]
        cv2.copyTo(cv2.merge(planes), mask, offsets[y0:y1, x0:x1])
    return image, offsets
