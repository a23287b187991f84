"""What every family must pass. A new one needs only a row in cases.py."""

import json

import numpy as np
import pytest
import torch
from families.cases import CASES, make, tensor
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

from anchornet.errors import InputError
from anchornet.families import FAMILIES
from anchornet.families.base import Responses

LEVELS = tensor([1e-8, 1e-3, 0.11, 0.35, 0.55, 0.77, 0.99, 1 - 1e-8])


def over(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.family.name)


every, ordered = over(CASES), over([case for case in CASES if case.family.kind != "label"])


def test_every_family_has_a_case():
    assert set(FAMILIES) <= {case.family.name for case in CASES}


@every
def test_density_cdf_and_moments_match_the_oracle(case):
    family, eta, oracle = case.family, case.eta, case.oracle
    y = family.quantile(LEVELS, eta)
    assert family.valid(y.numpy()).all()
    np.testing.assert_allclose(family.log_prob(y, eta), case.log_prob(y.numpy()), atol=1e-6)
    around = torch.cat([y, y + 0.5, tensor([-1e3, -1, -0.5, 0, 1.5, 1e3])])
    np.testing.assert_allclose(family.cdf(around, eta), oracle.cdf(around.numpy()), atol=1e-8)
    loose = 1e-9 if family.name in FAMILIES else 0.01
    assert family.mean(eta).item() == pytest.approx(oracle.mean(), rel=loose)
    if family.kind not in ("label", "ordinal"):
        assert family.variance(eta).item() == pytest.approx(oracle.var(), rel=loose)


@every
def test_quantile_is_the_smallest_value_that_reaches_the_level(case):
    y, q = case.family.quantile(LEVELS, case.eta).numpy(), LEVELS.numpy()
    if 1.0 in case.family.heaps:
        np.testing.assert_allclose(case.oracle.cdf(y), np.where(q > 0.96, 1, np.maximum(q, 0.16)), rtol=1e-6)
    elif case.family.kind in ("continuous", "mixed"):
        np.testing.assert_allclose(case.oracle.cdf(y), np.maximum(q, getattr(case.oracle, "zero", 0)), rtol=1e-6)
        assert case.oracle.sf(y)[-1] == pytest.approx(1e-8, rel=1e-4)
    else:
        assert (case.oracle.cdf(y) >= q).all() and (case.oracle.cdf(y - 1) < q).all()


@ordered
def test_tails_match_the_oracle_far_out(case):
    family, eta = case.family, case.eta
    y = family.quantile(LEVELS, eta)
    further = torch.stack([y[0] / 100, y[0] - (y[3] - y[0]), y[-1] + (y[-1] - y[3])])
    y = torch.cat([y, further[family.valid(further.numpy())]])
    for upper, tail in ((True, case.oracle.sf), (False, case.oracle.cdf)):
        with np.errstate(divide="ignore"):
            np.testing.assert_allclose(family.log_tail(y, eta, upper), np.log(tail(y.numpy())), atol=1e-5)


@every
def test_samples_follow_the_oracle(case):
    y = case.sample(20_000).numpy()
    points = case.family.quantile(LEVELS, case.eta).numpy()
    assert case.family.valid(y).all()
    np.testing.assert_allclose((y[:, None] <= points).mean(0), case.oracle.cdf(points), atol=0.013)


@ordered
def test_gradients_match_differences_with_censoring(case):
    y = case.family.quantile(tensor([0.35, 0.55, 0.9, 0.9, 0.35, 0.55]), case.eta)
    censored, eta = torch.tensor([0, 1, -1, 0, -1, 1]), case.eta.expand(6, -1).clone().requires_grad_()
    terms = case.family.log_likelihood(y, eta, censored).detach().numpy()
    assert terms[1] == pytest.approx(np.log(case.oracle.sf(y.numpy())[1]))
    assert terms[2] == pytest.approx(np.log(case.oracle.cdf(y.numpy())[2]))
    assert torch.autograd.gradcheck(lambda eta: case.family.log_likelihood(y, eta, censored).sum(), eta, eps=1e-4)


@every
def test_information_is_the_variance_of_the_score(case):
    # Stratified draws, weighted towards the tails.
    z = torch.linspace(-5.5, 5.5, 2001, dtype=torch.float64)
    y = case.family.quantile(torch.special.ndtr(z), case.eta)
    eta = case.eta.expand(len(y), -1).clone().requires_grad_()
    (scores,) = torch.autograd.grad(case.family.log_prob(y, eta).sum(), eta)
    expected = scores.T @ (scores * (-0.5 * z**2).softmax(0)[:, None])
    with torch.no_grad():
        found = case.family.information(case.eta.expand(2, 3, -1))
    assert found.shape == (2, 3, *expected.shape)
    size = expected.diag().sqrt()
    np.testing.assert_allclose(found[1, 2] / size.outer(size), expected / size.outer(size), atol=0.05)


