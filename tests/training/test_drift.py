"""The filter, the smoother and the variances, against statsmodels and dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from simulations import drifting, observations, process

import anchornet as an
from anchornet.features.clock import Cycle
from anchornet.model.stages.drift.paths import Paths
from anchornet.model.stages.drift.track import Track
from anchornet.training.drift.likelihood import Likelihood
from anchornet.training.drift.posterior import Posterior
from anchornet.training.drift.prior import Gaussian, Shape
from anchornet.training.drift.residuals import smoothed
from anchornet.training.drift.shocks import with_shocks
from anchornet.training.folds.stopping import blocks_in_time


def at(track, series, time, loading=1.0):
    return track.at(*(torch.tensor(own) for own in np.broadcast_arrays(series, time, loading)))


def log_likelihoods(track):
    found = track.filter()
    return stats.norm.logpdf(found.innovations[:, 0], scale=np.sqrt(found.totals))


def state_space(y):
    return sm.tsa.UnobservedComponents(y, "llevel", autoregressive=1, loglikelihood_burn=0)


def test_the_filter_and_the_smoother_match_statsmodels_across_gaps():
    y, step = drifting(200, 0).eval("y - x").to_numpy().copy(), 1 / 199
    y[[5, 50, 51, 52, 140]] = np.nan
    own = process(walk=0.01 / step, slope=0.0, passing=0.36, memory=-step / np.log(0.8), noise=0.25, unknown=25.0)
    model = state_space(np.r_[y, [np.nan] * 20])
    model.ssm.initialize_known(np.zeros(2), np.diag(own.initial()[0, ::2]))
    theirs, time, known = model.smooth([0.25, 0.01, 0.36 * (1 - 0.8**2), 0.8]), step * np.arange(220), ~np.isnan(y)
    track = Track(own, observations(time[:200][known], y[known]))
    assert log_likelihoods(track).sum() == pytest.approx(theirs.llf)
    found, (level, passing) = at(track, 0, time), theirs.smoothed_state
    np.testing.assert_allclose(found.mean, level + passing, atol=1e-7)
    np.testing.assert_allclose(found.variance, theirs.smoothed_state_cov.sum((0, 1)), atol=1e-7)
    np.testing.assert_allclose(smoothed(track), np.array([level + passing, passing])[:, :200][:, known], atol=1e-7)


PROCESS = process(spread=[3.0, 1.0, 0.7, 0.4], wander=[0.0, 0.5, 0.2, 0.9])
TERMS = Shape(0.05, [Cycle(0.2, 2, True)]).terms


def test_a_step_is_the_solution_of_its_differential_equation():
    """By Van Loan's exponential."""
    rates, gaps = np.array([[0, 1, 0], [0, -1 / 0.25, 0], [0, 0, -1 / 0.1]]), torch.tensor([1e-3, 0.3], dtype=float)
    shocks = np.diag([2.0, 2 * 9.0 / 0.25, 2 * 0.5 / 0.1])
    for gap, move, noise in zip(gaps.numpy(), *(own.numpy() for own in PROCESS.over(gaps)), strict=True):
        whole = linalg.expm(gap * np.block([[-rates, shocks], [0 * rates, rates.T]]))
        np.testing.assert_allclose(move, whole[3:, 3:].T, atol=1e-12)
        np.testing.assert_allclose(noise, move @ whole[:3, 3:], atol=1e-12)


