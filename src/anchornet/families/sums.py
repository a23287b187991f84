"""Series and sums of masses, as compiled loops. Import it where it is needed, since numba is slow to load."""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, inner

NEGLIGIBLE = 1e-17  # of a sum
TERMS = 128  # of Tweedie's series that are tabulated
TABLE = 2 + 3 * TERMS  # the shape and how many terms are filled; then three numbers for each
TABULATED_PEAK = 45.0  # up to which the series ends within those terms

_inner = inner("contract")


@compiler()
def beta_binomial_sums(last: ndarray, trials: ndarray, a: ndarray, b: ndarray) -> ndarray:
    """The masses from 0 to `last`, over the mass at `last`."""
    sums = np.zeros(len(last))
    for at in range(len(last)):
        count, term = last[at], 1.0
        # With a under 1 the masses rise again towards 0.
        while count >= 0 and (term > NEGLIGIBLE * sums[at] or a[at] < 1):
            sums[at] += term
            term *= count * (trials[at] - count + b[at]) / ((trials[at] - count + 1) * (count - 1 + a[at]))
            count -= 1
    return sums


@_inner
def digamma(x: float) -> float:
    """For x > 0, to about 1e-12: the recurrence up to 8, as one fraction, and then the asymptotic series."""
    above, below = 0.0, 1.0
    while x < 8:
        above, below, x = above * x + below, below * x, x + 1
    u = 1 / (x * x)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return math.log(x) - 0.5 / x - series - above / below


@_inner
def _log_divisor(j: float, shape: float) -> float:
    return math.lgamma(j + 1) + math.lgamma(j * shape)


@_inner
def _tabulate(shape: float, last: int, table: ndarray, start: int) -> None:
    """For each term j up to `last`: the log of its divisor, the last divisor over it, and that log's slope in shape."""
    if table[start] != shape:
        table[start], table[start + 1] = shape, 0
    for j in range(int(table[start + 1]) + 1, last + 1):
        at = start + 3 * j - 1
        table[at] = _log_divisor(j, shape)
        table[at + 1] = math.exp(table[at - 3] - table[at]) if j > 1 else 0.0
        table[at + 2], table[start + 1] = j * digamma(j * shape), j


@_inner
def tweedie_series(log_z: float, shape: float, table: ndarray, start: int) -> tuple[float, float, float]:
    """The log of the sum of z^j / (j! Gamma(j shape)) over j >= 1, and its slopes in log z and in the shape.

    Rows mostly share their shape, so its gamma functions are kept in TABLE numbers of `table`, from `start` on.
    """
    peak = math.exp((log_z - shape * math.log(shape)) / (1 + shape))
    if not peak < TABULATED_PEAK:
        return _strided_series(log_z, shape, peak)
    first, z = max(int(peak + 0.5), 1), math.exp(log_z)
    last = min(int(peak + 9 * math.sqrt(peak / (1 + shape))) + 22, TERMS)
    _tabulate(shape, last, table, start)
    total, of_z, of_shape = 0.0, 0.0, 0.0
    j, term = first, 1.0
    while j < last and term > NEGLIGIBLE:
        total, of_z, of_shape = total + term, of_z + j * term, of_shape - term * table[start + 3 * j + 1]
        j += 1
        term *= z * table[start + 3 * j]
    j, term = first, 1.0
    while j > 1 and term > NEGLIGIBLE:
        term /= z * table[start + 3 * j]
        j -= 1
        total, of_z, of_shape = total + term, of_z + j * term, of_shape - term * table[start + 3 * j + 1]
    return first * log_z - table[start + 3 * first - 1] + math.log(total), of_z / total, of_shape / total


@_inner
def _strided_series(log_z: float, shape: float, peak: float) -> tuple[float, float, float]:
    """The terms change slowly, so a sum with a stride equals the full one to rounding."""
    width, peak = math.sqrt(peak / (1 + shape)), np.floor(peak)
    stride, top = max(width / 1.5, 1.0), peak * log_z - _log_divisor(peak, shape)
    total, of_z, of_shape = 0.0, 0.0, 0.0
    for step in range(-13, 17):
        if (j := peak + step * stride) >= 1:
            term = math.exp(j * log_z - _log_divisor(j, shape) - top)
            total, of_z, of_shape = total + term, of_z + j * term, of_shape - term * j * digamma(j * shape)
    return top + math.log(total * stride), of_z / total, of_shape / total


@compiler()
def fill_tweedie_series(log_z: ndarray, shape: ndarray, table: ndarray, found: ndarray) -> None:
    """`found` is (3, values). A log z of -inf is passed over."""
    for at in range(len(log_z)):
        if log_z[at] != -math.inf:
            found[0, at], found[1, at], found[2, at] = tweedie_series(log_z[at], shape[at], table, 0)
