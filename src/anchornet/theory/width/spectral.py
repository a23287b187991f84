"""The spectral bound, with its fourth moments bounded, exact, integrated or sampled."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from anchornet.theory.networks import Polynomial
from anchornet.theory.width import hermite
from anchornet.theory.width.curves import Curve, Unavailable
from anchornet.theory.width.gaussian import Rule, rule_pair, sample
from anchornet.theory.width.layers import ROUNDING, Hidden, Spectrum

AGREEMENT = 1e-3  # between two quadrature rules
REPLICATES = 16
MAX_WORK = 2e10  # multiplications in one quadrature
ACTIVATION_WORK = 30  # multiplications that take as long as one activation

Features = Callable[[np.ndarray], np.ndarray]


def two_point(layer: Hidden) -> Curve:
    spectrum, k = layer.spectrum, np.arange(layer.spectrum.usable + 1)
    slopes = np.append(0.0, layer.fluctuation[0] / (spectrum.values[: k[-1]] - spectrum.noise))
    allowance = (math.sqrt(len(spectrum.values)) + np.sqrt(k)) * spectrum.noise
    return Curve("two-point bound", slopes, 2 * (spectrum.tails()[k] + allowance), floor=layer.allowance)


def unsampled(layer: Hidden) -> Curve:
    """Exact for a polynomial, and by quadrature in few dimensions."""
    if isinstance(layer.net.activation, Polynomial):
        values, rows, slopes = exact(layer, layer.net.activation)
        return Curve("spectral bound", slopes, 2 * Spectrum(values, rows, 0.0).tails())
    rules = rule_pair(layer.name, layer.factor, 0.55)
    points, dimension = layer.factor.shape
    if len(rules[1].weights) * points * (dimension + layer.spectrum.usable + ACTIVATION_WORK) > MAX_WORK:
        raise Unavailable("There are too many points for quadrature.")
    return integrated("spectral bound", layer.spectrum, layer.outputs, rules)


def exact(layer: Hidden, phi: Polynomial) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel's eigenvalues, the neuron's coordinates u as orthonormal polynomials, and the slopes."""
    variables = layer.factor.shape[1]
    hermite.check_basis(variables, phi.degree)
    _, roots, rows = np.linalg.svd(hermite.ridge(phi.coefficients, layer.factor), full_matrices=False)
    values = layer.variance * roots**2
    variances = hermite.product_variances(rows, variables, phi.degree) * np.outer(values, values)
    return values, rows, accumulate(variances, values)


def integrated(result: str, spectrum: Spectrum, features: Features, rules: tuple[Rule, Rule]) -> Curve:
    """Keeps the truncations at which the two rules agree, and adds the tolerance of that agreement."""
    coarse, fine = (slopes_under(rule, spectrum, features) for rule in rules)
    agreed = np.abs(fine - coarse) <= AGREEMENT * fine
    offsets = 2 * spectrum.tails()[: len(fine)]
    return Curve(result, fine[agreed] * (1 + AGREEMENT), offsets[agreed], 3 * spectrum.floor)


def sampled(layer: Hidden, rng: np.random.Generator) -> Curve:
    points, dimension = layer.factor.shape
    count = int(np.clip(1e9 / (points * (dimension + 2 * layer.spectrum.usable)), 384, 2048))
    slopes = [slopes_under(sample(dimension, count, rng), layer.spectrum, layer.outputs) for _ in range(REPLICATES)]
    offsets = 2 * layer.spectrum.tails()[: len(slopes[0])]
    return Curve("spectral bound", np.array(slopes), offsets, floor=layer.allowance)


def blocks(rule: Rule, features: Features) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The features and, as a column, the weights, a few nodes at a time."""
    for start in range(0, len(rule.weights), 1024):
        yield features(rule.nodes[start : start + 1024]), rule.weights[start : start + 1024, None]


def covariance(rule: Rule, features: Features) -> np.ndarray:
    return np.asarray(sum(values.T @ (weights * values) for values, weights in blocks(rule, features)))


def spectrum_under(rules: tuple[Rule, Rule], features: Features) -> Spectrum:
    coarse, fine = (covariance(rule, features) for rule in rules)
    return Spectrum.of(fine, float(np.linalg.norm(fine - coarse) + 4 * ROUNDING * fine.trace()))


def slopes_under(rule: Rule, spectrum: Spectrum, features: Features) -> np.ndarray:
    k = spectrum.usable
    values, basis = spectrum.values[:k], np.ascontiguousarray(spectrum.vectors[:, :k])
    fourth, second = np.zeros((k, k)), np.zeros(k)
    for outputs, weights in blocks(rule, features):
        squares = np.square(outputs @ basis)
        second += weights[:, 0] @ squares
        squares *= np.sqrt(weights)
        fourth += squares.T @ squares
    return accumulate(fourth - np.diag(values * (2 * second - values)), values)


def accumulate(variances: np.ndarray, values: np.ndarray) -> np.ndarray:
    """2 sum over i, j <= k of Var(v_i v_j) / (lambda_i + lambda_j), for k = 0, 1, ..."""
    terms = 2 * variances / (values[:, None] + values).clip(np.finfo(float).tiny)
    return np.append(0.0, np.cumsum(2 * np.tril(terms, -1).sum(1) + terms.diagonal()))
