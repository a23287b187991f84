"""The copula's likelihood and conditionals, against SciPy's multivariate normal."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from anchornet.model.joint.copula import Scores, conditional, correlations, log_density

ANGLES = torch.tensor([[0.9, -0.5, 0.7]], dtype=torch.float64)
MATRIX = correlations(ANGLES)[0].numpy()
NONE = 1e-300  # strays


def scores(low, high):
    return Scores(*(torch.tensor([own], dtype=torch.float64) for own in (low, high)))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.floats(-9, 9), min_size=10, max_size=10))
def test_any_angles_give_correlations(angles):
    matrix = correlations(torch.tensor(angles, dtype=torch.float64))
    assert torch.allclose(matrix.diagonal(), torch.ones(5).double()) and torch.linalg.eigvalsh(matrix).min() > -1e-12


def test_points_and_missing_responses():
    z = np.array([0.3, -1.2, 2.0])
    expected = stats.multivariate_normal(cov=MATRIX).logpdf(z) - stats.norm.logpdf(z).sum()
    assert log_density(ANGLES, scores(z.tolist(), z.tolist()), NONE).item() == pytest.approx(expected, abs=1e-6)
    pair = stats.multivariate_normal(cov=MATRIX[::2, ::2]).logpdf(z[::2]) - stats.norm.logpdf(z[::2]).sum()
    assert log_density(ANGLES, scores(*[[0.3, np.nan, 2.0]] * 2), NONE).item() == pytest.approx(pair, abs=1e-6)


@pytest.mark.parametrize(("low", "high"), [([-8, 0.2, -1], [0.5, 1.0, 8]), ([1.5, 1.0, -8], [8, 2.0, -0.5])])
def test_ranges(low, high):
    mass = stats.multivariate_normal(cov=MATRIX, seed=0).cdf(high, lower_limit=low)
    expected = np.log(mass / (stats.norm.cdf(high) - stats.norm.cdf(low)).prod())
    assert log_density(ANGLES, scores(low, high), NONE).item() == pytest.approx(expected, abs=0.003)


def test_a_range_beside_a_point_is_exact_and_a_stray_row_costs_little():
    rho = MATRIX[0, 1]
    mass = np.diff(stats.norm.cdf([0.2, 0.9], rho * 1.5, np.sqrt(1 - rho**2))) / np.diff(stats.norm.cdf([0.2, 0.9]))
    assert_allclose(log_density(ANGLES, scores([0.2, 1.5, np.nan], [0.9, 1.5, np.nan]), NONE), np.log(mass), atol=1e-6)
    assert log_density(4 * ANGLES, scores(*[[7.0, -7.0, 0.0]] * 2), 0.01).item() == pytest.approx(np.log(0.01))


def test_a_conditional_has_the_moments_of_rejection_sampling():
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(3), MATRIX, 400_000)
    kept = draws[(draws[:, 1] > 0.5) & (draws[:, 2] < 0), 0]
    shares, means, sds = conditional(ANGLES, scores([5.0, 0.5, -8], [5.0, 8, 0.0]), NONE, 0)[:, 0].numpy()
    assert_allclose([shares @ means, shares @ (means**2 + sds**2)], [kept.mean(), np.mean(kept**2)], atol=0.015)
