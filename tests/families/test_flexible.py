"""The flexible family: its warp against quadrature, and its fits against known truths."""

import numpy as np
import pandas as pd
import pytest
import torch
from families.cases import Warped, tensor
from fit_cases import QUICK, allow
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import anchornet as an
from anchornet.families.base import Responses
from anchornet.families.flexible import Flexible

RANDOM = np.random.default_rng(0)
SAMPLES = {
    "zeros": RANDOM.lognormal(size=800) * (RANDOM.random(800) < 0.7),
    "ratings": RANDOM.choice([1.0, 2, 3, 4, 5], 800, p=[0.05, 0.1, 0.2, 0.4, 0.25]),
    "an inner heap": np.where(RANDOM.random(800) < 0.3, 40, RANDOM.normal(38, 9, 800)),
    "shares": RANDOM.beta(0.7, 2, 800),
    "losses": -RANDOM.lognormal(size=800),
}
samples = pytest.mark.parametrize("y", SAMPLES.values(), ids=SAMPLES)


def learnt(y, censored=None):
    return Flexible().configured(Flexible().settings_from(Responses(y, np.ones(len(y)), censored)))


def eta_of(family, centre=0.3, sd=0.8):
    return tensor([family.middle + centre * family.width, np.log(sd * family.width)])


def costs(rows, seed=0):
    """A quarter are zero, and the rest have a long tail."""
    random = np.random.default_rng(seed)
    x, g = random.normal(size=rows), random.integers(8, size=rows)
    score = 0.7 * x + 0.1 * (g - 3.5) + 0.7 * random.normal(size=rows)
    return pd.DataFrame({"y": 100 * np.expm1(score + 0.7).clip(0), "x": x, "g": g})


@samples
def test_the_masses_and_the_density_add_up_to_the_cdf(y):
    family = learnt(y)
    eta, (low, high) = eta_of(family), np.quantile(y, [0.02, 0.97]) + np.array([-1e-9, 1e-9])
    grid = np.setdiff1d(np.linspace(low, high, 200_001), family.heaps)
    density = np.where(family.rules_out(grid), 0, family.log_prob(tensor(grid), eta).exp())
    masses = family.log_prob(tensor([heap for heap in family.heaps if low < heap < high]), eta).exp().sum()
    expected = family.cdf(tensor([low, high]), eta).diff().item()
    assert integrate.trapezoid(density, grid) + masses.item() == pytest.approx(expected, abs=1e-4)


@samples
def test_moments_match_quadrature(y):
    family = learnt(y)
    oracle, eta = Warped(family.warp, stats.norm(0.3, 0.8)), eta_of(family)
    assert family.mean(eta).item() == pytest.approx(oracle.mean(), rel=1e-4)
    assert family.variance(eta).item() == pytest.approx(oracle.var(), rel=1e-4)
    etas = eta + tensor(RANDOM.normal(size=(50_000, 2)) * [0.5 * family.width, 0.2])
    assert (family.rough_mean(etas) - family.mean(etas)).abs().max() < 0.005 * y.std()


@samples
def test_information_is_the_variance_of_the_score(y):
    family = learnt(y)
    eta = eta_of(family).expand(20_000, 2).clone().requires_grad_()
    draws = family.quantile(tensor((np.arange(20_000) + 0.5) / 20_000), eta.detach())
    (scores,) = torch.autograd.grad(family.log_prob(draws, eta).sum(), eta)
    units = tensor([family.width, 1]).outer(tensor([family.width, 1]))
    np.testing.assert_allclose(
        family.information(eta[0].detach()) * units, scores.T @ scores / 20_000 * units, atol=0.01
    )


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(st.integers(-20, 400), st.sampled_from([1, 1, 2, 30])),
        min_size=2,
        max_size=50,
        unique_by=lambda pair: pair[0],
    )
)
def test_any_table_gives_a_rising_warp_under_which_its_own_rows_are_possible(tallies):
    y = np.repeat(*np.array(tallies).T) / 4
    family = learnt(y)
    values = family.warp.forward(torch.linspace(-9, 9, 2_000, dtype=torch.float64))
    assert values.diff().min() >= -1e-9 and not family.rules_out(y).any()
    assert values.min() >= 0 or y.min() < 0
    low, high = family.to_latent(tensor(y))
    np.testing.assert_allclose(family.from_latent((low.clamp_min(-1e6) + high.clamp_max(1e6)) / 2), y, atol=1e-6)


def test_on_normal_data_the_warp_is_the_identity_and_its_tails_go_on():
    family, u = learnt(RANDOM.normal(-7, 3, 20_000)), tensor([-13, -7, -1])
    np.testing.assert_allclose(family.from_latent(u), u, atol=0.15)
    assert family.from_latent(tensor(40)) > 20 and family.reach == (-np.inf, np.inf)


def test_censored_rows_shape_the_warp_as_they_do_a_survival_curve():
    lifetime, followed = RANDOM.exponential(size=6_000), RANDOM.exponential(size=6_000)
    family = learnt(np.minimum(lifetime, followed), (lifetime > followed).astype(int))
    found = family.cdf(tensor([0.3, 1, 2]), eta_of(family, 0, 1))
    np.testing.assert_allclose(found, stats.expon.cdf([0.3, 1, 2]), atol=0.025)


@pytest.mark.parametrize("method", QUICK)
@allow("not converged", "longest follow-up")
@pytest.mark.slow
def test_every_method_fits_zeros_with_groups_and_censoring(method, tmp_path):
    train, test = costs(400), costs(1_000, 1)
    train = train.assign(y=train.y.clip(upper=500), seen=train.y < 500)
    options = {"svi": an.SVI(steps=400, draws=20), "erm": an.ERM(members=6, steps=200)}.get(method, QUICK[method])
    an.fit("y ~ x", train, family="flexible", method=options, group="g", event="seen").save(
        tmp_path / "model", keep_rows=True
    )
    predictive = an.load(tmp_path / "model").predict(test)
    assert predictive.interval(0.9)[0].min() == 0
    assert predictive.cdf(0.0).mean() == pytest.approx((test.y == 0).mean(), abs=0.06)
    assert np.corrcoef(predictive.cdf(0.0), test.x)[0, 1] < -0.7
    assert np.mean(np.abs(predictive.pit(test.y.clip(upper=500), test.y < 500) - 0.5) < 0.45) == pytest.approx(
        0.9, abs=0.06
    )


def test_a_long_tail_does_not_inflate_the_mean():
    """Here the rows differ in scale, and with the warp as it was first learnt the mean is far too high."""
    x = RANDOM.normal(size=4_000)
    table = pd.DataFrame({"x": x, "y": RANDOM.pareto(2.5, 4_000) ** np.exp(0.2 * x.clip(-2, 2))})
    fit = an.fit("y ~ x", table, family="flexible", method="linear")
    assert fit.predict(table).mean().mean() == pytest.approx(table.y.mean(), rel=0.04)


def test_parameters_are_in_the_response_units_and_references_say_that_they_are_not():
    table = costs(1_500)
    fit = an.fit("y ~ x", table, family="flexible", method="linear")
    found, predictive = fit.parameters(table[:50]), fit.predict(table[:50])
    np.testing.assert_allclose(found["mean"], predictive.mean(), rtol=0.01, atol=0.5)
    np.testing.assert_allclose(found["scale"], predictive.std(), rtol=0.03, atol=1)
    for shown in (fit.references, fit.components(table[:2]), fit.coefficients, fit.summary(details=True)):
        assert "warped scale" in str(shown)
    assert predictive.log_prob(-1.0).max() == -np.inf
