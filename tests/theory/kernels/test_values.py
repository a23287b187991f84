"""The kernels against numbers from elsewhere: neural-tangents, closed forms and adaptive quadrature."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import integrate, special

import anchornet as an
from anchornet.kernels import both
from anchornet.theory.kernels import diagonal, limit, tiles

CASES = json.loads((Path(__file__).with_name("kernels.json")).read_text())["cases"]
expit = special.expit
FUNCTIONS = {
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sigmoid": (expit, lambda z: expit(z) * expit(-z)),
    "softplus": (lambda z: np.logaddexp(0, z), expit),
    "silu": (lambda z: z * expit(z), lambda z: expit(z) * (1 + z * expit(-z))),
}


@pytest.fixture(params=["plain", "tuned"], autouse=True)
def path(request, monkeypatch):
    if request.param == "tuned":
        monkeypatch.setattr(tiles, "SMALL", 0)


def expectations(activation, q1, q2, rho):
    """E[phi(u) phi(v)] and E[phi'(u) phi'(v)], read off a network with one hidden layer."""
    x = math.sqrt(2) * np.array([[q1**0.5, 0], [q2**0.5 * rho, (q2 * (1 - rho**2)) ** 0.5]])
    nngp, ntk = both(an.Network(depth=1, activation=activation, bias_var=0), x)
    return nngp[0, 1], (ntk - nngp)[0, 1] / (rho * math.sqrt(q1 * q2))


def quadrature(f, q1, q2, rho):
    """E[f(u) f(v)]: adaptive in u, and for v given u a trapezoid rule far finer than both f and the normal law."""
    spread = math.sqrt(q2 * (1 - rho**2))
    noise = np.linspace(-9, 9, 100 + int(90 * spread))
    mass = np.exp(-(noise**2) / 2)

    def integrand(z):
        return f(q1**0.5 * z) * (f(q2**0.5 * rho * z + spread * noise) @ mass) * math.exp(-(z**2) / 2)

    points = np.array([-5, 0, 5]) / max(q1, q2, 1) ** 0.5
    total = integrate.quad(integrand, -9, 9, points=points, epsabs=1e-13, epsrel=1e-12, limit=200)[0]
    return total / mass.sum() / math.sqrt(2 * math.pi)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['activation']}-{case['depth']}")
def test_reference_numbers(case):
    net = an.Network(**{name: value for name, value in case.items() if name not in ("x", "nngp", "ntk")})
    x = torch.tensor(case["x"], dtype=torch.float64)
    for kind in ("nngp", "ntk"):
        kernel, expected = getattr(an, kind), np.array(case[kind])
        for result in (kernel(net, case["x"]), kernel(net, x, x), limit(net, x, None, kind)):
            np.testing.assert_allclose(result, expected, atol=1e-8, rtol=0)
        np.testing.assert_allclose(diagonal(net, x, kind), expected.diagonal(), atol=1e-8, rtol=0)
        np.testing.assert_allclose(kernel(net, x.float()), expected, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize("activation", FUNCTIONS)
@pytest.mark.parametrize(
    ("q1", "q2", "rho"),
    [(0.9, 1.0, 0.99), (3.9, 1.0, -0.999), (9, 8, 0.95), (63, 60, 0.8), (400, 30, -0.97), (1e4, 2e4, 0.9999)],
)
def test_named_activations_stay_accurate_at_large_norms(activation, q1, q2, rho):
    for f, value in zip(FUNCTIONS[activation], expectations(activation, q1, q2, rho), strict=True):
        size = math.sqrt(quadrature(f, q1, q1, 1) * quadrature(f, q2, q2, 1))
        assert abs(value - quadrature(f, q1, q2, rho)) < 1e-9 * size


@pytest.mark.parametrize(("q1", "q2", "rho"), [(0.5, 2.0, 0.3), (40.0, 41.0, -0.99)])
def test_custom_activation_has_its_closed_form(q1, q2, rho):
    k, decay = rho * math.sqrt(q1 * q2), math.exp(-(q1 + q2) / 2)
    expected = decay * math.sinh(k), decay * math.cosh(k)
    assert expectations(torch.sin, q1, q2, rho) == pytest.approx(expected, abs=1e-10)


def test_a_series_that_has_not_converged_says_by_how_much():
    with pytest.warns(an.FitWarning, match="has not converged") as caught:
        result = expectations(torch.relu, 1.0, 2.0, 0.9995)
    stated = float(str(caught[0].message).split("off by ")[1].split()[0])
    assert 1e-8 < abs(result[1] - expectations("relu", 1.0, 2.0, 0.9995)[1]) < stated / 2


def test_polynomial_matches_gauss_hermite():
    phi = np.polynomial.Polynomial([0.3, -1.0, 0.5, 0.2, -0.1])
    z, mass = np.polynomial.hermite_e.hermegauss(8)
    u, v = 3**0.5 * z[:, None], 5**0.5 * (0.6 * z[:, None] + 0.8 * z)
    expected = [mass @ (f(u) * f(v)) @ mass / (2 * math.pi) for f in (phi, phi.deriv())]
    assert expectations(an.Polynomial(phi.coef), 3, 5, 0.6) == pytest.approx(expected, rel=1e-12)


def test_depth_zero_is_a_linear_model():
    x = np.random.default_rng(0).normal(size=(5, 3))
    for result in both(an.Network(depth=0, output_weight_var=2, output_bias_var=0.5), x):
        np.testing.assert_allclose(result, 2 * x @ x.T / 3 + 0.5)
