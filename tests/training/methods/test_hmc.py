import numpy as np
import pytest
import torch
from bayes_cases import NOISE, KnownScale, fitted, frame, grouped, linear_kernel, posterior, standardised
from fit_cases import allow
from scipy import stats
from statsmodels import api as sm

import anchornet as an
from anchornet.training.methods.bayes.diagnostics import leave_one_out


def sampled(x, y, network, **options):
    return an.fit("y ~ .", frame(x, y), family=KnownScale(), method=an.HMC(**options), network=network)


@pytest.fixture(scope="module")
def conjugate():
    random = np.random.default_rng(0)
    x = standardised(random.normal(size=(25, 3)) + random.normal(size=(25, 1)))
    y = 1 + x @ [1.0, -0.5, 0.0] + NOISE * random.normal(size=25)
    return x, y, sampled(x, y, an.Network(depth=0), chains=32, warmup=60, draws=100)


def test_it_matches_the_conjugate_posterior(conjugate):
    x, y, fit = conjugate
    (mean, sd), (exact_mean, exact_sd) = fitted(fit, frame(x, y)), posterior(linear_kernel(x), y)
    assert np.abs((mean - exact_mean) / exact_sd).max() < 0.08
    assert sd == pytest.approx(exact_sd, rel=0.06)
    assert not any("not converged" in note for note in fit.notes)


def test_psis_matches_exact_leave_one_out(conjugate):
    x, y, fit = conjugate
    precision = np.linalg.inv(linear_kernel(x) + NOISE**2 * np.eye(len(y)))
    variance = 1 / np.diag(precision)
    exact = -stats.norm.logpdf(variance * (precision @ y), scale=np.sqrt(variance)).mean()
    assert fit.diagnostics["loo_nll"] == pytest.approx(exact, abs=0.02)
    assert -fit.predict(frame(x, y)).log_prob(y).mean() < exact - 0.06


@allow("only .* rows", "chains have not converged")
@pytest.mark.slow
def test_it_matches_pyro_on_a_small_network():
    pyro = pytest.importorskip("pyro")
    x = standardised(np.linspace(-1, 1, 8)[:, None])
    y = np.sin(2 * x[:, 0])

    def function(u):
        hidden = torch.tanh(2**0.5 * u[..., None, 1:4] * torch.tensor(x) + u[..., None, 4:7])
        return 3 * u[..., :1] + (hidden * u[..., None, 7:]).sum(-1) / 3**0.5

    def potential(point):
        return ((function(point["u"]) - torch.tensor(y)).square().sum() / NOISE**2 + point["u"].square().sum()) / 2

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        start = {"u": torch.full((10,), 0.1, dtype=torch.float64)}
        kernel = pyro.infer.NUTS(potential_fn=potential, max_tree_depth=4)
        chain = pyro.infer.MCMC(kernel, 400, 60, start, disable_progbar=True)
        chain.run()
    theirs = function(chain.get_samples()["u"]).numpy()
    network = an.Network(width=3, depth=1, activation="tanh", weight_var=2.0, bias_var=1.0)
    mean, sd = fitted(sampled(x, y, network, chains=32, warmup=50, draws=50), frame(x, y))
    assert np.abs((mean - theirs.mean(0)) / sd).max() < 0.25
    assert sd == pytest.approx(theirs.std(0), rel=0.15)


@allow("only .* rows", "chains have not converged")
@pytest.mark.slow
def test_it_approaches_the_gaussian_process_as_the_network_widens():
    x = standardised(np.linspace(-1, 1, 8)[:, None])
    y, gaps = np.sin(2 * x[:, 0]), []
    for width in (1, 3, 64):
        network = an.Network(width=width, depth=1, activation="tanh", weight_var=4.0, bias_var=1.0)
        exact_mean, exact_sd = posterior(9 + an.nngp(network, x), y)
        mean, sd = fitted(sampled(x, y, network, chains=48, warmup=50, draws=50, max_steps=24), frame(x, y))
        gaps.append(np.sqrt(np.mean(((mean - exact_mean) ** 2 + (sd - exact_sd) ** 2) / exact_sd**2)))
    assert gaps[0] > 1.3 * gaps[1] > 1.3**2 * gaps[2]
    assert gaps[2] < 0.06


def test_chains_that_have_not_mixed_warn(conjugate):
    x, y, _ = conjugate
    with pytest.warns(an.FitWarning, match="have not converged.*raise warmup"):
        fit = sampled(x, y, None, chains=4, warmup=0, draws=8, max_steps=1)
    assert fit.diagnostics["rhat"] > 1.05


@allow("chains have not converged")
def test_more_chains_leave_the_first_ones_as_they_were(conjugate):
    x, y, _ = conjugate
    few, many = (sampled(x, y, an.Network(depth=0), chains=count, warmup=10, draws=8) for count in (2, 3))
    weights = [fit._model.predictor.networks.weights[:16] for fit in (few, many)]
    torch.testing.assert_close(*weights, rtol=0, atol=1e-2)


@allow("chains have not converged")
@pytest.mark.slow
def test_it_recovers_the_references_of_groups():
    data, truth = grouped()
    method, network = an.HMC(warmup=50, draws=30, max_steps=32), an.Network(width=4, depth=1)
    options = {"group": "g", "constant": ["scale"], "components": ["additive"]}
    references = an.fit("y ~ x", data, method=method, network=network, **options).references
    errors = references["mean"].iloc[2:] - truth
    assert np.sqrt(np.mean(errors**2)) < 0.4
    assert references["mean_sd"].iloc[2:].mean() == pytest.approx(15**-0.5, rel=0.25)
    assert references["mean"].iloc[1] == pytest.approx(truth.std(), rel=0.35)


@pytest.mark.parametrize("prior", ["flat", "hierarchical"])
@pytest.mark.slow
def test_the_linear_method_by_sampling_matches_a_glm(prior, tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2)) * [1, 10]
    data = frame(x, random.poisson(np.exp(1 + x @ [0.5, -0.03])))
    an.fit("y ~ .", data, family="poisson", method=an.Linear(sampler="hmc", prior=prior)).save(tmp_path / "model")
    fit = an.load(tmp_path / "model")
    glm = sm.GLM(data["y"].to_numpy(), sm.add_constant(x), sm.families.Poisson()).fit()
    slopes = fit.coefficients.iloc[1:]
    assert np.abs((slopes["estimate"] - glm.params[1:]) / glm.bse[1:]).max() < 0.3
    assert slopes["sd"].to_numpy() == pytest.approx(glm.bse[1:], rel=0.12)
    assert not any("not converged" in note for note in fit.notes)


def test_tied_draws_still_give_a_leave_one_out_score():
    log_likelihood = np.vstack([np.full(80, -1.0), np.repeat([-1.0, -2.0], 40), -np.linspace(1, 2, 80)])
    loo, pareto = leave_one_out(log_likelihood, np.ones(3))
    np.testing.assert_allclose(loo, -np.log(np.exp(-log_likelihood).mean(1)), atol=0.01)
    assert np.isfinite(pareto).all()
