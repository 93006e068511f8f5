import cv2
import numpy as np
from google.protobuf import text_format

from augfeed_augment.dispnet import COEFFICIENT_NAMES, PairAugmenter, Run, SourcePair
from augfeed_augment.draws import sample_keys
from augfeed_protos.v1.recipe_pb2 import PairRecipe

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


def augmenter_of(first="", rest="", *, crop=(48, 32), stereo=False, training=True, **options):
    size = f"crop_width: {crop[0]} crop_height: {crop[1]}" if crop else ""
    text = f"first {{ {size} chromatic_eigvec: {EIGVEC} max_multiplier: 1 {first} }} {rest}"
    return PairAugmenter(text_format.Parse(text, PairRecipe()), stereo=stereo, training=training, **options)


def keys(count, seed=0):
    return sample_keys(seed, np.zeros(count, np.int64), np.arange(count))


def draw(augmenter, count, size=(64, 96), iteration=1, seed=0):
    return augmenter.plan(keys(count, seed), np.tile(np.int32(size), (count, 1)), iteration)


def render(augmenter, coefficients, pair, gpu=None):
    """A finished run of one pair, or of a list of them."""
    count = len(coefficients)
    pairs = [pair] * count if isinstance(pair, SourcePair) else pair
    size = augmenter.output_sizes(np.array([pairs[0].images[0].shape[:2]]))[0]
    floats = [
        np.full((count, channels, *size), np.nan, np.float32)
        for channels in (3, 3, 1 if augmenter.stereo else 2)
    ]
    run = Run(
        keys(count), np.asarray(coefficients, np.float32), pairs, *floats, np.zeros((count, 1, *size), bool)
    )
    augmenter.render([run], gpu)
    return run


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
