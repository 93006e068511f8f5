"""Our DispNet and FlowNet against the original's own outputs."""

import numpy as np
import pytest

from augfeed_augment.dispnet import COEFFICIENT_NAMES, apply_coefficients
from augfeed_augment.dispnet.plan import schedule_factor
from augfeed_augment.recipes import load_recipe
from tests import reference
from tests.augment.dispnet.helpers import EIGVEC, Pairs, SourcePair, draw, encode, named, pairs_of, render

ARRAYS = reference.arrays("dispnet")
CASES = {case["name"]: case for case in reference.figures("dispnet/pixels")["cases"]}
DISTRIBUTIONS = reference.figures("dispnet/distributions")
RUNS = {run["name"]: run for run in DISTRIBUTIONS["runs"]}

# These rest on a difference from Caffe that docs/dispnet.md lists.
LEFT_OUT = {
    "fog_and_blur": "fog and motion blur are rendered",
    "flow_no_snap": "the plan is snapped for the truth too",
    "disparity_mirror": "mirroring a stereo pair swaps its views",
    "mean_per_channel": "a recomputed mean is estimated once",
    "mean_per_pixel": "a recomputed mean is estimated once",
    "mean_fixed_ignored": "a fixed mean always applies",
}


def cases(*kinds):
    chosen = [name for name, case in CASES.items() if case["kind"] in kinds and name not in LEFT_OUT]
    return pytest.mark.parametrize("name", chosen)


def image(name):
    return np.ascontiguousarray(ARRAYS[name].transpose(1, 2, 0))


def test_the_coefficients_are_in_the_originals_order():
    assert list(COEFFICIENT_NAMES) == reference.figures("dispnet/pixels")["coefficient_order"]


@cases("image")
def test_images(name, gpu):
    case = CASES[name]
    settings = f"image_scale: {case['input_scale']} second {{ max_multiplier: {case['max_multiplier']} }}"
    pairs = pairs_of(rest=settings, crop=(case["crop_width"], case["crop_height"]))
    sources = [SourcePair((image(source), image(source)), None) for source in case["inputs"]]
    run = render(pairs, [[encode(**plain)] * 2 for plain in case["coeffs"]], sources, gpu)
    np.testing.assert_allclose(run.second, ARRAYS[case["output"]], rtol=0, atol=2e-4 * case["max_multiplier"])


@pytest.mark.parametrize("name", ["chain_all_stages", "eigen_batch3", "chromatic_batch2", "spatial_outside"])
def test_received_coefficients(name, device):
    case = CASES[name]
    out = apply_coefficients(
        [image(source) for source in case["inputs"]],
        [encode(**plain) for plain in case["coeffs"]],
        crop_width=case["crop_width"],
        crop_height=case["crop_height"],
        eigvec=EIGVEC,
        device=device,
    )
    np.testing.assert_allclose(out, ARRAYS[case["output"]], rtol=0, atol=2e-4)


@cases("flow", "disparity")
def test_truth(name, gpu):
    case = CASES[name]
    stereo, expected = case["kind"] == "disparity", ARRAYS[case["output"]]
    pairs = pairs_of(crop=(case["crop_width"], case["crop_height"]), stereo=stereo)
    pair = SourcePair((image("left"), image("right")), ARRAYS[case["input"]].reshape(-1, 64, 96))
    run = render(pairs, [[encode(**case["coeffs_first"]), encode(**case["coeffs_second"])]], pair, gpu)
    assert (run.valid[0, 0] == ~np.isnan(expected[0])).all()
    np.testing.assert_allclose(
        run.truth[0], np.nan_to_num(-expected[:1] if stereo else expected), rtol=0, atol=1e-3
    )


def test_every_case_has_a_test():
    # Records are the dataset readers' part.
    assert len(CASES) == 48
    assert {case["kind"] for case in CASES.values()} == {"image", "flow", "disparity", "mean", "record"}
    assert {name for name in CASES if name.startswith("mean_")} - set(LEFT_OUT) == {"mean_fixed"}


def test_a_mirrored_pair_has_the_originals_disparity_from_the_right_view(gpu):
    case = CASES["disparity_mirror"]
    expected, stored = ARRAYS[case["output"]][0], ARRAYS[case["input"]].reshape(1, 64, 96)
    pair = SourcePair((image("left"), image("right")), np.zeros_like(stored), stored)
    run = render(pairs_of(stereo=True), [[encode(**case["coeffs_first"])] * 2], pair, gpu)
    assert (run.valid[0, 0] == ~np.isnan(expected)).all()
    np.testing.assert_allclose(run.truth[0, 0], np.nan_to_num(expected), rtol=0, atol=1e-3)


def test_fixed_mean(gpu):
    case = CASES["mean_fixed"]
    sources = [SourcePair((image(source), image(source)), None) for source in case["calls"][0]]
    run = render(pairs_of(crop=(12, 8), mean=case["params"]["mean"]), np.zeros((2, 2, 42)), sources, gpu)
    np.testing.assert_allclose(run.first, ARRAYS[case["output"]][0], rtol=0, atol=1e-5)


@pytest.mark.parametrize("schedule", DISTRIBUTIONS["schedule"])
def test_schedule(schedule):
    timing = tuple(float(schedule[field]) for field in ("half_life", "initial_coeff", "final_coeff"))
    values = [schedule_factor(timing, iteration) for iteration in schedule["iterations"]]
    np.testing.assert_allclose(values, schedule["values"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "preset"),
    [
        ("blog_kitti", "dispnet-kitti"),
        ("dispnet_things", "dispnet"),
        ("flownet_chairs", "flownet"),
        ("flownet_tight_source", "flownet"),
    ],
)
def test_distributions(name, preset):
    run = RUNS[name]
    pairs = Pairs(load_recipe(preset).pair, stereo=False)
    vectors = draw(pairs, 40_000, (run["source_height"], run["source_width"]), run["iteration"])
    first, second = vectors[:, 0], vectors[:, 1]
    measured = {
        "first": named(first),
        "second": named(second),
        "second_minus_first_encoded": dict(zip(COEFFICIENT_NAMES, (second - first).T, strict=True)),
    }
    for part, values in measured.items():
        assert {*run[part]["constant"], *run[part]["quantiles"]} == set(COEFFICIENT_NAMES)
        for coefficient, constant in run[part]["constant"].items():
            assert (values[coefficient] == constant).all(), (part, coefficient)
        for coefficient, quantiles in run[part]["quantiles"].items():
            assert reference.share_gap(values[coefficient], quantiles) < 0.02, (part, coefficient)
    assert (first[:, :6] == 0).all(axis=1).mean() == pytest.approx(run["fallback_share_first"], abs=0.003)
    # Rejection ties the shift to the zoom, which no single coefficient's quantiles would show.
    spatial = np.column_stack([np.abs(first[:, 1:3]), first[:, 4:6]])
    np.testing.assert_allclose(np.corrcoef(spatial.T), run["first_spatial_correlation"]["matrix"], atol=0.02)
    if preset == "flownet":
        unmoved = np.isclose(first[:, :6], second[:, :6], rtol=0, atol=1e-7).all(axis=1)
        assert unmoved.mean() == pytest.approx(run["fallback_share_second"], abs=0.003)