def prior_covariance(own, terms, time, loading, jump):
    """Of what is seen, as a sum of shocks. The shock between two times has the later one's loading and jump."""
    order, values = np.argsort(time), terms.at(torch.tensor(time)).numpy()
    moves, shocks = own.over(torch.tensor(np.diff(time[order], prepend=time.min())), torch.tensor(loading[order]))
    shocks[:, 0, 0] += jump[order]
    shocks[0], weights, seen = own.initial(loading[order[0]])[0, :3].diag(), np.zeros((3, 3 * len(time))), {}
    for place, (row, move) in enumerate(zip(order, moves.numpy(), strict=True)):
        weights = move @ weights
        weights[:, 3 * place : 3 * place + 3] = np.eye(3)
        seen[row] = weights[0] + weights[2]
    seen, shared = np.stack([seen[row] for row in range(len(time))]), np.minimum.outer(time, time) - time.min()
    of_terms = values * own.spread.numpy() @ values.T + shared * (values * own.wander.numpy() @ values.T)
    return seen @ linalg.block_diag(*shocks.numpy()) @ seen.T + of_terms


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(2, 25), st.integers(0, 99), st.booleans())
def test_uneven_times_give_the_dense_posterior_for_each_series(count, seed, seasonal):
    random, own, terms = np.random.default_rng(seed), PROCESS if seasonal else PROCESS.without_terms, TERMS
    time, value = np.sort(random.random(count)), random.normal(size=count)
    (precision, loading), jump = random.uniform(0.5, 2, (2, count)), (np.arange(count) == 1) * 3.0 * seasonal
    loading[-1], terms = 0.3, terms if seasonal else type(terms)()
    seen = replace(observations(time, value, 3, precision, loading), jump=torch.tensor(jump))
    track = Track(own.joined(replace(own, walk=4 * own.walk)), seen, torch.tensor([3]), terms)
    track = replace(track, observations=seen.joined(observations(np.linspace(0, 1, 5), 9.0, series=7)))
    asked = np.r_[random.uniform(time[0], 1, 0 if seasonal else 3), 1.1, 1.3]
    later = loading[np.searchsorted(time, asked).clip(max=count - 1)]
    prior = prior_covariance(own, terms, np.r_[time, asked], np.r_[loading, later], np.r_[jump, 0 * asked])
    observed = prior[:count, :count] + np.diag(0.3 / precision)
    gain, found = np.linalg.solve(observed, prior[:count]).T, at(track, 3, asked, 0.3)
    posterior = (prior - gain @ prior[:count])[count:, count:]
    np.testing.assert_allclose(np.r_[smoothed(track)[0, :count], found.mean], gain @ value, atol=1e-8)
    np.testing.assert_allclose(found.variance, posterior.diagonal(), atol=1e-8)
    assert log_likelihoods(track)[:count].sum() == pytest.approx(stats.multivariate_normal(cov=observed).logpdf(value))
    times, loadings = torch.tensor([1.1, 1.3, 1.3], dtype=float), torch.tensor(later[[-2, -1, -1]])
    errors = Paths(track, torch.tensor([3, 3, 7]), times, loadings).standard(20_000, random, 0)
    expected = posterior[-1, -2] / np.sqrt(posterior[-1, -1] * posterior[-2, -2])
    np.testing.assert_allclose(np.cov(errors.T), [[1, expected, 0], [expected, 1, 0], [0, 0, 1]], atol=0.04)


@pytest.mark.parametrize("noise", ["known", "shared"])
def test_many_processes_at_once_have_the_likelihoods_of_one_at_a_time(noise):
    random, shape = np.random.default_rng(0), Shape(0.05, [Cycle(0.2, 2, True)])
    time, series = np.r_[np.sort(random.random(30)), np.linspace(0.2, 1, 12)], np.repeat([2, 5], [30, 12])
    seen = observations(time, random.normal(size=42), series, *random.uniform(0.5, 2, (2, 42)))
    seen = replace(seen, jump=torch.tensor(np.arange(42) % 7 == 3) * seen.loading, sampling=seen.precision / 9)
    whole, points = Likelihood(seen, noise, on_link=False), Gaussian.default(30).points(8)
    sums, _ = whole.sums(shape, points)
    for place, point in enumerate(points):
        own = whole.in_units(whole.processes(shape, point[None].repeat(2, 0)), whole.size)
        own = replace(own, unknown=own.unknown + 1e7)
        each = log_likelihoods(Track(own.joined(own[:1]), seen, torch.tensor([2, 5]), shape.terms)) * ~seen.starts
        found = -(sums.squares + sums.logs + sums.counts * np.log(2 * np.pi))[:, place] / 2
        np.testing.assert_allclose(found, np.bincount(whole.series, each), atol=1e-3)


