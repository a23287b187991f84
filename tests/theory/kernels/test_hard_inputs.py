import numpy as np
import pytest
import torch

import anchornet as an
from anchornet.theory.kernels import diagonal, limit, tiles
from anchornet.theory.networks import ACTIVATIONS

# A zero row, a row twice, its negative, a multiple of it, and another.
X = [[0.0, 0.0, 0.0], [0.3, -1.1, 0.7], [0.3, -1.1, 0.7], [-0.3, 1.1, -0.7], [0.9, -3.3, 2.1], [1.0, 0.2, -0.4]]
KERNELS = [an.nngp, an.ntk, an.empirical_ntk]


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("kernel", [an.nngp, an.ntk])
@pytest.mark.parametrize(
    "options",
    [{"bias_var": 0}, {"depth": 50, "weight_var": 2}, {"weight_var": 256}],
    ids=["no bias", "deep", "large weights"],
)
def test_degenerate_rows(monkeypatch, activation, kernel, options):
    net = an.Network(activation=activation, **options)
    x = torch.tensor(X, dtype=torch.float64, requires_grad=True)
    expected = kernel(net, x)
    assert torch.autograd.grad(expected.sum(), x)[0].isfinite().all()
    monkeypatch.setattr(tiles, "SMALL", 0)
    for result in (expected.detach().numpy(), kernel(net, X)):
        size = result.max()
        assert np.isfinite(result).all() and (result == result.T).all()
        assert np.linalg.eigvalsh(result)[0] > -1e-9 * size
        np.testing.assert_allclose(result, expected.detach(), rtol=0, atol=1e-8 * size)
        np.testing.assert_allclose(result[1], result[2], rtol=0, atol=1e-9 * size)


@pytest.mark.parametrize("activation", ["relu", "erf", "gelu", "tanh", "softplus"])
def test_a_huge_value_leaves_other_rows_alone(monkeypatch, activation):
    monkeypatch.setattr(tiles, "SMALL", 0)
    net = an.Network(activation=activation)
    result = an.ntk(net, [*X, [1e12, 0.0, 0.0]])
    assert np.isfinite(result).all()
    np.testing.assert_allclose(result[:-1, :-1], an.ntk(net, X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("activation", ["leaky_relu", "erf", "gelu", "tanh", an.Polynomial([0, 1, 0.3]), torch.sin])
@pytest.mark.parametrize("kind", ["nngp", "ntk"])
def test_gradients_match_finite_differences(activation, kind):
    net = an.Network(activation=activation)
    values = (np.random.default_rng(0).normal(size=(3, 2)), 2.5, 0.2)
    inputs = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in values]

    def kernels(x, weight, bias):
        variances = {"weight_var": weight, "bias_var": bias}
        return limit(net, x, None, kind, **variances), diagonal(net, x, kind, **variances)

    assert torch.autograd.gradcheck(kernels, inputs, atol=1e-6, fast_mode=True)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(("n", "m"), [(0, 0), (0, 3), (3, 0), (1, 1), (1, 300)])
def test_shapes(kernel, activation, n, m):
    net = an.Network(width=8, activation=activation)
    assert kernel(net, np.ones((n, 2)), np.ones((m, 2))).shape == (n, m)
    assert kernel(net, np.ones((m, 2))).shape == (m, m)
    assert kernel(net, torch.ones(n, 2, requires_grad=True)).shape == (n, n)


@pytest.mark.parametrize("kernel", KERNELS)
def test_answers_have_the_type_of_the_question(kernel):
    net = an.Network(width=8)
    assert kernel(net, [1, 2]).dtype == np.float64
    assert kernel(net, np.ones((2, 1), np.float32)).dtype == np.float32
    assert kernel(net, torch.ones(2, 1)).dtype == torch.float32
    assert kernel(net, np.ones((2, 1)), torch.ones(2, 1)).dtype == torch.float64
    assert kernel(net, np.ones((2, 1)), torch.ones(2, 1, requires_grad=True)).requires_grad


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros(10**6),), r"8,000 GB.*inducing points"),
        (([[1.0], [np.nan]],), "x1 has a missing or infinite value in row 2"),
        ((np.ones((2, 3)), np.ones((2, 4))), "3 inputs a row, but x2 has 4"),
        ((np.ones((2, 2, 2)),), "shape"),
        ((["a", "b"],), "of numbers only"),
    ],
)
def test_bad_rows_are_refused(kernel, arguments, message):
    with pytest.raises(an.InputError, match=message):
        kernel(an.Network(), *arguments)


@pytest.mark.parametrize(
    ("net", "message"),
    [
        ("relu", "must be an an.Network"),
        (an.Network(parametrization="mean_field"), "features move in training"),
        (an.Network(activation="relu", depth=200, weight_var=256), "not finite in float64 at row 1 of x1"),
        (an.Network(activation=torch.log), "not finite"),
        (an.Network(activation=torch.sum), "same shape"),
        (an.Network(activation=lambda z: (z > 0).double()), "differentiate"),
    ],
)
def test_networks_without_a_kernel_are_explained(net, message):
    with pytest.raises(an.InputError, match=message):
        an.ntk(net, X)
