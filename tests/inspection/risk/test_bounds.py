import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from anchornet.theory import risk as bounds
from anchornet.training.guarantees.losses import Absolute, Brier, LogLoss, Threshold, Tolerance, ZeroOne
from anchornet.training.methods.bayes.svi import MeanField

quick = settings(derandomize=True, max_examples=100, deadline=None, database=None)


def inverse(mean, budget):
    return optimize.brentq(lambda p: stats.entropy([mean, 1 - mean], [p, 1 - p]) - budget, mean, 1 - 1e-15, xtol=1e-14)


@quick
@given(st.floats(0, 0.9), st.floats(1e-6, 2))
def test_the_kl_inverse_solves_its_equation(mean, budget):
    assert bounds.kl_inverse(mean, budget) == pytest.approx(inverse(mean, budget), abs=1e-9)


def test_the_kl_inverse_at_its_edges():
    assert bounds.kl_inverse(0.0, 0.1) == pytest.approx(-math.expm1(-0.1))
    assert [bounds.kl_inverse(*pair) for pair in ((1.0, 0.1), (0.2, math.inf), (0.2, math.nan))] == [1, 1, 1]
    assert bounds.kl_inverse(math.nan, 0.1) == 1


def test_the_two_inversions_share_delta():
    empirical = inverse(0.1, math.log(1 / 0.005) / (500 * 20))
    complexity = 3 + math.log(2 * math.sqrt(500) / 0.045)
    expected = (empirical, empirical + math.sqrt(complexity / 998), inverse(empirical, complexity / 500))
    assert bounds.pac_bayes(0.1, 500, 20, 3.0, 0.05) == pytest.approx(expected)


@quick
@given(st.floats(0, 1), st.integers(1, 10**7), st.integers(1, 200), st.floats(0, 1e4), st.floats(1e-9, 0.5))
def test_the_bounds_are_ordered_and_grow_with_the_divergence(mean, rows, passes, kl, delta):
    found = bounds.pac_bayes(mean, rows, passes, kl, delta)
    assert mean <= found.empirical <= found.maurer <= found.mcallester + 1e-12 <= 1 + 1e-12
    assert bounds.pac_bayes(mean, rows, passes, kl + 1, delta).maurer >= found.maurer


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("rows", [5, 60])
def test_the_holdout_bound_covers_every_binomial(rows, binary):
    misses = np.arange(rows + 1)
    upper = np.array([bounds.holdout(count / rows, rows, 0.05, binary=binary) for count in misses])
    risks = np.append(upper[:-1] + 1e-10, np.linspace(0.01, 0.99, 50)).clip(max=1)[:, None]
    worst = (stats.binom.pmf(misses, rows, risks) * (upper < risks)).sum(1).max()
    assert worst <= 0.05
    assert worst > (0.0499 if binary else 0.01)


def test_the_divergence_matches_torch_distributions():
    q, p = (MeanField(*torch.tensor(np.random.default_rng(seed).normal(size=(2, 1, 30)))) for seed in (0, 1))
    normals = [torch.distributions.Normal(item.mean, item.log_sd.exp()) for item in (q, p)]
    assert float(q.divergence(p)) == pytest.approx(float(torch.distributions.kl_divergence(*normals).sum()))


TABLE = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [math.nan] * 3]


@pytest.mark.parametrize(
    ("loss", "forecast", "y", "expected"),
    [
        (ZeroOne(), TABLE, [0, 1, 0], [0, 1, 1]),
        (Threshold("b", 1, 0.25), TABLE, [1, 1, 0], [1, 0, 1]),
        (Brier(), TABLE, [0, 1, 0], [0.07, 0.43, 1]),
        (Absolute("y", 4.0, None), [1, 9, math.nan, -math.inf], [2, 0, 0, 0], [0.25, 1, 1, 1]),
        (Absolute("y", 4.0, [10, 20]), [12, 19], [0, 1], [0.5, 0.25]),
        (Tolerance("y", 1.0, None), [1, 9, math.nan, math.inf], [2, 0, 0, 0], [0, 1, 1, 1]),
        (LogLoss(-1.0, 3.0), [5, -1, -9, -math.inf, math.nan], [0] * 5, [0, 0.5, 1, 1, 1]),
    ],
)
def test_losses_by_hand_with_nan_counted_as_one(loss, forecast, y, expected):
    found = loss(torch.tensor(forecast, dtype=torch.float64), torch.tensor(y, dtype=torch.float64))
    assert found.tolist() == pytest.approx(expected)
