"""The sup norm for activations that are not polynomials: the spectral bound in a Sobolev norm that dominates it."""

import math
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import cholesky_banded

from anchornet.theory.networks import Network
from anchornet.theory.width.curves import Curve, Unavailable
from anchornet.theory.width.gaussian import (
    FAR_REACHES,
    SMOOTH,
    Rule,
    activate,
    derivatives,
    line,
    panels,
    preactivation_factor,
    rule_pair,
    sample,
)
from anchornet.theory.width.hermite import exponents
from anchornet.theory.width.layers import ROUNDING, Spectrum
from anchornet.theory.width.regions import Box, grid
from anchornet.theory.width.spectral import AGREEMENT, REPLICATES, covariance, integrated, slopes_under, spectrum_under

RESULT = "Sobolev bound"
CELLS = 256
NODES = {1: 128, 2: 16, 3: 6}  # a side, by the number of inputs
DIRECTIONS = 256
FINER = {1: 1.5, 2: 1.3}  # times the nodes a side. With derivatives, two rules that were closer would share their error
MOST_ORDERS = {1: 4, 2: 1}  # of derivatives, by the number of inputs
# For two inputs. With these, tanh on [-1, 1]^2 at unit variances is within 0.01% of its value under far finer rules.
SPARE_NODES, RECTANGLE_STEP, RECTANGLE_REACHES = 3, 0.64, (7.0, 7.5)


def on_interval(net: Network, name: str | None, box: Box) -> Curve:
    """The bound for the piecewise linear interpolants of f and G, plus what each strays from its interpolant."""
    x, h = np.linspace(box.lower[0], box.upper[0], CELLS + 1), box.sides[0] / CELLS
    factor = preactivation_factor(net, x[:, None])
    rules = rule_pair(name, factor, 0.3)

    def outputs(nodes: np.ndarray) -> np.ndarray:
        return math.sqrt(net.output_weight_var) * activate(net.phi, nodes @ factor.T)

    def features(scale: float, nodes: np.ndarray) -> np.ndarray:
        """The squares sum to the interpolant's squared norm, whose matrix is tridiagonal."""
        band = np.outer([h / 6 - scale**2 / h, 2 * h / 3 + 2 * scale**2 / h], np.ones(CELLS + 1))
        band[1, [0, -1]] /= 2
        above, diagonal = cholesky_banded(band)
        y = outputs(nodes)
        return math.sqrt(_embedding(box, scale)) * (y * diagonal + np.pad(y[:, 1:] * above[1:], ((0, 0), (0, 1))))

    chosen = partial(features, _best_scale(box, features))
    curve = integrated(RESULT, spectrum_under(rules, chosen), chosen, rules)
    rough, kept = (covariance(rule, lambda nodes: np.diff(outputs(nodes))).trace() / h for rule in rules)
    total, check = _slope_energy(net, x, 4), _slope_energy(net, x, 3)
    lost = max(total - kept, 0.0) + abs(kept - rough) + abs(total - check) + 1e-10 * total
    return Curve(RESULT, curve.slopes, curve.offsets, curve.floor + math.sqrt(h * lost))


def _slope_energy(net: Network, edges: np.ndarray, order: int) -> float:
    """The integral of E y'(x)^2 = tau^2 E w^2 phi'(Z)^2, where w given Z is normal."""
    (x, mass), (z, weights) = panels(edges, order), line(1.0)
    kappa = net.weight_var * x**2 + net.bias_var
    share = np.divide(net.bias_var, kappa, out=np.ones_like(x), where=kappa > 0)[:, None]
    slopes = derivatives(net.phi, np.outer(np.sqrt(kappa), z), 1)[1]
    return net.output_weight_var * net.weight_var * float(mass @ (slopes**2 * (share + (1 - share) * z**2)) @ weights)


def by_quadrature(net: Network, name: str, box: Box, order: int) -> Curve:
    """By two rules, which differ in their nodes over the inputs and in their lattice over the neuron."""
    side, step = _nodes_needed(net, box, order) + SPARE_NODES + order, RECTANGLE_STEP
    if box.inputs == 1:  # where finer rules are cheap, and higher derivatives need them
        side, step = (2 + order) * side, step / (2 + order)
    corners = preactivation_factor(net, grid(zip(box.lower, box.upper, strict=True)))
    rules, found = rule_pair(name, corners, step, RECTANGLE_REACHES if box.inputs > 1 else FAR_REACHES), []
    scale = _best_scale(box, _derivatives(net, box, side, order))
    for rule, count in zip(rules, (side, math.ceil(FINER[box.inputs] * side) if order else side + 2), strict=True):
        features = partial(_derivatives(net, box, count, order), scale)
        inside = covariance(rule, features)
        spectrum = Spectrum.of(inside, ROUNDING * inside.trace())
        found.append((slopes_under(rule, spectrum, features), spectrum.tails()))
    (_, coarse), (_, fine) = found
    if order and abs(fine[0] - coarse[0]) > AGREEMENT * fine[0]:
        raise Unavailable("The derivatives vary too fast over this box for quadrature. Try a smaller one, or fewer.")
    return _agreed(found[0], found[1], 3 * spectrum.floor)


