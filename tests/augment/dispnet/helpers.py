from types import SimpleNamespace
from typing import NamedTuple

import cv2
import numpy as np
from google.protobuf import text_format

from augfeed_augment.addresses import launch_on, output_address, source_address
from augfeed_augment.dispnet import COEFFICIENT_NAMES
from augfeed_augment.draws import sample_keys
from augfeed_augment.program import Annotations, PixelTable, Positions
from augfeed_augment.programs import build_program
from augfeed_protos.v1.recipe_pb2 import PairRecipe, Recipe

EIGVEC = [0.51, 0.56, 0.65, 0.79, 0.01, -0.62, 0.35, -0.83, 0.44]
FACTORS = [4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 18, 19, 20, 21, 22, 23, 27, 28, 29, 30, 32]


def encode(**plain):
    vector = np.zeros(42, np.float32)
    for name, value in plain.items():
        index = COEFFICIENT_NAMES.index(name)
        vector[index] = np.log(value) if index in FACTORS else value
    return vector


def named(vectors):
    """The plain values of (N, 42) encoded vectors, by name."""
    plain = vectors.astype(np.float64)
    plain[:, FACTORS] = np.exp(plain[:, FACTORS])
    return dict(zip(COEFFICIENT_NAMES, plain.T, strict=True))


class SourcePair(NamedTuple):
    images: tuple  # two, uint8 (H, W, 3) BGR
    truth: np.ndarray | None  # float32 (1, H, W) positive disparity or (2, H, W) flow; NaN where unknown
    right_truth: np.ndarray | None = None


class Pairs:
    """Runs a recipe's program on pairs that are in no dataset."""

    def __init__(self, recipe, *, stereo, training=True, mean=(0, 0, 0)):
        self.recipe, self.task = recipe, "stereo" if stereo else "flow"
        self.options = {"training": training, "mean": np.float32(mean).reshape(3, 1, 1)}

    def plan(self, sizes, run_length, iteration=1, keys=None):
        """Schedules count runs from `iteration` 1."""
        count, zeros = len(sizes), np.zeros(len(sizes), np.int64)
        keys = sample_keys(0, zeros, np.arange(count)) if keys is None else keys
        known = Annotations(
            self.task, ["pair"] * count, np.int32(sizes), None, frozenset(["right_disparity"])
        )
        program = build_program(Recipe(batch_size=run_length, pair=self.recipe), known, **self.options)
        at = Positions(keys, zeros, zeros + (iteration - 1) * run_length)
        return program, program.plan(at, program.sources(at, np.arange(count)), known)


def pairs_of(first="", rest="", *, crop=(48, 32), stereo=False, **options):
    size = f"crop_width: {crop[0]} crop_height: {crop[1]}" if crop else ""
    text = f"first {{ {size} chromatic_eigvec: {EIGVEC} max_multiplier: 1 {first} }} {rest}"
    return Pairs(text_format.Parse(text, PairRecipe()), stereo=stereo, **options)


def draw(pairs, count, size=(64, 96), iteration=1):
    """Both views' encoded coefficients, (N, 2, 42)."""
    return pairs.plan([size] * count, 1, iteration)[1].draws["coefficients"]


def render(pairs, coefficients, source, gpu=None, keys=None):
    """One run with these coefficients in place of its own, of one source or of a list of them."""
    count = len(coefficients)
    sources = [source] * count if isinstance(source, SourcePair) else source
    sizes = np.int32([each.images[0].shape[:2] for each in sources])
    program, plan = pairs.plan(sizes, count, keys=keys)
    plan.draws["coefficients"][:] = coefficients
    planes = [np.full((count, *spec.shape), np.nan).astype(spec.dtype) for spec in program.outputs[:4]]
    with launch_on(gpu) as launch:
        parts = [
            [0 if part is None else source_address(part, launch) for part in (*images, *truths)]
            for images, *truths in sources
        ]
        outputs = [[output_address(plane, launch) for plane in each] for each in zip(*planes, strict=True)]
        if launch:
            launch.upload()
        program.render(
            plan, PixelTable(np.array(parts), sizes), PixelTable(np.array(outputs), plan.sizes), gpu
        )
    served = dict(zip(("first", "second", "truth", "valid"), planes, strict=True))
    return SimpleNamespace(program=program, coefficients=plan.draws["coefficients"], **served)


def texture(height, width, seed=0):
    coarse = np.random.default_rng(seed).integers(20, 236, (height // 12 + 2, width // 12 + 2, 3), np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def warp_error(first, second, u, v, valid):
    """The mean gap between (3, h, w) `first` and `second` read where the flow points."""
    height, width = u.shape
    x, y = (np.mgrid[:height, :width][::-1] + np.array([u, v * np.ones_like(u)])).astype(np.float32)
    seen = valid & (x >= 0) & (x <= width - 1) & (y >= 0) & (y <= height - 1)
    assert seen.any()
    warped = cv2.remap(np.ascontiguousarray(second.transpose(1, 2, 0)), x, y, cv2.INTER_LINEAR)
    return np.abs(warped - first.transpose(1, 2, 0))[seen].mean()
