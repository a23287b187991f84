"""Finite networks against their limits, before and during training."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import anchornet as an
from anchornet.theory.kernels import empirical, initial_parameters, tangent_gram

X = torch.tensor(np.random.default_rng(0).normal(size=(10, 3)))
Y = torch.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2]


def forward(net, parameters, x):
    for index, (layer, (weight, bias)) in enumerate(zip(net.layers(x.shape[1]), parameters, strict=True)):
        x = layer.weight_scale * (net.phi.function(x) if index else x) @ weight + layer.bias_scale * bias
    return x[:, 0]


def train(net, seed, rows, rate, steps):
    """Gradient descent on half the squared error of f - f_init at the first rows. Gives that at all rows."""
    parameters = initial_parameters(net, X.shape[1], seed)
    start = forward(net, parameters, X)
    leaves = [part.requires_grad_() for pair in parameters for part in pair]
    for _ in range(steps):
        loss = (forward(net, parameters, X) - start - Y)[:rows].square().sum() / 2
        for leaf, gradient in zip(leaves, torch.autograd.grad(loss, leaves), strict=True):
            leaf.data -= rate * gradient
    return (forward(net, parameters, X) - start).detach(), [(w.detach(), b.detach()) for w, b in parameters]


def exponent(widths, errors):
    return np.polyfit(np.log(widths), np.log(errors), 1)[0]


@pytest.mark.parametrize(
    "net",
    [
        an.Network(width=[5, 7, 4], activation="tanh", weight_var=1.7, output_bias_var=0.3),
        an.Network(width=6, activation="relu", parametrization="mean_field"),
        an.Network(width=6, activation=an.Polynomial([0, 1, 0.5])),
        an.Network(depth=0),
    ],
)
def test_empirical_ntk_is_the_gram_matrix_of_the_jacobian(monkeypatch, net):
    monkeypatch.setattr(empirical, "STRIP", 1)
    x = torch.tensor(np.random.default_rng(1).normal(size=(70, 3)))
    blocks = torch.func.jacrev(lambda parameters: forward(net, parameters, x))(initial_parameters(net, 3, 4))
    jacobian = torch.cat([part.flatten(1) for pair in blocks for part in pair], 1)
    result = an.empirical_ntk(net, x, seed=4)
    assert torch.equal(result, result.T)
    torch.testing.assert_close(result, jacobian @ jacobian.T)
    torch.testing.assert_close(an.empirical_ntk(net, x, x[:9], seed=4), jacobian @ jacobian[:9].T)


def test_empirical_ntk_refuses_a_network_that_would_not_fit():
    with pytest.raises(an.InputError, match="narrower"):
        an.empirical_ntk(an.Network(width=10**6), X)


@pytest.mark.parametrize("activation", ["relu", "gelu", "tanh"])
def test_empirical_ntk_converges_as_the_root_of_the_width(activation):
    net, widths = an.Network(activation=activation, weight_var=1.5), [16, 64, 256]
    exact, errors = an.ntk(net, X), []
    for width in widths:
        draws = torch.stack([an.empirical_ntk(replace(net, width=width), X, seed=seed) for seed in range(40)])
        errors.append((draws - exact).square().mean().sqrt())
    assert exponent(widths, errors) == pytest.approx(-0.5, abs=0.1)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_samples_have_the_nngp_covariance(activation):
    net, draws = an.Network(width=48, activation=activation, output_bias_var=0.1), 4000
    f, kernel = net.sample(X, draws, seed=0), an.nngp(net, X)
    error = ((torch.outer(kernel.diag(), kernel.diag()) + kernel**2) / draws).sqrt()
    assert ((f.T @ f / draws - kernel).abs() < 4 * error).all()


def test_samples_lose_their_excess_kurtosis_as_one_over_the_width():
    # With one relu layer the output is normal given its variance, whose relative variance is 5 / width.
    for width in (4, 16, 64):
        net = an.Network(width=width, depth=1, activation="relu")
        fourth = net.sample([1.0], 200_000, seed=0) ** 4 / an.nngp(net, [1.0])[0, 0] ** 2
        assert fourth.mean() - 3 == pytest.approx(15 / width, abs=4 * fourth.std() / len(fourth) ** 0.5)


@pytest.mark.slow
def test_gradient_descent_approaches_kernel_regression_as_the_network_widens():
    net, rows, rate, steps = an.Network(depth=1, activation="erf", weight_var=2.0), 6, 0.25, 150
    kernel = an.ntk(net, X, X[:rows])
    unlearnt = torch.matrix_power(torch.eye(rows) - rate * kernel[:rows], steps) @ Y[:rows]
    assert unlearnt.norm() < 0.05 * Y[:rows].norm()
    expected = kernel @ torch.linalg.solve(kernel[:rows], Y[:rows] - unlearnt)
    widths, errors = [32, 256, 2048], []
    for width in widths:
        fits = torch.stack([train(replace(net, width=width), seed, rows, rate, steps)[0] for seed in range(4)])
        errors.append((fits - expected)[:, rows:].square().mean().sqrt())
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.05 * Y.std()
    assert exponent(widths, errors) < -0.35


@pytest.mark.slow
def test_a_mean_field_network_fits_while_its_kernel_keeps_moving():
    def drift(parametrization, width):
        net = an.Network(width=width, depth=1, activation="erf", weight_var=2.0, parametrization=parametrization)
        fit, parameters = train(net, 0, 6, 0.1 * (width if parametrization == "mean_field" else 1), 500)
        assert (fit - Y)[:6].norm() < 0.05 * Y[:6].norm()
        before = an.empirical_ntk(net, X)
        return float((tangent_gram(net, parameters, X) - before).norm() / before.norm())

    narrow, wide = drift("mean_field", 128), drift("mean_field", 2048)
    assert wide > 0.7 * narrow > 0.1
    assert drift("ntk", 2048) < wide / 20
