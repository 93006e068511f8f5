"""Whole stereo and flow samples, against geometry and statistics."""

import cv2
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from augfeed_augment.devices import open_gpu
from augfeed_augment.dispnet import apply_coefficients
from augfeed_augment.recipes import load_recipe
from augfeed_protos.v1.dispnet_pb2 import AugmentationParameter
from tests.augment.dispnet.helpers import (
    EIGVEC,
    Pairs,
    SourcePair,
    draw,
    encode,
    pairs_of,
    render,
    texture,
    warp_error,
)

MOVES = "translate { spread: 0.2 } zoom { exp: true mean: 0.3 spread: 0.3 } squeeze { exp: true spread: 0.2 }"
MIRRORS = "mirror { rand_type: 'bernoulli' prob: 0.5 }"


def shifted_pair(u, v, channels):
    """The second view is the first, moved by whole pixels."""
    scene = texture(160, 220)
    views = scene[20:140, 20:200].copy(), scene[20 - v : 140 - v, 20 - u : 200 - u].copy()
    truth = np.broadcast_to(
        np.float32([-u] if channels == 1 else [u, v])[:, None, None], (channels, 120, 180)
    ).copy()
    return SourcePair(views, truth, truth)


def applied(image, device="cpu", seed=0, crop=(200, 120), **plain):
    vectors = [encode(**plain)]
    return apply_coefficients(
        [image], vectors, crop_width=crop[0], crop_height=crop[1], eigvec=EIGVEC, seed=seed, device=device
    )[0]


def test_disparity_leads_from_left_to_right_also_when_mirrored(gpu):
    pairs = pairs_of(f"{MOVES} {MIRRORS}", crop=(120, 80), stereo=True)
    run = render(pairs, draw(pairs, 12, (120, 180)), shifted_pair(-7, 0, 1), gpu)
    assert set(run.coefficients[:, 0, 0]) == {0, 1}
    assert (run.truth > 0).all()
    for left, right, disparity, valid in zip(run.first, run.second, run.truth, run.valid, strict=True):
        assert warp_error(left, right, -disparity[0], 0, valid[0]) < 1 / 255
        assert warp_error(left, right, disparity[0], 0, valid[0]) > 10 / 255


def test_flow_leads_from_first_to_second_under_different_geometries(gpu):
    change = f"change {{ rotate {{ spread: 0.1 }} zoom {{ exp: true spread: 0.1 }} {MIRRORS} }}"
    pairs = pairs_of(f"{MOVES} {MIRRORS} rotate {{ spread: 0.4 }}", change, crop=(120, 80))
    run = render(pairs, draw(pairs, 12, (120, 180)), shifted_pair(5, -3, 2), gpu)
    for first, second, flow, valid in zip(run.first, run.second, run.truth, run.valid, strict=True):
        assert warp_error(first, second, *flow, valid[0]) < 1.5 / 255


def test_flow_leads_from_first_to_second_on_the_real_flying_chairs_pair(real_samples, gpu):
    stem = real_samples / "flyingchairs/0000000"
    images = tuple(cv2.imread(f"{stem}-img{n}.ppm") for n in range(2))
    flow = np.fromfile(f"{stem}-gt.flo", "<f4", offset=12).reshape(384, 512, 2).transpose(2, 0, 1).copy()
    # Occlusions keep even the untouched pair from matching, so only pixels that match in it count.
    x, y = np.mgrid[:384, :512][::-1].astype(np.float32) + flow
    matching = cv2.absdiff(cv2.remap(images[1], x, y, cv2.INTER_LINEAR), images[0]).max(axis=2) < 16
    assert matching.mean() > 0.75
    flow[:, ~matching] = np.nan

    change = f"change {{ rotate {{ spread: 0.15 }} zoom {{ exp: true spread: 0.2 }} {MIRRORS} }}"
    pairs = pairs_of(f"{MOVES} {MIRRORS} rotate {{ spread: 0.4 }}", change, crop=(320, 240))
    run = render(pairs, draw(pairs, 12, (384, 512)), SourcePair(images, flow), gpu)
    mirrors, _, _, angles, zooms = run.coefficients[..., :5].T
    assert set(mirrors[0]) == set(mirrors[1] - mirrors[0]) == {0, 1}
    assert min(np.ptp(angles[1] - angles[0]), np.ptp(zooms[1] - zooms[0])) > 0.15
    for first, second, (u, v), (valid,) in zip(run.first, run.second, run.truth, run.valid, strict=True):
        error = warp_error(first, second, u, v, valid)
        print(f"warp error: {255 * error:.2f} levels")
        assert error < 4 / 255
        for across, down in ((1, 0), (-1, 0), (0, 1), (0, -1)):
            assert error < warp_error(first, second, u + across, v + down, valid)


def test_swapped_views_are_served_the_same_disparity_under_subtract(gpu):
    pairs = pairs_of(MIRRORS, "subtract: [0, 0, 0, 0, 0, 0, 2]", stereo=True)
    run = render(pairs, [[encode()] * 2, [encode(mirror=1)] * 2], shifted_pair(-7, 0, 1), gpu)
    assert (run.truth == 9).all()  # a record stores -7


