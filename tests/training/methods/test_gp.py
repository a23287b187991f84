"""The nngp and ntk fits against dense algebra and against trained networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from latent_cases import case, centred, rows
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special

from anchornet.errors import InputError
from anchornet.features.sources import MemorySource
from anchornet.kernels import nngp, ntk
from anchornet.runtime import Runtime
from anchornet.theory.kernels import initial_parameters, tangent_gram
from anchornet.theory.networks import Network
from anchornet.training.methods.latent import NNGP, NTK

NET = Network(activation="relu", weight_var=2.0, bias_var=0.5)
NEW = centred(np.random.default_rng(9).normal(size=(7, 2)))


def wave(n, network=NET, **columns):
    rng = np.random.default_rng(0)
    x = centred(rng.normal(size=(n, 2)))
    return x, case(x, 5 + 3 * np.sin(2 * x[:, 0]) + 0.5 * rng.normal(size=n), network=network, **columns)


def textbook(kernel, x, y, noise):
    """The posterior at NEW, with an intercept of variance 1e5."""
    cross = kernel(NET, NEW, x) + 1e5
    solved = np.linalg.solve(kernel(NET, x) + 1e5 + np.diag(noise), cross.T).T
    return solved @ y, kernel(NET, NEW) + 1e5 - solved @ cross.T


def moments(fitted, new):
    latent = fitted.latent(new)
    return latent.mean[0, :, 0].numpy(), latent.covariance[0, :, 0, 0].numpy()


@pytest.mark.parametrize(("method", "kernel"), [(NNGP, nngp), (NTK, ntk)])
def test_fixed_fit_is_the_textbook_process(method, kernel):
    weight = 1.0 + np.arange(80) % 3
    x, data = wave(80, weight=weight)
    fitted = data.fit(method(noise=0.5, scales=False))
    mean, covariance = textbook(kernel, x, data.standard(), (0.5 / data.problem.unit[0]) ** 2 / weight)
    for one in (fitted, replace(fitted)):
        assert_allclose(moments(one, rows(NEW)), [mean, covariance.diagonal()], atol=1e-4)
    assert fitted.problem.eta(fitted.latent(rows(NEW)).mean, rows(NEW))[0, 0, 1].exp() == pytest.approx(0.5)
    assert_allclose(weight @ fitted.components(data.batch)["additive"].numpy(), 0, atol=1e-6)
    paths = fitted.paths(rows(NEW), 20_000, 0)
    joint = np.cov(paths.mean[..., 0].T) + np.diag(paths.covariance[0, :, 0, 0])
    assert_allclose(joint, covariance, atol=0.05 * covariance.max())
    level = fitted.paths(data.batch, 4000, 0).mean[..., 0].numpy() @ weight / weight.sum()
    assert float(fitted.references().population_sd[0]) == pytest.approx(level.std(), rel=0.05)
    assert "exact" in fitted.findings.notes[0]


def test_iterated_solve_agrees_with_the_textbook_process():
    x, data = wave(80, censored=np.zeros(80, int))
    mean, _ = textbook(nngp, x, data.standard(), np.full(80, (0.5 / data.problem.unit[0]) ** 2))
    fitted = data.fit(NNGP(noise=0.5, scales=False))
    assert_allclose(moments(fitted, rows(NEW))[0], mean, atol=0.01)
    assert fitted.problem.eta(fitted.latent(rows(NEW)).mean, rows(NEW))[0, 0, 1].exp() == pytest.approx(0.5)


def test_classifier_is_the_dense_laplace_approximation():
    x, data = wave(80)
    y = (data.standard() > 0).astype(float)
    data = case(x, y, "bernoulli", network=NET)
    origin, prior, cross = data.problem.origin[0], 4 * nngp(NET, x) + 25, 4 * nngp(NET, NEW, x) + 25
    alpha = optimize.root(lambda alpha: y - special.expit(origin + prior @ alpha) - alpha, np.zeros(80)).x
    p = special.expit(origin + prior @ alpha)
    covariance = 4 * nngp(NET, NEW) + 25 - cross @ np.linalg.solve(prior + np.diag(1 / (p * (1 - p))), cross.T)
    found = moments(data.fit(NNGP(variance=4.0, scales=False)), rows(NEW))
    assert_allclose(found, [cross @ alpha, covariance.diagonal()], rtol=0.01, atol=1e-3)


def test_inducing_points_come_close_to_the_exact_solve():
    _, data = wave(900)
    exact, induced = (data.fit(NNGP(noise=0.5, scales=False, inducing=count)) for count in (None, 150))
    new = rows(np.r_[NEW, [[9.0, -9.0]]])
    (mean, variance), (close, spread) = moments(exact, new), moments(induced, new)
    assert_allclose(close[:-1], mean[:-1], atol=0.02)
    assert_allclose(spread, variance, rtol=0.15)
    assert "150 inducing points" in induced.findings.notes[0]


@pytest.mark.parametrize("inducing", [None, 100])
def test_marginal_likelihood_finds_the_noise_and_the_input_that_matters(inducing):
    x, data = wave(900, None)
    fitted = data.fit(NNGP(inducing=inducing))
    eta = data.problem.eta(fitted.latent(data.batch).mean[0], data.batch).numpy()
    assert np.exp(eta[0, 1]) == pytest.approx(0.5, rel=0.08)
    assert np.std(eta[:, 0] - 3 * np.sin(2 * x[:, 0])) < 0.12
    assert fitted.kernel.scales[1] < 0.1 * fitted.kernel.scales[0]
    assert_allclose(moments(replace(fitted), rows(NEW)), moments(fitted, rows(NEW)), atol=1e-9)


def test_repeated_rows_are_no_proof_of_zero_noise():
    _, data = wave(150, None)
    twice, heavy = data.batch[np.arange(300) % 150], data.batch.weighted(2 * data.batch.weight)
    first, second = (data._replace(batch=batch).fit(NTK()).latent(rows(NEW)).mean for batch in (twice, heavy))
    assert_allclose(first, second, atol=1e-6)
    assert 0.3 < data.problem.eta(first, rows(NEW))[0, 0, 1].exp() < 0.7


@pytest.mark.parametrize(("time", "ridge"), [(3.0, None), (200.0, 0.5), (None, 2.0)])
def test_descent_matches_the_matrix_exponential(time, ridge):
    x, data = wave(60)
    y, matrix = data.standard(), ntk(NET, x) + (ridge or 0) * np.eye(60)
    reached = np.eye(60) - (linalg.expm(-time * matrix / 60) if time else 0)
    mean, variance = moments(data.fit(NTK(time=time, ridge=ridge, noise=0.5, scales=False)), rows(NEW))
    assert_allclose(mean, y.mean() + ntk(NET, NEW, x) @ np.linalg.solve(matrix, reached @ (y - y.mean())), atol=1e-6)
    covariance = textbook(ntk, x, y, np.full(60, (0.5 / data.problem.unit[0]) ** 2))[1]
    assert_allclose(variance, covariance.diagonal(), atol=1e-4)


def trained(net, x, y, rate, steps, seed):
    """f - f_init at x and at NEW after gradient descent, and the relative change of the tangent kernel."""
    points, y = torch.tensor(np.r_[x, NEW]), torch.tensor(y)
    parameters = initial_parameters(net, 2, seed)
    flat = [tensor.requires_grad_() for pair in parameters for tensor in pair]

    def forward():
        h = points
        for index, (layer, (weight, bias)) in enumerate(zip(net.layers(2), parameters, strict=True)):
            h = layer.weight_scale * (net.phi.function(h) if index else h) @ weight + layer.bias_scale * bias
        return h[:, 0]

    start, before = forward().detach(), tangent_gram(net, parameters, points, None).detach()
    for _ in range(steps):
        gradients = torch.autograd.grad(((forward() - start)[: len(y)] - y).square().mean() / 2, flat)
        for tensor, gradient in zip(flat, gradients, strict=True):
            tensor.data -= rate * gradient
    drift = (tangent_gram(net, parameters, points, None).detach() - before).norm() / before.norm()
    return (forward().detach() - start).numpy(), float(drift)


@pytest.mark.slow
def test_trained_networks_approach_the_ntk_fit_as_they_widen():
    net = replace(NET, depth=1)
    x, data = wave(20, net)
    expected = moments(data.fit(NTK(time=20.0, scales=False)), rows(np.r_[x, NEW]))[0]
    errors = [
        np.mean([np.std(trained(wide, x, data.standard(), 0.2, 100, seed)[0] - expected) for seed in range(3)])
        for wide in (replace(net, width=width) for width in (16, 256, 4096))
    ]
    assert errors[0] > 2 * errors[1] > 4 * errors[2]
    assert errors[2] < 0.02


@pytest.mark.slow
def test_a_mean_field_network_fits_while_its_kernel_keeps_moving():
    x, data = wave(20)
    y = data.standard()
    for width in (256, 2048):
        lazy = replace(NET, depth=1, width=width)
        fit, drift = trained(replace(lazy, parametrization="mean_field"), x, y, 0.2 * width, 400, 0)
        assert np.std(fit[:20] - y) < 0.5
        assert drift > 0.3
    assert trained(lazy, x, y, 0.2, 400, 0)[1] < 0.05


@pytest.mark.parametrize("method", [NNGP(), NTK(inducing=200), NNGP(noise=1e-9, scales=False)])
@pytest.mark.parametrize("distinct", [5, 1000])
def test_duplicates_and_dense_points(method, distinct):
    x = centred(np.resize(np.linspace(-1.7, 1.7, distinct), 1000))[:, None]
    data = case(x, np.sin(2 * x[:, 0]), network=Network(activation="erf", depth=1))
    fitted = data.fit(method)
    mean, variance = moments(fitted, data.batch)
    assert_allclose(mean, data.standard(), atol=0.02)
    assert (variance >= 0).all()
    assert method.noise is None or "jitter" in fitted.findings.notes[-1]


def test_refusals():
    x, data = wave(30)
    with pytest.raises(InputError, match="mean_field network has no NNGP"):
        wave(30, Network(parametrization="mean_field"))[1].fit(NNGP())
    for method, message in ((NTK(time=1.0), "squared error only"), (NNGP(noise=1.0), "normal family")):
        with pytest.raises(InputError, match=message):
            case(x, np.arange(30), "poisson").fit(method)
    source = MemorySource(data.batch)
    source.rows = 10**6
    with pytest.raises(InputError, match=r"1,000,000 rows would take 16,000 GB.*inducing="):
        NNGP(inducing=10**6).fit(data.problem, source, 0, Runtime())
    for options in ({"time": -1}, {"variance": 0}, {"inducing": 1.5}, {"scales": "no"}):
        with pytest.raises(InputError, match=next(iter(options))):
            NTK(**options)
