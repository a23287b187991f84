"""The quick ways to quantiles and the CRPS, against the plain ones."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from simulations import response_for

from anchornet.families import FAMILIES, Family, resolve, tweedie
from anchornet.families.base import Responses
from anchornet.model.distribution import tabulated
from anchornet.model.distribution.mixture import Mixture

ROWS = 12
NUMERIC = [name for name, kind in FAMILIES.items() if kind.kind not in ("label", "ordinal")]


def mixture(name, seed, sd):
    """About a fit without columns, with rows that differ much and nodes that differ by `sd`."""
    random, y = np.random.default_rng(seed), response_for(name, np.linspace(-1, 1, 200)).astype(float)
    family = resolve(name).configured(resolve(name).settings_from(Responses(y, np.ones(len(y)))))
    origin, unit = family.given(torch.full((200,), 9.0).double()).start(y, np.ones(200), np.zeros(200))
    eta = origin + unit * (0.6 * random.normal(size=(ROWS, len(unit))) + sd * random.normal(size=(7, ROWS, len(unit))))
    trials = torch.tensor(random.integers(9, 60, ROWS)).double()
    return Mixture.of(family.given(trials), torch.tensor(random.dirichlet([3] * 7)), torch.tensor(eta)), y[::17]


@pytest.mark.parametrize("name", NUMERIC)
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1_000), sd=st.sampled_from([0.05, 0.3]))
def test_they_agree(name, seed, sd):
    quick, y = mixture(name, seed, sd)
    plain, levels = Mixture(quick.family, quick.weights, quick.eta), np.tile([0.05, 0.5, 0.95], (ROWS, 1))
    np.testing.assert_allclose(quick.crps(y), plain.integrated_crps(y), rtol=2e-3 if name == "normal_mixture" else 1e-3)
    for found, level in zip(quick.quantiles(levels).T, levels[0], strict=True):
        assert (plain.cdf(found) >= level - 1e-6).all() and (plain.cdf_below(found) <= level + 1e-6).all()


@pytest.mark.parametrize("name", [name for name in NUMERIC if FAMILIES[name].kind != "count"])
def test_the_table_serves_most_rows(name):
    assert np.isfinite(tabulated.crps(*mixture(name, 0, 0.05))).mean() > 0.8


@pytest.mark.parametrize("scale", [1.0, 2.9, 4.0, 6.0])
def test_the_crps_of_a_very_wide_lognormal_is_its_closed_form(scale):
    """Baran and Lerch (2015)."""
    y, eta = np.array([0.2, 30.0]), torch.tensor([[[0.0, np.log(scale)]] * 2])
    z, mean = np.log(y) / scale, np.exp(scale**2 / 2)
    exact = y * (2 * stats.norm.cdf(z) - 1) - 2 * mean * (stats.norm.cdf(z - scale) - stats.norm.sf(scale / 2**0.5))
    np.testing.assert_allclose(Mixture(resolve("lognormal"), torch.ones(1).double(), eta).crps(y), exact, rtol=1e-3)


@pytest.mark.parametrize("mean", [0.01, 30.0, 4_000.0])
def test_the_walk_is_the_sum_over_counts(mean):
    eta, counts, y = torch.tensor([[[np.log(mean), -3.0]]]), np.arange(20_000), np.array([mean * 1.3])
    law, found = (
        stats.nbinom(np.exp(3), 1 / (1 + mean * np.exp(-3))),
        Mixture(resolve("negative_binomial"), torch.ones(1).double(), eta.double()),
    )
    cdf = law.cdf(counts)
    expected = (cdf**2 + (counts + 1 - y).clip(0, 1) * (1 - 2 * cdf)).sum()
    np.testing.assert_allclose(
        found._walked(np.array([[0.2, 0.99]]), y)[0], [*law.ppf([0.2, 0.99]), expected], rtol=1e-5
    )


def test_tweedies_loops_match_its_series():
    random = torch.Generator().manual_seed(0)
    log_x, log_count, log_shape = torch.randn(3, 2_000, generator=random).double() * torch.tensor([[2.0], [1.5], [1.0]])
    shape = log_shape.exp().clamp(0.06, 19).requires_grad_()
    log_z = (log_count + shape.detach() * log_x).requires_grad_()
    quick, plain = tweedie._Series.apply(log_z, shape), tweedie._series(log_z, shape)
    torch.testing.assert_close(quick, plain, rtol=1e-9, atol=1e-7)
    torch.testing.assert_close(
        *(torch.autograd.grad(own.sum(), (log_z, shape)) for own in (quick, plain)), rtol=1e-5, atol=1e-5
    )
    family, y = tweedie.Tweedie(), log_x.exp()
    eta = torch.stack([log_count / 2, log_shape, log_x.flip(0) / 2], 1)
    log_count, shape, log_scale = family._compound(eta)
    above = y > family.mean(eta)
    expected = tweedie._tails(log_x - log_scale, log_count, shape, above)
    torch.testing.assert_close(family.survival(y, eta)[above], expected[above], rtol=1e-6, atol=1e-30)
    found, exact = family.information(eta[:200]), Family.information(family, eta[:200])
    sizes = exact.diagonal(0, -2, -1).sqrt()
    assert ((found - exact) / sizes[..., None] / sizes[:, None])[
        :, 1:, 1:
    ].abs().max() < 0.12  # it only sets step lengths and a Laplace sd
