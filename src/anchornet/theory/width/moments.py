"""The moments of one neuron that the results of order 1 / width need. docs/theory/width-proofs.md has the symbols."""

import math
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from anchornet.theory.width import hermite
from anchornet.theory.width.curves import Unavailable
from anchornet.theory.width.gaussian import MAX_NODES, Rule
from anchornet.theory.width.regions import grid

MAX_RANK = 20  # S has rank^4 entries, and the gain begins only near a width of 10 rank^2
BLOCK = 8_192  # nodes at a time


@dataclass(frozen=True)
class Moments:
    """Of D = u u^T - I, where u holds k coordinates of the neuron, uncorrelated and of mean square 1."""

    sizes: np.ndarray  # (3,): n_a = E |D|^(2a) for a = 1, 2, 3
    entries: np.ndarray  # (3, k, k): E D_ij^2 |D|^(2a) for a = 0, 1, 2
    fourth: np.ndarray  # (k, k, k, k): S

    @classmethod
    def of(cls, rule: Rule) -> "Moments":
        """From a rule whose nodes are u."""
        return cls.nested(rule, [rule.nodes.shape[1]])[0]

    @classmethod
    def nested(cls, rule: Rule, counts: list[int]) -> list["Moments"]:
        """Of the first k coordinates, for each k in `counts`."""
        fourth = _symmetrised_covariance(Rule(rule.nodes[:, : max(counts)], rule.weights))
        return [cls(*_powers(rule.nodes[:, :k], rule.weights), fourth[:k, :k, :k, :k]) for k in counts]

    def lead(self, values: np.ndarray) -> float:
        """A, where coordinate i has the variance values[i]."""
        pairs = np.add.outer(1 / values, 1 / values)
        return math.sqrt(3 / 8 * float((self.fourth**2 / np.add.outer(pairs, pairs)).sum()))

    def remainder(self, values: np.ndarray) -> np.ndarray:
        """The coefficients of width^-3, width^-4 and width^-5 in R."""
        n_1, n_2, _ = self.sizes
        w_0, w_1, w_2 = (self.entries / np.add.outer(1 / values, 1 / values)).sum((1, 2))
        a, b = w_0 * n_2, w_1 * n_1
        return np.array([15 * w_0 * n_1**2, a + 6 * b + 18 * math.sqrt(a) * math.sqrt(b), w_2])

    def averaged(self, width: float) -> tuple[float, float, float]:
        """T_2, T_4 and T_6, which bound the even moments of the norm of D's mean over so many neurons."""
        n_1, n_2, n_3 = self.sizes
        second = n_1 / width
        return second, 3 * second**2 + n_2 / width**3, 15 * second**3 + 25 * n_1 * n_2 / width**4 + n_3 / width**5


def _powers(u: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`sizes` and `entries`, as sums of squares, so that a neuron which hardly varies causes no cancellation."""
    squares = u**2
    size = (squares.sum(1) - 1) ** 2 + (u.shape[1] - 1)  # |D|^2
    entries = []
    for power in range(3):
        tilted = weights * size**power
        entries.append(squares.T @ (tilted[:, None] * squares))
        np.fill_diagonal(entries[-1], tilted @ (squares - 1) ** 2)
    return np.array([weights @ size**power for power in (1, 2, 3)]), np.array(entries)


def _symmetrised_covariance(rule: Rule) -> np.ndarray:
    """S: the mean of D_ij D_pq over the neurons and over the orders of its four indices."""
    k = rule.nodes.shape[1]
    first, second = np.triu_indices(k)
    products = np.zeros((len(first), len(first)))
    for start in range(0, len(rule.weights), BLOCK):
        u, weights = rule.nodes[start : start + BLOCK], rule.weights[start : start + BLOCK]
        entries = (u[:, first] * u[:, second] - np.eye(k)[first, second]) * np.sqrt(weights)[:, None]
        products += entries.T @ entries
    place = np.zeros((k, k), dtype=int)
    place[first, second] = place[second, first] = np.arange(len(first))
    full = products[place][:, :, place]
    return np.mean([full.transpose(order) for order in permutations(range(4))], 0)


def polynomial_rule(rows: np.ndarray, variables: int, degree: int) -> Rule:
    """A rule whose nodes are the orthonormal polynomials in `rows`. It is exact for products of twelve of them."""
    side = 6 * degree + 1
    if len(rows) > MAX_RANK or side**variables > MAX_NODES:
        raise Unavailable(
            f"Exact twelfth moments stop at rank {MAX_RANK} and {MAX_NODES:,} nodes, and this polynomial needs more."
        )
    z, weights = np.polynomial.hermite_e.hermegauss(side)
    norms = np.sqrt(np.cumprod([1.0, *range(1, degree + 1)]))
    table = np.polynomial.hermite_e.hermevander(z, degree) / norms
    places = grid([np.arange(side)] * variables).astype(int)
    basis = hermite.tensor([table] * variables, places, hermite.exponents(variables, degree))
    return Rule(basis @ rows.T, (weights / weights.sum())[places].prod(1))