def test_a_long_series_has_the_variances_of_statsmodels_maximum_likelihood():
    y = drifting(3_000, 1).eval("y - x").to_numpy()
    noise, walk, shock, fade = state_space(y).fit([0.25, 0.01, 0.13, 0.8], disp=False).params
    whole = Likelihood(observations(np.linspace(0, 1, 3_000), y), "own", on_link=False)
    ours = Posterior.learn(whole, Shape(1 / 2_999, [])).fitted(whole, pooled=False).track.usual
    found = [ours.noise, ours.walk / 2_999, ours.passing, np.exp(-1 / 2_999 / ours.memory)]
    np.testing.assert_allclose(np.ravel(found), [noise, walk, shock / (1 - fade**2), fade], rtol=0.2)


def test_the_naive_process_repeats_the_last_season():
    y, shape = (
        np.random.default_rng(0).normal(size=(10, 12)).cumsum(0).ravel(),
        Shape(1 / 119, [Cycle(12 / 119, 6, True)]),
    )
    whole = Likelihood(observations(np.linspace(0, 1, 120), y), "own", on_link=False)
    found = at(Posterior.naive(whole, shape).fitted(whole, pooled=False).track, 0, 1 + np.arange(1, 25) / 119)
    np.testing.assert_allclose(found.mean, np.tile(y[-12:], 2), atol=0.02)
    np.testing.assert_allclose(found.variance, np.repeat([1, 2], 12) * np.mean((y[12:] - y[:-12]) ** 2), rtol=0.1)


def test_an_outlier_is_told_from_a_jump():
    y = np.random.default_rng(0).normal(size=100) + 12 * (np.arange(100) == 30) + 9 * (np.arange(100) >= 70)
    quiet = process(walk=1.0, slope=0.0, passing=0.0, noise=1.0, unknown=25.0)
    found = with_shocks(Track(quiet, observations(np.linspace(0, 1, 100), y)), on_link=False)
    assert (found.sampling.argmax(), found.jump.argmax()) == (30, 70)
    assert found.sampling[30].sqrt() == pytest.approx(12, rel=0.2) and found.jump[70].sqrt() == pytest.approx(
        9, rel=0.2
    )
    assert with_shocks(Track(quiet, observations(np.linspace(0, 1, 30), y[:30])), on_link=False) is None


@pytest.mark.parametrize("method", ["linear", "spline", an.ERM(members=4, steps=150)])
def test_a_fit_recovers_the_drift(method):
    table = drifting(4_000, 2)
    fit = an.fit("y ~ x", table, time="t", method=method, family="normal")
    found = [*fit.drift.iloc[0, :4], fit.parameters(table[-1:]).scale.iloc[0]]
    np.testing.assert_allclose(found, [0.1, 0, 0.6, np.log(0.5) / np.log(0.8), 0.5], rtol=0.25, atol=0.005)
    assert fit.components(table).reference.corr(table.drift) > 0.98


@pytest.mark.slow
def test_groups_drift_apart_from_the_population():
    table = drifting(300, 3, walk=0.0, groups=30, own=0.08)
    fit = an.fit("y ~ x", table, time="t", group="g", method="linear", constant=["scale"])
    population, groups = fit.drift.to_dict("records")
    assert population["passing_sd"] == pytest.approx(0.6, rel=0.2) and population["walk_sd"] < 0.05
    assert groups["walk_sd"] == pytest.approx(0.08, rel=0.15) and groups["passing_sd"] < 0.15


def test_blocks_in_time_keep_a_times_rows_together():
    time = torch.arange(400).double().div(5).floor()[torch.randperm(400)]
    blocks = blocks_in_time(time)
    assert blocks.bincount().tolist() == [50] * 8 and (blocks == 7 - time // 10).all()
