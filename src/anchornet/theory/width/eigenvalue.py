"""The least non-zero eigenvalue of a kernel matrix, which needs the exact rank: a threshold would overstate it."""

import math
from fractions import Fraction

import numpy as np

from anchornet.theory.networks import Polynomial
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.harmonics import Harmonics, rationals
from anchornet.theory.width.hermite import derivative_mean
from anchornet.theory.width.layers import Hidden

MAX_EXACT_WORK = 400_000  # in products of short fractions; about two seconds


def least_eigenvalue(layer: Hidden, points: np.ndarray) -> tuple[int, float]:
    """The rank of a first layer's kernel at the points, and its least non-zero eigenvalue."""
    net, spectrum = layer.net, layer.spectrum
    silent = ~points.any(1) & (net.bias_var == 0) & (layer.kernel.diagonal() == 0)
    # This rank can only be too large, and then its eigenvalue is zero and fails the tests below.
    rank = len(np.unique(points[~silent], axis=0))
    if not net.weight_var:  # the network cannot tell the points apart
        rank = min(rank, 1)
    if isinstance(net.activation, Polynomial):
        rank = min(rank, Harmonics(net, net.activation, points.shape[1]).rank)
        if spectrum.values[rank - 1] < 1e8 * spectrum.noise and (found := _exact(layer, net.activation, points)):
            return found
    if rank > spectrum.resolved:
        raise Unavailable(
            "The least non-zero eigenvalue of the kernel cannot be told from rounding error. "
            "Use fewer points, further apart."
        )
    return rank, float(spectrum.values[rank - 1])


def _exact(layer: Hidden, phi: Polynomial, points: np.ndarray) -> tuple[int, float] | None:
    """K = L D L^T in fractions, or None if that is too much work.

    Pivoting keeps L well conditioned, so floats then give the least eigenvalue to high relative accuracy.
    """
    (n, d), net = points.shape, layer.net

    def affordable(rank: int) -> bool:
        return n * rank * (d + phi.degree + rank * (1 + rank * phi.degree / 10)) <= MAX_EXACT_WORK

    if not affordable(max(layer.spectrum.resolved, 1)):
        return None
    x, step, bias = rationals(points), Fraction(net.weight_var) / d, Fraction(net.bias_var)
    variances, coefficients = (x * x).sum(1) * step + bias, rationals(phi.coefficients)
    means = [derivative_mean(coefficients, order, variances) for order in range(phi.degree + 1)]
    rest = np.sum([mean**2 * variances**k / math.factorial(k) for k, mean in enumerate(means)], 0)
    columns: list[np.ndarray] = []
    pivots: list[Fraction] = []
    while rest[i := int(np.argmax(rest))] > 0:
        if not affordable(len(pivots) + 1) or rest[i] < 1e-250:
            return None
        kappa = x @ x[i] * step + bias
        column = np.sum([mean * mean[i] * kappa**k / math.factorial(k) for k, mean in enumerate(means)], 0)
        column = column - sum(old * (old[i] * pivot) for old, pivot in zip(columns, pivots, strict=True))
        pivots.append(column[i])
        columns.append(column / column[i])
        rest = rest - column * columns[-1]
    inverse = np.linalg.pinv(np.array(columns, float).T) / np.sqrt(np.array(pivots, float))[:, None]
    return len(pivots), layer.variance / float(np.linalg.norm(inverse, 2)) ** 2
