"""The linear and spline fits against closed forms, statsmodels and known truths."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from latent_cases import case, centred, rows
from numpy.testing import assert_allclose
from scipy import optimize, stats

import anchornet as an
from anchornet.errors import InputError
from anchornet.features.sources import MemorySource
from anchornet.runtime import Runtime
from anchornet.theory.networks import Network
from anchornet.training.methods.latent import NNGP, Linear, Spline, laplace, linear

FLAT = Linear(prior="flat")


def table(n, inputs, seed=0):
    rng = np.random.default_rng(seed)
    return rng, centred(rng.normal(size=(n, inputs)))


def slopes(fitted, output=0, contrasts=None):
    """Their means and sds in the response's units."""
    found = fitted.coefficients(
        output, torch.eye(1 + fitted.problem.inputs).double()[1:] if contrasts is None else contrasts
    )
    return found.mean.numpy() * fitted.problem.unit[0], found.sd.numpy() * fitted.problem.unit[0]


def scale(fitted):
    return np.exp(fitted.problem.origin[1] + float(fitted.references().population[1]))


def clustered(seed, b=0.0, w=0.0, groups=50, n=2000):
    rng, x = table(n, 3, seed)
    group, r = np.arange(n) % groups, centred(rng.normal(size=groups))
    truth = {
        "additive": x[:, 0],
        "multiplicative": b * centred(np.cos(1.5 * x[:, 1])) * r[group],
        "modulated": w * r[group] * x[:, 2],
    }
    return x, r[group] + sum(truth.values()) + 0.5 * rng.normal(size=n), group, truth


def test_hierarchical_fit_is_the_conjugate_posterior_at_its_variances():
    rng, x = table(60, 8)
    data = case(x, x @ rng.normal(size=8) * 0.3 + rng.normal(size=60), constant=[1])
    fitted = data.fit(Linear())
    noise = (scale(fitted) / data.problem.unit[0]) ** 2
    covariance = np.linalg.inv(x.T @ x / noise + np.eye(8) / float(fitted.signal[0]))
    (means, sds), unit = slopes(fitted), data.problem.unit[0]
    assert_allclose(means / unit, covariance @ x.T @ data.standard() / noise, atol=2e-3)
    assert_allclose((sds / unit) ** 2, covariance.diagonal(), atol=1e-4)
    assert not slopes(fitted, 1)[0].any()
    assert_allclose(slopes(fitted.debiased())[0] / unit, np.linalg.lstsq(x, data.standard())[0], atol=1e-3)


@pytest.mark.parametrize("family", ["normal", "poisson", "bernoulli"])
def test_flat_fit_matches_statsmodels(family):
    rng, x = table(120, 3)
    offset, weight = rng.normal(size=120) * 0.3, rng.integers(1, 4, 120).astype(float)
    eta = 0.3 + x @ [0.5, -0.3, 0.0] + offset
    y, model = {
        "normal": (eta + rng.normal(size=120), sm.families.Gaussian()),
        "poisson": (rng.poisson(np.exp(eta)), sm.families.Poisson()),
        "bernoulli": (rng.binomial(1, 1 / (1 + np.exp(-eta))), sm.families.Binomial()),
    }[family]
    fitted = case(x, y, family, constant=[1], offset=offset, weight=weight).fit(FLAT)
    expected = sm.GLM(y, sm.add_constant(x), model, offset=offset, freq_weights=weight).fit(tol=1e-12)
    means, sds = slopes(fitted)
    assert_allclose(means, expected.params[1:], atol=1e-6)
    assert_allclose(sds, expected.bse[1:], rtol=1e-3)


def test_flat_fit_gives_contrasts_of_collinear_indicators():
    rng = np.random.default_rng(0)
    indicators = np.eye(4)[rng.integers(0, 4, 100)]
    y = indicators @ [0.0, 1.0, -1.0, 0.5] + rng.normal(size=100)
    expected, contrasts = sm.OLS(y, sm.add_constant(indicators[:, 1:])).fit(), 2 * (np.eye(5)[2:] - np.eye(5)[1])
    means, sds = slopes(case(centred(2 * indicators), y, constant=[1]).fit(FLAT), contrasts=torch.tensor(contrasts))
    assert_allclose(means, expected.params[1:], atol=1e-5)
    assert_allclose(sds, expected.bse[1:], rtol=1e-3)


