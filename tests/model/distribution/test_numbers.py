"""Predictive's figures against closed forms, scoringrules, direct integrals and simulation."""

import numpy as np
import pytest
import scoringrules
import torch
from families.cases import CASES, TRIALS, make, tensor
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

from anchornet.model.distribution import quadrature
from anchornet.model.distribution.marginals import Marginals
from anchornet.model.distribution.predictive import Predictive
from anchornet.model.distribution.quadrature import nodes

FIRST = list({case.family.name: case for case in reversed(CASES)}.values())
every = pytest.mark.parametrize("case", FIRST, ids=lambda case: case.family.name)


def predictive(family, mean, covariance=None, weights=None):
    members, rows, _ = np.shape(mean)
    weights = np.full(members, 1 / members) if weights is None else weights
    marginals = Marginals(tensor(weights), tensor(mean), None if covariance is None else tensor(covariance))
    return Predictive(family, marginals, trials=tensor([TRIALS] * rows))


def uncertain(case, members, rows):
    rng, size = np.random.default_rng(0), len(case.eta)
    root = rng.normal(size=(members, rows, size, size)) * 0.2 / np.sqrt(size)
    root[:, :, 0] *= np.linspace(2, 0, rows)[:, None]
    mean = case.eta.numpy() + 0.2 * rng.normal(size=(members, rows, size))
    return predictive(case.family, mean, root @ root.swapaxes(-1, -2), rng.dirichlet(np.full(members, 5)))


@pytest.mark.parametrize("members", [1, 12])
@every
def test_summaries_agree_with_samples(case, members):
    p = uncertain(case, members, 2)
    draws = p.sample(10_000, seed=1)
    if p.classes is not None:
        np.testing.assert_allclose(p.probabilities(), (draws[..., None] == p.classes).mean(0), atol=0.02)
    if case.family.kind == "label":
        return
    np.testing.assert_allclose((draws.mean(0) - p.mean()) / p.std(), 0, atol=0.04)
    np.testing.assert_allclose(draws.std(0), p.std(), rtol=0.08)
    for q in (0.05, 0.6, 0.95):
        y = p.quantile(q)
        assert (p.cdf(y) >= q - 1e-9).all() and (p.cdf(y - 1e-4) < q).all()
        np.testing.assert_allclose((draws <= y).mean(0), p.cdf(y), atol=0.02)
    expected = np.abs(draws - y).mean(0) - 0.5 * np.abs(draws - np.roll(draws, 1, 0)).mean(0)
    np.testing.assert_allclose(p.crps(y), expected, rtol=0.04)


@every
def test_a_row_does_not_depend_on_the_others(case, monkeypatch):
    p = uncertain(case, 2, 3)
    y = p.sample(1, seed=0)[0]
    whole, scores = p.to_frame().to_numpy(float), p.log_prob(y)
    np.testing.assert_allclose(p[[2]].to_frame().to_numpy(float), whole[2:], rtol=1e-8)
    monkeypatch.setattr(quadrature, "CELLS", 64)
    np.testing.assert_allclose(p.to_frame().to_numpy(float), whole, rtol=1e-8)
    np.testing.assert_allclose(p[::-1].log_prob(y[::-1]), scores[::-1], rtol=1e-10)
    assert p[:0].to_frame().shape == (0, whole.shape[1]) and p[:0].sample(2).shape == (2, 0)
    assert p[:0].log_prob([]).shape == p[:0].pit([]).shape == (0,)


@every
def test_pit_is_uniform_under_the_truth(case):
    p = predictive(case.family, case.eta.expand(1, 2000, -1))
    y = p.sample(1, seed=3)[0]
    assert stats.kstest(p.pit(y), "uniform").pvalue > 1e-3
    np.testing.assert_allclose(p.log_prob(y), case.log_prob(y.astype(float)), atol=1e-6)
    if case.family.kind != "label":
        low, high = p[0].interval(0.5)
        sides = np.select([y > high, y <= low], [1, -1])
        assert stats.kstest(p.pit(y.clip(low, high), censored=sides), "uniform").pvalue > 1e-3


def test_pit_does_not_reuse_the_stream_of_sample():
    p = predictive(make("bernoulli"), np.zeros((1, 2000, 1)))
    assert abs(np.corrcoef(p.pit(0), p.sample(1, seed=0)[0])[0, 1]) < 0.1


@pytest.mark.parametrize(
    ("name", "eta", "oracle"),
    [
        ("normal", [2, np.log(3)], lambda y: scoringrules.crps_normal(y, 2.0, 3.0)),
        ("student_t", [2, np.log(3), 0], lambda y: scoringrules.crps_t(y, 3.0, 2.0, 3.0)),
        ("lognormal", [1, np.log(2)], lambda y: scoringrules.crps_lognormal(y, 1.0, 2.0)),
        ("gamma", np.log([1, 0.2]), lambda y: scoringrules.crps_gamma(y, 0.2, scale=5.0)),
        ("beta", [0, np.log(1.4)], lambda y: scoringrules.crps_beta(y, 0.7, 0.7)),
        ("poisson", [np.log(4)], lambda y: scoringrules.crps_poisson(y, 4.0)),
        ("negative_binomial", np.log([300, 0.5]), lambda y: scoringrules.crps_negbinom(y, 2.0, 1 / 151)),
    ],
)
def test_crps_matches_scoringrules(name, eta, oracle):
    y = np.array([0.01, 0.4, 0.99] if name == "beta" else [0.2, 3.0, 100.0])
    np.testing.assert_allclose(predictive(make(name), np.tile(eta, (1, 3, 1))).crps(y), oracle(y), rtol=1e-3)


