"""Weights that are counts, and weights that are not."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from fit_cases import QUICK, allow, base, fit, noted, numbers
from hypothesis import given, settings
from hypothesis import strategies as st

import anchornet as an

SAMPLING = {"weights": "w", "weight_type": "sampling"}


def survey(seed, rows=300):
    """Rows far out in a weigh most and are the noisiest, so that no rescaling of the weights gives the right error."""
    data, random = base(rows, seed), np.random.default_rng(seed)
    noise = random.normal(size=rows) * (0.3 + 0.5 * np.abs(data.a))
    return data.assign(y=2 * data.a + data.b + noise, w=(600 * (1 + np.abs(data.a)) * random.lognormal(0, 0.3, rows)))


@pytest.mark.parametrize("method", ["linear", "erm"])
@pytest.mark.parametrize("weights", [1 / 300, survey(0).w], ids=["shares", "survey"])
def test_weights_that_cannot_be_counts_are_sampling_weights(method, weights):
    data = base().assign(w=weights)
    found = fit(data, method=method, weights="w")
    np.testing.assert_array_equal(numbers(found, data), numbers(fit(data, method=method, **SAMPLING), data))
    (line,) = found.effects(data, columns="a").itertuples()
    assert 0.7 < (line.upper - line.lower) / (3.29 * 0.5 / np.sqrt(300)) < 2.5 and noted(found, "as sampling weights")


def test_large_whole_weights_are_refused_until_their_type_is_given():
    data = base().assign(w=survey(0).w.round())
    with pytest.raises(an.InputError, match=r"two ways.*weight_type='frequency'.*weight_type='sampling'"):
        fit(data, weights="w")
    counted, sampled = (fit(data, weights="w", weight_type=own).coefficients.sd for own in ("frequency", "sampling"))
    assert sampled["mean", "a"] > 20 * counted["mean", "a"]


def test_a_table_of_counts_gets_no_warning():
    tally = pd.DataFrame({"y": ["died", "lived"] * 2, "sex": ["f", "f", "m", "m"], "n": [126, 344, 1_364, 367]})
    found = fit(tally, weights="n").predict({"sex": ["f", "m"]}).probabilities()["lived"]
    np.testing.assert_allclose(found, [344 / 470, 367 / 1_731], atol=0.01)


@allow("not converged")
@settings(derandomize=True, max_examples=14, deadline=None)
@given(st.sampled_from(list(QUICK)), st.sampled_from([2.0**-40, 2.0**-8, 2.0**10]))
@pytest.mark.slow
def test_the_scale_of_sampling_weights_changes_nothing(method, factor):
    data = survey(0, 80)
    usual, scaled = (fit(rows, method=method, **SAMPLING) for rows in (data, data.assign(w=data.w * factor)))
    np.testing.assert_allclose(numbers(scaled, data), numbers(usual, data), atol=1e-8)


def test_the_linear_fit_has_the_sandwich_errors():
    data = survey(0)
    ours = an.fit("y ~ a + b", data, method=an.Linear(prior="flat"), constant=["scale"], **SAMPLING).coefficients
    robust, naive = (smf.wls("y ~ a + b", data, weights=data.w).fit(cov_type=kind) for kind in ("HC3", "nonrobust"))
    np.testing.assert_allclose(ours.estimate["mean"][1:], robust.params[1:], rtol=1e-5)
    np.testing.assert_allclose(ours.sd["mean"][1:], robust.bse[1:], rtol=0.01)
    assert robust.bse.a > 1.5 * naive.bse.a


@pytest.mark.parametrize("method", ["erm", "svi", "spline", "nngp"])
@pytest.mark.slow
def test_every_method_widens_an_effect_to_about_the_sandwich(method):
    data = survey(1)
    found = an.fit("y ~ a + b", data, method=method, constant=["scale"], **SAMPLING).effects(data, draws=4_000).iloc[0]
    robust = smf.wls("y ~ a + b", data, weights=data.w).fit(cov_type="HC3")
    assert 0.8 < (found.upper - found.lower) / (3.29 * robust.bse.a) < 1.8


@pytest.mark.slow
def test_intervals_for_a_slope_cover():
    slopes = [fit(survey(seed), **SAMPLING).coefficients.loc["mean", "a"] for seed in range(60)]
    assert 0.82 <= np.mean([slope.lower < 2 < slope.upper for slope in slopes]) <= 0.98


@pytest.mark.slow
def test_a_few_heavy_weights_get_a_warning():
    with pytest.warns(an.FitWarning, match="300 rows have an effective sample size of only 4"):
        fit(base().assign(w=np.where(np.arange(300) < 3, 700, 1)), **SAMPLING)


def test_the_weight_type_reaches_the_estimator_and_the_model_file(tmp_path):
    data = survey(0)
    model = an.Regressor(method="linear", weight_type="sampling").fit(data[["a", "b", "c"]], data.y, data.w)
    model.fit_.save(tmp_path / "model")
    np.testing.assert_allclose(numbers(an.load(tmp_path / "model"), data), numbers(fit(data, **SAMPLING), data))
    with pytest.raises(an.InputError, match="Did you mean 'sampling'"):
        fit(data, weights="w", weight_type="sample")
