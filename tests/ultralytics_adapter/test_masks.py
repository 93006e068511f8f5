"""Reduced masks against those of Ultralytics' own dataset, with its augmentation off."""

import json

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset
from ultralytics.utils.ops import resample_segments

from augfeed import Loader
from tests.feeders import feed, write_yaml
from tests.harness import FeederProcess
from tests.ultralytics_adapter.helpers import IDENTITY

SIDE, NAMES = 640, list("abcdefghijkl")
PICTURES = 4  # of each kind: first those with corners anywhere, then those with corners on the grid
SPECK = [0.5, 0.9, 0.504, 0.9, 0.504, 0.904, 0.5, 0.904]  # which a ratio of 8 empties


def star(rng, on_grid):
    """On the grid, corners lie on whole pixels, and some on the right or bottom border."""
    angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(5, 60)))
    radii = rng.uniform(0.3, 1, (len(angles), 1)) * rng.uniform(0.03, 0.6)
    points = SIDE * (rng.uniform(0.1, 0.9, 2) + radii * np.column_stack([np.cos(angles), np.sin(angles)]))
    if on_grid:
        return points.clip(0, SIDE).round().ravel() / SIDE
    # They fill a polygon from 1,000 points on its outline, so none of those may lie on the grid either.
    written = (points.clip(0, SIDE - 0.5) / SIDE).round(6)
    filled = SIDE * resample_segments([written.astype(np.float32)], 1000)[0].astype(float)
    return (
        star(rng, on_grid) if (np.abs(filled - filled.round())[filled > 0] < 1e-4).any() else written.ravel()
    )


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Each object of a picture has a class of its own."""
    root, rng = tmp_path_factory.mktemp("stars"), np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for number in range(2 * PICTURES):
        cv2.imwrite(str(root / f"images/{number}.png"), np.full((SIDE, SIDE, 3), number, np.uint8))
        shapes = [*(star(rng, number >= PICTURES) for _ in NAMES[1:]), SPECK]
        rows = (" ".join([str(n), *(f"{value:.6f}" for value in shape)]) for n, shape in enumerate(shapes))
        (root / f"labels/{number}.txt").write_text("\n".join(rows))
    (root / "data.yaml").write_text(json.dumps({"train": "images", "names": NAMES}))
    return root


@pytest.fixture(scope="module")
def address(root):
    recipe = write_yaml(root / "still.yaml", {"train": {"shuffle": False, "steps": [{"flip": {"p": 0}}]}})
    config = write_yaml(root / "feeds.yaml", {"feeds": {"stars": feed(recipe, root / "data.yaml")}})
    with FeederProcess("--config", config, "--workers", 1) as process:
        yield process.address


def masks_of_both(root, address, ratio, index_map):
    """Ours and theirs for each picture. The boxes must be in the same order."""
    settings = {"task": "segment", "mask_ratio": ratio, "overlap_mask": index_map, **IDENTITY}
    data = {"names": dict(enumerate(NAMES)), "nc": len(NAMES), "channels": 3}
    theirs = build_yolo_dataset(get_cfg(overrides=settings), str(root / "images"), 1, data)
    override = {"output.reduced_masks": {"ratio": ratio, "index_map": index_map}}
    with Loader(address, masks=True, override=override, background=False, batch_size=1) as loader:
        for number, batch in enumerate(loader):
            sample = theirs[number]
            assert batch["labels"].tolist() == sample["cls"].ravel().tolist()
            yield batch["index_map" if index_map else "masks"], sample["masks"].numpy()


@pytest.mark.parametrize(("ratio", "index_map"), [(4, True), (8, True), (3, True), (4, False), (1, False)])
def test_they_are_ultralytics_masks_pixel_for_pixel(root, address, ratio, index_map):
    pairs = list(masks_of_both(root, address, ratio, index_map))
    assert len(pairs) == 2 * PICTURES
    for ours, theirs in pairs[:PICTURES]:
        assert_array_equal(ours, theirs)


def test_on_the_grid_only_a_few_pixels_of_the_outline_differ(root, address):
    """There a point's pixel depends on its last bit, and OpenCV bends a line that it cuts at the border."""
    pairs = list(masks_of_both(root, address, 1, False))[PICTURES:]
    ours, theirs = map(np.concatenate, zip(*pairs, strict=True))
    edges = np.array([cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((3, 3))) for mask in theirs], bool)
    assert edges[ours != theirs].all()
    assert (ours != theirs).sum() < 0.001 * edges.sum()
