"""A polynomial neuron split into spherical harmonics, in exact arithmetic and at a cost that ignores the dimension."""

import math
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.polynomial import polynomial

from anchornet.theory.networks import Network, Polynomial
from anchornet.theory.width.hermite import derivative_mean


def rationals(values: object) -> np.ndarray:
    return np.asarray(np.frompyfunc(Fraction, 1, 1)(np.asarray(values, dtype=object)))


class Harmonics:
    """phi(w . x + b) is the sum over i of (w . x)^i p_i(b). A degree is active unless its term is always zero."""

    def __init__(self, net: Network, phi: Polynomial, inputs: int) -> None:
        self.net, self.phi, self.inputs = net, phi, inputs
        self.shifted = [
            rationals([math.comb(h, i) * Fraction(beta) for h, beta in enumerate(phi.coefficients) if h >= i])
            for i in range(phi.degree + 1)
        ]
        self.active = [
            i
            for i, beta in enumerate(phi.coefficients)
            if net.output_weight_var and (net.weight_var or not i) and (beta or (net.bias_var and phi.degree))
        ]
        self.rank = sum(math.comb(inputs + i - 1, i) for i in self.active)

    def largest_variance(self, low: float, high: float) -> float:
        """The greatest K(x, x) where kappa(x, x) runs from low to high. It need not lie at an end."""
        square = np.convolve(self.shifted[0], self.shifted[0])
        in_kappa = [float(value) * math.prod(range(1, 2 * k, 2)) * high**k for k, value in enumerate(square[::2])]
        slope = polynomial.polytrim(polynomial.polyder(in_kappa), 1e-30 * max(map(abs, in_kappa)))
        places = [low, high, *np.clip(high * polynomial.polyroots(slope).real, low, high)]
        return self.net.output_weight_var * float(max(derivative_mean(square, 0, Fraction(at)) for at in places))

    @cached_property
    def fourth_moment(self) -> Fraction:
        """E |u|^4, for an orthonormal basis u of the functions of (w, b) that the neuron spans."""
        weights: dict[tuple[int, int], Fraction] = {}
        for _, count, degrees, inverse in self._blocks:
            for a, b in np.ndindex(inverse.shape):
                pair = (min(degrees[a], degrees[b]), max(degrees[a], degrees[b]))
                weights[pair] = weights.get(pair, Fraction(0)) + count * inverse[a, b]
        # |u|^2 is the sum over s of |w|^s times a polynomial in b. A common denominator keeps the products fast.
        parts: dict[int, np.ndarray] = {}
        for (i, j), weight in weights.items():
            parts[i + j] = parts.get(i + j, 0) + weight * np.convolve(self.shifted[i], self.shifted[j])
        scale = math.lcm(*(value.denominator for part in parts.values() for value in part))
        whole = {s: np.array([int(value * scale) for value in part], dtype=object) for s, part in parts.items()}
        total = sum(self._radial(s + t) * self._mean(whole[s], whole[t]) for s in whole for t in whole)
        return Fraction(total) / scale**2

    @property
    def any_set(self) -> float:
        """The sum of Var(u_i u_j) over all pairs."""
        return float(self.fourth_moment - self.rank)

    def least_eigenvalue(self) -> float:
        """lambda+(M), from the exact inverse of each block of M. It is 0 where it would underflow."""
        largest, step = 0.0, Fraction(self.net.weight_var) / self.inputs
        for order, _, degrees, inverse in self._blocks:
            # The Funk-Hecke eigenvalue of (w . x)^i on harmonics of this order, and the scale of w.
            scales = [
                Fraction(math.factorial(i), math.prod(range(i - order, 0, -2)) * self._radial(i + order)) * step**i
                for i in degrees
            ]
            squares = inverse**2 / np.outer(rationals(scales), rationals(scales))
            if squares.max() > 1e300:
                return 0.0
            scaled = np.where(inverse > 0, 1, -1) * np.sqrt(squares.astype(float))
            largest = max(largest, np.linalg.eigvalsh(scaled)[-1])
        return self.net.output_weight_var / float(largest) if largest else 0.0

    @cached_property
    def _blocks(self) -> list[tuple[int, int, list[int], np.ndarray]]:
        """For each order: how many harmonics it has, the degrees that contain it, and their inverse Gram matrix."""
        blocks, d = [], self.inputs
        for order in range(self.phi.degree + 1):
            count = math.comb(order + d - 1, order) - (math.comb(order + d - 3, order - 2) if order > 1 else 0)
            degrees = [i for i in self.active if i >= order and (i - order) % 2 == 0]
            if count and degrees:
                p = self.shifted
                gram = [[self._mean(p[i], p[j]) * self._radial(i + j) for j in degrees] for i in degrees]
                blocks.append((order, count, degrees, _invert(rationals(gram))))
        return blocks

    def _radial(self, power: int) -> int:
        """E |g|^power for even powers."""
        return math.prod(range(self.inputs, self.inputs + power, 2))

    def _mean(self, first: np.ndarray, second: np.ndarray) -> Fraction:
        return derivative_mean(np.convolve(first, second), 0, Fraction(self.net.bias_var))


def _invert(matrix: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination, which needs no pivoting on a positive definite matrix."""
    n = len(matrix)
    work = np.hstack([matrix, rationals(np.eye(n))])
    for i in range(n):
        row = work[i] / work[i, i]
        work = work - np.outer(work[:, i], row)
        work[i] = row
    return work[:, n:]
