"""A generated set in Ultralytics' layout, which a nano model learns from nothing in minutes."""

from pathlib import Path

import cv2
import numpy as np
import yaml

CORNERS = {"triangle": 3, "square": 4, "disc": 16}
PLANES = {"semantic": "masks", "depth": "depth"}  # their folders


def write_shapes(root: Path, task: str, train: int, val: int, size=(128, 96)) -> Path:
    """Shapes of any colour, on smooth noise. Returns the YAML. A pose is the centre and two corners."""
    random = np.random.default_rng(0)
    for split, count in {"train": train, "val": val}.items():
        for kind in ("images", PLANES.get(task, "labels")):
            (root / kind / split).mkdir(parents=True)
        for number in range(count):
            picture, rows = _scene(random, size if number % 3 else size[::-1], task)
            cv2.imwrite(str(root / f"images/{split}/{number:05}.jpg"), picture)
            if task in PLANES:
                cv2.imwrite(
                    str(root / f"{PLANES[task]}/{split}/{number:05}.png"), _plane(picture, rows, task)
                )
            else:
                (root / f"labels/{split}/{number:05}.txt").write_text("".join(rows))
    content = {"path": str(root), "train": "images/train", "val": "images/val", "names": list(CORNERS)}
    if task == "pose":
        content |= {"kpt_shape": [3, 3], "flip_idx": [0, 2, 1]}
    if task == "semantic":
        content |= {"names": [*CORNERS, "ground"], "masks_dir": "masks"}
    if task == "depth":
        content |= {"names": ["depth"], "depth_scale": 256}
    (root / "data.yaml").write_text(yaml.safe_dump(content))
    return root / "data.yaml"


def _scene(random, size, task):
    picture = cv2.resize(random.integers(0, 90, (4, 4, 3), np.uint8), size, interpolation=cv2.INTER_CUBIC)
    rows, placed = [], []
    for _ in range(4):
        radius = random.uniform(0.16, 0.3) * min(size)
        centre = random.uniform(radius, np.subtract(size, radius))
        if any(np.hypot(*(centre - other)) < 0.8 * (radius + reach) for other, reach in placed):
            continue
        placed.append((centre, radius))
        label = int(random.integers(len(CORNERS)))
        count = list(CORNERS.values())[label]
        angles = (np.arange(count) + 0.5) * 2 * np.pi / count + np.pi / 2 + random.uniform(-0.2, 0.2)
        outline = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        colour = random.permutation([random.integers(190, 256), *random.integers(60, 256, 2)]).tolist()
        cv2.fillPoly(picture, [np.rint((outline - 0.5) * 16).astype(np.int32)], colour, cv2.LINE_AA, 4)
        values = _values(outline / size, centre / size, task)
        rows.append(f"{label} {' '.join(f'{value:.6f}' for value in values)}\n")
    return picture, rows


def _plane(picture, rows, task):
    """A shape's class also gives its depth. The top rows are unknown."""
    plane = np.full(picture.shape[:2], len(CORNERS), np.uint8)
    for label, *values in map(str.split, rows):
        outline = np.array(values, float).reshape(-1, 2) * plane.shape[::-1]
        cv2.fillPoly(plane, [outline.astype(np.int32)], int(label))
    plane[:4] = 255
    return plane if task == "semantic" else (plane + 1).astype(np.uint16) * 700


def _values(outline, centre, task):
    if task in ("segment", *PLANES):
        return outline.ravel()
    if task == "obb":  # the shape's first side, and the parallel one through its centre
        return np.ravel([*outline[:2], *(outline[1::-1] + centre - outline[:2].mean(axis=0))])
    low, high = outline.min(axis=0), outline.max(axis=0)
    box = [*(low + high) / 2, *high - low]
    return [*box, *centre, 2, *outline[0], 2, *outline[-1], 1] if task == "pose" else box
