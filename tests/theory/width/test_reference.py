"""Constants computed independently to 15 digits, and tables of the bounds at width 10,000."""

import json
from pathlib import Path

import numpy as np
import pytest

import anchornet as an
from anchornet.theory.width import sobolev

CASES = json.loads(Path(__file__).with_name("reference.json").read_text())
SQUARE, CUBE, QUADRATIC = an.Polynomial([0, 0, 1]), an.Polynomial([0, 0, 0, 1]), an.Polynomial([1, 1, 0.5])


def wide(activation, **options):
    return an.Network(**{"width": 10_000, "depth": 1, "activation": activation, "bias_var": 1.0, **options})


def cube(d):
    return an.Box([-1] * d, 1)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_constants(case):
    given = case["inputs"]
    phi = given["activation"]
    net = wide(
        phi if isinstance(phi, str) else an.Polynomial(phi), weight_var=given["sigma_w2"], bias_var=given["sigma_b2"],
        output_weight_var=given["tau_a2"], output_bias_var=given["tau_c2"],
    )  # fmt: skip
    c = an.certify_width(net, given["points"] if "points" in given else an.Box(*zip(*given["box"], strict=True)))
    expected = case["outputs"] | {"A": given["A"], "p": given["p"]}
    for name, value in expected.items():
        np.testing.assert_allclose(c.constants[name], value, rtol=1e-8, atol=1e-11 * (name == "K"), err_msg=name)
    if "C" in expected:
        assert c.published == pytest.approx(expected["C"] / np.sqrt(10_000 * len(given["points"])), rel=1e-8)
    if "C_star" in expected:
        assert c.published == pytest.approx(expected["C_star"] / 100, rel=1e-8)


@pytest.mark.parametrize(
    ("phi", "d", "paper", "b", "box", "mix", "lower"),
    [
        (SQUARE, 1, 16.3, 0.247, 0.249, 0.201, 1.1e-3),
        (SQUARE, 2, 103, 0.417, 0.445, 0.322, 1.1e-3),
        (SQUARE, 3, 484, 0.623, 0.657, 0.456, 1.1e-3),
        (SQUARE, 8, 3.74e5, 2.18, 1.94, 1.35, 1.1e-3),
        (CUBE, 1, 521, 1.95, 1.81, 1.30, 1.5e-2),
        (CUBE, 2, 7.77e3, 3.82, 3.91, 2.28, 1.5e-2),
        (CUBE, 3, 5.78e4, 6.46, 6.71, 3.55, 1.5e-2),
        (CUBE, 8, 2.77e8, 35.0, 30.8, 15.5, 1.5e-2),
        (QUADRATIC, 1, 30.4, 0.180, 0.162, 0.126, 5.4e-4),
        (QUADRATIC, 2, 206, 0.322, 0.285, 0.198, 5.4e-4),
        (QUADRATIC, 3, 968, 0.491, 0.418, 0.278, 5.4e-4),
        (QUADRATIC, 8, 7.48e5, 1.76, 1.20, 0.793, 5.4e-4),
    ],
)
def test_polynomials_on_cubes(phi, d, paper, b, box, mix, lower, second_order):
    c = an.certify_width(wide(phi), cube(d))
    found = [c.published, c.constants["C_b"] / 100, c.constants["C_c"] / 100, c.bound]
    assert found == pytest.approx([paper, b, box, mix], rel=5e-3)
    assert c.lower == pytest.approx(lower, rel=0.05)
    assert c.result == "box bound (arcsine)"


@pytest.mark.slow
@pytest.mark.parametrize(("phi", "d", "expected"), [(SQUARE, 1, 0.078), (CUBE, 1, 0.53), (QUADRATIC, 1, 0.050)])
def test_coupling_on_cubes(phi, d, expected):
    c = an.certify_width(wide(phi), cube(d))
    assert abs(c.coupling - expected) < 3 * c.coupling_error + 0.07 * expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("phi", "n", "paper", "spectral", "coupling", "lower"),
    [
        ("tanh", 50, None, 0.0081, 0.0039, 1.1e-5),
        ("relu", 50, 155, 0.020, 0.010, 1.3e-4),
        ("relu", 200, 2880, 0.020, None, 1.3e-4),
        ("gelu", 50, None, 0.021, 0.011, 1.4e-4),
    ],
)
def test_points_on_a_line(phi, n, paper, spectral, coupling, lower, second_order):
    c = an.certify_width(wide(phi), np.linspace(-1, 1, n))
    assert c.published == (paper and pytest.approx(paper, rel=5e-3))
    assert [c.bound, c.lower] == pytest.approx([spectral, lower], rel=0.05)
    assert (c.result, c.estimate, c.estimate_error) == ("spectral bound", c.bound, 0)
    if coupling:
        assert abs(c.coupling - coupling) < 3 * c.coupling_error + 0.07 * coupling


@pytest.mark.parametrize(
    ("phi", "two_point", "spectral"), [("tanh", 0.12, 0.015), ("relu", 0.20, 0.026), ("gelu", 0.19, 0.027)]
)
def test_random_points_in_eight_inputs(phi, two_point, spectral):
    c = an.certify_width(wide(phi), np.random.default_rng(0).uniform(-1, 1, (50, 8)))
    assert [c.bound, c.estimate] == pytest.approx([two_point, spectral], rel=0.1)
    assert c.result == "two-point bound"
    assert 0 < c.estimate_error < 0.02 * c.estimate


@pytest.mark.parametrize(("phi", "expected"), [("tanh", 0.022), ("gelu", 0.045), ("relu", 0.053)])
@pytest.mark.slow
def test_sobolev_on_an_interval(phi, expected):
    assert an.certify_width(wide(phi), cube(1)).bound == pytest.approx(expected, rel=0.06)


@pytest.mark.parametrize(("phi", "d", "expected"), [("tanh", 2, 0.067), ("gelu", 2, 0.088), ("gelu", 3, 0.19)])
@pytest.mark.slow
def test_sampled_sobolev(phi, d, expected):
    c = an.certify_width(wide(phi), cube(d))
    assert (c.bound is None) == (d == 3)
    sampled = sobolev.sampled(c.network, phi, cube(d), 0, np.random.default_rng(0)).at(10_000).value
    assert [c.estimate, sampled] == pytest.approx([expected] * 2, rel=0.1)


@pytest.mark.parametrize(
    ("phi", "variance", "depth", "expected"),
    [("tanh", 1, 2, 0.027), ("tanh", 1, 10, 0.072), ("relu", 2, 2, 0.12), ("relu", 2, 5, 0.60)],
)
@pytest.mark.slow
def test_depth(phi, variance, depth, expected):
    net = wide(phi, depth=depth, weight_var=variance, output_weight_var=variance)
    c = an.certify_width(net, np.random.default_rng(0).uniform(-1, 1, (50, 8)))
    assert c.estimate == pytest.approx(expected, rel=0.1)
