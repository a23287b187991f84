"""A layer with a custom activation, whose integrals no quadrature can vouch for: it may spike between any two nodes.

Each neuron is replaced by a step function of its standardised pre-activation. That has exact Hermite coefficients, and
the Lipschitz constant bounds how far it is from the true neuron.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from anchornet.theory.width.gaussian import activate
from anchornet.theory.width.layers import ROUNDING, TERMS, Hidden

CELLS = 2**14  # which put a normal within 1e-4 of its cell's node, in root mean square
BLOCK = 256  # points at a time
NEGLIGIBLE = 1e-13  # of the largest variance: what the series may leave out without going on


class Cells(NamedTuple):
    nodes: np.ndarray
    integrals: np.ndarray  # (TERMS, CELLS): of each orthonormal Hermite polynomial; the first row has the masses
    rounding: float  # the root mean square distance from a standard normal to its cell's node


@cache
def _cells() -> Cells:
    """Cells with equal mass under Normal(0, 3) make that distance least."""
    quantiles = math.sqrt(3) * ndtri(np.arange(1, 2 * CELLS) / (2 * CELLS))
    nodes, edges = quantiles[::2], quantiles[1::2]
    density = np.exp(-(edges**2) / 2) / math.sqrt(2 * math.pi)
    half = np.diff(ndtr(edges[: CELLS // 2]), prepend=0.0)  # the lower half, where the cdf keeps its digits
    rows, before, current = [np.r_[half, half[::-1]]], np.zeros_like(edges), density
    for n in range(1, TERMS):  # the integral of h_n times the density is -h_(n-1) times the density over sqrt(n)
        rows.append(-np.diff(current, prepend=0.0, append=0.0) / math.sqrt(n))
        before, current = current, (edges * current - math.sqrt(n - 1) * before) / math.sqrt(n)
    # E (Z - node)^2 = 1 - 2 E Z node + E node^2
    return Cells(nodes, np.array(rows), math.sqrt(1 - 2 * rows[1] @ nodes + rows[0] @ nodes**2 + ROUNDING))


@dataclass(frozen=True)
class Stepped(Hidden):
    lipschitz: float

    @property
    def allowance(self) -> float:
        """The network and its limit each move by the neurons' root mean square error, so W2 moves by twice that."""
        return (
            2 * self.lipschitz * _cells().rounding * math.sqrt(self.variance) * float(np.linalg.norm(self.deviations))
        )

    def expansion(self, power: int) -> tuple[np.ndarray, np.ndarray]:
        cells, coefficients, totals = _cells(), [], []
        for start in range(0, len(self.deviations), BLOCK):
            values = activate(self.net.phi, np.outer(cells.nodes, self.deviations[start : start + BLOCK])) ** power
            coefficients.append(cells.integrals @ values)
            totals.append(cells.integrals[0] @ values**2)
        return np.hstack(coefficients), np.concatenate(totals)

    @cached_property
    def _series(self) -> tuple[np.ndarray, float]:
        """The kernel by Mehler's formula, and a bound on the Frobenius norm of what the series leaves out."""
        (coefficients, total), correlation = self.expansion(1), self.correlation
        rests = np.sqrt(np.abs(total - np.cumsum(coefficients**2, 0)))
        kernel, missed = np.diag(total), 0.0
        for start in range(0, len(total), BLOCK):
            rows = slice(start, start + BLOCK)
            power = 1 - np.eye(len(correlation[rows]), len(total), start)
            for n, coefficient in enumerate(coefficients):
                kernel[rows] += coefficient[rows, None] * power * coefficient
                power *= correlation[rows]
                power[np.abs(power) < 1e-30] = 0  # subnormal numbers are slow
                left = float(rests[n, rows] ** 2 @ power**2 @ rests[n] ** 2)
                if left <= (NEGLIGIBLE * total.max()) ** 2:
                    break
            missed += left
        return self.variance * kernel, self.variance * math.sqrt(missed)

    @cached_property
    def kernel(self) -> np.ndarray:
        return self.checked(self._series[0])

    @cached_property
    def accuracy(self) -> float:
        return TERMS * ROUNDING + self._series[1] / (float(self.kernel.trace()) or 1.0)
