"""One hidden layer on a finite set of points: its kernel, and the moments that need only pairs of points."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import qr

from anchornet.errors import InputError
from anchornet.theory.kernels import limit
from anchornet.theory.networks import Network, Polynomial
from anchornet.theory.networks.activations import LEAKY_SLOPE
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.gaussian import KINKED, activate, line, preactivation_factor
from anchornet.threads import single_thread

ROUNDING = 1e-14  # of a closed-form kernel's entry, relative to sqrt(K_ii K_jj)
SERIES_ERROR = 2e-11  # the same for a kernel that is summed as a series
TERMS = 1024
STAGE = 16


class Spectrum(NamedTuple):
    """A covariance's eigenvalues, decreasing, and a bound on the Frobenius norm of the covariance's error."""

    values: np.ndarray
    vectors: np.ndarray
    noise: float

    @classmethod
    def of(cls, covariance: np.ndarray, noise: float) -> "Spectrum":
        values, vectors = np.linalg.eigh(covariance)
        return cls(values[::-1].clip(0), vectors[:, ::-1], noise)

    @property
    def resolved(self) -> int:
        """How many eigenvalues are right to three digits at worst."""
        return int((self.values > 1e3 * self.noise).sum())

    @property
    def usable(self) -> int:
        """How many eigenvalues are far enough above the noise for a bound that allows for it."""
        return int((self.values > 10 * self.noise).sum())

    @property
    def floor(self) -> float:
        """A bound on W2 between the Gaussians of the computed and the true covariance (Powers and Stormer)."""
        return math.sqrt(math.sqrt(len(self.values)) * self.noise)

    def tails(self) -> np.ndarray:
        """The sum of the eigenvalues after the first k, for k = 0, 1, ..."""
        return np.append(np.cumsum(self.values[::-1])[::-1], 0.0)

    def root(self) -> np.ndarray:
        """A factor F of the covariance F F^T, without the columns that are rounding error."""
        keep = max(int((self.values > 1e-15 * self.values[0]).sum()), 1)
        return self.vectors[:, :keep] * np.sqrt(self.values[:keep])


@dataclass(frozen=True)
class Hidden:
    """A neuron gives y = sqrt(variance) phi(factor @ g) at the points, for standard normal g."""

    net: Network
    factor: np.ndarray
    variance: float

    @property
    def name(self) -> str | None:
        return self.net.activation if isinstance(self.net.activation, str) else None

    @cached_property
    def deviations(self) -> np.ndarray:
        return np.linalg.norm(self.factor, axis=1)

    def outputs(self, nodes: np.ndarray) -> np.ndarray:
        return math.sqrt(self.variance) * activate(self.net.phi, nodes @ self.factor.T)

    @property
    def allowance(self) -> float:
        """How far the distance for this layer may be from that for the neurons whose moments are computed."""
        return 0.0

    @property
    def correlation(self) -> np.ndarray:
        directions = self.factor / np.where(self.deviations > 0, self.deviations, 1.0)[:, None]
        return (directions @ directions.T).clip(-1, 1)

    def expansion(self, power: int) -> tuple[np.ndarray, np.ndarray]:
        """The Hermite coefficients of phi^power at each point, of shape (terms, points), and its mean square."""
        z, weights = line(6 / math.sqrt(TERMS))
        values = activate(self.net.phi, np.outer(z, self.deviations)) ** power
        return _hermite_table(TERMS) @ values, weights @ values**2

    @cached_property
    def kernel(self) -> np.ndarray:
        alone = Network(
            depth=1,
            activation=self.net.activation,
            weight_var=self.factor.shape[1],
            bias_var=0.0,
            output_weight_var=self.variance,
        )
        with single_thread(), torch.no_grad():
            kernel = limit(alone, torch.tensor(self.factor), None, "nngp").numpy()
        return self.checked(kernel)

    def checked(self, kernel: np.ndarray) -> np.ndarray:
        """A variance of zero must be that of a silent layer, and not a square that underflowed."""
        variance = kernel.diagonal().max()
        if not variance and self.variance:
            tiny_inputs = self.factor.any() and not self.deviations.any()
            if tiny_inputs or self.expansion(1)[0].any():
                variance = np.finfo(float).smallest_subnormal
        check_scale(variance)
        return kernel

    @cached_property
    def accuracy(self) -> float:
        if isinstance(self.net.activation, Polynomial):
            return ROUNDING * (1 + self.net.activation.degree)
        if self.name in (*KINKED, "gelu", "erf"):
            return ROUNDING
        if self.name:
            return SERIES_ERROR
        # A custom activation may have kinks anywhere. What a shorter series misses exceeds the error that they cause.
        coefficients, total = self.expansion(1)
        return SERIES_ERROR + 4 * float(np.abs(total - np.square(coefficients).sum(0)).sum() / (total.sum() or 1))

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.kernel, self.accuracy * float(self.kernel.trace()))

    @cached_property
    def fluctuation(self) -> tuple[float, float]:
        """An upper bound on N^2, the sum of Var(y_i y_j) over pairs of points, and by how much it may exceed N^2."""
        correlation = self.correlation
        if self.name in KINKED:
            leak = LEAKY_SLOPE if self.name == "leaky_relu" else 0.0
            pairs = (1 + leak**4) * _arc(correlation) + 2 * leak**2 * _arc(-correlation)
            fourth, error = float(self.deviations**2 @ pairs @ self.deviations**2), 0.0
        else:
            fourth, error = _mehler(correlation, *self.expansion(2))
        fourth, error = fourth * self.variance**2, error * self.variance**2
        norm = float(np.linalg.norm(self.kernel))
        error += (1e-13 + self.accuracy) * fourth + 2 * norm * self.spectrum.noise
        if fourth - norm**2 + error < 0:
            raise Unavailable("A variance came out negative, so the activation's integrals cannot be trusted here.")
        return fourth - norm**2 + error, 2 * error


def check_scale(variance: float) -> None:
    """Sixth moments must neither overflow nor vanish."""
    if variance and not 1e-50 < variance < 1e50:
        raise InputError(
            f"A layer's output has variance {variance:.3g}; width bounds need 1e-50 to 1e50. Rescale the inputs or the "
            "prior variances, or use fewer layers."
        )


def first_factor(net: Network, points: np.ndarray) -> np.ndarray:
    """A factor of the first pre-activation's covariance, with as few columns as its rank."""
    factor = preactivation_factor(net, points)
    _, values, right = np.linalg.svd(factor, full_matrices=False)
    return factor @ right[: max(int((values > 1e-15 * values[0]).sum()), 1)].T


