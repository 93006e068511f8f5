"""Turns coefficients into the job records that the CPU and CUDA kernels both read."""

import math

import numpy as np

from augfeed_augment.cpu.jit import Array, Record, f32, helper, kernel, u32, u64
from augfeed_augment.cpu.simd import to_bits
from augfeed_augment.dispnet import statistics
from augfeed_augment.dispnet.coefficients import (
    BLUR_ANGLE,
    BLUR_SIZE,
    COL_ANGLE,
    COUNT,
    FOG_AMOUNT,
    FOG_SIZE,
    GAMMA,
    MIRROR,
    NEUTRAL,
    NOISE,
    POW_NOMEAN,
    SHADOW_ANGLE,
    SHADOW_STRENGTH,
    Affine,
    decode,
    to_source,
)
from augfeed_augment.draws import subkey

_MOST_BLUR_STEPS = 256
_IDENTITY = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)

_FRAME = [
    ("source_address", "i8"),
    ("output_address", "i8"),
    ("width", "i4"),
    ("height", "i4"),
    ("out_width", "i4"),
    ("out_height", "i4"),
    ("to_source", "f4", 6),
]

# One view of one sample. `struct View` in render.cu has the same layout.
VIEW = np.dtype(
    [
        *_FRAME,
        # For the statistics. The renderers do not read these.
        ("source", "i8"),
        ("run", "i8"),
        ("image", "i4"),  # which of the source's two
        ("side", "i4"),  # which of the sample's two
        ("statistics", "f8", statistics.SIZE),
        # From the recipe.
        ("cropped", "i4"),
        ("scale", "f4"),  # a stored byte enters as byte * scale + offset
        ("offset", "f4", 3),
        ("ceiling", "f4"),
        ("eigvec", "f4", (3, 3)),
        ("mean", "f4", 3),
        # From the run.
        ("eigen", "i4"),
        ("chromatic", "i4"),
        ("effects", "i4"),
        ("run_mean", "f4", 3),
        ("eigen_max", "f4", 3),
        ("eigen_mean", "f4", 3),
        ("eigen_length", "f4"),
        # From the sample.
        ("plain", "f4", COUNT),
        ("limit", "f4", 2),  # the last source position that may be sampled
        ("hue_turn", "f4", 2),  # cosine and sine
        ("shadow_normal", "f4", 2),
        ("blur_steps", "i4"),
        ("blur_step", "f4", 2),  # in source pixels
        ("fog_key", "u4"),
        ("noise_key", "u4", 2),
    ],
    align=True,
)

# The ground truth of one sample. `struct Truth` in render.cu has the same layout.
TRUTH = np.dtype(
    [
        *_FRAME,
        ("valid_address", "i8"),
        ("channels", "i4"),
        # Output channel c is its row's dot product with (x, y, 1, stored channel 0, stored channel 1).
        ("mixing", "f4", (2, 5)),
    ],
    align=True,
)


@helper
def _geometry(settings: Record, plain: Array, size: Array) -> Affine:
    crop = settings["crop"]
    if not crop[0]:
        return _IDENTITY
    return to_source(plain, float(size[1]), float(size[0]), float(crop[0]), float(crop[1]))


@helper
def _fog_key(encoded: Array) -> int:
    # The coefficients alone fix the field, so feeding them back gives the same fog. Leaving out the
    # chromatic ones gives both views of a stereo pair the same.
    key = u64(0)
    for index in range(COUNT):
        if not GAMMA <= index < POW_NOMEAN:
            key = subkey(key, u64(to_bits(f32(encoded[index]))))
    return u32(key)


@helper
def _describe_view(view: Record, encoded: Array, plain: Array, matrix: Affine, noise_key: int) -> None:
    for index in range(6):
        view["to_source"][index] = matrix[index]
    for index in range(COUNT):
        view["plain"][index] = plain[index]
    margin = 1.05 if view["cropped"] else 1.0
    view["limit"][0], view["limit"][1] = max(view["width"] - margin, 0.0), max(view["height"] - margin, 0.0)
    view["hue_turn"][0], view["hue_turn"][1] = math.cos(plain[COL_ANGLE]), math.sin(plain[COL_ANGLE])
    view["shadow_normal"][0], view["shadow_normal"][1] = (
        math.cos(plain[SHADOW_ANGLE]),
        math.sin(plain[SHADOW_ANGLE]),
    )
    steps = math.ceil(min(max(plain[BLUR_SIZE], 1.0), _MOST_BLUR_STEPS))
    spacing = (plain[BLUR_SIZE] - 1) / (steps - 1) if steps > 1 else 0.0
    across, down = spacing * math.cos(plain[BLUR_ANGLE]), spacing * math.sin(plain[BLUR_ANGLE])
    view["blur_steps"] = steps
    view["blur_step"][0] = matrix[0] * across + matrix[1] * down
    view["blur_step"][1] = matrix[3] * across + matrix[4] * down
    view["fog_key"] = _fog_key(encoded)
    view["noise_key"][0], view["noise_key"][1] = u32(noise_key), u32(noise_key >> u64(32))


@helper
def _set_recipe(view: Record, settings: Record, side: int) -> None:
    view["cropped"], view["scale"] = settings["crop"][0] != 0, settings["scale"]
    view["side"], view["ceiling"] = side, settings["ceiling"][side]
    for c in range(3):
        view["offset"][c], view["mean"][c] = settings["offset"][side, c], settings["mean"][c]
        for channel in range(3):
            view["eigvec"][c, channel] = settings["eigvec"][side, c, channel]