@pytest.mark.parametrize("members", [5, 300])
def test_crps_of_a_normal_mixture(members):
    mean, y = np.random.default_rng(0).normal(size=(members, 3, 2)) * [1, 0.3], np.array([-30.0, 0.1, 2.0])
    expected = scoringrules.crps_mixnorm(y, mean[..., 0].T, np.exp(mean[..., 1].T))
    np.testing.assert_allclose(predictive(make("normal"), mean).crps(y), expected, rtol=1e-5 if members < 10 else 3e-4)


def test_correlated_mean_and_scale_match_a_double_integral():
    covariance = np.array([[4.0, 0.2], [0.2, 0.09]])
    grid = np.stack(np.meshgrid(np.linspace(-14, 14, 600), np.linspace(-2, 2, 100)), -1)
    weights = special.softmax(stats.multivariate_normal(cov=covariance).logpdf(grid))
    p, y = predictive(make("normal"), np.zeros((1, 3, 2)), covariance), np.array([-4.0, 0.5, 6.0])
    expected = [np.log((weights * stats.norm.pdf(value, grid[..., 0], np.exp(grid[..., 1]))).sum()) for value in y]
    np.testing.assert_allclose(p.log_prob(y), expected, atol=1e-4)
    shares, eta = nodes(p.family, p.marginals)
    np.testing.assert_allclose((shares @ p.family.log_prob(tensor(y), eta).exp()).log(), expected, atol=1e-4)


@pytest.mark.parametrize("mean", [0.05, 3.0, 30.0, 2000.0])
def test_a_count_in_an_unseen_group_is_no_comb(mean):
    y = np.round(mean * np.array([0.3, 0.9, 1.0, 1.1, 1.2, 3.0]))
    p = predictive(make("poisson"), np.full((1, 6, 1), np.log(mean)), [[0.36]])
    t = np.linspace(-5, 5, 20_001)
    masses = integrate.trapezoid(stats.norm.pdf(t, scale=0.6) * stats.poisson.pmf(y[:, None], mean * np.exp(t)), t)
    np.testing.assert_allclose(p.log_prob(y), np.log(masses), atol=2e-3)
    np.testing.assert_allclose(p.mean(), mean * np.exp(0.18), rtol=1e-4)


@pytest.mark.parametrize("members", [1, 12])
@pytest.mark.parametrize("deviation", [0.1, 0.17, 0.3, 0.47, 1.5])
def test_each_rule_matches_a_fine_one(members, deviation):
    family, eta, deviations = make("student_t"), np.array([0.0, -0.7, 1.0]), np.array([deviation, 0.15, 0.4])
    axes = [np.linspace(-6, 6, count) for count in (121, 15, 15)]
    z, y = np.stack(np.meshgrid(*axes), -1).reshape(-1, 1, 3), np.array([0.0, 0.4, 1.0, 3.0])
    mean, log_scale, log_excess = np.moveaxis(eta + z * deviations, -1, 0)
    law, weights = stats.t(2 + np.exp(log_excess), mean, np.exp(log_scale)), special.softmax(-0.5 * (z**2).sum((1, 2)))
    p = predictive(family, np.tile(eta, (members, 4, 1)), np.diag(deviations**2))
    np.testing.assert_allclose(p.log_prob(y), np.log(weights @ law.pdf(y)), atol=0.02)
    np.testing.assert_allclose(p.cdf(y), weights @ law.cdf(y), atol=1e-3)


def test_well_known_parameters_take_a_few_nodes_and_lose_no_accuracy(monkeypatch):
    p = predictive(make("tweedie"), np.tile([0.3, 0.2, 0.0], (1, 4, 1)), np.diag([0.07, 0.07, 0.07]) ** 2)
    y = np.array([0.0, 0.5, 2.0, 8.0])

    def found():
        return len(nodes(p.family, p.marginals)[0]), [p.cdf(y), np.exp(p.log_prob(y)), p.crps(y), p.quantile(0.95)]

    few, quick = found()
    monkeypatch.setattr(quadrature, "_SURE", 0.0)
    many, fine = found()
    assert few < many / 10
    np.testing.assert_allclose(quick, fine, rtol=1e-3)


def test_a_singular_covariance_has_a_root():
    column = tensor([[1e9], [0.0], [-2.0], [1e-9]])
    marginals = Marginals(tensor([1]), torch.zeros(1, 1, 4, dtype=torch.float64), column @ column.T)
    root = marginals.root()[0, 0]
    np.testing.assert_allclose(root @ root.T, marginals.covariance, rtol=1e-12)


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 1000),
    apart=st.sampled_from([0.1, 3.0, 1000.0]),
    units=st.sampled_from([(1.0, 0.0), (1e9, 0.0), (1e-9, 0.0), (1.0, 1e9)]),
    q=st.floats(1e-6, 1 - 1e-6),
)
def test_quantiles_of_any_normal_mixture_in_any_units(seed, apart, units, q):
    (factor, shift), mean = units, np.random.default_rng(seed).normal(size=(4, 5, 2)) * [apart, 1]
    y = predictive(make("normal"), mean * [factor, 1] + [shift, np.log(factor)]).quantile(q)
    cdf = stats.norm.cdf((y - shift) / factor, mean[..., 0], np.exp(mean[..., 1])).mean(0)
    np.testing.assert_allclose(cdf, q, atol=1e-4 * min(q, 1 - q))
