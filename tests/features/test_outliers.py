"""Only a few rows can be outliers, and a linear model is linear."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fit_cases import QUICK, allow, base, fit, noted
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an

FLAT = an.Linear(prior="flat")
pytestmark = allow("almost determines")


def arms(doses, slope=0.1, noise=1.0):
    x = np.repeat(np.array(doses, dtype=float), 60)
    return pd.DataFrame({"x": x, "y": slope * x + noise * np.random.default_rng(0).normal(size=len(x)) - 5})


@pytest.mark.parametrize("method", ["linear", "spline", "nngp", "erm"])
def test_a_far_arm_is_data(method):
    predictive = an.fit("y ~ x", arms([0, 10, 100]), method=method).predict({"x": [40, 100]})
    lower, upper = predictive.interval(0.9)
    assert lower[0] < 4 - 5 < upper[0] < lower[0] + 5
    assert predictive.mean()[1] == pytest.approx(10 - 5, abs=0.4)


def test_the_slope_through_uneven_arms():
    slope = an.fit("y ~ x", arms([0, 10, 100]), method="linear").coefficients.loc["mean", "x"]
    assert slope.lower < 0.1 < slope.upper < slope.lower + 0.01


@pytest.mark.parametrize("method", QUICK)
@allow("chains have not converged")
def test_no_arm_is_missing(method):
    model = fit(arms([0, 0.1, 1_000], slope=0.005), method=method)
    assert not noted(model, "missing") and not noted(model, "far-out")


@pytest.mark.parametrize("method", ["linear", "spline"])
def test_a_line_goes_on(method):
    x = np.linspace(0, 10, 200)
    data = pd.DataFrame({"x": x, "y": 2 * x - 10 + 0.1 * np.random.default_rng(0).normal(size=200)})
    predictive = an.fit("y ~ x", data, method=method, constant=["scale"]).predict({"x": [100, -1e5]})
    np.testing.assert_allclose(predictive.mean(), [190, -2e5], rtol=0.02)
    assert predictive.extrapolating.all()


@allow("decide", "never negative")
@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.floats(-3, 4), st.booleans(), st.sampled_from([1, 2, 30])), min_size=1, max_size=6))
@pytest.mark.slow
def test_a_flat_prior_gives_least_squares_on_any_spacing(arms):
    x = np.concatenate([[0.0, 1.0] * 12, *([10**power * (-1 if minus else 1)] * count for power, minus, count in arms)])
    data = pd.DataFrame({"x": x, "y": np.tanh(x) + np.random.default_rng(len(x)).normal(size=len(x))})
    ours, theirs = an.fit("y ~ x", data, method=FLAT, constant=["scale"]), smf.ols("y ~ x", data).fit()
    slope = ours.coefficients.loc["mean", "x"]
    assert slope.estimate == pytest.approx(theirs.params.x, abs=1e-3 * theirs.bse.x)
    assert slope.sd == pytest.approx(theirs.bse.x, rel=0.02)
    np.testing.assert_allclose(ours.predict(data).mean(), theirs.predict(data), atol=1e-3)


def test_one_row_that_decides_a_slope_is_named():
    data = base()
    data.loc[5, "a"] = 1e4
    with pytest.warns(an.FitWarning, match=r"1 row\(s\) decide the slope of 'a'.* 10000"):
        an.fit("y ~ .", data, method="linear", constant=["scale"])


def test_a_heap_of_codes_does_not_hide_its_column_from_the_network():
    data = base().assign(a=lambda rows: rows.a.mask(rows.index % 10 == 0, -9_999))
    model, test = an.fit("y ~ .", data), base(500, 1)
    assert noted(model, "'a' has rows at -9999")
    assert (model.predict(test).mean() - test.y).std() < 0.75
