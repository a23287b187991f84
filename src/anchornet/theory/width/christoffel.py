"""The sup-norm bound for a polynomial activation on a box, from the Christoffel sum of a product measure."""

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Legendre
from scipy.optimize import minimize_scalar

from anchornet.theory.width import hermite
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.harmonics import Harmonics
from anchornet.theory.width.regions import Box, grid


def midpoint_recurrence(degree: int, order: float = math.inf) -> np.ndarray:
    """The recurrence coefficients of equal masses at `order` midpoints of [-1, 1]; Legendre's by default."""
    n = np.arange(1.0, degree + 1)
    return n**2 * (1 - (n / order) ** 2) / (4 * n**2 - 1)


def christoffel_maximum(measure: str, d: int, r: int) -> int:
    if measure == "uniform":
        return sum(math.comb(d, j) * math.comb(2 * d + r - j, r - j) for j in range(r + 1))
    return sum(math.comb(d, j) * math.comb(r, j) * 2**j for j in range(r + 1))


@np.errstate(over="ignore", invalid="ignore")
def steepest_sum(measure: str, box: Box, r: int, derivatives: int) -> float:
    """The same for the squares of one derivative, of the order and along the sides that make it largest."""
    if not derivatives:
        return christoffel_maximum(measure, box.inputs, r)
    kind, n = Legendre if measure == "uniform" else Chebyshev, np.arange(r + 1)
    squares = 2.0 * n + 1 if measure == "uniform" else np.where(n, 2.0, 1.0)
    at_end = squares * np.square([[kind.basis(own).deriv(order)(1.0) for own in n] for order in range(derivatives + 1)])
    shortest, others = np.sort(box.sides)[:derivatives], np.eye(r + 1)[0]
    for _ in range(box.inputs - len(shortest)):
        others = np.convolve(others, squares)[: r + 1]
    sums = []
    for orders in hermite.exponents(len(shortest), derivatives):
        each = (at_end[order] * (2 / side) ** (2 * order) for order, side in zip(orders, shortest, strict=True))
        sums.append(reduce(np.convolve, each, others)[: r + 1].sum())
    if not np.isfinite(sums).all():
        raise Unavailable("The box is so narrow that the bound on its derivatives overflows.")
    return float(max(sums))


def chebyshev_grid(box: Box, r: int) -> np.ndarray:
    """The mean over it of a polynomial of degree 2 r is that under the arcsine measure."""
    return box.center + box.sides / 2 * grid([np.cos(np.pi * (np.arange(r + 1) + 0.5) / (r + 1))] * box.inputs)


class Weighted:
    """The master bound under the "uniform" or the "arcsine" measure on a box."""

    def __init__(self, neuron: Harmonics, box: Box, largest_variance: float, measure: str, derivatives: int) -> None:
        d, r = box.inputs, neuron.phi.degree
        hermite.check_basis(d + 1, r)
        powers = hermite.exponents(d, r)
        recurrence = midpoint_recurrence(r) if measure == "uniform" else np.where(np.arange(r), 0.25, 0.5)
        tables = [hermite.monomials(c, side / 2, recurrence) for c, side in zip(box.center, box.sides, strict=True)]
        features = hermite.tensor(tables, powers, powers).T @ _coefficients(neuron, powers)
        span = spanning(neuron)  # or on a small box, directions that rounding hides would stray from it
        _, roots, rows = np.linalg.svd(features @ span.T, full_matrices=False)
        self.roots = roots[: neuron.rank]
        self.rows = rows[: neuron.rank] @ span  # u, as orthonormal polynomials
        self.variances = hermite.product_variances(self.rows, d + 1, r)
        self.maximum, self.largest_variance = steepest_sum(measure, box, r, derivatives), largest_variance

    def weights(self, t: Any) -> np.ndarray:
        """Valid weights g, for any t from 0 to 1."""
        raised = (self.roots + 1e-13 * self.roots[0]) ** 2  # covers rounding
        return (1 - t) / self.largest_variance + t / (self.maximum * raised)

    def slope(self, t: Any) -> float:
        """A bound on width * W2^2."""
        weights = self.weights(t)
        return float(2 * (self.variances / (weights[:, None] + weights)).sum())

    def best(self) -> float:
        return min(minimize_scalar(self.slope, bounds=(0, 1), method="bounded").fun, self.slope(1.0))


def spanning(neuron: Harmonics) -> np.ndarray:
    """Orthonormal polynomials in standardised (w, b), a row each, that span the neuron's outputs at all inputs."""
    rows = _coefficients(neuron, hermite.exponents(neuron.inputs, neuron.phi.degree))
    rows = rows[rows.any(1)]
    return np.linalg.qr((rows / np.abs(rows).max(1, keepdims=True)).T)[0].T


def _coefficients(neuron: Harmonics, powers: np.ndarray) -> np.ndarray:
    """Row a holds the coefficient of x^a in the neuron's output, as a polynomial in standardised (w, b)."""
    net, d, r = neuron.net, neuron.inputs, neuron.phi.degree
    weight, bias = (
        hermite.monomials(0.0, math.sqrt(variance), np.arange(1.0, r + 1))
        for variance in (net.weight_var / d, net.bias_var)
    )
    shifted = np.array([p.astype(float) @ bias[: len(p)] for p in neuron.shifted])
    rows = np.column_stack([powers, powers.sum(1)])
    table = hermite.tensor([*[weight] * d, shifted], rows, hermite.exponents(d + 1, r))
    return math.sqrt(net.output_weight_var) * hermite.multinomial_roots(powers)[:, None] ** 2 * table