def test_flat_categorical_fit_matches_statsmodels():
    rng, x = table(300, 2)
    y = np.argmax(x @ rng.normal(size=(2, 3)) + rng.gumbel(size=(300, 3)), 1)
    data = case(x, y, "categorical")
    eta = data.problem.eta(data.fit(FLAT).latent(data.batch).mean[0], data.batch)
    expected = sm.MNLogit(y, sm.add_constant(x)).fit(disp=0).predict()
    assert_allclose(data.problem.family.probabilities(eta), expected, atol=1e-5)


def test_censored_fit_is_near_the_tobit_estimate():
    rng, x = table(500, 2)
    y = x @ [1.0, -0.5] + rng.normal(size=500)
    censored, y = (y > 0.5).astype(int), np.minimum(y, 0.5)

    def loss(theta):
        normal = stats.norm(theta[0] + x @ theta[1:3], np.exp(theta[3]))
        return -np.where(censored, normal.logsf(y), normal.logpdf(y)).sum()

    expected = optimize.minimize(loss, np.zeros(4)).x
    fitted = case(x, y, constant=[1], censored=censored).fit(FLAT)
    assert_allclose([*slopes(fitted)[0], np.log(scale(fitted))], expected[1:], atol=0.01)


def test_random_intercepts_match_mixedlm():
    rng, x = table(600, 2)
    group = rng.integers(0, 60, 600)
    y = x @ [1.0, -0.5] + 0.7 * rng.normal(size=60)[group] + rng.normal(size=600)
    data = case(x, y, constant=[1], components=["additive"], group=group)
    fitted, expected = data.fit(FLAT), sm.MixedLM(y, sm.add_constant(x), group).fit(reml=False)
    (means, sds), references, unit = slopes(fitted), fitted.references(), data.problem.unit[0]
    assert_allclose(means, expected.fe_params[1:], atol=2e-3)
    assert_allclose(sds, expected.bse_fe[1:], rtol=0.02)
    assert_allclose(references.spread[0] * unit, [np.sqrt(expected.cov_re[0, 0]), 0], rtol=0.02)
    assert scale(fitted) == pytest.approx(np.sqrt(expected.scale), rel=0.01)
    effects = [expected.random_effects[index].iloc[0] for index in range(60)]
    assert_allclose((references.group - references.population)[:, 0] * unit, effects, atol=0.02)


def test_elimination_of_references_equals_a_dense_solve():
    rng, x = table(120, 2)
    group, t = np.arange(120) % 8, rng.normal(size=(120, 1))
    y = x[:, 0] + rng.normal(size=8)[group] + t[:, 0] * rng.normal(1, 1, 8)[group] + 0.5 * rng.normal(size=120)
    data = case(x, y, constant=[1], components=["additive"], group=group, t=t)
    fitted = data.fit(FLAT)
    first = np.hstack([np.ones((120, 1)), x, np.eye(8)[group]])
    encoder, noise = np.hstack([first, t * first]), (scale(fitted) / data.problem.unit[0]) ** 2
    root = fitted.groups.roots[0, [0, 2]].numpy()
    prior = np.kron(np.linalg.inv(root @ root.T), np.diag([0] * 3 + [1] * 8))
    covariance = np.linalg.inv(encoder.T @ encoder / noise + prior)
    latent = fitted.latent(data.batch)
    assert_allclose(latent.mean[0, :, 2], first @ (covariance @ encoder.T @ data.standard() / noise)[11:], atol=2e-3)
    total = (latent.covariance + latent.loading @ latent.loading.mT)[0]
    assert_allclose(total[:, 2, 2], (first @ covariance[11:, 11:] * first).sum(1), rtol=0.01)
    assert_allclose(total[:, 0, 2], (first @ covariance[:11, 11:] * first).sum(1), atol=1e-4)


@pytest.mark.slow
def test_ten_thousand_groups():
    x, y, group, _ = clustered(0, groups=10_000, n=30_000)
    data = case(x, y, constant=[1], components=["additive"], group=group)
    assert float(data.fit(Linear()).references().spread[0, 0]) * data.problem.unit[0] == pytest.approx(1, abs=0.03)


def test_spline_recovers_curves_and_continues_them_linearly():
    rng = np.random.default_rng(0)
    x = centred(rng.uniform(-2, 2, (1500, 3)))
    mean, log_scale = np.sin(2 * x[:, 0]) + 0.5 * x[:, 1], 0.4 * x[:, 2] ** 2 - 1.8
    data = case(x, mean + np.exp(log_scale) * rng.normal(size=1500))
    fitted = data.fit(Spline())
    eta = data.problem.eta(fitted.latent(data.batch).mean[0], data.batch).numpy()
    assert np.std(eta[:, 0] - mean) < 0.03
    assert np.std(eta[:, 1] - log_scale) < 0.08
    beyond = fitted.latent(rows(np.outer([3, 4, 5, 6], [1, 0, 0]))).mean[0, :, 0].diff()
    assert_allclose(beyond, beyond[0], rtol=1e-8)
    assert beyond[0] < -0.5


