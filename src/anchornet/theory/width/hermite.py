"""Polynomials in a standard normal vector, held in the orthonormal Hermite basis, and their exact fourth moments."""

import math
from collections.abc import Sequence
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from anchornet.theory.width.curves import Unavailable

MAX_BASIS = 600
MAX_VARIABLES = 200


def check_basis(variables: int, degree: int) -> None:
    if variables > MAX_VARIABLES or math.comb(variables + degree, degree) > MAX_BASIS:
        raise Unavailable(f"Exact fourth moments stop at {MAX_BASIS} monomials and {MAX_VARIABLES} variables.")


def exponents(variables: int, degree: int) -> np.ndarray:
    """The multi-indices of total degree at most `degree`, a row each."""
    choices = combinations_with_replacement(range(variables + 1), degree)
    return np.array([np.bincount(np.array(choice, int), minlength=variables + 1)[1:] for choice in choices])


def multinomial_roots(powers: np.ndarray) -> np.ndarray:
    """c_a = sqrt(|a|! / prod a_j!), so that (x . w)^i is the sum of c_a^2 x^a w^a over |a| = i."""
    factorials = np.cumprod([1.0, *range(1, powers.sum(1).max() + 1)])
    return np.sqrt(factorials[powers.sum(1)] / factorials[powers].prod(1))


def tensor(tables: Sequence[np.ndarray], rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The Kronecker product of one table an axis, at these multi-indices."""
    result = np.ones((len(rows), len(columns)))
    for axis, table in enumerate(tables):
        result *= table[rows[:, axis]][:, columns[:, axis]]
    return result


def monomials(center: float, scale: float, recurrence: np.ndarray) -> np.ndarray:
    """Row a holds (center + scale z)^a in the orthonormal polynomials of z, given their recurrence coefficients."""
    beside = np.diag(scale * np.sqrt(recurrence), 1)
    jacobi = center * np.eye(len(beside)) + beside + beside.T
    return np.array([np.linalg.matrix_power(jacobi, a)[0] for a in range(len(beside))])


def derivative_mean(coefficients: Any, order: int, variance: Any) -> Any:
    """The mean of a polynomial's derivative at a centred normal. Fractions give a fraction."""
    return sum(
        coefficient * (math.factorial(order + 2 * k) // (2**k * math.factorial(k))) * variance**k
        for k, coefficient in enumerate(coefficients[order::2])
    )


def ridge(coefficients: Sequence[float], factor: np.ndarray) -> np.ndarray:
    """Row i holds the polynomial of factor[i] . g."""
    degree, variances = len(coefficients) - 1, np.square(factor).sum(1)
    powers = exponents(factor.shape[1], degree)
    means = [derivative_mean(coefficients, n, variances) / math.sqrt(math.factorial(n)) for n in range(degree + 1)]
    result = np.array(means).T[:, powers.sum(1)] * multinomial_roots(powers)
    for axis, column in enumerate(factor.T):
        result *= (column[:, None] ** np.arange(degree + 1))[:, powers[:, axis]]
    return result


def product_variances(rows: np.ndarray, variables: int, degree: int) -> np.ndarray:
    """Var(u_i u_j) for the orthonormal polynomials u_i in `rows`."""
    first, second = np.triu_indices(rows.shape[1])
    products = _products(variables, degree)
    # The constant term of each u_i^2 is 1. Leaving it out keeps Var(u_i^2) free of cancellation.
    squares = np.array([(products @ (row[first] * row[second]))[1:] for row in rows])
    return (squares @ squares.T + (1 - np.eye(len(rows)))).clip(0)


@cache
def _linearisation(degree: int) -> np.ndarray:
    """h_a h_b is the sum over k of table[a, b, k] h_(a + b - 2k)."""
    table = np.zeros((degree + 1,) * 3)
    for a, b, k in np.ndindex(table.shape):
        if k <= min(a, b):
            table[a, b, k] = math.sqrt(math.comb(a, k) * math.comb(b, k) * math.comb(a + b - 2 * k, a - k))
    return table


def _products(variables: int, degree: int) -> csr_array:
    """Maps the products of a polynomial's coefficients, over pairs a <= b, to the coefficients of its square."""
    powers = exponents(variables, degree)
    first, second = np.triu_indices(len(powers))
    pair, value = np.arange(len(first)), np.where(first == second, 1.0, 2.0)
    total, place = np.zeros_like(pair), np.zeros_like(pair)
    for axis, column in enumerate(powers.T):
        a, b = column[first[pair]], column[second[pair]]
        counts = np.minimum(a, b) + 1
        k = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        a, b, pair, value, total, place = (np.repeat(array, counts) for array in (a, b, pair, value, total, place))
        value *= _linearisation(degree)[a, b, k]
        total += a + b - 2 * k
        # The combinatorial number system counts multi-indices by their partial sums.
        place += np.array([math.comb(s + axis, axis + 1) for s in range(2 * degree + 1)])[total]
    return csr_array((value, (place, pair)), shape=(math.comb(variables + 2 * degree, variables), len(first)))
