"""The shape of the noise: its arithmetic against SciPy's, its learning, and the coverage that it gives a fit."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import anchornet as an
from anchornet.families import noise, resolve
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive

SHAPE = noise.Noise([0.8, 0.2], [-0.25, 1.0], [0.5, 1.6])
LEVELS = np.array([0.5, 0.8, 0.95])


def errors_of(values, unsure=0.0):
    pit = special.ndtr(values / np.sqrt(1 + unsure))
    return noise.Errors.of(pit, pit, np.full(len(pit), unsure), np.ones(len(pit)), np.arange(len(pit)))


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(-5, 5), st.floats(0.2, 4), st.floats(0, 2), st.floats(0.01, 0.99))
def test_a_prediction_is_the_mixture_with_the_location_s_variance_added(mean, scale, variance, level):
    eta, covariance = (
        torch.tensor([[[mean, np.log(scale)]]]),
        torch.tensor([[variance, 0], [0, 0]], dtype=torch.float64),
    )
    family = resolve("normal").configured({"noise": asdict(SHAPE)})
    p = Predictive(family, Marginals(torch.ones(1).double(), eta.double(), covariance))
    parts = stats.norm(mean + scale * np.array(SHAPE.centres), np.hypot(scale * np.array(SHAPE.sds), variance**0.5))
    (y,) = p.quantile(level)
    assert parts.cdf(y) @ SHAPE.shares == pytest.approx(level, abs=1e-5)
    assert np.exp(p.log_prob(y)[0]) == pytest.approx(parts.pdf(y) @ SHAPE.shares, rel=1e-5)
    assert p.mean()[0] == pytest.approx(mean, abs=1e-5)
    assert p.std()[0] ** 2 == pytest.approx(parts.moment(2) @ SHAPE.shares - mean**2, rel=1e-4, abs=1e-4)
    assert np.mean(p.sample(4_000, 0) < y) == pytest.approx(level, abs=0.035)


def test_normal_errors_get_no_shape():
    random = np.random.default_rng(0)
    assert [noise.learn(errors_of(random.normal(size=rows)))[0] for rows in (30, 100, 300, 1_000, 4_000)] == [None] * 5


def test_the_shape_is_found_beneath_an_unsure_location():
    random = np.random.default_rng(1)
    part = random.choice(2, 6_000, p=SHAPE.shares)
    values = random.normal(np.take(SHAPE.centres, part), np.take(SHAPE.sds, part)) + random.normal(0, 0.4, 6_000)
    found, gain = noise.learn(errors_of(values, unsure=0.16))
    assert gain > 0.05
    np.testing.assert_allclose(list(asdict(found).values()), list(asdict(SHAPE).values()), atol=0.12)


@pytest.mark.parametrize("setting", [[], {"shares": [1.0]}, asdict(SHAPE) | {"sds": [0.0, 1.0]}])
def test_a_file_s_shape_is_checked(setting):
    with pytest.raises(an.InputError, match="no mixture of normals"):
        resolve("normal").configured({"noise": setting})


@pytest.mark.parametrize("law", [stats.t(4), stats.uniform(-1, 2), stats.gumbel_r(-np.euler_gamma)])
def test_a_default_fit_covers_at_every_level(law, tmp_path):
    random = np.random.default_rng(2)
    x = random.normal(size=8_000)
    data = pd.DataFrame({"x": x, "y": 8 * x + law.rvs(8_000, random_state=random)})
    an.fit("y ~ x", data[:3_000], method=an.ERM(members=6, steps=400)).save(tmp_path / "model")
    fit, new = an.load(tmp_path / "model"), data[3_000:]
    assert fit.family == "normal" and (
        "shape of the held-out errors" in fit.summary(details=True) or law.dist.name == "t"
    )
    covered = np.abs(fit.predict(new).pit(new.y)[:, None] - 0.5) < LEVELS / 2
    np.testing.assert_allclose(covered.mean(0), LEVELS, atol=0.03)
    lower, upper = np.quantile(fit.sample(new[:1_500], 300, seed=0), [0.25, 0.75], axis=0)
    assert new.y[:1_500].between(lower, upper).mean() == pytest.approx(0.5, abs=0.045)
