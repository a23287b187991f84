"""Series and sums of masses, as compiled loops. Import it where it is needed, since numba is slow to load."""

import math

import numpy as np
from numpy import ndarray

from anchornet.compiled import compiler, inner

NEGLIGIBLE = 1e-15  # of a sum
CLOSE = 1e-13  # of an incomplete gamma function
SPENT = 1e-8  # of a mixture's mass, that may be left when a walk over its counts ends
LONGEST_WALK = 30_000  # counts, beyond which a search is quicker
TINY = 1e-290  # a mass that is dropped before it fades into denormal numbers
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
    width, middle = math.sqrt(peak / (1 + shape)), peak // 1
    stride, top = max(width / 1.5, 1.0), middle * log_z - _log_divisor(middle, shape)
    total, of_z, of_shape = 0.0, 0.0, 0.0
    for step in range(-13, 17):
        j = middle + step * stride
        if j >= 1:
            term = math.exp(j * log_z - _log_divisor(j, shape) - top)
            total, of_z, of_shape = total + term, of_z + j * term, of_shape - term * j * digamma(j * shape)
    return top + math.log(total * stride), of_z / total, of_shape / total


@compiler(allocates=False)
def fill_tweedie_series(log_z: ndarray, shape: ndarray, table: ndarray, found: ndarray) -> None:
    """`found` is (3, values). A log z of -inf is passed over."""
    for at in range(len(log_z)):
        if log_z[at] != -math.inf:
            found[0, at], found[1, at], found[2, at] = tweedie_series(log_z[at], shape[at], table, np.intp(0))


@_inner
def _gamma_tail(a: float, x: float) -> float:
    """The smaller tail of a gamma of shape a at x, over x^a e^-x / Gamma(a): below x if x < a + 1, and else above."""
    if x < a + 1:
        term = total = 1 / a
        while term > CLOSE * total:
            a += 1
            term *= x / a
            total += term
        return total
    step, b, c, d = 0, x + 1 - a, 1e300, 1 / (x + 1 - a)  # Legendre's continued fraction, by Lentz's method
    found, change = d, 0.0
    while abs(change - 1) > CLOSE:
        step, b = step + 1, b + 2
        d, c = 1 / (b - step * (step - a) * d), b - step * (step - a) / c
        change = c * d
        found *= change
    return found


@compiler(allocates=False)
def fill_tweedie_tails(
    log_x: ndarray, log_count: ndarray, shape: ndarray, upper: ndarray, table: ndarray, found: ndarray
) -> None:
    """The mass of one or more amounts above x scales, or below; NaN where the series would outrun the table."""
    for at in range(len(log_x)):
        x, count, log_z = math.exp(log_x[at]), math.exp(log_count[at]), log_count[at] + shape[at] * log_x[at]
        peak = max(math.exp((log_z - shape[at] * math.log(shape[at])) / (1 + shape[at])), count)
        found[at] = 0.0 if peak < TABULATED_PEAK and x < 1e300 else math.nan
        if x == 0 or math.isnan(found[at]):
            continue
        last, chance = int(peak + 9 * math.sqrt(peak)) + 18, math.exp(-count)
        _tabulate(shape[at], last, table, np.intp(0))
        for j in range(1, last + 1):
            chance *= count / j
            a, density = j * shape[at], math.exp(j * log_z - table[3 * j - 1] - count - x)
            part = density * _gamma_tail(a, x) if density > CLOSE * found[at] else 0.0
            term = chance - part if (x < a + 1) == upper[at] else part
            found[at] += term
            if j > peak and term < CLOSE * found[at]:
                break


@compiler("contract", "reassoc", "nsz", allocates=False)
def walk_counts(
    masses: ndarray, ratios: ndarray, start: ndarray, zero: ndarray, levels: ndarray, y: ndarray, found: ndarray
) -> None:
    """Sum each row's mixture count by count, and fill `found` with its quantiles and then its CRPS.

    `masses` (rows, nodes) are those at `start`, below which there is only the mass at `zero`. `ratios` (rows, 4, nodes)
    are as in `Count.ratios`. A row whose mass is not all found is left as NaN.
    """
    for row in range(len(masses)):
        mass, count, cdf = masses[row], start[row], zero[row]
        a, b, c, d = ratios[row, 0], ratios[row, 1], ratios[row, 2], ratios[row, 3]
        below = min(max(y[row], 0.0), count)
        crps, plain = below * cdf**2 + (count - below) * (1 - cdf) ** 2 + max(-y[row], 0.0), math.isinf(c[0])
        for at in range(levels.shape[1]):
            found[row, at] = 0.0 if cdf >= levels[row, at] else count
        while cdf < 1 - SPENT and count < start[row] + LONGEST_WALK:
            share, total = 1 / (count + 1), 0.0
            if plain:
                for k in range(len(mass)):
                    total += mass[k]
                    mass[k] = mass[k] * (a[k] * count + b[k]) * share if mass[k] > TINY else 0.0
            else:
                for k in range(len(mass)):
                    total += mass[k]
                    mass[k] *= (a[k] * count + b[k]) * share * (c[k] - count) / (d[k] - count)
            cdf, count = cdf + total, count + 1
            above = min(max(count - y[row], 0.0), 1.0)
            crps += cdf**2 + above * (1 - 2 * cdf)
            for at in range(levels.shape[1]):
                if cdf < levels[row, at] * (1 - 1e-13):
                    found[row, at] = count
        found[row, -1] = crps + max(y[row] - count, 0.0)
        if not abs(cdf - 1) <= SPENT:
            found[row] = math.nan
