import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fit_cases import fit, table

import anchornet as an

DATA = table(400).assign(site=np.arange(400) % 8)


def test_coefficients_are_in_the_users_units():
    data = DATA.assign(z=DATA["z"] * 1_000 + 50)
    found, ols = fit(data, "y ~ kind + x + z", constant=["scale"]).coefficients, smf.ols("y ~ kind + x + z", data).fit()
    slopes = found.loc["mean"].iloc[1:]
    assert list(slopes.index) == ["kind[b]", "kind[c]", "x", "z"]
    assert (abs(slopes["estimate"].to_numpy() - ols.params[1:]) < 0.3 * ols.bse[1:]).all()
    np.testing.assert_allclose(slopes["sd"], ols.bse[1:], rtol=0.05)
    assert found["estimate"]["mean", "(intercept)"] == pytest.approx(ols.params["Intercept"], abs=0.01)


@pytest.mark.parametrize("method", ["linear", "erm"])
def test_components_sum_to_the_parameter(method):
    model = fit(DATA.assign(y=100 * (DATA["y"] + DATA["site"])), method=method, group="site")
    parts = model.components(DATA)
    np.testing.assert_allclose(parts.sum(axis=1), model.parameters(DATA)["mean"], rtol=1e-6)
    np.testing.assert_allclose(parts["reference"], model.references["mean"][DATA["site"]], rtol=1e-6)
    assert abs(parts["additive"].mean()) < 1e-3


def test_parameter_intervals_are_those_of_least_squares():
    found = fit(DATA, "y ~ x", constant=["scale"]).parameters(DATA, level=0.8)
    expected = smf.ols("y ~ x", DATA).fit().get_prediction().conf_int(alpha=0.2)
    np.testing.assert_allclose(found[["mean_lower", "mean_upper"]], expected, atol=0.02)


def test_a_varying_slope_is_per_unit():
    assert fit(DATA, "y ~ x + kind", varying=["z"]).parameters(DATA)["slope_z"].mean() == pytest.approx(0.5, abs=0.1)


def test_joint_draws_have_the_predictive_moments():
    model, new = fit(DATA, group="site"), DATA[:4]
    draws, predictive = model.sample(new, 8_000, seed=0), model.predict(new)
    np.testing.assert_allclose([draws.mean(0), draws.std(0)], [predictive.mean(), predictive.std()], atol=0.05)


def test_a_row_that_breaks_a_correlation_is_extrapolating():
    model = fit(DATA.assign(z=DATA["x"] + DATA["z"] / 20), "y ~ x + z")
    assert model.predict({"x": [1, 1, 50], "z": [1.1, -1, 50]}).extrapolating.tolist() == [False, True, True]


@pytest.mark.parametrize(("y", "family"), [(DATA["x"] > 0, "bernoulli"), (DATA["kind"], "categorical")])
def test_labels_get_their_family_unremarked(y, family):
    model = fit(DATA.assign(y=y), "y ~ z")
    assert model.family == family and not model.notes


def test_event_and_censored_agree_and_recover_the_mean():
    data = DATA.assign(y=DATA["y"].clip(upper=2), seen=DATA["y"] < 2, side=np.where(DATA["y"] < 2, "none", "right"))
    first, second = fit(data, "y ~ x + z", event="seen"), fit(data, "y ~ x + z", censored="side")
    pd.testing.assert_frame_equal(first.references, second.references)
    assert first.references["mean"].iloc[0] == pytest.approx(DATA["y"].mean(), abs=0.15)
    assert f"{data['seen'].sum()} events" in first.summary()
    with pytest.warns(an.FitWarning, match="beyond the longest follow-up"):
        assert first.predict({"x": [-1, 1], "z": [2, 4]}).extrapolating.tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"family": "binomial", "formula": "site ~ x"}, "needs trials="),
        ({"formula": "site ~ x", "trials": "I(0 * x + 3)"}, "more successes than trials in row 5"),
        ({"formula": "kind ~ x", "family": "ordinal"}, "no known order"),
        ({"formula": "kind ~ x", "family": "bernoulli"}, "family='categorical'"),
        ({"components": ["modulated"]}, "needs group="),
        ({"weights": np.ones(400)}, "name of a column"),
        ({"event": "kind"}, "none says that a row was censored"),
        ({"varying": ["kind"]}, "two labels"),
        ({"device": "tpu"}, "'cpu' or 'cuda'"),
    ],
)
def test_options_that_cannot_work(options, cause):
    with pytest.raises(an.InputError, match=cause):
        fit(DATA, **options)
