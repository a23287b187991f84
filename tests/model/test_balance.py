"""Under a log link, the default fit's predicted total is that of its training rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

import anchornet as an
from anchornet.model.stages.balance import Balance

HURRIED = an.ERM(members=3, steps=12)  # stopped far short of the likelihood's maximum


def claims(rows, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"x": random.normal(size=rows), "years": random.uniform(0.1, 2, rows)})
    return data.assign(y=random.poisson(data.years * np.exp(1 + data.x)))


@pytest.fixture(scope="module")
def fit():
    with warnings.catch_warnings(action="ignore", category=an.FitWarning):  # that so hurried a fit covers badly
        return an.fit("y ~ x", claims(4_000), family="poisson", offset="log(years)", method=HURRIED)


def test_the_total_is_matched_and_new_rows_gain(fit):
    data, new, unbalanced = claims(4_000), claims(20_000, 1), fit._model.without(Balance)
    missed = unbalanced.predictive(unbalanced.observed(new)).mean().sum() / new.y.sum()
    assert fit.predict(data).mean().sum() == pytest.approx(data.y.sum(), rel=0.01) and abs(missed - 1) > 0.02
    assert fit.predict(new).mean().sum() == pytest.approx(new.y.sum(), rel=0.015)


def test_references_components_draws_and_the_summary_have_it(fit):
    new = claims(300, 1)
    np.testing.assert_allclose(fit.components(new).reference, fit.references.log_mean.iloc[0], atol=1e-6)
    assert fit.sample(new, 2_000, seed=0).mean() == pytest.approx(fit.predict(new).mean().mean(), rel=0.01)
    assert "balance of totals" in fit.summary(details=True)


def test_a_fit_that_is_not_stopped_early_needs_none():
    fit = an.fit("y ~ x", data := claims(1_000), family="poisson", offset="log(years)", method="linear")
    assert not fit._model.stage(Balance) and fit.predict(data).mean().sum() == pytest.approx(data.y.sum(), rel=0.005)
