"""The confident bound, derivatives, depth for polynomials and several outputs, against truths found without them."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import special
from width_truths import shallow, true_distance

import anchornet as an
from anchornet.theory.networks.activations import ACTIVATIONS
from anchornet.theory.width import christoffel, confidence, spectral
from anchornet.theory.width.gaussian import activate
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.layers import hidden_layers

SQUARE, LINE = an.Polynomial([0, 0, 1]), an.Box(-1, 1)
POINTS = np.random.default_rng(0).uniform(-1, 1, (8, 5))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_envelope_holds(name):
    z = np.sinh(np.linspace(-12, 12, 20_001))
    for a, b in confidence.ENVELOPES[name]:
        assert (activate(ACTIVATIONS[name], z) ** 2 <= (a + b * z**2) * (1 + 1e-12)).all()


@pytest.mark.parametrize("name", ["softplus", "relu"])
def test_tilted_neurons_weighted_back_have_the_kernel(name):
    (layer,) = hidden_layers(shallow(name, 10), POINTS[:3, :2])
    tilted = confidence.Tilted(layer)
    y, h = tilted.draw(400_000, np.random.default_rng(0))
    assert (np.square(y).sum(1) ** 2 <= h * (1 + 1e-9)).all()
    assert_allclose(y.T * (tilted.mean / h) @ y / len(y), an.nngp(layer.net, POINTS[:3, :2]), rtol=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["relu", "tanh", "softplus"])
def test_it_is_below_the_integral_no_more_often_than_delta_allows(name):
    """The integral is the least that the theorem could claim, and lies far above the distance itself."""
    (layer,) = hidden_layers(shallow(name, 1_000), np.array([[-1.0], [0.2], [0.9]]))
    tilted, exact = confidence.Tilted(layer), spectral.unsampled(layer).slopes / (1 + spectral.AGREEMENT)
    samples = [tilted.sampled(1_000, 0.0, np.random.default_rng(seed)) for seed in range(300)]
    for delta in (0.05, 0.5):
        assert np.mean([(tilted.curve(own, delta).slopes < exact[own.ranks]).any() for own in samples]) <= delta
    assert np.median([tilted.curve(own, 0.05).slopes[0] for own in samples]) < 1.3 * exact[samples[0].ranks[0]]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "depth"), [("relu", 1), ("gelu", 1), ("tanh", 2)])
def test_over_300_seeds_it_is_above_the_true_distance(name, depth):
    net = an.Network(width=300, depth=depth, activation=name, bias_var=1.0)
    truth = true_distance(net.phi.function, 300) if depth == 1 else mixture_distance(net, 1.0)
    assert min(an.certify_width(net, [[1.0]], seed=seed).confident() for seed in range(300)) > truth


def test_it_lies_near_the_estimate_and_has_its_own_status():
    found = an.certify_width(an.Network(width=2_000, depth=2, activation="gelu"), POINTS, seed=3)
    assert "confident" not in found.to_dict()
    loose, tight = found.confident(1e-6), found.confident()
    assert found.coupling < found.estimate < tight < loose <= found.bound and tight < 1.3 * found.estimate
    record = found.to_dict()
    assert (record["confident"], record["seed"], record["status"]["confident"]) == (
        tight,
        3,
        "holds with probability 0.95",
    )
    assert "holds with probability" in repr(found) and len(found.plot().axes[0].lines) > 4
    assert found.required_width(tight * (1 + 1e-9), by="confident") == 2_000


def test_its_seed_is_fresh_unless_given_and_elsewhere_it_is_the_bound():
    net = an.Network(depth=1, activation="relu")
    assert an.certify_width(net, POINTS).confident() != an.certify_width(net, POINTS).confident()
    on_set = an.certify_width(shallow(SQUARE, 100), LINE)
    assert on_set.confident() == on_set.bound and on_set.to_dict()["status"]["confident"] == "proved"


def slope_of(bound, low, high):
    return math.log(bound(high) / bound(low)) / math.log(high / low)


def distance_from_cumulant(variance, kurtosis, width):
    """To first order in 1 / width, for a sum of neurons with this variance and this excess kurtosis."""
    return math.sqrt(variance) * kurtosis / width * math.sqrt(6) / 24


@pytest.mark.parametrize(
    ("activation", "order"), [(SQUARE, 1), (SQUARE, 2), (an.Polynomial([1, 0, 0, 1]), 1), ("tanh", 1), ("gelu", 2)]
)
@pytest.mark.slow
def test_a_bound_with_derivatives_lies_above_the_distance_of_the_derivative_at_a_point(activation, order):
    net, (z, weights) = shallow(activation, 10**6), special.roots_hermitenorm(120)
    w, b = torch.meshgrid(torch.tensor(z), torch.tensor(z), indexing="ij")
    value = net.phi.function(point := (w + b).requires_grad_())
    for _ in range(order):
        (value,) = torch.autograd.grad(value.sum(), point, create_graph=True)
    second, fourth = (
        weights @ ((w**order * value).detach().numpy() ** power) @ weights / (2 * math.pi) for power in (2, 4)
    )
    found, plain = (an.certify_width(net, LINE, derivatives=own) for own in (order, 0))
    assert found.bound > max(plain.bound, distance_from_cumulant(second, 3 * (fourth / second**2 - 1), 10**6))
    assert found.coupling is None and found.published is None and f"order {order}" in repr(found)


def test_the_slopes_of_a_square_converge_as_one_over_the_width():
    rate = slope_of(lambda m: an.certify_width(shallow(SQUARE, m), LINE, derivatives=1).bound, 10**7, 10**9)
    assert -1.05 < rate <= -1


@pytest.mark.parametrize("measure", ["uniform", "arcsine"])
def test_the_steepest_sum_is_the_largest_over_the_box(measure):
    """From monomials and their Gram matrix, which know nothing of orthogonal polynomials."""
    box, powers = an.Box([-1, 0], [2, 0.5]), np.array([own for own in product(range(4), repeat=2) if sum(own) <= 3])
    nodes, weights = (np.polynomial.legendre.leggauss if measure == "uniform" else np.polynomial.chebyshev.chebgauss)(8)
    x, mass = box.center + box.sides / 2 * np.array(list(product(nodes, repeat=2))), np.outer(weights, weights).ravel()
    values = (x[:, None] ** powers).prod(-1)
    inverse = np.linalg.inv(values.T * (mass / mass.sum()) @ values)
    grid, sums = box.lower + box.sides * np.array(list(product(np.linspace(0, 1, 9), repeat=2))), []
    for orders in (own for own in product(range(3), repeat=2) if sum(own) <= 2):
        slopes = (special.perm(powers, orders) * grid[:, None] ** (powers - orders).clip(0)).prod(-1)
        sums.append((slopes @ inverse * slopes).sum(1).max())
    assert christoffel.steepest_sum(measure, box, 3, 2) == pytest.approx(max(sums), rel=1e-6)


def mixture_distance(net, x, draws=4_000):
    """At one input the output is normal given the hidden layers, so its quantiles follow from drawn variances."""
    random, variance = np.random.default_rng(0), np.full(draws, net.weight_var * x**2)
    for width in net.widths:
        z = np.sqrt(variance + net.bias_var)[:, None] * random.standard_normal((draws, width))
        variance = np.square(activate(net.phi, z)).mean(1)
    limit, sds = math.sqrt(an.nngp(net, [[x]]).item()), np.sqrt(variance)
    y = np.linspace(-9, 9, 1_501) * sds.mean()
    cdf = special.ndtr(y[:, None] / sds).mean(1)
    return math.sqrt(np.gradient(cdf) @ (y - limit * special.ndtri(cdf.clip(1e-15, 1 - 1e-15))) ** 2)


@pytest.mark.parametrize("activation", [SQUARE, an.Polynomial([0, 1, 0.1]), an.Polynomial([0, 1, 0, -0.05])])
@pytest.mark.slow
def test_a_deep_polynomial_bound_lies_above_the_truth_and_the_coupling(activation):
    net = an.Network(width=1_000, depth=2, activation=activation, bias_var=0.5)
    at_one, on_line = an.certify_width(net, [[1.0]]), an.certify_width(net, LINE)
    assert (
        mixture_distance(net, 1.0) < at_one.coupling < at_one.bound < on_line.bound and on_line.coupling < on_line.bound
    )
    assert on_line.to_dict()["status"]["bound"] == "proved"
    assert on_line.bound < an.certify_width(net, LINE, derivatives=1).bound


@pytest.mark.parametrize(("where", "depth"), [(LINE, 2), (LINE, 3), (an.Ball([0, 0], 1), 2), (POINTS, 2)])
def test_a_deep_polynomial_bound_falls_at_least_as_the_root(where, depth):
    def bound(width):
        return an.certify_width(an.Network(width=width, depth=depth, activation=SQUARE, bias_var=1.0), where).bound

    assert slope_of(bound, 10**4, 10**8) <= -0.5


def test_several_outputs_take_the_root_of_their_count_and_lose_the_fourth_order():
    one, four = (an.certify_width(shallow(SQUARE, 10**6), [[1.0]], outputs=own) for own in (1, 4))
    assert (four.size, four.lower) == pytest.approx((2 * one.size, 2 * one.lower))
    assert four.bound == pytest.approx(2 * one.constants["C_a"] / 1_000, rel=1e-3) and one.result != four.result
    assert four.published is None and "4 outputs" in repr(four)


def test_what_is_not_covered_says_why():
    assert "polynomials, and for gelu" in an.certify_width(shallow("relu", 10), LINE, derivatives=1).reasons["bound"]
    assert "1,000 points" in an.certify_width(an.Network(activation=SQUARE), an.Box([-1] * 5, 1)).reasons["bound"]
    cases = {"an.Box or": {"derivatives": 1}, "outputs": {"outputs": 0}, "one output": {"outputs": 2, "noise": 1.0}}
    for message, options in cases.items():
        with pytest.raises(an.InputError, match=message):
            an.certify_width(shallow("relu", 10), [[1.0]], **options)
    with pytest.raises(an.InputError, match="delta"):
        an.certify_width(shallow("relu", 10), [[1.0]]).confident(5)


def test_a_narrow_box_keeps_its_derivatives():
    net = an.Network(width=1_000, depth=1, activation=an.Polynomial([0, 1]), weight_var=1e4, bias_var=1.0)
    of_slope = an.certify_width(replace(net, bias_var=0.0), [[1.0]]).lower
    assert an.certify_width(net, an.Box(0, 1e-160), derivatives=1).to_dict()["bound"] > of_slope
    neuron = Harmonics(shallow(quartic := an.Polynomial([0, 0, 0, 0, 1]), 10, bias_var=0.0), quartic, 2)
    weighted = christoffel.Weighted(neuron, an.Box([0.7, 0.7], 0.70001), 1.0, "uniform", 4)
    assert weighted.slope(0) == pytest.approx(neuron.any_set)


def test_tiny_inputs_have_a_confident_bound():
    found = an.certify_width(shallow("softplus", 100, bias_var=0.0), [[1e-90], [2e-90]], seed=0)
    assert found.confident() <= found.bound