def test_emitted_coefficients_reproduce_a_run(device, gpu):
    recipe = load_recipe("flownet").pair
    recipe.first.crop_width, recipe.first.crop_height = 120, 80
    recipe.first.ClearField("noise")
    for name, mean in (("fog_amount", 0.4), ("fog_size", 20), ("motion_blur_size", 3)):
        getattr(recipe.first, name).mean = mean
    pairs = Pairs(recipe, stereo=False)
    sources = [SourcePair((texture(120, 180, n), texture(120, 180, n + 9) // 2), None) for n in range(3)]
    run = render(pairs, draw(pairs, 3, (120, 180)), sources, gpu)
    for side, served in enumerate((run.first, run.second)):
        images, vectors = [pair.images[side] for pair in sources], run.coefficients[:, side]
        again = apply_coefficients(
            images, vectors, crop_width=120, crop_height=80, eigvec=EIGVEC, device=device
        )
        np.testing.assert_array_equal(again, served)


def test_the_truth_is_snapped_like_the_pixels(gpu):
    run = render(pairs_of(), [[encode(), encode(dx=0.0009)]], shifted_pair(5, -3, 2), gpu)
    assert (run.truth[0, 0] == 5).all()


def test_whole_frames_are_copied_and_their_padding_is_invalid(gpu):
    pair = shifted_pair(-7, 0, 1)
    run = render(
        pairs_of(rest="pad_to_multiple: 64", crop=None, stereo=True), np.zeros((1, 2, 42)), pair, gpu
    )
    expected = np.pad(pair.images[0].transpose(2, 0, 1), ((0, 0), (0, 8), (0, 12)), mode="edge") / 255
    np.testing.assert_allclose(run.first[0], expected, atol=1e-6)
    assert (run.valid[0, 0] == np.pad(np.ones((120, 180), bool), ((0, 8), (0, 12)))).all()
    assert (run.truth == 7 * run.valid).all()


def test_stored_values_are_shifted_and_scaled_on_the_way_in_and_out(gpu):
    scaling = "subtract: [1, 2, 3, 4, 5, 6, 1, -1] image_scale: 0.5 source_truth_scale: 2 truth_scale: 0.25"
    pair = shifted_pair(5, -3, 2)
    run = render(pairs_of(rest=scaling, crop=None), np.zeros((1, 2, 42)), pair, gpu)
    assert (run.second[0].transpose(1, 2, 0) == (pair.images[1] - np.float32([4, 5, 6])) / 2).all()
    assert run.truth[0, :, 0, 0].tolist() == [2, -1]


def test_a_pair_without_truth_has_no_valid_pixel(gpu):
    run = render(pairs_of(), np.zeros((1, 2, 42)), SourcePair(shifted_pair(0, 0, 2).images, None), gpu)
    assert not run.valid.any()
    assert not run.truth.any()


def test_noise_is_gaussian_and_independent(gpu):
    grey = np.full((260, 400, 3), 51, np.uint8)
    run = render(
        pairs_of(crop=(383, 256)), [[encode(noise=0.5)] * 2] * 2, SourcePair((grey, grey), None), gpu
    )
    noise = (np.stack([run.first, run.second]).astype(np.float64) - 0.2) / 0.5
    assert [np.mean(noise**power) for power in (1, 2, 3, 4)] == pytest.approx([0, 1, 0, 3], abs=0.03)
    assert (np.abs(noise) > 3).mean() == pytest.approx(0.0027, abs=0.0002)
    for values in (noise, noise**2 - 1):
        # Views, samples, channels, rows, columns, and the two halves of a row that share a draw.
        for axis, shift in ((0, 1), (1, 1), (2, 1), (3, 1), (4, 1), (4, 192)):
            assert abs(np.mean(values * np.roll(values, shift, axis))) < 0.006 * values.var()


def test_fog_is_a_smooth_blend_toward_white(device):
    black = np.zeros((130, 210, 3), np.uint8)
    coarse, fine = (applied(black, device, fog_amount=0.6, fog_size=size) for size in (20, 5))
    assert (coarse[0] == coarse).all()
    assert 0 <= coarse.min() < 0.1 < 0.5 < coarse.max() <= 0.6
    assert np.abs(np.diff(coarse)).max() <= 0.6 * 1.5 / 20  # a smooth step's steepest slope is 1.5
    assert np.abs(np.diff(fine)).mean() == pytest.approx(4 * np.abs(np.diff(coarse)).mean(), rel=0.25)
    np.testing.assert_allclose(applied(black + 255, device, fog_amount=0.6, fog_size=20), 1, atol=1e-6)


def test_fog_leaves_white_as_it_is_under_subtract(gpu):
    white = np.full((64, 96, 3), 255, np.uint8)
    pairs = pairs_of(rest="subtract: [51, 102, 153]")
    run = render(pairs, [[encode(fog_amount=1, fog_size=8)] * 2], SourcePair((white, white), None), gpu)
    np.testing.assert_allclose(run.first[0].T, np.broadcast_to([0.8, 0.6, 0.4], (48, 32, 3)), atol=1e-6)


@pytest.mark.parametrize(("angle", "line"), [(0, np.s_[60, 97:104]), (np.pi / 2, np.s_[57:64, 100])])
def test_motion_blur_spreads_a_dot_along_a_line(angle, line, device):
    dot, expected = np.zeros((130, 210, 3), np.uint8), np.zeros((120, 200))
    dot[65, 105], expected[line] = 255, 1 / 7
    np.testing.assert_allclose(
        applied(dot, device, motion_blur_angle=angle, motion_blur_size=7)[0], expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"coefficients": [encode(dx=np.nan)]}, r"coefficients\[0, 1\] is nan"),
        ({"coefficients": np.full((1, 42), 200)}, "not finite once decoded"),
        ({"coefficients": np.zeros((2, 42))}, r"shape \(1, 42\)"),
        ({"images": np.zeros((1, 8, 8, 3))}, "uint8"),
        ({"crop_width": 9}, "9x4 does not fit images of 8x8"),
        ({"eigvec": [1, 2]}, "9 finite numbers"),
    ],
)
def test_received_coefficients_are_checked(change, message):
    good = {"images": np.zeros((1, 8, 8, 3), np.uint8), "coefficients": np.zeros((1, 42)), "eigvec": EIGVEC}
    with pytest.raises(ValueError, match=message):
        apply_coefficients(**good | {"crop_width": 4, "crop_height": 4} | change)


