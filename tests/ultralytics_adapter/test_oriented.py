"""Oriented boxes against those of Ultralytics' own dataset, under warps that draw nothing."""

import json

import cv2
import numpy as np
import pytest
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset

from augfeed import Loader
from tests.harness import FeederProcess
from tests.ultralytics_adapter.helpers import IDENTITY

SIDE, PICTURES, NAMES = 320, 8, list("abcdefghijklmnop")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each object of a picture has a class of its own."""
    root, rng = tmp_path_factory.mktemp("ships"), np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for number in range(PICTURES):
        size, rows = np.array([SIDE, SIDE - 20 * number]), []
        cv2.imwrite(str(root / f"images/{number}.png"), np.zeros((*size[::-1], 3), np.uint8))
        for label in range(len(NAMES)):
            box = rng.uniform(45, size - 45), rng.uniform([30, 6], [80, 25]), rng.uniform(0, 180)
            rows.append(" ".join([str(label), *(f"{n:.6f}" for n in (cv2.boxPoints(box) / size).flat)]))
        (root / f"labels/{number}.txt").write_text("\n".join(rows))
    (root / "data.yaml").write_text(json.dumps({"train": "images", "names": NAMES}))
    return root


@pytest.fixture(scope="module")
def address(root):
    with FeederProcess(root / "data.yaml", "--recipe", "yolo", "--workers", 1) as process:
        yield process.address


@pytest.mark.parametrize(("zoom", "flips"), [(1.0, 0.0), (0.7, 1.0), (2.5, 0.0), (1.8, 1.0)])
def test_they_are_ultralytics_rectangles_also_where_the_frame_cuts_them(root, address, zoom, flips):
    settings = IDENTITY | {"task": "obb", "imgsz": SIDE, "scale": (zoom, zoom), "fliplr": flips}
    data = {"names": dict(enumerate(NAMES)), "nc": len(NAMES), "channels": 3}
    theirs = build_yolo_dataset(get_cfg(overrides=settings), str(root / "images"), 1, data)
    override = {"size": SIDE, "mosaic.p": 0, "flip.p": flips}
    override |= {"affine.low": zoom, "affine.high": zoom, "affine.translate": 0}
    options = {"override": override, "background": False, "batch_size": 1, "shuffle": False}
    with Loader(address, oriented_boxes=True, timeout=300, **options) as loader:
        batches = list(loader)
    for number, batch in enumerate(batches):
        sample = theirs[number]
        assert batch["labels"].tolist() == sample["cls"].ravel().tolist()
        for ours, (x, y, long, short, angle) in zip(
            batch["oriented_boxes"], sample["bboxes"].tolist(), strict=True
        ):
            expected = cv2.boxPoints(((x * SIDE, y * SIDE), (long * SIDE, short * SIDE), np.degrees(angle)))
            assert np.abs(ours[:, None] * SIDE - expected).max(axis=2).min(axis=0).max() < 0.05
    corners = np.concatenate([batch["oriented_boxes"] for batch in batches])
    assert len(corners) > 80
    assert (np.abs(corners - 0.5) > 0.5).any(axis=(1, 2)).sum() >= (20 if zoom > 1 else 0)