def _agreed(coarse: tuple[np.ndarray, np.ndarray], fine: tuple[np.ndarray, np.ndarray], floor: float) -> Curve:
    """From two rules' slopes and tails. A tail is raised by the most that the rules differ in any from there on."""
    size = min(len(coarse[0]), len(fine[0]))
    slopes, tails = (own[:size] for own in fine)
    error = np.maximum.accumulate(np.abs(tails - coarse[1][:size])[::-1])[::-1]
    agreed = np.abs(slopes - coarse[0][:size]) <= AGREEMENT * slopes
    return Curve(RESULT, slopes[agreed] * (1 + AGREEMENT), 2 * (tails + error)[agreed], floor)


def _nodes_needed(net: Network, box: Box, order: int) -> int:
    """On a side, for a Gauss-Legendre sum over the inputs."""
    if order > MOST_ORDERS.get(box.inputs, 0):
        raise Unavailable("Unless the activation is a polynomial, two inputs may have one derivative, and more none.")
    count = math.ceil(3 + 2 * math.sqrt(net.weight_var / box.inputs) * box.sides.max())
    if count > NODES.get(box.inputs, 0):
        raise Unavailable(
            "Unless the activation is a polynomial, the sup norm is limited to three inputs and to sides of a few "
            "length scales. Give points instead."
        )
    return count


def _derivatives(net: Network, box: Box, side: int, order: int) -> Callable[[float, np.ndarray], np.ndarray]:
    """Features whose squares sum to the squared Sobolev norm at a scale, with so many nodes on a side.

    It is the sum of the norms of all the derivatives up to this `order`.
    """
    d = box.inputs
    axes = [panels(np.array(ends), side) for ends in zip(box.lower, box.upper, strict=True)]
    factor = preactivation_factor(net, grid([axis.nodes for axis in axes]))
    mass = net.output_weight_var * grid([axis.weights for axis in axes]).prod(1)

    def features(scale: float, nodes: np.ndarray) -> np.ndarray:
        root = np.sqrt(mass * _embedding(box, scale))
        values = [root * value for value in derivatives(net.phi, nodes @ factor.T, d + order)]
        w, weights = math.sqrt(net.weight_var / d) * nodes[:, :d], defaultdict[tuple, float](float)
        for own, subset in product(exponents(d, order), product((0, 1), repeat=d)):
            weights[*(own + subset).tolist(),] += scale ** (2 * sum(subset))
        return np.hstack([size**0.5 * (w**each).prod(1)[:, None] * values[sum(each)] for each, size in weights.items()])

    return features


def sampled(net: Network, name: str | None, box: Box, order: int, rng: np.random.Generator) -> Curve:
    d = box.inputs
    if d > 1 and name not in SMOOTH:
        raise Unavailable(
            f"A sup-norm bound in {d} inputs needs {d} derivatives, and {net.phi.name} may have one only."
        )
    _nodes_needed(net, box, order)
    features = _derivatives(net, box, NODES[d], order)
    chosen = partial(features, _best_scale(box, features))
    nodes, weights = sample(d + 1, 2 * DIRECTIONS, rng)
    basis = np.linalg.svd(chosen(nodes) * np.sqrt(weights)[:, None], full_matrices=False)[2][:DIRECTIONS].T
    slopes, offsets = np.zeros((2, REPLICATES, basis.shape[1] + 1))
    for replicate in range(REPLICATES):
        nodes, weights = sample(d + 1, 2048, rng)
        y = chosen(nodes)
        slopes[replicate], tails = _own_slopes(Rule(y @ basis, weights))
        offsets[replicate] = 2 * tails + 4 * max(weights @ np.square(y).sum(1) - tails[0], 0.0)
    return Curve(RESULT, slopes, offsets)


def _embedding(box: Box, scale: float) -> float:
    """sup h^2 is at most this times the squared Sobolev norm."""
    return float(np.prod(1 / (scale * np.tanh(box.sides / scale))))


def _best_scale(box: Box, features: Callable[[float, np.ndarray], np.ndarray]) -> float:
    """Every scale is valid. Take the best on one small sample, always the same, so that the bound has no seed."""
    nodes, weights = sample(box.inputs + 1, 384, np.random.default_rng(0))
    roots = np.sqrt(weights)[:, None]

    def cost(scale: float) -> float:
        pilot = features(scale, nodes) * roots
        rotated = Rule(Spectrum.of(pilot @ pilot.T, 0.0).root() / roots, weights)
        return float(_own_slopes(rotated)[0][-1])

    return min((box.sides.max() * 2 ** (k / 2) for k in range(-8, 3)), key=cost)


def _own_slopes(rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """The slopes and the tails of a sample whose nodes are the features, in its own eigenbasis, at every truncation."""
    inside = covariance(rule, np.asarray)
    spectrum = Spectrum.of(inside, ROUNDING * inside.trace())
    kept = np.minimum(np.arange(len(inside) + 1), spectrum.usable)
    return slopes_under(rule, spectrum, np.asarray)[kept], spectrum.tails()[kept]
