"""The generators, the schedule and the three ways of deriving the second view."""

import numpy as np
import pytest

from tests.augment.dispnet.helpers import draw, named, pairs_of

COUNT = 20_000


def first_view(generators, iteration=1, rest="", **options):
    return named(draw(pairs_of(generators, rest, **options), COUNT, iteration=iteration)[:, 0])


def both_views(first, change, **options):
    vectors = draw(pairs_of(first, f"change {{ {change} }}", **options), 500)
    return named(vectors[:, 0]), named(vectors[:, 1])


def test_uniform_and_gaussian():
    drawn = first_view(
        "brightness { mean: 1 spread: 2 prob: 0 } noise { rand_type: 'gaussian' mean: 1 spread: 2 }"
    )
    np.testing.assert_allclose(np.quantile(drawn["brightness"], [0, 0.25, 1]), [-1, 0, 3], atol=0.05)
    np.testing.assert_allclose(np.quantile(drawn["noise"], [0.1587, 0.5, 0.9772]), [-1, 1, 5], atol=0.12)


@pytest.mark.parametrize(
    ("generator", "coefficient", "shares"),
    [
        ("mirror { rand_type: 'bernoulli' prob: 0.3 }", "mirror", {0: 0.7, 1: 0.3}),
        ("mirror { spread: 1 }", "mirror", {0: 1}),
        (
            "noise { rand_type: 'bernoulli' prob: 0.3 mean: 9 exp: true multiplier: 0.5 }",
            "noise",
            {0: 0.7, 0.5: 0.3},
        ),
        ("gamma { rand_type: 'uniform_bernoulli' prob: 0.3 mean: 2 }", "gamma", {1: 0.7, 2: 0.3}),
        ("gamma { rand_type: 'gaussian_bernoulli' prob: 0 exp: true multiplier: 2 }", "gamma", {2: 1}),
        ("zoom { rand_type: 'gaussian_bernoulli' prob: 0 exp: true multiplier: 2 }", "zoom_x", {1: 1}),
        (
            "brightness { spread: 1 discretize: true multiplier: 3 }",
            "brightness",
            {-3: 0.25, 0: 0.5, 3: 0.25},
        ),
        ("brightness { mean: -2.5 discretize: true }", "brightness", {-3: 1}),
    ],
)
def test_generators_with_few_outcomes(generator, coefficient, shares):
    values, counts = np.unique(first_view(generator)[coefficient].round(5), return_counts=True)
    assert dict(zip(values, counts / COUNT, strict=True)) == pytest.approx(shares, abs=0.015)


def test_one_axis_overrides_translate():
    drawn = first_view("translate { spread: 0.1 } translate_y { mean: 0.25 }")
    assert (drawn["dy"] == 0.25).all()
    assert drawn["dx"].std() == pytest.approx(0.1 / 3**0.5, rel=0.03)


def test_the_schedule_scales_only_spreads_that_ask_for_it():
    generators = "brightness { mean: 5 spread: 1 } noise { spread: 1 apply_schedule: false }"
    drawn = first_view(generators, 100, "first_schedule { half_life: 100 initial_coeff: 0 final_coeff: 1 }")
    assert (drawn["brightness"].min(), drawn["brightness"].max()) == pytest.approx((4.5, 5.5), abs=0.01)
    assert drawn["noise"].max() == pytest.approx(1, abs=0.01)


def test_the_test_phase_draws_only_if_asked():
    assert (first_view("noise { mean: 1 }", training=False)["noise"] == 0).all()
    assert (first_view("noise { mean: 1 } augment_during_test: true", training=False)["noise"] == 1).all()
    assert (first_view("noise { mean: 1 }", crop=None)["noise"] == 0).all()


FIRST = "translate_x { mean: 0.1 } zoom { mean: 2 } gamma { mean: 2 } noise { mean: 1 } fog_size { mean: 9 }"
CHANGE = "translate_y { mean: 0.2 } gamma { mean: 3 } fog_amount { mean: 0.5 }"


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        (
            "add",
            {"dx": 0.1, "dy": 0.2, "zoom_x": 2, "gamma": 6, "noise": 1, "fog_size": 9, "fog_amount": 0.5},
        ),
        (
            "replace",
            {"dx": 0, "dy": 0.2, "zoom_x": 1, "gamma": 3, "noise": 1, "fog_size": 0, "fog_amount": 0.5},
        ),
        (
            "regenerate",
            {"dx": 0, "dy": 0.2, "zoom_x": 1, "gamma": 3, "noise": 0, "fog_size": 0, "fog_amount": 0.5},
        ),
    ],
)
def test_modes(mode, expected):
    _, second = both_views(FIRST, f"{CHANGE} mode: '{mode}'")
    assert {name: second[name][0] for name in expected} == pytest.approx(expected)


def test_a_change_that_cannot_fit_falls_back_to_the_first_view():
    first, second = both_views("translate { spread: 0.2 }", "translate { mean: 5 } brightness { mean: 1 }")
    assert (second["dx"] == first["dx"]).all()
    assert (second["brightness"] == 1).all()
