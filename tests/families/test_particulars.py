import mpmath
import numpy as np
import pytest
import torch
from families.cases import Logistic, make, tensor
from scipy import integrate, stats

import anchornet as an
from anchornet.errors import InputError
from anchornet.families import Family, Parameter, resolve
from anchornet.families.base import Responses


@pytest.mark.parametrize("log_dispersion", [-15.0, -20.0, -40.0, -700.0])
@pytest.mark.parametrize("mean", [1e-12, 0.01, 3.0, 50.0])
def test_negative_binomial_reaches_the_poisson_limit(mean, log_dispersion):
    y = np.arange(60.0)
    found = make("negative_binomial").log_prob(tensor(y), tensor([np.log(mean), log_dispersion]))
    assert found.max() <= 0
    np.testing.assert_allclose(found, stats.poisson.logpmf(y, mean), atol=1e-3)


@pytest.mark.parametrize(("name", "eta"), [("hurdle_poisson", [-30, 0]), ("hurdle_negative_binomial", [-30, -9, 0])])
def test_a_hurdle_over_a_tiny_rate_gives_zeros_and_ones(name, eta):
    family, eta = make(name), tensor(eta)
    np.testing.assert_allclose(family.log_prob(tensor([0, 1]), eta).exp(), [0.5, 0.5])
    np.testing.assert_allclose(family.cdf(tensor([0, 1]), eta), [0.5, 1.0])
    assert (family.mean(eta).item(), family.variance(eta).item()) == pytest.approx((0.5, 0.25))


def test_tails_beyond_underflow_match_high_precision():
    def log_gamma(*arguments):
        return float(mpmath.log(mpmath.gammainc(*arguments, regularized=True)))

    gamma = make("gamma").log_tail(tensor(2000.0), tensor(np.log([3, 3])), True)
    assert gamma.item() == pytest.approx(log_gamma(3, 2000, mpmath.inf), abs=0.01)
    poisson = make("poisson")
    assert poisson.log_tail(tensor(400), tensor([0]), True).item() == pytest.approx(log_gamma(401, 0, 1), abs=0.01)
    lower = poisson.log_tail(tensor(5), tensor([np.log(2000)]), False)
    assert lower.item() == pytest.approx(log_gamma(6, 2000, mpmath.inf), abs=0.01)
    eta = tensor([0, 0]).requires_grad_()
    assert torch.autograd.grad(make("normal").log_tail(tensor(1e8), eta, True), eta)[0][0] == pytest.approx(1e8)


@pytest.mark.parametrize(("name", "eta"), [("normal", [0.3, -1.0]), ("bernoulli", [0.3])])
def test_single_precision(name, eta):
    y = tensor([0, 1])
    found = make(name).log_prob(y.float(), tensor(eta).float())
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, make(name).log_prob(y, tensor(eta)), rtol=1e-5)


@pytest.mark.parametrize("name", ["normal", "lognormal", "normal_mixture"])
def test_absorb_is_the_convolution(name):
    family = make(name)
    eta = torch.linspace(-0.5, 0.5, len(family.parameters), dtype=torch.float64)
    first = torch.eye(len(eta), dtype=torch.float64)[0]
    expected, _ = integrate.quad(
        lambda t: stats.norm.pdf(t, scale=0.7) * family.log_prob(tensor(1.3), eta + t * first).exp().item(), -6, 6
    )
    assert family.log_prob(tensor(1.3), family.absorb(eta, tensor(0.49))).exp().item() == pytest.approx(expected)


def test_a_mixture_cannot_spike_on_ties():
    y = np.r_[np.repeat(np.arange(0, 5, 0.5), 20), 1.000001]
    family = resolve("normal_mixture")
    family = family.configured(family.settings_from(Responses(y, np.ones(len(y)))))
    eta = tensor([0, -50, -50, -50, 0, 0, 0, 0])
    assert family.log_prob(tensor(0), eta).item() == pytest.approx(stats.norm.logpdf(0, scale=0.25))
    assert family.natural(eta)["scale_2"] == 0.25


def test_tweedie_reports_its_dispersion_in_the_users_units():
    family, eta = make("tweedie"), tensor([2.0, 0.3, -0.4])
    mean, dispersion, power = family.natural(eta).values()
    assert family.variance(eta).item() == pytest.approx((dispersion * mean**power).item())


