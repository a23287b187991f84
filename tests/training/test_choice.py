"""What family="auto" picks, and that programs written for the normal go on working."""

import numpy as np
import pandas as pd
import pytest
from fit_cases import allow, noted

import anchornet as an
from anchornet.inspection.fit import model_of

SMALL = an.ERM(members=3, steps=300)


def table(shape, rows=900, seed=0):
    random = np.random.default_rng(seed)
    x, noise = random.normal(size=(2, rows))
    y = {
        "normal": x + noise,
        "skewed by x": np.exp(x) + 0.1 * noise - 5,
        "skewed": 50 + np.exp(0.4 * x + 0.8 * noise),
        "zeros": np.expm1(0.5 * x + noise).clip(0),
        "ratings": np.round(3.5 + 0.6 * x + noise).clip(1, 5),
    }[shape]
    return pd.DataFrame(
        {"y": y, "x": x, "g": np.arange(rows) % 9, "o": 0.01 * random.normal(size=rows), "t": np.arange(rows) % 2}
    )


@pytest.mark.parametrize("shape", ["normal", "skewed by x"])
def test_normal_errors_stay_normal(shape):
    fit = an.fit("y ~ x", table(shape), method=SMALL)
    assert fit.family == "normal" and bool(noted(fit, "picked 'normal'")) == (shape != "normal")


@pytest.mark.parametrize("shape", ["skewed", "zeros", "ratings"])
@allow("never negative")
def test_the_flexible_family_is_picked_where_it_predicts_better(shape):
    train, test = table(shape), table(shape, 3_000, 1)
    picked, normal = (an.fit("y ~ x", train, method=SMALL, family=family) for family in ("auto", "normal"))
    assert picked.family == "flexible" and "picked 'flexible'. On 4" in picked.summary()
    assert picked.predict(test).crps(test.y).mean() < 0.99 * normal.predict(test).crps(test.y).mean()
    assert picked.predict(test).interval(0.99)[0].min() >= 0


@pytest.mark.parametrize(
    "options", [{"group": "g"}, {"varying": ["t"]}, {"offset": "o"}, {"constant": ["scale"]}, {"method": "linear"}]
)
def test_where_figures_are_read_in_the_response_units_it_stays_normal_and_warns(options):
    with pytest.warns(an.FitWarning, match="family='flexible'"):
        assert an.fit("y ~ x", table("skewed"), **{"method": SMALL} | options).family == "normal"


@pytest.mark.parametrize(("shape", "by"), [("skewed", "nll"), ("zeros", "crps")])
@allow("never negative")
def test_it_is_ranked_against_a_normal_fit(shape, by):
    data = table(shape)
    fits = {family: an.fit("y ~ x", data, method=SMALL, family=family) for family in ("normal", "auto")}
    result = an.compare(fits, data, folds=2)
    assert (result.best, result.ranked_by) == ("auto", by)
    assert result.table["nll_diff"].isna().all() == (by == "crps")
    assert f"lowest {by.upper()}" in repr(result)


@allow("no better than a constant")
@pytest.mark.slow
def test_a_certificate_picks_again_from_its_prior_rows(tmp_path):
    """The pick looked at the bound rows, so it may not be carried over."""
    an.fit("y ~ x", table("zeros"), method=SMALL).save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    assert fit.family == "flexible" and model_of(fit).spec.picked
    assert an.certify_risk(fit, table("normal"), seed=0).holdout_fit.family == "normal"
    certificate = an.certify_risk(fit, table("zeros"), seed=0, loss="nll")
    assert certificate.holdout_fit.family == "flexible" and certificate.empirical_risk < certificate.bound < 1


def test_a_normal_gets_a_floor_only_where_it_expects_negative_responses_that_never_came():
    x = np.linspace(0, 10, 300)
    y, new = np.abs(1 + x + np.random.default_rng(10).normal(0, 1.5, 300)), {"x": [-1.0, 0]}
    near, far = (an.fit("y ~ x", {"x": x, "y": y + shift}, method=SMALL) for shift in (0, 6))
    normal = an.fit("y ~ x", {"x": x, "y": y}, method=SMALL, family="normal").predict(new).quantiles([0.01, 0.9])
    assert near.family == far.family == "normal" and normal.min() < 0 < far.predict(new).cdf(-1).min()
    np.testing.assert_allclose(near.predict(new).quantiles([0.01, 0.9]), normal.clip(0), rtol=1e-6)
