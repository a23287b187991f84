"""The figures stay in order on random problems, and agree with networks that are really drawn."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import anchornet as an

eighths = st.integers(-16, 16).map(lambda k: k / 8)
variances = st.sampled_from([0.25, 1.0, 2.0])
polynomials = st.lists(eighths, min_size=1, max_size=4).map(an.Polynomial)
names = st.sampled_from(["relu", "leaky_relu", "tanh", "erf", "gelu", "sigmoid", "softplus", "silu"])
points = st.integers(1, 4).flatmap(lambda d: st.lists(st.tuples(*[eighths] * d), min_size=1, max_size=6))
boxes = st.lists(st.tuples(eighths, variances), min_size=1, max_size=2).map(
    lambda sides: an.Box([low for low, _ in sides], [low + side for low, side in sides])
)
balls = st.builds(an.Ball, st.lists(eighths, min_size=1, max_size=2), variances)


def quick(examples):
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None)


def networks(activations, depth=1):
    return st.builds(
        an.Network, width=st.sampled_from([1, 7, 60]), depth=st.just(depth), activation=activations,
        weight_var=variances, bias_var=st.sampled_from([0.0, 0.1, 1.0]), output_weight_var=variances,
        output_bias_var=st.sampled_from([0.0, 0.5]),
    )  # fmt: skip


def assert_in_order(c):
    rounding = 1e-5 * c.size
    # Heavy tails make a mean of squares fall short more often than its standard error suggests.
    assert (c.lower or 0) <= 1.5 * c.coupling + 4 * c.coupling_error + rounding
    assert c.coupling - 4 * c.coupling_error <= c.estimate + 4 * c.estimate_error + rounding
    assert (c.lower or 0) <= c.estimate <= c.bound
    assert c.published is None or c.bound <= c.published * (1 + 1e-12)


@quick(40)
@given(networks(polynomials), points)
def test_order_for_polynomials_on_points(net, x):
    assert_in_order(an.certify_width(net, x))


@quick(12)
@given(networks(polynomials), boxes | balls)
def test_order_for_polynomials_on_sets(net, region):
    c = an.certify_width(net, region)
    assert c.published is not None
    assert_in_order(c)


@quick(20)
@given(networks(names) | networks(names, depth=3), points)
def test_order_for_named_activations(net, x):
    assert_in_order(an.certify_width(net, x))


@pytest.mark.parametrize(("phi", "bias"), [("leaky_relu", 0.0), ("erf", 0.1)])
def test_order_on_an_interval(phi, bias):
    assert_in_order(an.certify_width(an.Network(width=100, depth=1, activation=phi, bias_var=bias), an.Box(-0.5, 1)))


@quick(15)
@given(networks(polynomials), boxes)
def test_largest_variance_is_that_of_a_fine_grid(net, box):
    x = box.lower + box.sides * np.random.default_rng(0).beta(0.3, 0.3, (4000, box.inputs))
    largest = max(an.nngp(net, block).diagonal().max() for block in np.split(x, 20))
    assert largest * (1 - 1e-12) <= an.certify_width(net, box).size ** 2 <= largest * 1.05 + 1e-12


@pytest.mark.parametrize(
    ("phi", "width", "bias"), [("relu", 6, 0.0), (an.Polynomial([0, 0, 1]), 20, 0.5), ("tanh", 2, 0.0)]
)
def test_lower_bound_is_the_distance_of_drawn_networks(phi, width, bias):
    net = an.Network(width=width, depth=1, activation=phi, output_bias_var=bias)
    c, draws = an.certify_width(net, [[1.0]]), 400_000
    quantiles = c.size * stats.norm.ppf((np.arange(draws) + 0.5) / draws)
    distance = np.sqrt(np.mean((np.sort(net.sample(np.ones(1), draws, seed=0)[:, 0]) - quantiles) ** 2))
    assert 0.85 * distance < c.lower < 1.05 * distance
    assert distance < c.coupling < c.bound


def test_lower_bound_has_its_asymptote():
    # For relu at unit variance, E y^2 = 1/2 and Var y^2 = 5/4.
    def lower(width):
        return an.certify_width(an.Network(width=width, depth=1, activation="relu", bias_var=0), [1.0]).lower * width

    exact = np.sqrt(6) * 1.25 / (8 * 0.5**1.5)
    assert lower(10**6) == pytest.approx(exact, rel=2e-3)
    assert lower(10**12) == pytest.approx(3 * 1.25 / (4 * np.sqrt(15) * 0.5**1.5))


def test_coupling_of_a_linear_network_is_that_of_a_chi_variable():
    c = an.certify_width(an.Network(width=5, depth=1, activation=an.Polynomial([0, 1]), bias_var=0), [1.0])
    assert abs(c.coupling - np.sqrt(2 - 2 * stats.chi.mean(5) / np.sqrt(5))) < 3 * c.coupling_error


@pytest.mark.parametrize("widths", [(12,), (3, 12), (12, 4, 20)])
def test_coupling_agrees_with_drawn_weights(widths):
    net = an.Network(width=widths, activation="relu", weight_var=2.0, bias_var=0.3, output_weight_var=1.5)
    rng = np.random.default_rng(1)
    x = rng.normal(size=(6, 3))
    values, vectors = np.linalg.eigh(an.nngp(net, x))
    h = x
    for layer in net.layers(3)[:-1]:
        weight, bias = (rng.normal(size=(4000, rows, layer.fan_out)) for rows in (layer.fan_in, 1))
        h = np.maximum(layer.weight_scale * h @ weight + layer.bias_scale * bias, 0)
    h *= np.sqrt(1.5 / widths[-1])
    overlap = np.linalg.svd(np.sqrt(values)[:, None] * vectors.T @ h, compute_uv=False).sum(1)
    distance = np.sqrt(np.mean(np.square(h).sum((1, 2)) + values.sum() - 2 * overlap) / 6)
    c = an.certify_width(net, x)
    assert abs(c.coupling - distance) < 4 * c.coupling_error
    assert distance < c.estimate


@pytest.mark.parametrize("phi", ["leaky_relu", "gelu", "tanh", "softplus", an.Polynomial([1, -1, 0, 0.5])])
def test_moments_agree_with_adaptive_quadrature(phi, second_order):
    net = an.Network(width=10**9, depth=1, activation=phi, weight_var=2.0, bias_var=0.0, output_weight_var=3.0)
    x = np.array([1.0, -0.4])

    def mean(function):
        def integrand(w):
            return function(np.sqrt(3) * net.phi.function(torch.tensor(np.sqrt(2) * w * x)).numpy()) * stats.norm.pdf(w)

        return integrate.quad_vec(integrand, -14, 14, points=[0], epsrel=1e-11)[0]

    kernel = mean(lambda y: np.outer(y, y))
    values, vectors = np.linalg.eigh(kernel)
    spread = mean(lambda y: np.outer(y @ vectors, y @ vectors) ** 2) - np.diag(values**2)
    c = an.certify_width(net, x)
    assert c.constants["N"] == pytest.approx(np.sqrt(spread.sum()), rel=1e-8)
    assert c.constants["lambda_plus"] == pytest.approx(values[0], rel=1e-7)
    expected = np.sqrt((spread / (values[:, None] + values)).sum() / 1e9)
    assert expected * (1 - 1e-9) <= c.bound <= 1.001 * expected + 2e-5 * c.size


def test_sampling_agrees_with_exact_moments(second_order):
    x = np.random.default_rng(0).uniform(-1, 1, (30, 4))
    exact, sampled = (
        an.certify_width(an.Network(width=10**4, depth=1, activation=phi), x)
        for phi in (an.Polynomial([0, 1, 0.5]), lambda z: z + z**2 / 2)
    )
    assert sampled.bound is None
    assert abs(sampled.estimate - exact.bound) < 4 * sampled.estimate_error < 0.05 * exact.bound