@helper
def _set_stages(view: Record, plain: Array) -> None:
    for index in range(GAMMA, FOG_AMOUNT):
        if plain[index] != NEUTRAL[index]:
            view["chromatic"] |= index < POW_NOMEAN
            view["eigen"] |= index >= POW_NOMEAN
    foggy = plain[FOG_AMOUNT] != 0 and plain[FOG_SIZE] != 0
    view["effects"] = foggy or max(plain[SHADOW_STRENGTH], plain[NOISE], plain[BLUR_SIZE]) > 0


@helper
def _share_stages(view: Record, other: Record) -> None:
    if view["run"] == other["run"] and view["side"] == other["side"]:
        view["eigen"] |= other["eigen"]
        view["chromatic"] |= other["chromatic"]
        view["effects"] |= other["effects"]


@helper
def _describe_truth(truth: Record, settings: Record, first: Affine, second: Affine, swapped: bool) -> None:
    """The output is the flow between the augmented views: second^-1(first(P) + flow) - P."""
    for index in range(6):
        truth["to_source"][index] = first[index]
    truth["channels"] = 1 if settings["stereo"] else 2
    # A right view's disparity is a flow in the other direction.
    stored, sign = settings["stored_to_flow"], -1.0 if swapped else 1.0
    gain, u, v = sign * stored[0], sign * stored[1], sign * stored[2]
    factor = settings["truth_scale"] / (second[0] * second[4] - second[1] * second[3])
    inverse = (second[4] * factor, -second[1] * factor), (-second[3] * factor, second[0] * factor)
    for channel in range(2):
        row, (from_u, from_v) = truth["mixing"][channel], inverse[channel]
        # Written on the views' difference, which is exactly 0 when they agree.
        row[0] = from_u * (first[0] - second[0]) + from_v * (first[3] - second[3])
        row[1] = from_u * (first[1] - second[1]) + from_v * (first[4] - second[4])
        row[2] = from_u * (first[2] - second[2] + u) + from_v * (first[5] - second[5] + v)
        row[3], row[4] = from_u * gain, from_v * gain


@helper
def _set_frame(job: Record, source: int, size: Array, output: int, out_size: Array) -> None:
    job["source_address"], job["output_address"] = source, output
    # With no source at all, every output pixel falls outside an empty one.
    job["height"], job["width"] = size[0] if source else 0, size[1] if source else 0
    job["out_height"], job["out_width"] = out_size[0], out_size[1]


@kernel
def make_jobs(
    settings_array: Array,
    keys: Array,
    coefficients: Array,
    runs: Array,
    ids: Array,
    sources: Array,
    sizes: Array,
    outputs: Array,
    out_sizes: Array,
    kept: Array,
) -> tuple[Array, Array, bool]:
    """All first views and then all second ones, the truths, and whether an image has yet to be measured."""
    settings, (count, sides, _) = settings_array[0], coefficients.shape
    views, truths = np.zeros(sides * count, VIEW), np.zeros((sides - 1) * count, TRUTH)
    for n in range(count):
        # A mirrored right view is a left view, so the pair stays a stereo pair if its views swap.
        swapped = settings["stereo"] != 0 and coefficients[n, 0, MIRROR] != 0
        first = second = _IDENTITY
        for side in range(sides):
            view, plain = views[side * count + n], decode(coefficients[n, side])
            view["source"], view["run"], view["image"] = ids[n], runs[n], side ^ swapped
            _set_frame(view, sources[n, view["image"]], sizes[n], outputs[n, side], out_sizes[n])
            _set_recipe(view, settings, side)
            _set_stages(view, plain)
            first, second = second, _geometry(settings, plain, sizes[n])
            _describe_view(view, coefficients[n, side], plain, second, subkey(keys[n], 1 + side))
            statistics.recall(view, kept)
        if sides == 2:
            _set_frame(truths[n], sources[n, 2 + swapped], sizes[n], outputs[n, 2], out_sizes[n])
            truths[n]["valid_address"] = outputs[n, 3]
            _describe_truth(truths[n], settings, first, second, swapped)
    # As in the original, a stage that one sample of a run needs runs on all of them.
    for n in range(1, len(views)):
        _share_stages(views[n], views[n - 1])
    for n in range(len(views) - 1, 0, -1):
        _share_stages(views[n - 1], views[n])
    for n in range(len(views)):
        if statistics.is_missing(views[n]):
            return views, truths, True
    statistics.pool(views, kept)
    return views, truths, False


@kernel
def locate(settings_array: Array, coefficients: Array, sizes: Array) -> tuple[Array, Array]:
    """Each output's (height, width), and its first view's 2 x 3 map from output to source pixels."""
    settings = settings_array[0]
    out_sizes, maps = np.empty((len(sizes), 2), np.int32), np.empty((len(sizes), 2, 3), np.float32)
    for n in range(len(sizes)):
        matrix = _geometry(settings, decode(coefficients[n, 0]), sizes[n])
        for index in range(6):
            maps[n, index // 3, index % 3] = matrix[index]
        for axis in range(2):
            crop, multiple = settings["crop"][1 - axis], settings["pad_to_multiple"]
            out_sizes[n, axis] = crop if crop else -(-sizes[n, axis] // multiple) * multiple
    return out_sizes, maps