@every
def test_known_parameters_are_recovered_from_the_start(case):
    y, rows = case.sample(1500, seed=1), 1500
    origin, unit = case.family.start(y.numpy(), np.ones(rows), np.zeros(rows))

    def loss(z):
        z = tensor(z).requires_grad_()
        value = -case.family.log_prob(y, tensor(origin) + tensor(unit) * z).mean()
        return value.item(), torch.autograd.grad(value, z)[0].numpy()

    best = optimize.minimize(loss, np.zeros(len(origin)), jac=True, method="L-BFGS-B")
    gain = rows * (-case.family.log_prob(y, case.eta).mean().item() - best.fun)
    assert -0.01 < gain < 12  # Twice the gain is chi-squared.
    error = tensor(origin + unit * best.x) - case.eta
    assert (error.abs() < 4 * (rows * case.family.information(case.eta)).inverse().diag().sqrt()).all()


@every
def test_members_rows_and_no_rows_broadcast(case):
    family, size = case.family, len(case.eta)
    for rows in (0, 1, 3):
        eta, y = case.eta.expand(2, rows, size), case.sample(rows)
        results = [family.log_prob(y, eta), family.cdf(y, eta), family.mean(eta), family.variance(eta)]
        results += [family.quantile(tensor(0.3), eta), family.sample(eta, np.random.default_rng(0))]
        results += [*family.natural(eta).values(), family.information(eta)[..., 0, 0]]
        assert {tuple(result.shape) for result in results} == {(2, rows)}
    assert list(family.natural(case.eta)) == [parameter.name for parameter in family.parameters]


@every
@settings(max_examples=3, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0, 1000), reach=st.sampled_from([25.0, 8.0]))
def test_wild_parameters_give_finite_values_and_gradients(case, seed, reach):
    family, rng = case.family, np.random.default_rng(seed)
    y = case.sample(200, seed)
    eta = (case.eta + tensor(rng.uniform(-reach, reach, (200, len(case.eta))))).requires_grad_()
    values = family.log_prob(y, eta)
    assert values.isfinite().all() and torch.autograd.grad(values.sum(), eta)[0].isfinite().all()
    assert family.kind in ("continuous", "mixed") or values.max() <= 0
    cdf = family.cdf(y, eta.detach())
    assert ((cdf >= 0) & (cdf <= 1 + 1e-12)).all()
    information = family.information(eta.detach()[:20])
    assert information.isfinite().all() and (information.diagonal(0, -2, -1) >= 0).all()


@ordered
def test_a_censored_row_far_from_the_fit_still_pulls_on_it(case):
    family, y = case.family, case.family.quantile(tensor([0.55]), case.eta)
    for upper in (True, False):
        eta = case.eta.clone()
        eta[0] += (300.0 if family.parameters[0].link == "identity" else 9.0) * (-1 if upper else 1)
        value = family.log_tail(y, eta.requires_grad_(), upper)
        (slope,) = torch.autograd.grad(value.sum(), eta)
        assert value.isfinite() and slope.isfinite().all()
        assert slope[0] > 0 if upper else slope[0] <= 0


@pytest.mark.parametrize(("factor", "shift"), [(1e9, 0), (1e-9, 0), (1, 1e9)])
@over([case for case in CASES if case.family.kind in ("continuous", "mixed") and case.family.bounds[1] > 1])
def test_start_follows_the_units(case, factor, shift):
    shift *= bool(case.family.valid(np.array([-1.0]))[0])
    y, ones = case.sample(300).numpy(), np.ones(300)

    def moved(y):
        family = case.family.configured(case.family.settings_from(Responses(y, np.ones(len(y)))))
        origin, unit = family.start(y, ones, 0 * ones)
        eta = tensor(origin + 0.3 * unit)
        return family.cdf(tensor(y), eta), family.log_prob(tensor(y), eta), family.quantile(tensor(0.9), eta).item()

    (cdf, density, quantile), (new_cdf, new_density, new_quantile) = moved(y), moved(y * factor + shift)
    np.testing.assert_allclose(new_cdf, cdf, atol=1e-5)
    np.testing.assert_allclose(new_density.numpy() + np.log(factor) * (y != 0), density, atol=1e-4)
    assert (new_quantile - shift) / factor == pytest.approx(quantile, rel=1e-5)


@every
def test_start_takes_weights_offsets_and_ties(case):
    family, y = case.family, case.sample(200).numpy()
    weights, none = np.tile([2.0, 0.0], 100), np.zeros(200)
    origin, _ = family.start(y, weights, none)
    np.testing.assert_allclose(origin, family.start(y[::2].repeat(2), none + 1, none)[0], atol=1e-9)
    origin[0] -= 3
    np.testing.assert_allclose(family.start(y, weights, none + 3)[0], origin, atol=1e-9)
    for tied in (np.where(np.arange(200) < 199, y.min(), y.max()), none + y.min()):
        origin, unit = family.start(tied, none + 1, none)
        assert (unit > 0).all() and family.log_prob(tensor(tied), tensor(origin)).isfinite().all()


@pytest.mark.parametrize("name", FAMILIES)
def test_settings_are_json_and_checked(name):
    family = make(name)
    chosen = family.settings_from(Responses(np.array([0.0, 1.0]), np.ones(2)))
    assert family.configured(json.loads(json.dumps(chosen))).parameters
    damaged = [{key: value} for key in chosen for value in (-1, float("nan"), "2", None, True, 10**400)]
    for bad in [None, {**chosen, "other": 1}, *damaged]:
        with pytest.raises(InputError):
            family.configured(bad)