@pytest.mark.parametrize("method", [Spline(), NNGP(inducing=40, scales=False)])
@pytest.mark.slow
def test_b_and_w_are_recovered(method):
    x, y, group, truth = clustered(0, b=0.8, w=0.5)
    data = case(x, y, constant=[1], group=group)
    fitted = data.fit(method)
    parts = fitted.components(data.batch)
    for name, expected in truth.items():
        assert np.corrcoef(parts[name][:, 0], expected)[0, 1] > 0.95
    assert_allclose(sum(parts.values()), fitted.latent(data.batch).mean[0], atol=1e-10)
    assert_allclose(parts["additive"].mean(0), 0, atol=1e-10)
    # In one group, b(x) is the component over a constant.
    b = fitted.components(rows(x, group=0 * group))["multiplicative"][:, 0].numpy()
    assert_allclose(np.c_[np.ones(len(x)), x].T @ b / len(x), 0, atol=1e-10)
    loading = fitted.latent(rows(x, group=group + 50)).loading[0, :, 0, 0].numpy() * data.problem.unit[0]
    expected = centred(0.8 * np.cos(1.5 * x[:, 1])) + 0.5 * x[:, 2] + 1
    assert np.corrcoef(loading, expected)[0, 1] > 0.97
    assert loading.std() == pytest.approx(expected.std(), rel=0.3)


@pytest.mark.parametrize("method", [Linear(), Spline()])
def test_b_and_w_are_dormant_when_absent(method):
    x, y, group, _ = clustered(1)
    data = case(x, y, group=group)
    parts = data.fit(method).components(data.batch)
    assert not parts["multiplicative"].any()
    assert not parts["modulated"].any()


def test_noise_that_varies_with_x_is_not_taken_for_w_in_small_groups():
    rng, x = table(3000, 2)
    group = np.arange(3000) % 1000
    y = rng.normal(size=1000)[group] + np.exp(0.5 * x[:, 0]) * rng.normal(size=3000)
    data = case(x, y, constant=[1], group=group)
    assert not data.fit(Linear()).components(data.batch)["modulated"].any()


def test_censoring_in_small_groups():
    x, y, group, _ = clustered(0, groups=500, n=1500)
    data = case(x, np.minimum(y, 0.3), group=group, censored=(y > 0.3).astype(int))
    fitted = data.fit(Linear())
    assert scale(fitted) == pytest.approx(0.5, rel=0.1)
    assert slopes(fitted)[0][0] == pytest.approx(1, abs=0.1)


@pytest.mark.slow
def test_group_level_columns_stay_out_of_b_and_w():
    x, y, group, _ = clustered(0, b=0.8, w=0.5)
    x = np.c_[x, centred(np.random.default_rng(1).normal(size=50))[group]]
    fitted = case(x, y, constant=[1], group=group, group_level=[3]).fit(Spline())
    before, after = (fitted.components(rows(x + np.array([0, 0, 0, by]), group=group)) for by in (0, 1))
    for name in ("multiplicative", "modulated"):
        assert before[name].any()
        assert_allclose(before[name], after[name], atol=1e-12)


@pytest.mark.parametrize("method", [Linear(), FLAT, Spline(), NNGP()])
@pytest.mark.parametrize("kind", ["separable", "rare class", "wide", "no noise", "no inputs"])
@pytest.mark.slow
def test_hard_tables_give_finite_fits(method, kind):
    rng, x = table(40, {"wide": 45, "no inputs": 0}.get(kind, 2))
    y, family = {
        "separable": (x.sum(1) > 0, "bernoulli"),
        "rare class": (np.r_[2, rng.integers(0, 2, 39)], "categorical"),
        "no noise": (x.sum(1), "normal"),
    }.get(kind, (rng.normal(size=40), "normal"))
    data = case(x, y, family)
    data = data._replace(problem=replace(data.problem, numeric=data.problem.numeric[:8]))
    latent = data.fit(method).latent(data.batch)
    assert latent.mean.isfinite().all()
    assert latent.covariance.isfinite().all()
    assert data.problem.log_likelihood(latent.mean, data.batch).mean() > -1.6


