"""The filter, the smoother and the variances, against statsmodels and dense algebra."""

import numpy as np
import pytest
import statsmodels.api as sm
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats
from simulations import drifting

import anchornet as an
from anchornet.model.stages.drift.process import SLOPE_MEMORY, Process
from anchornet.model.stages.drift.track import Observations, Track
from anchornet.training.folds.stopping import blocks_in_time
from anchornet.training.stages.drift.likelihood import Likelihood


def observations(time, value, series=0, precision=1.0, loading=1.0):
    arrays = np.broadcast_arrays(series, time, value, precision, loading, 0.0)
    return Observations(*(torch.tensor(own) for own in arrays))


def state_space(y):
    return sm.tsa.UnobservedComponents(y, "llevel", autoregressive=1, loglikelihood_burn=0)


def test_the_filter_and_the_smoother_match_statsmodels_across_gaps():
    y, step = drifting(200, 0).eval("y - x").to_numpy().copy(), 1 / 199
    y[[5, 50, 51, 52, 140]] = np.nan
    process = Process(walk=0.01 / step, slope=0.0, passing=0.36, memory=-step / np.log(0.8), noise=0.25, unknown=25.0)
    model = state_space(np.r_[y, [np.nan] * 20])
    model.ssm.initialize_known(np.zeros(2), process.initial(np.ones(()))[::2, ::2])
    theirs, time, known = model.smooth([0.25, 0.01, 0.36 * (1 - 0.8**2), 0.8]), step * np.arange(220), ~np.isnan(y)
    track, series = Track(process, observations(time[:200][known], y[known])), np.zeros(220, int)
    assert track.log_likelihoods.sum() == pytest.approx(theirs.llf)
    for ours, means, covariances in (
        (track.forecast(series, time, time, np.ones(220)), theirs.filtered_state, theirs.filtered_state_cov),
        (track.state(series, time, np.ones(220)), theirs.smoothed_state, theirs.smoothed_state_cov),
    ):
        np.testing.assert_allclose(ours.mean[:, ::2], means.T, atol=1e-7)
        np.testing.assert_allclose(ours.covariance[:, ::2, ::2], covariances.transpose(2, 0, 1), atol=1e-7)
    np.testing.assert_allclose(track.fitted[:, ::2], theirs.smoothed_state.T[:200][known], atol=1e-7)


PROCESS = Process(walk=2.0, slope=9.0, passing=0.5, memory=0.1, noise=0.3, unknown=1.0)


def test_a_step_is_the_solution_of_its_differential_equation():
    """By Van Loan's exponential."""
    rates = np.array([[0, 1, 0], [0, -1 / SLOPE_MEMORY, 0], [0, 0, -1 / PROCESS.memory]])
    shocks = np.diag([PROCESS.walk, 2 * PROCESS.slope / SLOPE_MEMORY, 2 * PROCESS.passing / PROCESS.memory])
    for gap, move, noise in zip((1e-3, 0.3), *PROCESS.over(np.array([1e-3, 0.3])), strict=True):
        whole = linalg.expm(gap * np.block([[-rates, shocks], [0 * rates, rates.T]]))
        np.testing.assert_allclose(move, whole[3:, 3:].T, atol=1e-12)
        np.testing.assert_allclose(noise, move @ whole[:3, 3:], atol=1e-12)


def prior_covariance(time, loading):
    """Of level + passing, as a sum of shocks. The shock between two times has the later one's loading."""
    order = np.argsort(time)
    moves, shocks = PROCESS.over(np.diff(time[order], prepend=time.min()), loading[order])
    shocks[0], weights, seen = PROCESS.initial(loading[order[0]]), np.zeros((3, 3 * len(time))), {}
    for at, (row, move) in enumerate(zip(order, moves, strict=True)):
        weights = move @ weights
        weights[:, 3 * at : 3 * at + 3] = np.eye(3)
        seen[row] = weights[0] + weights[2]
    seen = np.stack([seen[row] for row in range(len(time))])
    return seen @ linalg.block_diag(*shocks) @ seen.T


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.integers(2, 25), st.integers(0, 99))
def test_uneven_times_give_the_dense_posterior_for_each_series(count, seed):
    random = np.random.default_rng(seed)
    time, value = np.sort(random.random(count)), random.normal(size=count)
    precision, loading = random.uniform(0.5, 2, (2, count))
    loading[-1] = 1.0
    other = observations(np.linspace(0, 1, 5), 9.0, series=7)
    track = Track(PROCESS, observations(time, value, 3, precision, loading).joined(other))
    asked = np.r_[random.uniform(time[0], 1, 3), 1.1, 1.3]
    prior = prior_covariance(
        np.r_[time, asked], np.r_[loading, loading[np.searchsorted(time, asked).clip(max=count - 1)]]
    )
    observed = prior[:count, :count] + np.diag(PROCESS.noise / precision)
    gain, (mean, covariance) = (
        np.linalg.solve(observed, prior[:count, count:]).T,
        track.state(np.full(5, 3), asked, np.ones(5)),
    )
    posterior = prior[count:, count:] - gain @ prior[:count, count:]
    np.testing.assert_allclose(mean[:, 0] + mean[:, 2], gain @ value, atol=1e-8)
    np.testing.assert_allclose(covariance[:, ::2, ::2].sum((1, 2)), posterior.diagonal(), atol=1e-8)
    assert track.log_likelihoods[:count].sum() == pytest.approx(stats.multivariate_normal(cov=observed).logpdf(value))
    errors = track.errors(np.array([3, 3, 7]), np.array([1.1, 1.3, 1.3]), 20_000, random)[..., ::2].sum(-1)
    np.testing.assert_allclose(np.cov(errors[:, :2].T), posterior[3:, 3:], rtol=0.08)
    assert abs(np.corrcoef(errors.T)[1, 2]) < 0.03


def test_the_variances_are_statsmodels_maximum_likelihood():
    y = drifting(1_500, 1).eval("y - x").to_numpy()
    noise, walk, shock, fade = state_space(y).fit([0.25, 0.01, 0.13, 0.8], disp=False).params
    ours = Likelihood(observations(np.linspace(0, 1, 1_500), y), 0.0, noise=None).best()
    found = [ours.noise, ours.walk / 1_499, ours.passing, np.exp(-1 / 1_499 / ours.memory), ours.slope]
    np.testing.assert_allclose(np.delete(found, 1), [noise, shock / (1 - fade**2), fade, 0], rtol=0.02)
    assert walk < found[1] < 1.1 * walk  # its posterior median


@pytest.mark.parametrize("method", ["linear", "spline", an.ERM(members=4, steps=150)])
def test_a_fit_recovers_the_drift(method):
    table = drifting(4_000, 2)
    fit = an.fit("y ~ x", table, time="t", method=method, family="normal")
    found = [*fit.drift.iloc[0], fit.parameters(table[-1:]).scale.iloc[0]]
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