def test_binomial_rows_have_their_own_trials():
    trials = np.array([0, 1, 10, 1000])
    family, eta = resolve("binomial").given(tensor(trials)), torch.zeros(2, 4, 1, dtype=torch.float64)
    np.testing.assert_array_equal(family.quantile(tensor(0.8), eta)[1], stats.binom.ppf(0.8, trials, 0.5))
    assert family.valid(np.array([0, 2, 10, 0.5])).tolist() == [True, False, True, False]
    with pytest.raises(InputError, match="needs trials="):
        resolve("binomial").log_prob(tensor(1), eta)


@pytest.mark.parametrize(
    ("name", "outside"),
    [("gamma", 0), ("lognormal", -1), ("beta", 1), ("poisson", 1.5), ("tweedie", -1), ("bernoulli", 2), ("ordinal", 4)],
)
def test_support(name, outside):
    assert not make(name).valid(np.array([outside], dtype=float)).any()


def test_resolve_names_what_is_wrong():
    assert isinstance(resolve(Logistic), Logistic)
    with pytest.raises(InputError, match="Did you mean 'poisson'"):
        resolve("poison")
    with pytest.raises(InputError, match="must be a name"):
        resolve(3)
    faults = [({"name": None}, "needs a `name`"), ({"name": "normal"}, "built in"), ({"kind": "counts"}, "'count'")]
    for attributes, message in [*faults, ({"parameters": ("mean",)}, "needs `parameters`")]:
        with pytest.raises(InputError, match=message):
            resolve(type("Broken", (Logistic,), attributes))
    with pytest.raises(InputError, match="link of 'mean'"):
        Parameter("mean", "probit")


def test_what_a_family_lacks_is_named():
    family = resolve(type("Bare", (Logistic,), {"cdf": Family.cdf}))
    with pytest.raises(InputError, match=r"'logistic' does not define cdf\(y, eta\)"):
        family.quantile(tensor(0.5), tensor([0, 0]))
    with pytest.raises(InputError, match="cannot be censored"):
        make("categorical").log_tail(tensor(1), tensor([0, 0, 0]), True)
    with pytest.raises(InputError, match="Use 'categorical'"):
        make("bernoulli").settings_from(Responses(np.arange(3.0), np.ones(3), classes=3))


@pytest.mark.parametrize("method", ["linear", an.ERM(members=3, steps=400)])
def test_a_tweedie_s_claims_add_up_over_their_exposure(method):
    random, exposures = np.random.default_rng(0), np.array([0.1, 1, 4])
    years = random.choice(exposures, 2_000)
    data = {"years": years, "x": random.normal(size=2_000), "y": random.gamma(2 * random.poisson(years), 250)}
    p = an.fit("y ~ x", data, family="tweedie", offset="log(years)", method=method).predict(
        {"years": exposures, "x": [0] * 3}
    )
    np.testing.assert_allclose(p.std(), 250 * np.sqrt(6 * exposures), rtol=0.12)
    np.testing.assert_allclose(p.cdf(0), np.exp(-exposures), atol=0.04)


@pytest.mark.parametrize("location", [-1.0, 0.3, 2.0])
def test_a_square_root_has_its_heap_its_moments_and_its_information(location):
    family, eta = resolve("sqrt_normal"), torch.tensor([[location, 0.2]], dtype=torch.float64)
    root = stats.norm(location, np.exp(0.2))
    y = torch.tensor(root.ppf((np.arange(200_000) + 0.5) / 200_000)).clamp_min(0).square()
    assert family.log_prob(0 * y[:1], eta).exp().item() == pytest.approx(root.cdf(0))
    np.testing.assert_allclose([family.mean(eta).item(), family.variance(eta).item()], [y.mean(), y.var()], rtol=3e-3)
    copies = eta.expand(len(y), 2).clone().requires_grad_()
    (scores,) = torch.autograd.grad(family.log_prob(y, copies).sum(), copies)
    np.testing.assert_allclose(family.information(eta)[0], scores.T @ scores / len(y), rtol=3e-3, atol=1e-4)