def hidden_layers(
    net: Network, points: np.ndarray, kind: Callable[[Network, np.ndarray, float], Hidden] = Hidden
) -> Iterator[Hidden]:
    """Each layer as it is when all those before it are infinitely wide."""
    factor = first_factor(net, points)
    for _ in range(net.depth - 1):
        layer = kind(net, factor, net.weight_var)
        yield layer
        factor = np.column_stack([layer.spectrum.root(), np.full(len(points), math.sqrt(net.bias_var))])
        factor = qr(factor.T, mode="r")[0][: len(points)].T  # at most one column a point
    yield kind(net, factor, net.output_weight_var)


def _arc(correlation: np.ndarray) -> np.ndarray:
    """E relu(u)^2 relu(v)^2 at unit variances (Cho and Saul 2009)."""
    sine = np.sqrt((1 - correlation) * (1 + correlation))
    return (3 * sine * correlation + np.arccos(-correlation) * (1 + 2 * correlation**2)) / (2 * math.pi)


@cache
def _hermite_table(terms: int) -> np.ndarray:
    z, weights = line(6 / math.sqrt(terms))
    table = [weights, weights * z]
    for n in range(1, terms - 1):
        table.append((z * table[n] - math.sqrt(n) * table[n - 1]) / math.sqrt(n + 1))
    return np.array(table)


def _mehler(correlation: np.ndarray, coefficients: np.ndarray, total: np.ndarray) -> tuple[float, float]:
    """The sum of E f(z_i) f(z_j) over all pairs, and a bound on what the series misses."""
    rests = np.sqrt(np.abs(total - np.cumsum(coefficients**2, 0)))
    value, error, enough = float(total.sum()), 0.0, 1e-13 * total.mean()
    for start in range(0, len(total), STAGE):
        rows, rho = slice(start, start + STAGE), correlation[start : start + STAGE, start:].copy()
        power = np.triu(np.full(rho.shape, 2.0), 1)
        for n, coefficient in enumerate(coefficients):
            value += coefficient[rows] @ power @ coefficient[start:]
            power *= rho
            if (n + 1) % STAGE == 0:
                power[np.abs(power) < 1e-30] = 0  # subnormal numbers are slow
                if (missed := rests[n, rows] @ np.abs(power) @ rests[n, start:]) <= enough * rho.size:
                    break
        error += missed
    return float(value), float(error)
