"""Disparity and flow files."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.server.datasets.helpers import (
    decoding_error,
    flo,
    flow_field,
    noise,
    pfm,
    png,
    ramp,
    sample_of,
    says,
    write,
    write_image,
    write_pair,
)


@pytest.fixture
def truth_of(root, load):
    return lambda data, suffix=".pfm", **options: (
        sample_of(load(write_pair(root, data, suffix), **options)).truth
    )


@pytest.mark.parametrize("scale", ["-1.0", "1.0", "-0.003922", "255"])
@pytest.mark.parametrize("line_end", ["\n", " \n", "\r\n"])
def test_pfm_headers(truth_of, scale, line_end):
    values = ramp()
    # The first stored pixel is four bytes of whitespace in either byte order.
    values[-1, 0] = np.frombuffer(b"\n \r\n", "<f4")[0]
    assert_array_equal(truth_of(pfm(values, scale, line_end)), [values])


def test_flow_as_flo_and_as_pfm(truth_of):
    assert_array_equal(truth_of(flo(flow_field()), ".flo"), flow_field())
    assert_array_equal(truth_of(pfm(np.dstack([*flow_field(), ramp()]))), flow_field())


@pytest.mark.parametrize(
    ("data", "words"),
    [
        pytest.param(pfm(ramp())[:-4], ("expected 12,814 bytes", "found 12,810"), id="short PFM"),
        pytest.param(flo(flow_field()) + b"\0", ("expected 25,612 bytes", "found 25,613"), id="long flo"),
        pytest.param(b"HEIP" + flo(flow_field())[4:], ("PIEH", "found b'HEIP"), id="flo magic"),
        pytest.param(b"Px" + pfm(ramp())[2:], ("Pf", "found b'Px"), id="PFM magic"),
    ],
)
def test_wrong_length_or_magic(root, refusal, data, words):
    assert says(refusal(write_pair(root, data)), "truth.pfm", *words)


def test_negative_disparity_is_served_positive(truth_of, caplog):
    assert_array_equal(truth_of(pfm(-ramp())), [ramp()])
    assert says(caplog.text, "negative disparity", "truth.pfm")


def test_mixed_signs_need_a_setting(root, load, truth_of):
    assert says(decoding_error(load(write_pair(root, pfm(ramp(-2))))), "truth.pfm", "disparity_sign")
    assert_array_equal(truth_of(pfm(ramp(-2)), disparity_sign="positive"), [ramp(-2)])
    assert_array_equal(truth_of(pfm(ramp(-2)), disparity_sign="negative"), [-ramp(-2)])


def with_hole(planes, value):
    planes = planes.copy()
    planes[..., 3, 5] = value
    return planes


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_unknown_pfm_pixels(truth_of, value):
    assert_array_equal(truth_of(pfm(with_hole(ramp(), value))), [with_hole(ramp(), np.nan)])


def test_one_unknown_flo_component_makes_the_pixel_unknown(truth_of):
    flow = flow_field()
    flow[1, 3, 5] = -1.6666668e9
    assert_array_equal(truth_of(flo(flow), ".flo"), with_hole(flow_field(), np.nan))


def test_kitti_disparity(truth_of):
    stored = with_hole(ramp() * 256, 0).astype(np.uint16)
    assert_array_equal(truth_of(png(stored), ".png"), [with_hole(ramp(), np.nan)])


def test_kitti_flow_keeps_all_bits_in_rgb_order(truth_of):
    stored = np.dstack([*(flow_field() * 64 + 2**15), with_hole(np.ones((40, 80)), 0)]).astype(np.uint16)
    assert_array_equal(truth_of(png(stored), ".png"), with_hole(flow_field(), np.nan))


def test_very_large_values_stay_unless_a_limit_is_set(truth_of):
    values = with_hole(ramp(), 3e9)
    assert_array_equal(truth_of(pfm(values)), [values])
    assert_array_equal(truth_of(pfm(values), max_truth=1000), [with_hole(ramp(), np.nan)])


def test_8_bit_disparity_needs_its_scale(root, refusal, truth_of):
    stored = png(np.full((40, 80), 42, np.uint8))
    assert says(refusal(write_pair(root, stored, ".png")), "truth.png", "disparity_scale")
    assert (truth_of(stored, ".png", disparity_scale=4) == 10.5).all()


def test_a_coloured_picture_of_disparity(root, load):
    dataset = load(write_pair(root, png(noise()), ".png"), disparity_scale=4)
    assert says(decoding_error(dataset), "truth.png", "colour")


def test_sizes_that_differ_within_a_sample(root, refusal):
    assert says(refusal(write_pair(root, pfm(ramp()[:30]))), "truth.pfm", "80x30", "80x40")
    pairs = write_pair(root, pfm(ramp()))
    write_image(root / "second.png", size=(40, 81))
    assert says(refusal(pairs), "second.png", "81x40", "80x40")


def test_a_lists_fourth_column_masks_occlusions_on_request(root, load):
    pairs = write_pair(root, flo(flow_field()), ".flo")
    write(root / "occ luded.png", png(with_hole(np.zeros((40, 80), np.uint8), 255)))
    write(pairs, "\r\nfirst.png\tsecond.png  truth.flo\tocc luded.png\r\n", "utf-16")
    sample = sample_of(load(pairs))
    assert_array_equal(sample.images, [noise(1), noise(2)])
    assert_array_equal(sample.truth, flow_field())
    assert_array_equal(sample_of(load(pairs, truth="noc")).truth, with_hole(flow_field(), np.nan))


def test_a_list_kept_away_from_its_files(root, tmp_path, load, refusal):
    pairs = write_pair(root, pfm(ramp())).rename(tmp_path / "pairs.txt")
    assert says(refusal(pairs), "pairs.txt", "line 1", "first.png", f"under {tmp_path}", "option root")
    assert load(pairs, root=root).names == ["first"]