@pytest.mark.parametrize("preset", ["dispnet", "flownet"])
def test_the_devices_agree_on_a_preset(preset, cuda):
    pairs = Pairs(load_recipe(preset).pair, stereo=preset == "dispnet")
    truth = (
        np.random.default_rng(0).normal(0, 30, (1 if preset == "dispnet" else 2, 540, 960)).astype(np.float32)
    )
    pair = SourcePair((texture(540, 960), texture(540, 960, 1)), np.where(truth > 40, np.nan, truth))
    on_cpu, on_gpu = (render(pairs, draw(pairs, 2, (540, 960)), pair, gpu) for gpu in (None, open_gpu(cuda)))
    assert on_cpu.truth.tobytes() == on_gpu.truth.tobytes()
    assert (on_cpu.valid == on_gpu.valid).all()
    # The eigen step jumps where a length crosses its threshold, so rounding can move a rare pixel.
    for view in ("first", "second"):
        assert (np.abs(getattr(on_cpu, view) - getattr(on_gpu, view)) > 1e-3).mean() < 1e-4


GENERATORS = [field.name for field in AugmentationParameter.DESCRIPTOR.fields if field.message_type]
KINDS = ["uniform", "gaussian", "bernoulli", "uniform_bernoulli", "gaussian_bernoulli"]
generator = st.builds(
    "{{ rand_type: '{}' mean: {:.3f} spread: {:.3f} exp: {} prob: 0.7 multiplier: {} }}".format,
    *(st.sampled_from(KINDS), st.floats(-1, 1), st.floats(0, 2), st.booleans(), st.sampled_from([0.1, 1, 8])),
)
layer = st.dictionaries(st.sampled_from(GENERATORS), generator, max_size=20).map(
    lambda chosen: " ".join(f"{name} {text}" for name, text in chosen.items())
)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    layer,
    layer,
    st.sampled_from(["add", "replace", "regenerate"]),
    st.sampled_from([(1, 1), (21, 9), (40, 30)]),
)
def test_any_recipe_gives_finite_values_and_never_leaks_unknown_truth(gpu, first, change, mode, crop):
    pairs = pairs_of(first, f"change {{ {change} mode: '{mode}' }}", crop=crop)
    images, flow = (texture(30, 40), texture(30, 40, 1)), np.full((2, 30, 40), 3, np.float32)
    holes = flow.copy()
    holes[0, :, 20:25], holes[1, 10:15] = np.nan, np.nan
    coefficients = draw(pairs, 3, (30, 40))
    dense, sparse = (render(pairs, coefficients, SourcePair(images, truth), gpu) for truth in (flow, holes))
    assert all(
        np.isfinite(values).all() for values in (coefficients, sparse.first, sparse.second, sparse.truth)
    )
    assert (sparse.truth == np.where(sparse.valid, dense.truth, 0)).all()
    assert sparse.valid.sum() <= dense.valid.sum()


def test_the_devices_measure_the_same_statistics(cuda):
    # Otherwise a sample would depend on which device had met its source first.
    pairs = pairs_of(rest="subtract: [1, 2, 3, 40, 50, 60]")
    source = SourcePair((texture(65, 97), texture(65, 97, 1)), None)
    runs = [render(pairs, [[encode(col_angle=0.5)] * 2], source, gpu) for gpu in (None, open_gpu(cuda))]
    (on_cpu,), (on_gpu,) = (run.program._kept for run in runs)
    assert np.isfinite(on_cpu).all(axis=2).tolist() == [[True, False], [False, True]]  # by image and side
    np.testing.assert_equal(on_cpu, on_gpu)