def test_reading_in_chunks_gives_the_same_fit(monkeypatch):
    class Shipped(MemorySource):
        def total(self, statistics, size, runtime):
            return super().total(pickle.loads(pickle.dumps(statistics)), 700, runtime)

    x, y, group, _ = clustered(0, b=0.8, w=0.5)
    data = case(x, y, constant=[1], group=group)
    expected = data.fit(Spline()).latent(data.batch)
    monkeypatch.setattr(laplace, "CACHE", 0)
    found = Spline().fit(data.problem, Shipped(data.batch), 0, Runtime()).latent(data.batch)
    assert_allclose(found.mean, expected.mean, atol=1e-6)


def test_paths_have_the_moments_of_the_field_whatever_the_rows():
    x, y, group, _ = clustered(0, w=0.5, n=400, groups=20)
    fitted, new = case(x, y, group=group).fit(Linear()), rows(x[:4], group=np.array([0, 1, 20, 21]))
    latent, paths = fitted.latent(new), fitted.paths(new, 4000, 1)
    assert_allclose(paths.mean.var(0), latent.covariance[0].diagonal(dim1=1, dim2=2), rtol=0.1)
    assert_allclose(fitted.paths(new[2:], 4000, 1).mean, paths.mean[:, 2:], atol=1e-12)
    assert fitted.latent(new[:0]).mean.shape == (1, 0, 2)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(["normal", "poisson"]))
def test_a_weight_counts_as_repeated_rows(seed, family):
    rng, x = table(50, 2, seed)
    counts = rng.integers(1, 4, 50)
    data = case(x, rng.poisson(np.exp(0.5 * x[:, 0])), family, weight=counts.astype(float))
    repeated = data.batch[np.repeat(np.arange(50), counts)]
    repeated = data._replace(batch=repeated.weighted(torch.ones_like(repeated.weight)))
    assert_allclose(*(one.fit(Linear()).latent(data.batch).mean for one in (data, repeated)), atol=5e-3)


def test_refusals():
    rng, x = table(3000, 3000)
    data = case(x, rng.normal(size=3000))
    for method in (Linear(), Spline()):
        with pytest.raises(InputError, match=r"weights, and this method takes at most 6,000.*method='erm'"):
            data.fit(method)
        with pytest.raises(InputError, match="has no network"):
            data._replace(problem=replace(data.problem, network=Network())).fit(method)
    with pytest.raises(InputError, match="Did you mean 'flat'"):
        Linear(prior="flatt")
    with pytest.raises(InputError, match="knots"):
        Spline(knots=2)


@pytest.mark.parametrize("options", [{}, {"group": "g", "components": ["additive"]}])
@pytest.mark.slow
def test_a_wide_table_is_solved_in_the_span_of_its_rows(options, monkeypatch):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(40, 60))).add_prefix("x").assign(g=np.arange(40) % 4)
    rows["y"] = 3 * rows.x0 + rows.g + random.normal(size=40)
    run = laplace.Engine.run  # signal and noise trade off along a ridge, anywhere on which a fit may stop
    monkeypatch.setattr(laplace.Engine, "run", lambda self, tolerance, *start: run(self, tolerance * 1e-6, *start))
    wide = an.fit("y ~ .", rows[:30], method="linear", **options)
    monkeypatch.setattr(linear, "spanned", lambda source: torch.eye(source.sample.x.shape[1], dtype=torch.float64))
    dense = an.fit("y ~ .", rows[:30], method="linear", **options)
    assert len(wide._model.predictor.weights) < 0.6 * len(dense._model.predictor.weights)
    np.testing.assert_allclose(wide.predict(rows).to_frame(), dense.predict(rows).to_frame(), rtol=0.02, atol=0.02)
    np.testing.assert_allclose(wide.coefficients, dense.coefficients, rtol=0.02, atol=0.01)
    np.testing.assert_allclose(wide.sample(rows[30:], 4_000, seed=0).std(0), dense.predict(rows[30:]).std(), rtol=0.06)


def test_a_spline_gains_knots_where_the_rows_bend_fast():
    random, young = np.random.default_rng(1), np.array([0.05, 0.1, 0.25, 0.5])

    def head(age):
        return 34.5 + 10 * (1 - np.exp(-3 * age)) + 11 * (1 - np.exp(-age / 5)) + 4 * np.exp(-(((age - 9) / 0.2) ** 2))

    age = random.uniform(0, 18, 3_000)
    data, at = {"age": age, "y": head(age) + random.normal(size=3_000)}, np.r_[young, 2, 9, 15]
    free, fixed = (an.fit("y ~ age", data, family="normal", method=an.Spline(knots=own)) for own in (None, 12))
    misses = [np.abs(own.predict({"age": at}).mean() - head(at)).max() for own in (free, fixed)]
    assert misses[0] < 1 < 2.5 < misses[1]
